//! The short examples print the right answers.

use anyhow::Result;

use crate::support::{self, executable, require};

tests![
    saxpy_adds,
    workers_count_the_primes,
    interop_runs_cust_code,
    find_the_bug_names_it,
    the_readme_shows_saxpy
];

fn output_of(example: &str) -> Result<String> {
    let output = executable(&format!("examples/{example}"))?.output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn saxpy_adds() -> Result<()> {
    assert_eq!(output_of("saxpy")?, "y[999999] = 1999999\n");
    Ok(())
}

fn workers_count_the_primes() -> Result<()> {
    assert_eq!(output_of("workers")?, "9592 primes below 100000\n");
    Ok(())
}

fn interop_runs_cust_code() -> Result<()> {
    require(!support::is_simulated(), "needs a GPU")?;
    assert_eq!(output_of("interop")?, "y[999999] = 2999998\n");
    Ok(())
}

fn find_the_bug_names_it() -> Result<()> {
    let report = "sim:1: no fault\nsim:2: kernel `propagate` on device 1 read 4 bytes at element 1 \
        of `life`, which has 1 element (block 0, thread 0, find_the_bug.cu:6)";
    let output = output_of("find_the_bug")?;
    assert!(output.starts_with(report), "{output}");
    Ok(())
}

fn the_readme_shows_saxpy() -> Result<()> {
    let example = include_str!("../../examples/saxpy.rs");
    let code = &example[example.find("use ").unwrap()..];
    assert!(include_str!("../../README.md").contains(code));
    Ok(())
}
