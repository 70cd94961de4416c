//! Searches a set of local indexes, subscriptions and links together, and keeps them on their newest editions.

use std::path::PathBuf;

use futures::StreamExt;
use futures::future::join_all;

use super::OpenIndex;
use super::assist::Errand;
use crate::error::{Error, Result};
use crate::index::StoredDocument;
use crate::log::Offset;
use crate::net::{MAX_PROBED, Meter};
use crate::search::{Failure, Highlighter, Hit, NamedIndex, Query, Ranking, Results, rank};

/// Up to this many indexes are checked for newer editions beside a search. More are checked before it, so many at a
/// time, and each with a few members only.
const PROBED_AT_ONCE: usize = 32;
const NARROW_PROBE: usize = 3;

/// Awaits some of these at a time.
async fn in_turns<F: Future>(tasks: Vec<F>) -> Vec<F::Output> {
    futures::stream::iter(tasks).buffer_unordered(PROBED_AT_ONCE).collect().await
}

/// What a search cost, counted at the network's edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// Dependent round trips until titles and URLs were known.
    pub rounds_to_titles: u32,
    /// Dependent round trips in all.
    pub rounds: u32,
    /// All the answers' bytes, with proofs and duplicates.
    pub bytes: u64,
    /// Milliseconds until titles and URLs were known.
    pub ms_to_titles: f64,
    /// Milliseconds in all.
    pub ms: f64,
}

/// A search's results and cost.
#[non_exhaustive]
pub struct Outcome {
    /// The hits, and what could not be read.
    pub results: Results,
    /// What it took.
    pub cost: Cost,
    /// For each index that answered, its name and what finds the query in its text.
    pub highlighters: Vec<(String, Highlighter)>,
}

/// Open indexes, ready for any number of searches.
pub struct Searcher {
    /// In the order that they were named, or else local ones first and by name.
    pub indexes: Vec<OpenIndex>,
    /// Those that could not be opened. The next search reports them.
    pub(super) unopened: Vec<Failure>,
    pub(super) cache: Option<PathBuf>,
    pub(super) is_assisted: bool,
}

impl Searcher {
    /// The one index that was asked for, or why it could not be opened.
    pub fn into_only(mut self) -> Result<OpenIndex> {
        self.indexes.pop().ok_or_else(|| self.unopened.pop().map_or(Error::NothingToSearch, |failure| failure.error))
    }

    fn named(&self, meter: &Meter) -> Vec<NamedIndex> {
        let named =
            |index: &OpenIndex| NamedIndex { name: index.name.clone(), snapshot: index.metered(meter, &self.cache) };
        self.indexes.iter().filter(|index| index.enabled).map(named).collect()
    }

    /// Starts the checks for newer editions that are due, and says for each index whether it has one to wait for. With
    /// many indexes it sees the checks through instead, and gives their failures.
    async fn start_probes(&mut self, meter: &Meter) -> (Vec<bool>, Vec<Failure>) {
        if self.indexes.iter().filter(|index| !index.kind.is_whole()).count() <= PROBED_AT_ONCE {
            return (self.indexes.iter_mut().map(|index| index.start_probe(MAX_PROBED, meter)).collect(), Vec::new());
        }
        let check = async |index: &mut OpenIndex| {
            let error = if index.start_probe(NARROW_PROBE, meter) { index.catch_up(meter).await.err() } else { None };
            error.map(|error| Failure { index: index.name.clone(), error })
        };
        let failures = in_turns(self.indexes.iter_mut().map(check).collect()).await;
        (vec![false; self.indexes.len()], failures.into_iter().flatten().collect())
    }

    fn explain_damage(&self, Failure { index, error }: Failure) -> Failure {
        match self.indexes.iter().find(|open| open.name == index) {
            Some(open) => Failure { error: open.explain_damage(error), index },
            None => Failure { index, error },
        }
    }

    /// Ranks on the editions held, beside a check for newer ones. Only if there is one does it rank again.
    async fn rank(&mut self, query: &Query, limit: usize, meter: &Meter) -> (Ranking, Vec<Failure>) {
        let (probing, mut failures) = self.start_probes(meter).await;
        failures.append(&mut self.unopened);
        if self.is_assisted {
            let errand = Errand { query: query.clone(), limit };
            let remotes =
                self.indexes.iter_mut().filter(|index| index.enabled).filter_map(|index| index.remote.as_mut());
            join_all(remotes.map(|remote| remote.get_assistance(&errand, meter)).collect::<Vec<_>>()).await;
        }
        let mut ranking = rank(&self.named(meter), query, limit).await;
        let probed = self.indexes.iter_mut().zip(probing).filter(|(_, probing)| *probing);
        let mut moved = false;
        for (outcome, index) in
            join_all(probed.map(async |(index, _)| (index.catch_up(meter).await, index.name.clone()))).await
        {
            match outcome {
                Ok(has_moved) => moved |= has_moved,
                Err(error) => failures.push(Failure { index, error }),
            }
        }
        if moved {
            ranking = rank(&self.named(meter), query, limit).await;
        }
        (ranking, failures)
    }

    /// The best `limit` hits of the enabled indexes, up to 10,000. What could not be read is in the results' failures.
    pub async fn search(&mut self, query: &Query, limit: usize) -> Outcome {
        self.search_metered(query, limit, &Meter::default(), |_| {}).await
    }

    /// As [`Self::search`], with the cost added to `meter`. `on_titles` sees the hits before their snippets are there.
    pub async fn search_metered(
        &mut self,
        query: &Query,
        limit: usize,
        meter: &Meter,
        on_titles: impl FnOnce(&[Hit]),
    ) -> Outcome {
        let (ranking, failures) = self.rank(query, limit, meter).await;
        let milliseconds = || (meter.elapsed().as_secs_f64() * 1e5).round() / 100.0;
        let (mut at_titles, highlighters) = ((0, 0.0), ranking.highlighters());
        let note_titles = |hits: &[Hit]| {
            at_titles = (meter.rounds(), milliseconds());
            on_titles(hits);
        };
        let mut results = ranking.into_results(note_titles).await;
        results.failures = results.failures.into_iter().map(|failure| self.explain_damage(failure)).collect();
        results.total_exact &= failures.is_empty();
        results.failures.extend(failures);
        let cost = Cost {
            rounds_to_titles: at_titles.0,
            rounds: meter.rounds(),
            bytes: meter.bytes(),
            ms_to_titles: at_titles.1,
            ms: milliseconds(),
        };
        Outcome { results, cost, highlighters }
    }

    /// Waits for the members that the last search asked and did not need, and remembers which of them are dead.
    pub async fn settle(&mut self) {
        let settle = async |index: &mut OpenIndex| {
            if let (Some(remote), Some(probe)) = (&mut index.remote, index.probe.take())
                && let Ok(true) = remote.settle(probe).await
                && let Ok(newer) = remote.snapshot(&Meter::default(), None).await
            {
                index.snapshot = newer;
            }
        };
        in_turns(self.indexes.iter_mut().map(settle).collect()).await;
    }

    /// The stored document of a hit.
    pub async fn document(&self, index: &str, offset: Offset) -> Result<Option<StoredDocument>> {
        let Some(index) = self.indexes.iter().find(|open| open.name == index) else { return Ok(None) };
        index.metered(&Meter::default(), &self.cache).document(offset).await
    }

    /// The newest version of the document with this URL, from the first index that has it, and that index's name.
    pub async fn show(&mut self, url: &str) -> Result<Option<(String, StoredDocument)>> {
        let (meter, mut failure) = (Meter::default(), self.unopened.pop().map(|failure| failure.error));
        let (_, mut failures) = self.start_probes(&meter).await;
        failure = failure.or(failures.pop().map(|failure| failure.error));
        for index in &mut self.indexes {
            let find = async {
                index.catch_up(&meter).await?;
                let snapshot = index.metered(&meter, &self.cache);
                let Some(offset) = snapshot.find(url).await? else { return Ok(None) };
                snapshot.document(offset).await
            };
            match find.await {
                Ok(Some(document)) => return Ok(Some((index.name.clone(), document))),
                Ok(None) => {}
                Err(error) => failure = Some(index.explain_damage(error)),
            }
        }
        failure.map_or(Ok(None), Err)
    }
}
