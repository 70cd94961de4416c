//! A real indexer at ten million hashes: how fast it takes them from real providers, its disk, and its look-ups.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use spinney::Home;
use spinney::blocks::BlockId;
use spinney::internals::{IndexerTable, hollow_mirror};
use spinney::operating::{NodeId, RunId};
use spinney_simulations::{Samples, Sandbox, User};

use crate::table::{header, row};

const GROUP_HASHES: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(300);

type Runs = Vec<(RunId, Vec<BlockId>)>;

fn usage(indexer: &User) -> Result<[u64; 2]> {
    let status = indexer.json(&["status"])?;
    Ok(["hashes", "contexts"].map(|field| status["indexer"][field].as_u64().unwrap_or(0)))
}

/// Times from the start of a provider's node until the indexer has all its contexts.
fn ingest(
    sandbox: &Sandbox,
    indexer: &User,
    mirrors: usize,
    runs_each: usize,
    hashes_each: usize,
) -> Result<(NodeId, Runs)> {
    let provider = sandbox.user(&format!("provider-{hashes_each}"));
    let (home, mut runs) = (Home::open(provider.home())?, Vec::new());
    for number in 0..mirrors {
        runs.extend(hollow_mirror(&home, &number.to_string().parse()?, runs_each, hashes_each / GROUP_HASHES)?);
    }
    let (before, invitation, started) = (usage(indexer)?, indexer.invitation()?, Instant::now());
    let _node = provider.node(&["--join", &invitation, "--donate", "0"])?;
    while usage(indexer)?[1] < before[1] + runs.len() as u64 {
        ensure!(started.elapsed() < TIMEOUT, "the indexer has not caught up");
        std::thread::sleep(Duration::from_millis(200));
    }
    let (seconds, hashes) = (started.elapsed().as_secs_f64(), usage(indexer)?[0] as f64);
    let bytes = fs::metadata(indexer.home().join("node/indexer/providers.redb"))?.len() as f64;
    let cells = [
        format!("{:.0}", (hashes - before[0] as f64) / seconds),
        format!("{hashes:.0}"),
        format!("{:.1}", bytes / hashes),
    ];
    row(&format!("{} contexts of {hashes_each}", runs.len()), &cells);
    Ok((provider.json(&["status"])?["peer_id"].as_str().context("no peer id")?.parse()?, runs))
}

fn milliseconds<T>(work: impl FnOnce() -> spinney::Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64() * 1000.0))
}

pub fn run(sandbox: &Sandbox) -> Result<()> {
    let indexer = sandbox.user("indexer");
    let node = indexer.node(&["--indexer", "--donate", "0"])?;
    header(&["Advertised", "Hashes a second", "Hashes held afterwards", "Bytes of file a hash"]);
    let (publisher, runs) = ingest(sandbox, &indexer, 1, 10, 1_000_000)?;
    ingest(sandbox, &indexer, 40, 25, 2048)?;
    // Long enough for the last changes to be put on disk.
    std::thread::sleep(Duration::from_secs(12));
    drop(node);

    let (table, mut finds, mut removals) = (IndexerTable::open(&Home::open(indexer.home())?)?, Vec::new(), Vec::new());
    for &id in runs.iter().flat_map(|(_, ids)| ids.iter().step_by(30)) {
        let (providers, time) = milliseconds(|| table.find(id))?;
        ensure!(providers > 0, "a block has no provider");
        finds.push(time);
    }
    for (context, ids) in &runs {
        removals.push(milliseconds(|| table.remove(publisher, *context))?.1);
        ensure!(table.find(ids[0])? == 0, "a removed block has a provider");
    }
    header(&["In the database", "Times", "Milliseconds", "Slowest"]);
    for (label, times) in [("A find", finds), ("Removing a context of a million", removals)] {
        let slowest = times.iter().copied().fold(0.0, f64::max);
        row(label, &[times.len().to_string(), Samples::from_iter(times).spread(3), format!("{slowest:.3}")]);
    }
    Ok(())
}
