//! What searches cost on the wire, as the binary itself counts it, over real QUIC on loopback.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spinney_simulations::{DONATION, Run, Samples, Sandbox, User};

use crate::corpus::{self, Corpus, INDEX, Query};
use crate::delay::DelayProxy;
use crate::table::{header, judged, plot_percentiles, row};

const NODES: usize = 8;
/// For a subscriber, at the median and the 95th percentile.
const TARGET_ROUNDS: [f64; 2] = [1.0, 2.0];
const TARGET_KIB: [f64; 2] = [64.0, 256.0];
const RTT: Duration = Duration::from_millis(100);
/// One query in this many is also timed behind the delay.
const DELAYED_STRIDE: usize = 4;

pub struct Costs(Vec<Value>);

impl Costs {
    /// Runs each query, and checks that its hits are those that the publisher gets.
    pub fn of(reader: &User, publisher: &User, options: &[&str], queries: &[Query]) -> Result<Self> {
        let cost = |query: &Query| {
            let found = reader.json(&[&["search", "--no-cache"], options, &["--", &query.q]].concat())?;
            ensure!(
                found["hits"] == publisher.json(&["search", "--", &query.q])?["hits"],
                "{} has other hits over the network",
                query.q
            );
            Ok(found["cost"].clone())
        };
        queries.iter().map(cost).collect::<Result<_>>().map(Self)
    }

    fn field(&self, name: &str, unit: f64) -> Samples {
        self.0.iter().filter_map(|cost| Some(cost[name].as_f64()? / unit)).collect()
    }

    pub fn print(&self, label: &str, titles_field: &str) {
        row(
            label,
            &[
                self.field(titles_field, 1.0).spread(0),
                self.field("rounds", 1.0).spread(0),
                self.field("bytes", 1024.0).spread(1),
            ],
        );
    }
}

/// Queries with operators, made from the two-word queries.
fn operator_queries(queries: &[Query]) -> Vec<(&'static str, Vec<Query>)> {
    let pairs: Vec<_> =
        queries.iter().filter(|query| query.class == "and2").filter_map(|query| query.q.split_once(' ')).collect();
    let made = |class: &'static str, write: fn(&str, &str) -> String| {
        (class, pairs.iter().map(|(a, b)| Query { class: class.to_owned(), q: write(a, b) }).collect())
    };
    vec![
        made("`a OR b`", |a, b| format!("{a} OR {b}")),
        made("`a -b`", |a, b| format!("{a} -{b}")),
        made("`prefix*`", |a, _| format!("{}*", &a[..a.floor_char_boundary(a.len().saturating_sub(2).max(3))])),
        made("`a` with filters", |a, _| format!("{a} -before:2020-01-01 -tag:draft -site:example.org")),
    ]
}

/// Prints its rows, and gives its costs when warm.
fn pagefind(corpus: &Corpus, folder: &Path) -> Result<Costs> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/pagefind.mjs");
    let run = Run::of(Command::new("node").arg(script).arg(&corpus.documents).arg(corpus.queries_path()).arg(folder))?;
    ensure!(run.code == 0, "Pagefind failed: {}", run.stderr);
    let lines: Vec<Value> = run.stdout.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let [warm, _] = ["warm", "cold"].map(|state| {
        let costs = Costs(lines.iter().map(|line| line[state].clone()).collect());
        // Its titles come with its excerpts.
        costs.print(&format!("Pagefind, {state}"), "rounds");
        costs
    });
    Ok(warm)
}

pub fn subscribe(reader: &User, link: &str) -> Result<f64> {
    reader.json(&["subscribe", link])?["prefetched_bytes"].as_f64().context("subscribe gave no size")
}

pub fn run(sandbox: &Sandbox, corpus: &Corpus, pagefind_folder: Option<&Path>, docs: Option<&Path>) -> Result<()> {
    let (publisher, queries, reader) = (corpus.index(sandbox)?, corpus.queries()?, sandbox.user("reader"));
    let (nodes, invitation) = sandbox.network(NODES)?;
    let prefetched = subscribe(&reader, &publisher.publish(&invitation, INDEX)?)?;
    header(&[&corpus.name(), "Rounds to titles", "Rounds to snippets", "KiB"]);
    let subscribed = Costs::of(&reader, &publisher, &[], &queries)?;
    let judge = |field, unit, decimals, targets: [f64; 2]| {
        let figure = |percent, target| judged(subscribed.field(field, unit).percentile(percent), decimals, target);
        format!("{} / {}", figure(50, targets[0]), figure(95, targets[1]))
    };
    row(
        &format!("Subscribed, {:.0} KiB prefetched", prefetched / 1024.0),
        &[
            judge("rounds_to_titles", 1.0, 0, TARGET_ROUNDS),
            subscribed.field("rounds", 1.0).spread(0),
            judge("bytes", 1024.0, 1, TARGET_KIB),
        ],
    );
    for (class, queries) in operator_queries(&queries) {
        Costs::of(&reader, &publisher, &[], &queries)?.print(&format!("Subscribed, {class}"), "rounds_to_titles");
    }
    let mirror = sandbox.user("mirror");
    let mirror_node = mirror.node(&["--join", &invitation, "--donate", "0"])?;
    mirror.json(&["mirror", &publisher.publish(&invitation, INDEX)?])?;
    let link = publisher.publish(&invitation, INDEX)?;
    Costs::of(&sandbox.user("stranger"), &publisher, &["--assist", "--index", &link], &queries)?
        .print("Bare link, `--assist`", "rounds_to_titles");
    subscribe(&reader, &link)?;
    Costs::of(&reader, &publisher, &["--assist"], &queries)?.print("Subscribed, `--assist`", "rounds_to_titles");
    drop(nodes);
    Costs::of(&reader, &publisher, &[], &queries)?
        .print("Subscribed, one mirror and no storing node alive", "rounds_to_titles");
    drop(mirror_node);

    publisher.json(&["leave"])?;
    let lone = sandbox.user("lone");
    let node = lone.node(&["--donate", DONATION])?;
    let link = publisher.publish(&lone.invitation()?, INDEX)?;
    Costs::of(&sandbox.user("stranger"), &publisher, &["--index", &link], &queries)?
        .print("Bare link, one node", "rounds_to_titles");
    let peer = pagefind_folder.map(|folder| pagefind(corpus, folder)).transpose()?;
    drop(node);

    let sample: Vec<_> = queries.into_iter().step_by(DELAYED_STRIDE).collect();
    latency(sandbox, &lone, link.parse()?, &publisher, &sample)?;
    let shape = futures::executor::block_on(corpus::open(&publisher)?[0].snapshot.shape())?;
    let fan_out = shape.iter().flatten().flat_map(|level| &level.fan_outs).max();
    println!("The fullest node of its tree has {} children.", fan_out.context("the tree has no nodes")?);
    let Some(peer) = peer else { return Ok(()) };
    let lines = [("spinney, subscribed", subscribed), ("Pagefind, warm", peer)]
        .map(|(label, costs)| (label.to_owned(), costs.field("bytes", 1024.0)));
    plot_percentiles(docs, &format!("wire-{}", corpus.name()), "KiB a search", &lines)
}

/// Times searches by a reader with a running node, of a storing node behind a delay.
fn latency(
    sandbox: &Sandbox,
    storing: &User,
    mut link: spinney::Link,
    publisher: &User,
    queries: &[Query],
) -> Result<()> {
    let proxy = DelayProxy::bind()?;
    let node = storing.node(&["--advertise", &proxy.address()?, "--donate", DONATION])?;
    proxy.forward_to(node.address.parse()?, RTT);
    link.addresses = vec![proxy.address()?.parse()?];
    let reader = sandbox.user("distant");
    let _own_node = reader.node(&["--donate", "0"])?;
    subscribe(&reader, &link.to_string())?;
    let costs = Costs::of(&reader, publisher, &[], queries)?;
    let [titles, snippets] = ["ms_to_titles", "ms"].map(|field| costs.field(field, RTT.as_millis() as f64).spread(2));
    println!("\nAt {RTT:?} away, titles take {titles} round-trip times, and snippets {snippets}.");
    Ok(())
}
