//! The wall time and peak memory of a whole process.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use spinney_simulations::Run;

pub struct Usage {
    pub run: Run,
    pub seconds: f64,
    pub mebibytes: f64,
}

impl Usage {
    /// Runs a command that must succeed. GNU time reports the memory.
    pub fn of(command: &Command) -> Result<Self> {
        let mut timed = Command::new("time");
        timed.args(["-f", "%M"]).arg(command.get_program()).args(command.get_args());
        let (started, run) = (Instant::now(), Run::of(&mut timed)?);
        let seconds = started.elapsed().as_secs_f64();
        ensure!(run.code == 0, "{command:?} failed: {}", run.stderr);
        let kibibytes: f64 = run.stderr.lines().last().context("time printed nothing")?.parse()?;
        Ok(Self { run, seconds, mebibytes: kibibytes / 1024.0 })
    }
}
