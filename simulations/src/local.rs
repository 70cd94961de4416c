//! Time of a local search for the top 10 with snippets, through each interface and beside the peers.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::executor::block_on;
use spinney_simulations::{Samples, Sandbox};

use crate::corpus::{self, Corpus, Query};
use crate::table::{header, judged, plot_percentiles, row};

/// Each query's time is its median over the passes. No further pass starts after `PATIENCE`.
const PASSES: usize = 7;
const PATIENCE: Duration = Duration::from_secs(3);
const TARGET_SHARE_OF_TANTIVY: f64 = 0.5;
pub const LIMIT: usize = 10;

/// `search` says how many hits it got. Every query is drawn from the text, so it must get some.
fn time(label: &str, queries: &[Query], mut search: impl FnMut(&str) -> Result<usize>) -> Result<(String, Samples)> {
    let (mut times, first) = (queries.iter().map(|_| Samples::default()).collect::<Vec<_>>(), Instant::now());
    for _ in (0..PASSES).take_while(|_| first.elapsed() < PATIENCE) {
        for (query, times) in queries.iter().zip(&mut times) {
            let started = Instant::now();
            ensure!(search(&query.q)? > 0, "{label} has no hits for {}", query.q);
            times.0.push(started.elapsed().as_secs_f64() * 1000.0);
        }
    }
    Ok((label.to_owned(), times.iter().map(Samples::median).collect()))
}

/// Prints a corpus's row, and gives the libraries' times.
fn measure(sandbox: &Sandbox, corpus: &Corpus) -> Result<Vec<(String, Samples)>> {
    let (user, queries) = (corpus.index(sandbox)?, corpus.queries()?);
    let index = corpus::open(&user)?;
    let mut libraries = Vec::new();
    libraries.extend([time("spinney", &queries, |text| {
        Ok(block_on(spinney::internals::search(&index, &spinney::Query::parse(text)?, LIMIT)).hits.len())
    })?]);
    #[cfg(feature = "peers")]
    for engine in crate::peers::Engine::ALL {
        let search = engine.build_and_open(&corpus.documents, &sandbox.path(&engine.to_string()))?;
        libraries.push(time(&engine.to_string(), &queries, |text| Ok(search(text, false)?.len()))?);
    }
    let hits = |result: serde_json::Value| result["hits"].as_array().map_or(0, Vec::len);
    let command = time("the command", &queries, |text| user.json(&["search", "--", text]).map(hits))?;
    let (node, agent) = (user.node(&["--donate", "0", "--http", "127.0.0.1:0"])?, ureq::Agent::new_with_defaults());
    let page = format!("http://{}/search", node.http.as_deref().unwrap_or_default());
    let http = time("HTTP", &queries, |text| {
        Ok(hits(serde_json::from_reader(agent.get(&page).query("q", text).call()?.into_body().into_reader())?))
    })?;

    let percentile = |place: usize, percent| libraries.get(place).map_or(f64::NAN, |(_, ms)| ms.percentile(percent));
    let spread = |place| format!("{:.2} / {:.2}", percentile(place, 50), percentile(place, 95));
    let share = [50, 95].map(|at| judged(percentile(0, at) / percentile(1, at), 2, TARGET_SHARE_OF_TANTIVY));
    row(&corpus.name(), &[spread(0), spread(1), spread(2), share.join(" / "), http.1.spread(2), command.1.spread(1)]);
    Ok(libraries)
}

/// The first corpus is plotted.
pub fn run(new_sandbox: impl Fn() -> Result<Sandbox>, corpora: &[Corpus], docs: Option<&Path>) -> Result<()> {
    header(&["Milliseconds", "spinney", "tantivy", "FTS5", "Share of tantivy's", "Through HTTP", "As a command"]);
    let times = corpora.iter().map(|corpus| measure(&new_sandbox()?, corpus)).collect::<Result<Vec<_>>>()?;
    plot_percentiles(docs, "local", "Milliseconds in the library", &times[0])
}
