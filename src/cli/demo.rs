//! `demo`: the whole job on one machine, through the same code as the separate commands, in a folder that it removes.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use spinney::log::Offset;
use spinney::searching::Meter;
use spinney::{Client, Home, Node, NodeConfig, Query, SearchOptions, Target};

use super::arguments::{IndexArguments, PublishArguments};
use super::network::{describe_safety, publish_with_progress, stop_signal};
use super::output::{BOLD, DIM, Output, count, duration, size};
use super::search::{describe_cost, search_and_print};
use super::{Exit, index};

const NODES: usize = 8;
const STOPPED_NODES: usize = 3;
const NAME: &str = "demo";
const LIMIT: usize = 10;
const MANUAL_QUERY: &str = "check blocks";

macro_rules! pages {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../", $path)))),*] };
}

const MANUAL: [(&str, &str); 15] = pages![
    "README.md",
    "ARCHITECTURE.md",
    "docs/editions.md",
    "docs/evm.md",
    "docs/format.md",
    "docs/installing.md",
    "docs/library.md",
    "docs/network.md",
    "docs/operating.md",
    "docs/performance.md",
    "docs/providers.md",
    "docs/searching.md",
    "docs/security.md",
    "docs/sources.md",
    "docs/watching.md"
];

pub async fn run(source: Option<String>, query: Vec<String>, output: Output) -> Result<Exit> {
    let stop = stop_signal()?;
    let folder = tempfile::Builder::new()
        .prefix("spinney-demo-")
        .tempdir()
        .context("cannot make a temporary folder; set TMPDIR to one with room")?;
    let query = Some(query.join(" "))
        .filter(|_| !query.is_empty())
        .or_else(|| source.is_none().then(|| MANUAL_QUERY.to_owned()));
    let source = source.map_or_else(|| write_manual(&folder.path().join("manual")), Ok)?;
    let mut demo = Demo { folder: folder.path(), output, step: 0, step_started: Instant::now() };
    tokio::select! {
        exit = demo.run(source, query) => exit,
        () = stop => bail!("the demo was stopped"),
    }
}

fn write_manual(folder: &Path) -> Result<String> {
    fs::create_dir_all(folder.join("docs"))?;
    MANUAL.iter().try_for_each(|(path, text)| fs::write(folder.join(path), text))?;
    Ok(folder.display().to_string())
}

struct Demo<'a> {
    folder: &'a Path,
    output: Output,
    step: u32,
    step_started: Instant,
}

impl Demo<'_> {
    fn client(&self, name: &str) -> Result<Client> {
        Ok(Client::new(Home::open(self.folder.join(name))?))
    }

    fn tell(&mut self, text: &str) -> Result<()> {
        self.step += 1;
        let took = duration(std::mem::replace(&mut self.step_started, Instant::now()).elapsed());
        Ok(self.output.narrate(&format!("{BOLD}{}.{BOLD:#} {text} {DIM}({took}){DIM:#}", self.step))?)
    }

    async fn start_nodes(&self, donate_bytes: u64) -> Result<(Vec<Node>, spinney::Invitation)> {
        let config =
            NodeConfig { listen: "127.0.0.1:0".parse()?, donate_bytes: Some(donate_bytes), ..NodeConfig::default() };
        let founder = self.client("node-1")?;
        let mut nodes = vec![Node::start(founder.home().clone(), config.clone()).await?];
        let config = NodeConfig { join: Some(founder.invite().await?), ..config };
        for number in 2..=NODES {
            nodes.push(Node::start(self.client(&format!("node-{number}"))?.home().clone(), config.clone()).await?);
        }
        Ok((nodes, founder.invite().await?))
    }

    async fn run(&mut self, source: String, query: Option<String>) -> Result<Exit> {
        query.as_deref().map(Query::parse).transpose()?;
        let publisher = self.client("publisher")?;
        let arguments = IndexArguments { name: NAME.to_owned(), sources: vec![source], ..IndexArguments::default() };
        let built = index::update(publisher.home(), arguments, self.output).await?;
        let skipped = if built.skipped > 0 {
            format!(", and skipped {}{}", built.skipped, index::describe_skips(&built))
        } else {
            String::new()
        };
        self.tell(&format!(
            "Indexed {} into {} of encrypted blocks{skipped}.",
            count(built.documents, "document"),
            size(built.data_bytes)
        ))?;
        let query = match query {
            Some(query) => query,
            None => first_words(&publisher).await?,
        };

        let (mut nodes, invitation) = self.start_nodes(2 * (built.data_bytes + built.check_bytes) + (16 << 20)).await?;
        self.tell(&format!("Started {NODES} nodes, which speak QUIC on loopback."))?;
        publisher.join(&invitation).await?;
        let published =
            publish_with_progress(&publisher, &PublishArguments { name: NAME.to_owned(), force: false }).await?;
        self.tell(&format!(
            "Published {} with check blocks and copies. It is {}.",
            size(published.placed.sent_bytes),
            describe_safety(&published.placed)
        ))?;

        fs::remove_dir_all(publisher.home().path())?;
        drop(publisher);
        futures::future::join_all(nodes.drain(..STOPPED_NODES).map(Node::stop)).await;
        self.tell(&format!("Stopped the publisher and {STOPPED_NODES} of the nodes."))?;

        let (reader, parsed) = (self.client("reader")?, Query::parse(&query)?);
        let by_link = SearchOptions::uncached([Target::Link(published.link.clone())]);
        let cold = reader.searcher(&by_link).await?.search_metered(&parsed, LIMIT, &by_link.meter, |_| {}).await;
        self.tell(&format!("Searched from a new peer that has only the link: {}.", describe_cost(&cold.cost)))?;
        let held = reader.subscribe(&published.link, None, &|_, _| {}).await?;
        self.tell(&format!("Subscribed, which prefetched {}.", size(held.prefetched_bytes)))?;

        self.output.narrate(&format!(
            "{BOLD}{}.{BOLD:#} Searched again for {BOLD}{}{BOLD:#}:\n",
            self.step + 1,
            spinney::searching::printable_line(&query)
        ))?;
        let mut subscribed = reader.searcher(&SearchOptions::uncached([])).await?;
        search_and_print(&mut subscribed, &parsed, LIMIT, &Meter::default(), self.output).await
    }
}

/// A query that is sure to have a hit: the start of the first document's title, or else of its text.
async fn first_words(publisher: &Client) -> Result<String> {
    let snapshot = publisher.home().index(&NAME.parse()?).snapshot().await?;
    let document = snapshot.document(Offset(0)).await?.context("name something to search for")?;
    let words =
        [&document.card.title, &document.text].into_iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
    Ok(words.filter(|word| (1..100).contains(&word.len())).take(2).collect::<Vec<_>>().join(" ").to_lowercase())
}
