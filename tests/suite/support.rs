//! The devices under test, and what many tests share.

use std::ops::{Deref, Range};
use std::process::{Command, Output};
use std::{env, fmt, fs};

use anyhow::Result;
use libtest_mimic::{Completion, Trial};
use multigpu::sim::Simulator;
use multigpu::{Element, Kernel, Options, Runtime, Sharded};

/// Lists a module's tests, each a `fn() -> anyhow::Result<()>`. One that is left out is dead code,
/// which fails the build in CI.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub fn tests() -> Vec<libtest_mimic::Trial> {
            vec![$(crate::support::trial(concat!(module_path!(), "::", stringify!($test)), $test)),*]
        }
    };
}

pub fn trial(path: &str, test: fn() -> Result<()>) -> Trial {
    Trial::ignorable_test(path.trim_start_matches("suite::"), move || match test() {
        Ok(()) => Ok(Completion::Completed),
        Err(error) if error.is::<Skip>() => Ok(Completion::ignored_with(error)),
        Err(error) => Err(format!("{error:?}").into()),
    })
}

/// The error of a test that cannot run here. It is shown as ignored.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

pub fn require(condition: bool, reason: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Skip(reason.into()).into()) }
}

/// The spec of the devices under test.
pub fn spec() -> String {
    env::var("MULTIGPU_DEVICES").unwrap_or_else(|_| "sim:4".into())
}

pub fn is_simulated() -> bool {
    spec().starts_with("sim:")
}

/// Whether `compute-sanitizer` is watching, under which kernels are slow and take turns.
pub fn is_sanitized() -> bool {
    env::var_os("MULTIGPU_TEST_SANITIZED").is_some()
}

/// Skips a test of what only a GPU does, at its own pace.
pub fn require_plain_gpu() -> Result<()> {
    require(!is_simulated(), "needs a GPU")?;
    require(!is_sanitized(), "cannot run under the sanitizer")
}

/// The spec of this many devices of one kind: simulated ones, or slices of GPU 0.
pub fn spec_of(devices: usize) -> String {
    match devices {
        _ if is_simulated() => format!("sim:{devices}"),
        1 => "0".into(),
        _ => format!("0/{devices}"),
    }
}

/// A runtime. On simulated devices, it fails the test if the simulator saw a violation.
pub struct Rig {
    runtime: Runtime,
    _verdict: Option<Verdict>,
}

/// Opens the devices under test.
pub fn open() -> Result<Rig> {
    open_with(Options::new(), &spec())
}

/// Opens the devices under test, or skips the test if there is only one.
pub fn open_several(options: Options) -> Result<Rig> {
    let rig = open_with(options, &spec())?;
    require(rig.devices().len() > 1, "needs two devices")?;
    Ok(rig)
}

/// Simulated devices get an adversarial schedule.
pub fn open_with(options: Options, spec: &str) -> Result<Rig> {
    match spec.strip_prefix("sim:") {
        Some(count) => simulate(options, &Simulator::new(count.parse()?).seed(1)),
        None => Ok(Rig { runtime: options.open(spec)?, _verdict: None }),
    }
}

pub fn simulate(options: Options, simulator: &Simulator) -> Result<Rig> {
    Ok(Rig { runtime: options.simulate(simulator)?, _verdict: Some(Verdict(simulator.clone())) })
}

impl Rig {
    /// A kernel of `ptx/tests/kernels.cu`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Ok(self.load_ptx(KERNELS)?.kernel(name)?)
    }
}

pub const KERNELS: &str = include_str!("../../ptx/tests/kernels.ptx");

impl Deref for Rig {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}

struct Verdict(Simulator);

impl Drop for Verdict {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.0.report().violations, [""; 0]);
        }
    }
}

/// The program or an example, on the devices under test. `cargo test --test suite` builds no
/// examples, so one that is missing skips its test, unless `MULTIGPU_TEST_ALL_BUILT` is set.
pub fn executable(name: &str) -> Result<Command> {
    let Some(path) = crate::built::find(name) else {
        let reason = format!("`{name}` has not been built");
        anyhow::ensure!(env::var_os("MULTIGPU_TEST_ALL_BUILT").is_none(), reason);
        return Err(Skip(reason).into());
    };
    let mut command = Command::new(path);
    command.env("MULTIGPU_DEVICES", spec());
    Ok(command)
}

/// Runs `body` in a process of its own, for what would harm other tests or must be seen from
/// outside. `test` is the full name of the test that calls this.
pub fn in_child(test: &str, body: impl FnOnce() -> Result<()>) -> Result<Output> {
    const MARK: &str = "MULTIGPU_TEST_CHILD";
    if env::var_os(MARK).is_some() {
        body()?;
        std::process::exit(0);
    }
    // Spare threads of the harness would be ending while the test counts its own.
    let arguments = ["--exact", test, "--test-threads", "1"];
    let output = Command::new(env::current_exe()?).args(arguments).env(MARK, "1").output()?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    if let Some((_, reason)) = stdout.split_once("... ignored (") {
        require(false, reason.lines().next().unwrap_or_default().trim_end_matches(')'))?;
    }
    // A child that ran `body` to its end exits before the summary.
    let has_run = output.status.success() && !stdout.contains("test result");
    anyhow::ensure!(has_run, "the child ended with {}:\n{stdout}{stderr}", output.status);
    Ok(output)
}

/// A line of `/proc/self/status`.
pub fn status(name: &str) -> Result<String> {
    require(cfg!(target_os = "linux"), "reads /proc")?;
    let status = fs::read_to_string("/proc/self/status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Ok(value.unwrap_or_default().trim().into())
}

pub fn resident_kib() -> Result<u64> {
    Ok(status("VmRSS")?.trim_end_matches(" kB").parse()?)
}

/// The names of this process's threads.
pub fn threads() -> Result<Vec<String>> {
    require(cfg!(target_os = "linux"), "reads /proc")?;
    let tasks = fs::read_dir("/proc/self/task")?.flatten();
    Ok(tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok()).collect())
}

/// For a simulator whose runtimes have been dropped, in a process that had this many threads before.
pub fn expect_nothing_left(simulator: &Simulator, threads_before: usize) -> Result<()> {
    let report = simulator.report();
    let bytes: u64 =
        report.device_bytes.iter().chain([&report.pinned_bytes]).map(|it| it.live).sum();
    anyhow::ensure!((report.live_handles, bytes) == (0, 0), "{report:?}");
    anyhow::ensure!(report.violations.is_empty(), "{:?}", report.violations);
    // The kernel lists a thread for a moment after it has been joined.
    for _ in 0..1000 {
        if threads()?.len() <= threads_before {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    anyhow::bail!("threads are left: {:?}", threads()?)
}

/// Values that differ from place to place and from seed to seed.
pub fn pattern(len: usize, seed: u32) -> Vec<u32> {
    (0..len as u32).map(|index| (index ^ seed << 24).wrapping_mul(0x9e37_79b1) ^ seed).collect()
}

/// The ranges that parts of these lengths take up.
pub fn end_to_end(lengths: &[usize]) -> Vec<Range<usize>> {
    let start = |part: usize| lengths[..part].iter().sum();
    (0..lengths.len()).map(|part| start(part)..start(part + 1)).collect()
}

/// An array whose shards have these lengths.
pub fn sharded<T: Element>(rt: &Runtime, values: &[T], lengths: &[usize]) -> Result<Sharded<T>> {
    let shards = rt.devices().iter().cycle().zip(end_to_end(lengths));
    let shards = shards.map(|(device, range)| device.upload(&values[range]));
    Ok(Sharded::from_shards(shards.collect::<Result<_, _>>()?)?)
}

/// The message of the error that `result` must be.
#[track_caller]
pub fn message<T, E: fmt::Display>(result: Result<T, E>) -> String {
    result.err().expect("the call must fail").to_string()
}
