//! `search` and `show`.

use std::io::{IsTerminal, stdin, stdout};
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanCount;
use serde_json::{Value, json};
use spinney::searching::{
    Cost, Hit, Meter, OpenIndex, Outcome, Results, Standing, printable_line, printable_text, printable_url,
};
use spinney::{Client, Query, SearchOptions, Searcher, Target};

use super::arguments::SearchArguments;
use super::hits::HitPrinter;
use super::network::warn_of_fork;
use super::output::{BOLD, DIM, Output, age, complain, count, duration, size};
use super::{Exit, screen, waterfall};

fn targets(indexes: &[String]) -> spinney::Result<Vec<Target>> {
    indexes.iter().map(|index| index.parse()).collect()
}

pub fn parse_query(text: &str, any: bool) -> spinney::Result<Query> {
    Query::parse(text).map(|query| if any { query.any_word() } else { query })
}

pub async fn run(client: &Client, arguments: SearchArguments, output: Output) -> Result<Exit> {
    let SearchArguments { no_cache, assist, .. } = arguments;
    let options = SearchOptions { indexes: targets(&arguments.indexes)?, no_cache, assist, ..SearchOptions::default() };
    if arguments.query.is_empty() && !output.json && stdin().is_terminal() && stdout().is_terminal() {
        return screen::run(client.searcher(&options).await?, &arguments).await;
    }
    let query = parse_query(&arguments.query.join(" "), arguments.any)?;
    let meter = options.meter.clone();
    let mut searcher =
        client.searcher(&SearchOptions { first_search: Some((query.clone(), arguments.limit)), ..options }).await?;
    let exit = search_and_print(&mut searcher, &query, arguments.limit, &meter, output).await;
    for index in
        searcher.indexes.iter().filter(|index| arguments.assist && !index.kind.is_whole() && !index.was_assisted())
    {
        complain("note", &format!("no provider of {} assisted, so it was searched in the usual way", index.name));
    }
    let is_borrowed = |index: &&OpenIndex| index.is_from_other_mirror;
    if let Some(index) = searcher.indexes.iter().find(is_borrowed)
        && client.node_info().await.is_err()
    {
        complain(
            "note",
            &format!(
                "{} was searched in its mirror, which follows new editions only while `spinney node` runs",
                index.name
            ),
        );
    }
    searcher.settle().await;
    if arguments.explain {
        output.narrate(&waterfall::draw(&meter.exchanges()))?;
    }
    exit
}

pub async fn search_and_print(
    searcher: &mut Searcher,
    query: &Query,
    limit: usize,
    meter: &Meter,
    output: Output,
) -> Result<Exit> {
    let mut printer = HitPrinter::new(searcher.indexes.len() > 1);
    let waits_for_snippets = !output.json && searcher.indexes.iter().any(|index| !index.kind.is_whole());
    let outcome = searcher
        .search_metered(query, limit, meter, |hits| _ = waits_for_snippets.then(|| printer.preview(hits)))
        .await;
    printer.erase_preview()?;
    let results = &outcome.results;
    output.result(&as_json(searcher, &outcome), || {
        format!("{}{DIM}{}{DIM:#}", printer.format(&results.hits), summary(searcher, &outcome))
    })?;
    for index in searcher.indexes.iter().filter(|index| index.snapshot.is_retired()) {
        complain("note", &format!("{} has been retired by its publisher", index.name));
    }
    warn_of_forks(searcher);
    advice(results).iter().for_each(|(label, message)| complain(label, message));
    Ok(match results.failures.iter().all(|failure| failure.error.is_out_of_reach()) {
        false if results.hits.is_empty() => Exit::Error,
        _ if !results.is_complete() => Exit::Incomplete,
        _ if results.hits.is_empty() => Exit::NoHits,
        _ => Exit::Done,
    })
}

fn warn_of_forks(searcher: &Searcher) {
    for index in searcher.indexes.iter().filter(|index| index.is_forked()) {
        warn_of_fork(&index.name, index.snapshot.edition());
    }
}

/// What the user should know besides the hits.
pub fn advice(results: &Results) -> Vec<(&'static str, String)> {
    let failures =
        results.failures.iter().map(|failure| ("incomplete", format!("{}: {}", failure.index, failure.error)));
    let suggestions = results
        .suggestions
        .iter()
        .map(|it| ("hint", format!("no document has {:?}; did you mean {:?}?", it.typed, it.known)));
    let cap = results
        .prefix_capped
        .then(|| ("note", "a prefix has too many words, so only the first were searched; type more of it".to_owned()));
    let wordless = results
        .wordless
        .then(|| ("hint", "the query has no word, and punctuation and signs are not searchable".to_owned()));
    failures.chain(suggestions).chain(cap).chain(wordless).collect()
}

pub fn as_json(searcher: &Searcher, Outcome { results, cost, .. }: &Outcome) -> Value {
    let hit = |hit: &Hit| {
        json!({
            "url": hit.url,
            "title": hit.title,
            "snippet": hit.snippet.as_ref().map(|snippet| &snippet.text),
            "score": hit.score,
            "index": hit.index,
            "offset": (hit.standing == Standing::Logged).then_some(hit.offset),
            "unconfirmed": hit.standing == Standing::Unconfirmed,
            "time": hit.time.map(|time| time.to_string()),
        })
    };
    let indexes = searcher.indexes.iter().map(|index| {
        json!({
            "name": index.name,
            "edition": index.snapshot.edition(),
            "time": index.snapshot.time().to_string(),
            "offline": index.offline, "assisted": index.was_assisted(),
            "forked": index.is_forked(),
        })
    });
    let failures =
        results.failures.iter().map(|failure| json!({"index": failure.index, "error": failure.error.to_string()}));
    json!({
        "hits": results.hits.iter().map(hit).collect::<Value>(),
        "total": results.total, "total_exact": results.total_exact, "complete": results.is_complete(), "cost": cost,
        "prefix_capped": results.prefix_capped, "suggestions": results.suggestions,
        "indexes": indexes.collect::<Value>(), "failures": failures.collect::<Value>(),
    })
}

pub fn describe_cost(cost: &Cost) -> String {
    let time = duration(Duration::from_secs_f64(cost.ms / 1000.0));
    match cost.rounds {
        0 => time,
        rounds => format!(
            "{} to titles, {rounds} in all, {}, {time}",
            count(cost.rounds_to_titles, "round"),
            size(cost.bytes)
        ),
    }
}

/// The count, the edition's age and the cost.
pub fn summary(searcher: &Searcher, Outcome { results, cost, .. }: &Outcome) -> String {
    let total = format!("{}{}", if results.total_exact { "" } else { "about " }, count(results.total, "hit"));
    let found = match results.hits.len() as u64 {
        0 if !results.is_complete() => "Incomplete: some of the index could not be read".to_owned(),
        0 => "No hits".to_owned(),
        shown if !results.is_complete() => format!("Incomplete: {}", count(shown, "hit")),
        shown if shown < results.total => format!("{} of {total}", HumanCount(shown)),
        _ => total,
    };
    let searched: Vec<_> = searcher.indexes.iter().filter(|index| index.enabled).collect();
    let offline = if searched.iter().any(|index| index.offline) { ", offline" } else { "" };
    let editions = searched.iter().min_by_key(|index| index.snapshot.time()).map(|oldest| match searched.len() {
        1 => format!("edition {}, made {}{offline}", oldest.snapshot.edition(), age(oldest.snapshot.time())),
        many => format!("{many} indexes, the oldest made {}{offline}", age(oldest.snapshot.time())),
    });
    [Some(found), editions, Some(describe_cost(cost))].into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

pub async fn show(client: &Client, url: &str, indexes: &[String], output: Output) -> Result<Exit> {
    let mut searcher =
        client.searcher(&SearchOptions { indexes: targets(indexes)?, ..SearchOptions::default() }).await?;
    let found = searcher.show(url.trim()).await;
    searcher.settle().await;
    warn_of_forks(&searcher);
    let Some((index, document)) = found? else {
        complain("error", &spinney::Error::NoSuchDocument(url.to_owned()).to_string());
        return Ok(Exit::NoHits);
    };
    let (card, text) = (document.card, document.text);
    let (url, title) = (printable_url(&card.url), printable_line(&card.title));
    let result = json!({
        "url": url,
        "title": title,
        "text": text,
        "index": index,
        "time": card.time.map(|time| time.to_string()),
        "tags": card.tags,
    });
    output.result(&result, || {
        format!("{BOLD}{title}{BOLD:#}\n{DIM}{url}{DIM:#}\n\n{}", printable_text(&text).trim_end())
    })?;
    Ok(Exit::Done)
}
