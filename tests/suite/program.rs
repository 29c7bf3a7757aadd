//! The `multigpu` program, as a user meets it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use multigpu::nbody::{Body, file, plummer};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{executable, require, spec_of};

tests![
    devices_lists_each_route_with_its_reason,
    the_environment_can_stage_every_copy,
    the_doctor_tests_every_route,
    the_built_in_sphere_runs_and_is_drawn,
    no_steps_report_the_energy_and_the_layout,
    a_run_continues_exactly_from_its_output,
    the_output_is_the_same_on_any_devices,
    bad_input_names_its_place_and_overwrites_nothing,
    an_unwritable_file_is_reported_before_the_run,
    a_failed_run_leaves_the_last_saved_step,
    wrong_usage_exits_with_2,
    a_signal_keeps_the_last_finished_step,
    a_killed_run_leaves_a_whole_file,
];

/// Two bodies in a circular orbit, with the energy -1/4.
const BINARY: &str = "1 1 0 0 0 0.5 0\n1 -1 0 0 0 -0.5 0\n";

/// A folder that the program runs in.
struct Folder(TempDir);

impl Folder {
    fn with_input(text: &str) -> Result<Folder> {
        let folder = Folder(tempfile::tempdir()?);
        fs::write(folder.path("in"), text)?;
        Ok(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        Ok(fs::read(self.path(name))?)
    }

    fn bodies(&self, name: &str) -> Result<Vec<Body>> {
        Ok(file::read(self.path(name), None)?.bodies)
    }

    fn command(&self, line: &str) -> Result<Command> {
        let mut command = executable("multigpu")?;
        command.args(line.split_whitespace()).current_dir(&self.0);
        Ok(command)
    }

    /// The report and the notices of a run that must succeed.
    fn run(&self, line: &str) -> Result<(Value, String)> {
        let Output { status, stdout, stderr } = self.command(line)?.arg("--json").output()?;
        let notices = String::from_utf8(stderr)?;
        ensure!(status.success(), "`{line}` ended with {status}: {notices}");
        Ok((serde_json::from_slice(&stdout)?, notices))
    }

    /// What a run says that must exit with `code` and print no result.
    fn fail(&self, line: &str, code: i32) -> Result<String> {
        let Output { status, stdout, stderr } = self.command(line)?.output()?;
        let notices = String::from_utf8(stderr)?;
        ensure!(
            status.code() == Some(code) && stdout.is_empty(),
            "`{line}` ended with {status}: {notices}"
        );
        Ok(notices)
    }
}

fn number(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap_or_else(|| panic!("no `{key}` in {report}"))
}

fn devices_lists_each_route_with_its_reason() -> Result<()> {
    let folder = Folder::with_input("")?;
    for (choice, route) in [("auto", "direct"), ("staged", "staged")] {
        let line = format!("devices --devices {} --route {choice}", spec_of(3));
        let (report, _) = folder.run(&line)?;
        assert_eq!(report["devices"].as_array().map(Vec::len), Some(3));
        let pairs = report["routes"].as_array().expect("it is a list");
        assert_eq!(pairs.iter().map(|pair| &pair["route"]).collect::<Vec<_>>(), [route; 3]);
        let text = String::from_utf8(folder.command(&line)?.output()?.stdout)?;
        let reason = pairs[2]["reason"].as_str().expect("it is text");
        assert!(text.lines().any(|row| row.starts_with("1-2") && row.ends_with(reason)), "{text}");
    }
    assert!(folder.fail("devices --devices sim:0", 1)?.contains("`sim:0`"));
    Ok(())
}

fn the_environment_can_stage_every_copy() -> Result<()> {
    let folder = Folder::with_input("")?;
    for (value, route) in [("0", "direct"), ("1", "staged")] {
        let mut command = folder.command(&format!("devices --json --devices {}", spec_of(2)))?;
        let output = command.env("MULTIGPU_STAGED", value).output()?;
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout)?["routes"][0]["route"], route);
    }
    Ok(())
}

fn the_doctor_tests_every_route() -> Result<()> {
    let (report, _) = Folder::with_input("")?.run(&format!("doctor --devices {}", spec_of(3)))?;
    assert_eq!(report["wrong"], Value::Array(Vec::new()));
    assert_eq!(report["routes"][2]["between"], Value::from([1, 2]));
    assert!(report["routes"][2]["gigabytes_per_second"][1].as_f64() > Some(0.0));
    assert!(number(&report["overlap"], "speed_up") > 0.0);
    Ok(())
}

fn the_built_in_sphere_runs_and_is_drawn() -> Result<()> {
    let folder = Folder::with_input("")?;
    let line = "nbody --bodies 600 --steps 3 --precision f32 --picture end.png --trace trace.json";
    let (report, notices) = folder.run(line)?;
    assert!(notices.contains("Plummer sphere of 600 bodies") && notices.contains("Running on"));
    let [bodies, steps, seconds, rate, start, end] =
        ["bodies", "steps", "seconds", "interactions_per_second", "energy_start", "energy_end"]
            .map(|key| number(&report, key));
    assert_eq!((bodies, steps, rate), (600.0, 3.0, 600.0 * 600.0 * 3.0 / seconds));
    assert!((start + 0.25).abs() < 0.05 && end != start && (end / start - 1.0).abs() < 1e-5);
    assert!(report["devices"][0]["name"].is_string());

    let mut png = png::Decoder::new(std::io::Cursor::new(folder.bytes("end.png")?)).read_info()?;
    let mut pixels = vec![0; png.output_buffer_size().expect("it fits")];
    assert_eq!(png.next_frame(&mut pixels)?.width, 1024);
    let lit = pixels.iter().filter(|&&value| value > 100).count();
    assert!((600..pixels.len() / 4).contains(&lit), "{lit}");
    let trace: Value = serde_json::from_slice(&folder.bytes("trace.json")?)?;
    assert!(trace.to_string().contains("forces_f32"));
    Ok(())
}

fn no_steps_report_the_energy_and_the_layout() -> Result<()> {
    let cases = [
        (BINARY, "", -0.25, "m,x,y,z,vx,vy,vz"),
        (BINARY, "--gravity 2", -0.75, "m,x,y,z,vx,vy,vz"),
        (BINARY, "--softening 1.5", -0.15, "m,x,y,z,vx,vy,vz"),
        ("0.5 0 0 0 2 0 0 7\n", "", 1.0, "m,x,y,z,vx,vy,vz,_"),
        ("0 0 0 0 0 2 3\n", "--columns x,y,z,vx,vy,vz,m", 6.0, "x,y,z,vx,vy,vz,m"),
    ];
    for (text, options, energy, columns) in cases {
        let (report, notices) =
            Folder::with_input(text)?.run(&format!("nbody in --steps 0 {options}"))?;
        assert!((number(&report, "energy_start") - energy).abs() < 1e-14, "{report}");
        assert_eq!(report["columns"], columns);
        assert!(notices.contains(&format!("with the columns {columns}")), "{notices}");
    }
    Ok(())
}

fn a_run_continues_exactly_from_its_output() -> Result<()> {
    let folder = Folder::with_input("")?;
    folder.run("nbody --bodies 300 --seed 5 --steps 0 --out start.csv")?;
    assert!(folder.bytes("start.csv")?.starts_with(b"m,x,y,z,vx,vy,vz\n"));
    assert_eq!(folder.bodies("start.csv")?, plummer(300, 5));
    folder.run("nbody start.csv --steps 5 --out whole.csv")?;
    folder.run("nbody start.csv --steps 2 --out parts.npy")?;
    folder.run("nbody parts.npy --steps 3 --out parts.npy --save-every 2")?;
    assert_eq!(folder.bodies("parts.npy")?, folder.bodies("whole.csv")?);
    assert_ne!(folder.bodies("whole.csv")?, plummer(300, 5));
    Ok(())
}

fn the_output_is_the_same_on_any_devices() -> Result<()> {
    let folder = Folder::with_input("")?;
    let output = |devices, route| {
        let spec = spec_of(devices);
        folder.run(&format!(
            "nbody --bodies 900 --steps 2 --out end --devices {spec} --route {route}"
        ))?;
        folder.bytes("end")
    };
    assert!(output(1, "auto")? == output(3, "staged")?);
    Ok(())
}

fn bad_input_names_its_place_and_overwrites_nothing() -> Result<()> {
    let cases: [(&str, &[&str]); 5] = [
        ("1 2 0 0 0 0\n", &["line 3", "6"]),
        ("1 2 nan 0 0 0 0\n", &["line 3", "finite"]),
        ("-1 2 0 0 0 0 0\n", &["line 3", "negative"]),
        ("\n3 1 0 0 0 0 0\n", &["line 1 and line 4", "--softening"]),
        ("1 2 0 0 0 0 x\n", &["line 3", "`x`"]),
    ];
    let cases = cases.map(|(row, words)| (format!("{BINARY}{row}"), words));
    let unknown = (BINARY.replace('\n', " 0.5 0.5\n"), &["--columns"][..]);
    for (text, words) in cases.into_iter().chain([unknown]) {
        let folder = Folder::with_input(&text)?;
        let message = folder.fail("nbody in --out in", 1)?;
        assert!(message.starts_with("error: in") && message.lines().count() == 1, "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
        assert_eq!(folder.bytes("in")?, text.as_bytes());
        assert_eq!(fs::read_dir(&folder.0)?.count(), 1);
    }
    let folder = Folder::with_input("")?;
    assert!(folder.fail("nbody absent", 1)?.starts_with("error: absent"));
    assert!(folder.fail("nbody --bodies 1000000000000", 1)?.contains("not 1000000000000"));
    assert!(folder.fail("nbody --bodies 100000000 --devices sim:1", 1)?.contains("MiB of memory"));
    Ok(())
}

fn an_unwritable_file_is_reported_before_the_run() -> Result<()> {
    let folder = Folder::with_input(BINARY)?;
    for option in ["--out", "--picture", "--trace"] {
        let message =
            folder.fail(&format!("nbody in --steps 1000000000000 {option} absent/end"), 1)?;
        assert!(message.starts_with("error: absent/end"), "{message}");
    }
    assert!(folder.fail("nbody in --picture in", 1)?.contains("would replace the input"));
    Ok(())
}

fn a_failed_run_leaves_the_last_saved_step() -> Result<()> {
    let folder = Folder::with_input("0 5 0 0 -1 0 0\n0 -5 0 0 1 0 0\n")?;
    let message = folder.fail("nbody in --dt 1 --out end", 1)?;
    assert!(
        message.contains("not finite after step 5") && !folder.path("end").exists(),
        "{message}"
    );
    let message = folder.fail("nbody in --dt 1 --out end --save-every 2", 1)?;
    assert!(message.contains("end holds step 4"), "{message}");
    assert_eq!(folder.bodies("end")?[0].position, [1.0, 0.0, 0.0]);
    Ok(())
}

fn wrong_usage_exits_with_2() -> Result<()> {
    let folder = Folder::with_input(BINARY)?;
    for options in
        ["--bodies 0", "--dt nan", "--softening -1", "--save-every 2", "in --bodies 5", "--route x"]
    {
        let option = options.split(' ').find(|word| word.starts_with("--")).expect("there is one");
        assert!(folder.fail(&format!("nbody {options}"), 2)?.contains(option));
    }
    Ok(())
}

/// Starts a lone body whose position is the count of steps, and returns once a step is saved.
fn start_endless_run(folder: &Folder) -> Result<Running> {
    let mut command =
        folder.command("nbody in --dt 1 --steps 1000000000000 --out end --save-every 50 --json")?;
    let mut run = Running(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
    let deadline = Instant::now() + Duration::from_secs(120);
    while !folder.path("end").exists() {
        ensure!(run.0.try_wait()?.is_none() && Instant::now() < deadline, "nothing was saved");
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(run)
}

const LONE_BODY: &str = "1 0 0 0 1 0 0\n";

/// A process that does not outlive its test.
struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn a_signal_keeps_the_last_finished_step() -> Result<()> {
    require(cfg!(unix), "needs signals")?;
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        let folder = Folder::with_input(LONE_BODY)?;
        let mut run = start_endless_run(&folder)?;
        let kill = format!("kill -s {signal} {}", run.0.id());
        ensure!(Command::new("sh").args(["-c", &kill]).status()?.success());
        let report: Value = serde_json::from_reader(run.0.stdout.take().expect("it is piped"))?;
        assert_eq!(run.0.wait()?.code(), Some(code));
        assert_eq!(report["interrupted"], true);
        let steps = number(&report, "steps");
        assert_eq!(folder.bodies("end")?[0].position[0], steps);
        let mut notices = BufReader::new(run.0.stderr.take().expect("it is piped")).lines();
        assert!(
            notices.any(|line| line.is_ok_and(|line| line == format!("Wrote step {steps} to end")))
        );
    }
    Ok(())
}

fn a_killed_run_leaves_a_whole_file() -> Result<()> {
    let folder = Folder::with_input(LONE_BODY)?;
    drop(start_endless_run(&folder)?);
    let steps = folder.bodies("end")?[0].position[0];
    assert!(steps > 0.0 && steps % 50.0 == 0.0, "{steps}");
    Ok(())
}
