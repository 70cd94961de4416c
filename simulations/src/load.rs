//! One real node under many clients: slice requests a second, and whether its memory stays flat.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use spinney::log::Offset;
use spinney::{Client, Home, Link, SearchOptions, Target};
use spinney_simulations::{Sandbox, User};

use crate::corpus::{Corpus, INDEX};
use crate::table::{header, row};

const CLIENTS: u64 = 100;
const REPORTS: u32 = 10;

/// Reads one random card after another, which is one request each, over a connection of its own.
async fn client(home: Home, link: Link, number: u64) -> Result<()> {
    let searcher = Client::new(home).searcher(&SearchOptions::uncached([Target::Link(link)])).await?;
    let snapshot = searcher.into_only()?.newest().await?;
    let (log, documents) = (snapshot.log(), snapshot.documents());
    for step in (number..).step_by(CLIENTS as usize) {
        ensure!(log.key(Offset(step.wrapping_mul(0x9e37_79b9) % documents)).await?.is_some(), "a card is lacking");
    }
    Ok(())
}

fn requests_served(operator: &User) -> Result<f64> {
    let status = operator.json(&["status"])?;
    let flow = status["traffic"].as_array().and_then(|flows| flows.iter().find(|flow| flow["purpose"] == "search"));
    flow.and_then(|flow| flow["requests"].as_f64()).context("the node does not count its requests")
}

fn resident_mebibytes(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()).context("no VmRSS")?;
    Ok(kibibytes.parse::<f64>()? / 1024.0)
}

pub fn run(sandbox: &Sandbox, corpus: &Corpus, length: Duration) -> Result<()> {
    let ((nodes, invitation), operator) = (sandbox.network(1)?, sandbox.user("node-0"));
    let (link, home): (Link, _) =
        (corpus.index(sandbox)?.publish(&invitation, INDEX)?.parse()?, Home::open(sandbox.path("clients"))?);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let clients: Vec<_> =
        (0..CLIENTS).map(|number| runtime.spawn(client(home.clone(), link.clone(), number))).collect();
    header(&["Seconds", "Requests a second", "Node's memory, MiB"]);
    let started = Instant::now();
    for _ in 0..REPORTS {
        let (since, before) = (Instant::now(), requests_served(&operator)?);
        std::thread::sleep(length / REPORTS);
        ensure!(clients.iter().all(|client| !client.is_finished()), "a client has failed");
        let rate = (requests_served(&operator)? - before) / since.elapsed().as_secs_f64();
        row(
            &started.elapsed().as_secs().to_string(),
            &[format!("{rate:.0}"), format!("{:.0}", resident_mebibytes(nodes[0].process.0.id())?)],
        );
    }
    Ok(())
}
