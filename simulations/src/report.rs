//! Rewrites the figures of `docs/performance.md`. The page itself says which benchmarks it wants, and where.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use spinney_simulations::Run;

/// Followed by a benchmark's arguments. What it prints replaces all up to [`END`].
const START: &str = "<!-- run: ";
const END: &str = "<!-- end -->";

/// Runs the page's benchmarks in the folder of corpora: those in `only`, or all.
pub fn run(corpora: &Path, only: &[String]) -> Result<()> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let path = docs.join("performance.md");
    let mut parts: Vec<_> = fs::read_to_string(&path)?.split(START).map(str::to_owned).collect();
    for place in 1..parts.len() {
        let (line, rest) = parts[place].split_once(" -->").context("a marker is not closed")?;
        let (_, prose) = rest.split_once(END).with_context(|| format!("`{line}` has no {END}"))?;
        if !only.is_empty() && !only.iter().any(|start| line.starts_with(start)) {
            continue;
        }
        eprintln!("{line}");
        let mut benchmark = Command::new(std::env::current_exe()?);
        benchmark.arg("--docs").arg(&docs).args(line.split(' ')).current_dir(corpora).stderr(Stdio::inherit());
        let run = Run::of(&mut benchmark)?;
        ensure!(run.code == 0, "`{line}` failed; `--only` runs a part of the page again");
        println!("{}", run.stdout);
        parts[place] = format!("{line} -->\n\n{}\n\n{END}{prose}", run.stdout.trim());
        fs::write(&path, parts.join(START))?;
    }
    Ok(())
}

/// Prints what Linux says of the hardware.
pub fn machine() -> Result<()> {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file)?;
        let value = text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()));
        value.with_context(|| format!("{file} has no {name}"))
    };
    let kibibytes: f64 = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    let (cores, model) = (std::thread::available_parallelism()?, field("/proc/cpuinfo", "model name")?);
    println!("Measured under Linux, on {cores} cores ({model}) with {:.0} GiB.", kibibytes / f64::from(1 << 20));
    Ok(())
}
