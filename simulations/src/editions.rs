//! What small updates cost, and what a thousand of them do to an index.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::executor::block_on;
use serde_json::Value;
use spinney_simulations::{Samples, Sandbox, User};

use crate::corpus::{self, Corpus, INDEX, Query};
use crate::table::{header, row};
use crate::wire::{Costs, subscribe};

const EDITIONS: usize = 1000;
/// One edition in this many deletes a page, and the others edit one.
const DELETION_INTERVAL: usize = 5;
/// One edition in this many is published and timed until the subscriber holds it.
const PUBLISH_INTERVAL: usize = 10;
/// A prime, so that steps of this many pages visit every page before any twice.
const STRIDE: usize = 1009;
const NODES: usize = 4;

fn number(report: &Value, field: &str) -> Result<f64> {
    report[field].as_f64().with_context(|| format!("no {field} in {report}"))
}

/// Waits until the subscriber's node has switched, without the search that would make it look.
fn wait_until_held(reader: &User, edition: &Value) -> Result<()> {
    let started = Instant::now();
    while reader.json(&["list"])?["edition"] != *edition {
        ensure!(started.elapsed() < Duration::from_secs(60), "the subscriber never got edition {edition}");
    }
    Ok(())
}

fn change_a_page(site: &Path, pages: usize, step: usize) -> Result<()> {
    let page = site.join(format!("{}.txt", step * STRIDE % pages));
    let text = fs::read_to_string(&page).unwrap_or_default();
    Ok(if step.is_multiple_of(DELETION_INTERVAL) && page.exists() {
        fs::remove_file(page)
    } else {
        fs::write(page, format!("{text} Revised in step {step}."))
    }?)
}

pub fn run(sandbox: &Sandbox, corpus: &Corpus) -> Result<()> {
    let (site, pages) = (sandbox.path("site"), corpus::rows::<Value>(&corpus.documents)?);
    fs::create_dir(&site)?;
    for (place, page) in pages.iter().enumerate() {
        fs::write(site.join(format!("{place}.txt")), page["body"].as_str().unwrap_or_default())?;
    }
    let ((_nodes, invitation), [aged, fresh, reader]) =
        (sandbox.network(NODES)?, ["aged", "fresh", "reader"].map(|name| sandbox.user(name)));
    let index = |user: &User| user.json(&["index", INDEX, &site.to_string_lossy()]);
    index(&aged)?;
    subscribe(&reader, &aged.publish(&invitation, INDEX)?)?;
    let reader_node = reader.node(&["--donate", "0"])?;

    let [mut seconds, mut kibibytes, mut delays]: [Samples; 3] = Default::default();
    for step in 1..=EDITIONS {
        change_a_page(&site, pages.len(), step)?;
        let started = Instant::now();
        let report = index(&aged)?;
        seconds.0.push(started.elapsed().as_secs_f64());
        kibibytes.0.push(number(&report, "new_data_bytes")? / 1024.0);
        if step.is_multiple_of(PUBLISH_INTERVAL) {
            let started = Instant::now();
            wait_until_held(&reader, &aged.json(&["publish", INDEX])?["edition"])?;
            delays.0.push(started.elapsed().as_secs_f64());
        }
    }
    drop(reader_node);
    header(&[&corpus.name(), "Median / 95th percentile"]);
    row("An update of one page, s", &[seconds.spread(3)]);
    row("Its new data blocks, KiB", &[kibibytes.spread(0)]);
    row("From the start of `publish` until a subscriber's node holds it, s", &[delays.spread(2)]);

    let (fresh_report, fresh_reader, queries) = (index(&fresh)?, sandbox.user("fresh reader"), corpus.queries()?);
    subscribe(&fresh_reader, &fresh.publish(&invitation, INDEX)?)?;
    let aged_report = index(&aged)?;
    ensure!(all_matches(&aged, &queries)? == all_matches(&fresh, &queries)?, "the aged index has other matches");
    header(&["", "Rounds to titles", "Rounds to snippets", "KiB"]);
    for (label, reader, publisher, report) in
        [("1,000 editions", &reader, &aged, aged_report), ("A fresh build", &fresh_reader, &fresh, fresh_report)]
    {
        Costs::of(reader, publisher, &[], &queries)?
            .print(&format!("{label}, {:.1} MB", number(&report, "data_bytes")? / 1e6), "rounds_to_titles");
    }
    Ok(())
}

fn all_matches(user: &User, queries: &[Query]) -> Result<Vec<Vec<String>>> {
    let index = corpus::open(user)?;
    let urls = |query: &Query| {
        let results = block_on(spinney::internals::search(
            &index,
            &spinney::Query::parse(&query.q)?,
            spinney::searching::MAX_LIMIT,
        ));
        let mut urls: Vec<_> = results.hits.into_iter().map(|hit| hit.url).collect();
        urls.sort_unstable();
        Ok(urls)
    };
    queries.iter().map(urls).collect()
}
