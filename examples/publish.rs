//! Publishes an index to a node on loopback, and searches it as a stranger: `cargo run --example publish`.

use std::error::Error;
use std::fs;

use spinney::{Client, Home, Name, Node, NodeConfig, Query, SearchOptions, Update};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let client = |name| Home::open(folder.path().join(name)).map(Client::new);
    let page = folder.path().join("foxes.md");
    fs::write(&page, "# Foxes\nThe red fox has a den.")?;

    // An operator starts a network. With an invitation to a real one, a publisher needs no node.
    let operator = client("operator")?;
    let config = NodeConfig { listen: "127.0.0.1:0".parse()?, ..NodeConfig::default() };
    let node = Node::start(operator.home().clone(), config).await?;
    let invitation = operator.invite().await?;

    let (publisher, name): (_, Name) = (client("publisher")?, "docs".parse()?);
    let index = publisher.home().index(&name);
    let update = Update { sources: vec![page.display().to_string()], ..Update::default() };
    // An update keeps its thread busy.
    tokio::task::spawn_blocking(move || index.update(&update, &())).await??;
    publisher.join(&invitation).await?;
    let link = publisher.publish(&name, &|_sent, _total| {}).await?.link;
    println!("{link}");

    let stranger = client("stranger")?;
    stranger.subscribe(&link, None, &|_held, _total| {}).await?;
    let outcome = stranger.searcher(&SearchOptions::default()).await?.search(&Query::parse("red fox")?, 10).await;
    let hit = outcome.results.hits.first().ok_or("nothing was found")?;
    println!("found {:?}, with the title after round {}", hit.title, outcome.cost.rounds_to_titles);

    node.stop().await;
    Ok(())
}
