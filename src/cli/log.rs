//! `log`: an index's documents in the order that they went in.

use std::pin::pin;

use anyhow::Result;
use futures::TryStreamExt;
use serde_json::json;
use spinney::log::{Direction, Filter, Offset};
use spinney::searching::{Card, CardPredicate, Snapshot, parse_filter, printable_line, printable_url};
use spinney::{Client, SearchOptions};

use super::arguments::LogArguments;
use super::network::warn_of_fork;
use super::output::{BOLD, DIM, Output};

/// Lines that are ready together are written together, up to this many.
const LINES_AT_ONCE: usize = 512;

pub async fn run(
    client: &Client,
    LogArguments { index, from, filter, reverse, follow }: LogArguments,
    output: Output,
) -> Result<()> {
    let (filter, target) = (filter.as_deref().map(parse_filter).transpose()?, index.parse()?);
    let mut index = client.searcher(&SearchOptions::uncached([target])).await?.into_only()?;
    let (mut from, mut snapshot) = (Offset(from), index.newest().await?);
    loop {
        if index.is_forked() {
            warn_of_fork(&index.name, snapshot.edition());
        }
        let wanted = Filter::All(filter.iter().cloned().chain([Filter::from(from)]).collect());
        print(&snapshot, &wanted, if reverse { Direction::Backward } else { Direction::Forward }, output).await?;
        if !follow || snapshot.is_retired() {
            return Ok(());
        }
        from = from.max(snapshot.next_offset());
        snapshot = index.next_edition().await?;
    }
}

async fn print(
    snapshot: &Snapshot,
    filter: &Filter<CardPredicate>,
    direction: Direction,
    output: Output,
) -> Result<()> {
    let log = snapshot.log();
    let mut batches = pin!(log.keys(filter, direction).try_ready_chunks(LINES_AT_ONCE));
    loop {
        let (entries, failure) = match batches.try_next().await {
            Ok(Some(entries)) => (entries, None),
            Ok(None) => return Ok(()),
            Err(cut_short) => (cut_short.0, Some(cut_short.1)),
        };
        output
            .lines(entries.into_iter().map(|(offset, card)| line(offset, card, output)).collect::<Result<_, _>>()?)?;
        failure.map_or(Ok(()), Err)?;
    }
}

fn line(offset: Offset, Card { url, title, time, tags }: Card, output: Output) -> std::io::Result<String> {
    let (url, title, time) = (printable_url(&url), printable_line(&title), time.map(|time| time.to_string()));
    let tags: Vec<_> = tags.iter().map(|tag| printable_line(tag)).collect();
    output.format(&json!({"offset": offset, "url": url, "title": title, "time": time, "tags": tags}), || {
        let tags: String = tags.iter().map(|tag| format!("  #{tag}")).collect();
        format!(
            "{DIM}{offset:>7}  {:20}{DIM:#}  {url}  {BOLD}{title}{BOLD:#}{DIM}{tags}{DIM:#}",
            time.as_deref().unwrap_or_default()
        )
    })
}
