//! Runs every scenario, and writes `docs/simulations.md` with its plots.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use spinney_simulations::simulated::Scenario;

const INTRODUCTION: &str = "# Simulations

The real node logic, store and client run here over a simulated transport, in virtual time. Each node has its own view
of the members. The publisher is gone after it publishes. The scenarios are in `simulations/scenarios`, a seed decides
everything, and `cargo test` runs a small version of each. This page is written by:

```
cargo run --release -p spinney-simulations -- simulate
```

Round trips take 20 to 180 ms, and a new connection one more. Each host sends at 50 Mbit/s. One packet in 200 is lost,
which costs its message a round trip. The text is synthetic, with word frequencies that fall off as in real text, and
the queries are words, pairs of words and phrases from it. A search is right if its hits, scores and snippets are the
publisher's. Congestion control and the time that computing takes are not modelled.
[Random histories](performance.md#random-histories) run on the same network.
";

/// The section for one scenario, and the bounds that it missed.
fn section(path: &Path, docs: &Path) -> Result<(String, Vec<String>)> {
    let scenario = Scenario::read(path)?;
    let report = scenario.run()?;
    let mut text =
        format!("\n## {}\n\n{}\n\n{}\n", scenario.title, scenario.description.trim(), report.lines.join("\n"));
    text.extend(report.misses.iter().map(|bound| format!("\n**Not met:** {bound}.\n")));
    if let Some(plot) = report.plot {
        let name = path.with_extension("svg").file_name().unwrap_or_default().to_string_lossy().into_owned();
        fs::create_dir_all(docs.join("plots"))?;
        fs::write(docs.join("plots").join(&name), plot.svg()?)?;
        text += &format!("\n![{}](plots/{name})\n", scenario.title);
    }
    print!("{text}");
    Ok((text, report.misses))
}

/// With scenarios named, it prints their sections and leaves the page alone.
pub fn run(named: Vec<PathBuf>) -> Result<()> {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut all = fs::read_dir(own.join("scenarios"))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    all.sort();
    let (docs, paths) = (own.join("../docs"), if named.is_empty() { &all } else { &named });
    let sections = std::thread::scope(|scope| {
        let threads: Vec<_> = paths.iter().map(|path| scope.spawn(|| section(path, &docs))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect::<Result<Vec<_>>>()
    })?;
    let (texts, misses): (String, Vec<_>) = sections.into_iter().unzip();
    if named.is_empty() {
        fs::write(docs.join("simulations.md"), format!("{INTRODUCTION}{texts}"))?;
    }
    ensure!(misses.iter().all(Vec::is_empty), "not met: {}", misses.concat().join("; "));
    Ok(())
}
