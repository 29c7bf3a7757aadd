//! Several ranks on this machine, under Open MPI's `mpirun`.

use std::assert_matches;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use multigpu::algorithm::{AllPairs, Cuts, Pairing, Peers};
use multigpu::collective::Op;
use multigpu::mpi::Cluster;
use multigpu::{Error, Options, Split};
use serde_json::Value;

use crate::support::{self, executable, message, pattern, spec_of};

tests![
    both_ranks_can_send_first_at_any_length,
    ranks_that_disagree_all_get_an_error,
    a_rank_that_finishes_early_is_noticed,
    more_than_two_gibibytes_arrive,
    a_failed_or_mismatched_send_fails_only_its_receive,
    collectives_equal_one_process,
    a_block_enters_each_rank_once,
    an_applications_mpi_is_used_and_left_running,
    too_low_a_thread_level_is_refused,
    nbody_gives_the_bits_of_one_process,
    a_failure_on_one_rank_ends_the_job,
    a_killed_rank_ends_the_job_and_leaves_a_whole_file,
    the_example_goes_round_the_ring,
];

const RANK: &str = "OMPI_COMM_WORLD_RANK";

/// Starts `command` once for each of these counts of devices. Ranks talk through shared memory only.
fn mpirun(devices: &[usize], command: &[OsString]) -> Command {
    let mut mpirun = Command::new("mpirun");
    mpirun.args("--oversubscribe --bind-to none --timeout 120".split(' '));
    mpirun.args(
        "--mca plm isolated --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"
            .split(' '),
    );
    // SAFETY: a plain query.
    if unsafe { libc::geteuid() } == 0 {
        mpirun.arg("--allow-run-as-root");
    }
    for (rank, &count) in devices.iter().enumerate() {
        let spec = format!("MULTIGPU_DEVICES={}", spec_of(count));
        mpirun.args((rank > 0).then_some(":")).args(["-n", "1", "env", &spec]).args(command);
    }
    mpirun
}

fn succeeded(output: Output) -> Result<String> {
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    ensure!(output.status.success(), "{stdout}{stderr}");
    Ok(stdout)
}

/// Runs `body` as each rank of these jobs. `test` is the name of the test that calls this.
fn as_ranks(test: &str, jobs: &[&[usize]], body: impl FnOnce() -> Result<()>) -> Result<()> {
    if env::var_os(RANK).is_some() {
        return body();
    }
    let command = [env::current_exe()?.into(), "--exact".into(), format!("ranks::{test}").into()];
    jobs.iter().try_for_each(|devices| {
        let printed = succeeded(mpirun(devices, &command).output()?)?;
        ensure!(printed.matches("1 passed").count() == devices.len(), "{printed}");
        Ok(())
    })
}

fn in_cluster(
    test: &str,
    jobs: &[&[usize]],
    body: impl FnOnce(&Cluster) -> Result<()>,
) -> Result<()> {
    as_ranks(test, jobs, || {
        // Neither a join that fails nor another cluster ends MPI, or keeps it from ending.
        assert!(Cluster::join(Options::new(), "sim:0").is_err());
        let cluster = Cluster::join(Options::new(), &support::spec())?;
        Cluster::join(Options::new(), "sim:1")?.finish()?;
        body(&cluster)?;
        cluster.finish()?;
        assert!(
            mpi::environment::is_finalized()
                && matches!(cluster.exchange(&[1]), Err(Error::Closed))
        );
        Ok(())
    })
}

fn both_ranks_can_send_first_at_any_length() -> Result<()> {
    in_cluster("both_ranks_can_send_first_at_any_length", &[&[1, 3]], |cluster| {
        let (rank, other) = (cluster.rank(), 1 - cluster.rank());
        for len in [0, 1, 1 << 16, (1 << 16) + 1, 700_001, 20_000_003] {
            let array = cluster.runtime().scatter(&pattern(len, rank as u32))?;
            cluster.send(array.read(), other)?;
            cluster.receive(array.overwrite(), other)?;
            assert!(array.gather().wait()? == pattern(len, other as u32), "{len} elements");
        }
        Ok(())
    })
}

fn ranks_that_disagree_all_get_an_error() -> Result<()> {
    in_cluster("ranks_that_disagree_all_get_an_error", &[&[1, 1]], |cluster| {
        let is_first = cluster.rank() == 0;
        let told = message(Cluster::join(Options::new(), if is_first { "sim:1" } else { "sim:0" }));
        assert!(told.contains("sim:0") && told.contains("rank 1") == is_first, "{told}");

        let unlike =
            if is_first { cluster.exchange(&[1u8]).err() } else { cluster.exchange(&[1f64]).err() };
        assert!(unlike.context("it passed")?.to_string().contains("out of step"));
        assert_eq!(cluster.exchange(&[cluster.rank()])?, [[0], [1]]);
        Ok(())
    })
}

fn a_rank_that_finishes_early_is_noticed() -> Result<()> {
    as_ranks("a_rank_that_finishes_early_is_noticed", &[&[1, 1]], || {
        let world = mpi::topology::SimpleCommunicator::world();
        assert!(
            message(Cluster::within(&world, Options::new(), "sim:1")).contains("not been started")
        );
        let _universe = mpi::initialize_with_threading(mpi::Threading::Multiple);
        let cluster = Cluster::within(&world, Options::new(), "sim:1")?;
        let ended =
            if cluster.rank() == 0 { cluster.finish() } else { cluster.exchange(&[1u8]).map(drop) };
        assert!(message(ended).contains("out of step"));
        assert_matches!(cluster.finish(), Err(Error::Closed));
        Ok(())
    })
}

fn more_than_two_gibibytes_arrive() -> Result<()> {
    const LEN: usize = (1 << 31) + 5;
    in_cluster("more_than_two_gibibytes_arrive", &[&[1, 1]], |cluster| {
        let buffer = cluster.runtime().devices()[0].zeros::<u8>(LEN)?;
        let end = buffer.write().slice(LEN - 8..);
        if cluster.rank() == 0 {
            end.upload(b"the last")?;
            cluster.send(buffer.read(), 1)?;
        } else {
            cluster.receive(buffer.overwrite(), 0)?;
        }
        assert_eq!(end.download().wait()?, b"the last");
        Ok(())
    })
}

fn a_failed_or_mismatched_send_fails_only_its_receive() -> Result<()> {
    const LEN: usize = 2_000_000;
    // The lengths that are sent and received. A first chunk has 2^16 words.
    const UNEQUAL: [(usize, usize); 6] =
        [(5, LEN), (LEN, 5), (LEN - 1, LEN), (LEN, LEN - 1), (1 << 16, LEN), (LEN, 1 << 16)];
    in_cluster("a_failed_or_mismatched_send_fails_only_its_receive", &[&[1, 1]], |cluster| {
        let device = &cluster.runtime().devices()[0];
        let (good, bad) = (device.upload(&pattern(LEN, 1))?, device.zeros::<u32>(LEN)?);
        assert!(message(cluster.send(good.read(), 2)).contains("no rank 2"));
        if cluster.rank() == 0 {
            device.run(bad.write(), |_, _| -> Result<()> { anyhow::bail!("it broke") })?;
            cluster.send(bad.read(), 1)?;
            assert!(cluster.send(good.read().slice(..=LEN), 1).is_err());
            let mut lengths = UNEQUAL.into_iter().map(|(sent, _)| sent).chain([LEN]);
            return lengths.try_for_each(|len| Ok(cluster.send(good.read().slice(..len), 1)?));
        }
        let unequal = UNEQUAL.map(|(_, received)| (received, "not as long"));
        for (len, words) in [(LEN, "it broke"), (LEN, "does not fit")].into_iter().chain(unequal) {
            cluster.receive(bad.overwrite().slice(..len), 0)?;
            assert!(
                message(bad.read().slice(len - 1..len).download().wait()).contains(words),
                "{words}"
            );
        }
        cluster.receive(bad.overwrite(), 0)?;
        assert!(bad.download().wait()? == pattern(LEN, 1));
        Ok(())
    })
}

const JOBS: &[&[usize]] = &[&[2], &[1, 1], &[3, 2], &[3, 1, 2], &[2, 3, 1, 2]];

fn collectives_equal_one_process() -> Result<()> {
    in_cluster("collectives_equal_one_process", JOBS, |cluster| {
        let (rt, own) = (cluster.runtime(), cluster.runtime().devices().len());
        let counts = cluster.exchange(&[own])?.concat();
        let firsts = support::end_to_end(&counts);
        for len in [0, 1, 3, 150_001] {
            let vector = |device: usize| pattern(len, device as u32);
            let fresh = || {
                rt.scatter_split(
                    &Split::even(),
                    &Vec::from_iter(firsts[cluster.rank()].clone().flat_map(vector)),
                )
            };
            for (op, combine) in
                [(Op::Sum, u32::wrapping_add as fn(_, _) -> _), (Op::Min, u32::min)]
            {
                let array = fresh()?;
                cluster.all_reduce(op, &array, &array)?;
                let all = (0..counts.iter().sum()).map(vector);
                let expected =
                    all.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| combine(a, b)).collect());
                assert!(array.gather().wait()? == expected.unwrap().repeat(own), "{op:?} of {len}");
            }
            for (root, devices) in firsts.iter().enumerate() {
                let array = fresh()?;
                cluster.broadcast(root, &array)?;
                assert!(array.gather().wait()? == vector(devices.start).repeat(own), "from {root}");
            }
        }
        // Which zero is the lesser depends on the order of the terms.
        let zeros = rt.scatter(&vec![if cluster.rank() == 0 { 0f32 } else { -0.0 }; own])?;
        cluster.all_reduce(Op::Min, &zeros, &zeros)?;
        let bits = Vec::from_iter(zeros.gather().wait()?.into_iter().map(f32::to_bits));
        let all = cluster.exchange(&bits)?.concat();
        assert!(all.iter().all(|it| *it == all[0]), "{all:?}");
        Ok(())
    })
}

fn a_block_enters_each_rank_once() -> Result<()> {
    in_cluster("a_block_enters_each_rank_once", &[&[3, 1, 2]], |cluster| {
        let (rt, devices) = (cluster.runtime(), cluster.runtime().devices().len());
        let items = rt.sharded_zeros::<u32>(&Split::even(), 1024 * devices)?;
        let mut ring = AllPairs::<_, (), _>::among(
            cluster.clone(),
            rt,
            &items,
            Pairing::OneSided,
            Cuts::default(),
        )?;
        let mut pairs = 0;
        let count = |meeting: multigpu::algorithm::Meeting<u32>| {
            pairs += meeting.home.items.len() * meeting.visitor.unwrap_or(meeting.home).items.len();
            Ok(())
        };
        ring.run(&items, count, |_, _, _| Ok(()))?;
        rt.synchronize()?;
        assert_eq!(
            (pairs, ring.offset()),
            (items.len() * 6 * 1024, 1024 * [0, 3, 4][cluster.rank()])
        );
        // All come in but the first device's own, which ends its journey just before it.
        assert_eq!((0..devices).map(|it| rt.traffic().from_host(it)).sum::<u64>(), 5 * 1024 * 4);
        Ok(())
    })
}

fn an_applications_mpi_is_used_and_left_running() -> Result<()> {
    use mpi::topology::Color;
    use mpi::traits::{Communicator, CommunicatorCollectives};
    as_ranks("an_applications_mpi_is_used_and_left_running", &[&[1, 1, 1]], || {
        let (universe, _) =
            mpi::initialize_with_threading(mpi::Threading::Multiple).context("no MPI")?;
        let world = universe.world();
        let half = world.split_by_color(Color::with_value(world.rank() % 2)).context("no half")?;
        let cluster = Cluster::within(&half, Options::new(), &support::spec())?;
        assert_eq!(
            cluster.exchange(&[world.rank()])?.concat(),
            [&[0, 2][..], &[1]][world.rank() as usize % 2]
        );
        cluster.finish()?;
        Cluster::join(Options::new(), &support::spec())?.finish()?;
        world.barrier();
        Ok(())
    })
}

fn too_low_a_thread_level_is_refused() -> Result<()> {
    as_ranks("too_low_a_thread_level_is_refused", &[&[1]], || {
        let _universe = mpi::initialize_with_threading(mpi::Threading::Funneled);
        assert!(message(Cluster::join(Options::new(), "sim:1")).contains("MPI_THREAD_MULTIPLE"));
        Ok(())
    })
}

fn program(name: &str, line: &str) -> Result<Vec<OsString>> {
    let path = executable(name)?.get_program().to_owned();
    Ok([path].into_iter().chain(line.split_whitespace().map(OsString::from)).collect())
}

fn nbody_gives_the_bits_of_one_process() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let alone = |line: &str| {
        succeeded(executable("multigpu")?.args(line.split(' ')).current_dir(&folder).output()?)
    };
    // Enough for six shards, so that the last job has empty ones too.
    alone("nbody --bodies 1300 --steps 0 --out start.csv")?;
    let line = "nbody start.csv --softening 0.01 --steps 2 --save-every 1 --json --out end.csv";
    let expected: Value = serde_json::from_str(&alone(line)?)?;
    let state = fs::read(folder.path().join("end.csv"))?;
    for &devices in JOBS {
        fs::remove_file(folder.path().join("end.csv"))?;
        let output = mpirun(devices, &program("multigpu", line)?).current_dir(&folder).output()?;
        let report: Value = serde_json::from_str(&succeeded(output)?)?;
        assert!(fs::read(folder.path().join("end.csv"))? == state, "on {devices:?}");
        assert_eq!(
            (&report["energy_end"], &report["ranks"]),
            (&expected["energy_end"], &devices.into())
        );
        assert_eq!(report["devices"].as_array().map(Vec::len), Some(devices.iter().sum()));
    }
    Ok(())
}

/// `mpirun` gives this status when its own time limit has passed.
const TIMED_OUT: i32 = 110;

fn a_failure_on_one_rank_ends_the_job() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("ragged"), "1 0 0 0 0 0 0\n1 1 0 0 0 0\n")?;
    // A join fails on every rank, and each may say so before it is ended.
    for (devices, line, words, most) in
        [([1, 2], "nbody ragged", "line 2", 1), ([1, 99], "nbody", "cannot use the devices", 2)]
    {
        let output = mpirun(&devices, &program("multigpu", line)?).current_dir(&folder).output()?;
        let told = String::from_utf8(output.stderr)?;
        let errors = told.matches("error: ").count();
        assert!(output.status.code() == Some(1) && (1..=most).contains(&errors), "{told}");
        assert!(told.matches(words).count() >= errors && output.stdout.is_empty(), "{told}");
    }
    Ok(())
}

fn a_killed_rank_ends_the_job_and_leaves_a_whole_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (saved, line) = (
        folder.path().join("end.csv"),
        "nbody --bodies 600 --steps 999999999 --save-every 1 --out end.csv",
    );
    // Each rank first says its process id.
    let mut command = Vec::from(
        ["sh", "-c", "echo $OMPI_COMM_WORLD_RANK $$; exec \"$@\"", "sh"].map(OsString::from),
    );
    command.extend(program("multigpu", line)?);
    let mut job = mpirun(&[1, 2], &command)
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut lines = BufReader::new(job.stdout.take().context("no pipe")?).lines();
    let second: i32 =
        lines.find_map(|line| line.ok()?.strip_prefix("1 ")?.parse().ok()).context("no id")?;
    let start = Instant::now();
    while !saved.exists() && start.elapsed() < Duration::from_secs(60) {
        thread::sleep(Duration::from_millis(10));
    }
    // SAFETY: it is a process of this test's own job.
    unsafe { libc::kill(second, libc::SIGKILL) };
    assert!(!matches!(job.wait()?.code(), Some(0 | TIMED_OUT)));
    assert_eq!(multigpu::nbody::file::read(saved, None)?.bodies.len(), 600);
    Ok(())
}

fn the_example_goes_round_the_ring() -> Result<()> {
    let printed = succeeded(mpirun(&[2, 1, 2], &program("examples/mpi_ring", "")?).output()?)?;
    assert_eq!(printed, "Rank 0 saw the blocks of [2, 1, 0]. There are 5 devices in all.\n");
    Ok(())
}
