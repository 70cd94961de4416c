//! Ranking quality on a judged collection, as nDCG@10 with linear gains, where any word may match.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use futures::executor::block_on;
use serde::Deserialize;
use spinney_simulations::Sandbox;

use crate::corpus::{self, Corpus};
use crate::local::LIMIT;
use crate::table::{header, row};

#[derive(Deserialize)]
struct Topic {
    id: String,
    q: String,
}

/// For each topic, the gain of each judged document.
type Judgements = HashMap<String, HashMap<String, f64>>;

fn read_judgements(path: &Path) -> Result<Judgements> {
    let mut judgements = Judgements::new();
    for line in std::fs::read_to_string(path)?.lines() {
        let [topic, document, gain] =
            line.split('\t').collect::<Vec<_>>().try_into().ok().context("a judgement is topic, document and gain")?;
        judgements.entry(topic.to_owned()).or_default().insert(document.to_owned(), gain.parse()?);
    }
    Ok(judgements)
}

fn discounted(gains: impl Iterator<Item = f64>) -> f64 {
    gains.take(LIMIT).zip(2..).map(|(gain, rank)| gain / f64::from(rank).log2()).sum()
}

fn score(
    label: &str,
    topics: &[Topic],
    judgements: &Judgements,
    search: impl Fn(&str) -> Result<Vec<String>>,
) -> Result<()> {
    let mut sum = 0.0;
    for topic in topics {
        let gains = judgements.get(&topic.id).with_context(|| format!("topic {} is not judged", topic.id))?;
        let mut ideal: Vec<_> = gains.values().copied().collect();
        ideal.sort_by(|a, b| b.total_cmp(a));
        sum += discounted(search(&topic.q)?.iter().map(|url| gains.get(url).copied().unwrap_or(0.0)))
            / discounted(ideal.into_iter());
    }
    row(label, &[format!("{:.4}", sum / topics.len() as f64)]);
    Ok(())
}

pub fn run(sandbox: &Sandbox, collection: &Path) -> Result<()> {
    let corpus: Corpus = collection.join("docs.jsonl").to_string_lossy().parse().context("cannot open docs.jsonl")?;
    let (topics, judgements) =
        (corpus::rows(&collection.join("queries.jsonl"))?, read_judgements(&collection.join("qrels.tsv"))?);
    let index = corpus::open(&corpus.index(sandbox)?)?;
    header(&["", "nDCG@10"]);
    score("spinney", &topics, &judgements, |text| {
        let results = block_on(spinney::internals::search(&index, &spinney::Query::parse(text)?.any_word(), LIMIT));
        Ok(results.hits.into_iter().map(|hit| hit.url).collect())
    })?;
    #[cfg(feature = "peers")]
    for engine in crate::peers::Engine::ALL {
        let search = engine.build_and_open(&corpus.documents, &sandbox.path(&engine.to_string()))?;
        score(&engine.to_string(), &topics, &judgements, |text| search(text, true))?;
    }
    Ok(())
}
