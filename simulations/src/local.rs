//! Time of a local search for the top 10 with snippets, through each interface and beside the peers.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use spinney::{Client, Home, SearchOptions};
use spinney_simulations::{Samples, Sandbox};

use crate::corpus::{Corpus, Query};
use crate::table::{header, judged, plot_percentiles, row};

/// Each query's time is its median over the passes. A contender that has had two, and `PATIENCE`, gets no more.
const PASSES: usize = 7;
const PATIENCE: Duration = Duration::from_secs(3);
const TARGET_SHARE_OF_TANTIVY: f64 = 0.5;
pub const LIMIT: usize = 10;

/// It says how many hits it got. Every query is drawn from the text, so it must get some.
type Search<'a> = Box<dyn FnMut(&str) -> Result<usize> + 'a>;

/// The contenders take turns, a pass each. The first pass only warms them up.
fn race(queries: &[Query], mut contenders: Vec<(String, Search)>) -> Result<Vec<(String, Samples)>> {
    let fresh = || (Duration::ZERO, queries.iter().map(|_| Samples::default()).collect::<Vec<_>>());
    let mut records: Vec<_> = contenders.iter().map(|_| fresh()).collect();
    for pass in 0..=PASSES {
        let turns = contenders.iter_mut().zip(&mut records).filter(|(_, (spent, _))| pass < 2 || *spent < PATIENCE);
        for ((label, search), (spent, times)) in turns {
            for (query, times) in queries.iter().zip(times) {
                let started = Instant::now();
                ensure!(search(&query.q)? > 0, "{label} has no hits for {}", query.q);
                times.0.extend((pass > 0).then(|| started.elapsed().as_secs_f64() * 1000.0));
                *spent += started.elapsed();
            }
        }
    }
    let medians = records.iter().map(|(_, times)| times.iter().map(Samples::median).collect());
    Ok(contenders.into_iter().map(|(label, _)| label).zip(medians).collect())
}

/// Prints a corpus's row, and gives the libraries' times.
fn measure(sandbox: &Sandbox, corpus: &Corpus) -> Result<Vec<(String, Samples)>> {
    let (user, queries) = (corpus.index(sandbox)?, corpus.queries()?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut searcher = runtime.block_on(Client::new(Home::open(user.home())?).searcher(&SearchOptions::default()))?;
    let library: Search =
        Box::new(|text| Ok(runtime.block_on(searcher.search(&spinney::Query::parse(text)?, LIMIT)).results.hits.len()));
    let mut libraries = Vec::new();
    libraries.extend([("spinney".to_owned(), library)]);
    #[cfg(feature = "peers")]
    for engine in crate::peers::Engine::ALL {
        let search = engine.build_and_open(&corpus.documents, &sandbox.path(&engine.to_string()))?;
        libraries.push((engine.to_string(), Box::new(move |text| Ok(search(text, false)?.len()))));
    }
    let libraries = race(&queries, libraries)?;
    let hits = |result: serde_json::Value| result["hits"].as_array().map_or(0, Vec::len);
    let command: Search = Box::new(|text| user.json(&["search", "--", text]).map(hits));
    let command = race(&queries, vec![("the command".to_owned(), command)])?.remove(0);
    let (node, agent) = (user.node(&["--donate", "0", "--http", "127.0.0.1:0"])?, ureq::Agent::new_with_defaults());
    let page = format!("http://{}/search", node.http.as_deref().unwrap_or_default());
    let http: Search = Box::new(|text| {
        Ok(hits(serde_json::from_reader(agent.get(&page).query("q", text).call()?.into_body().into_reader())?))
    });
    let http = race(&queries, vec![("HTTP".to_owned(), http)])?.remove(0);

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
