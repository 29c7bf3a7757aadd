//! Other libraries' times. Each peer prints lines of a name and its seconds.

use std::collections::HashMap;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub struct Times(HashMap<String, f64>);

impl Times {
    pub fn of(command: &mut Command) -> Result<Times> {
        let output = command.stderr(Stdio::inherit()).output().context("cannot run a peer")?;
        ensure!(output.status.success(), "a peer ended with {}", output.status);
        let parse = |line: &str| {
            let (name, seconds) = line.rsplit_once(' ').context("a peer printed nonsense")?;
            Ok((name.to_owned(), seconds.parse()?))
        };
        String::from_utf8(output.stdout)?.lines().map(parse).collect::<Result<_>>().map(Times)
    }

    pub fn of_python(script: &str, arguments: impl IntoIterator<Item: ToString>) -> Result<Times> {
        let arguments = arguments.into_iter().map(|it| it.to_string());
        Times::of(Command::new("python3").args(["-c", script]).args(arguments))
    }

    pub fn get(&self, name: &str) -> Result<f64> {
        self.0.get(name).copied().with_context(|| format!("the peer did not time `{name}`"))
    }
}
