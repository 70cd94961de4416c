//! Turns a ranking into hits: cards for titles and URLs, and then text for snippets.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::future::join_all;

use super::rank::{Ranked, Ranking};
use super::{Failure, Highlighter, Snippet, Suggestion};
use crate::error::{Error, Result};
use crate::index::{Card, RunReader, Snapshot, Standing, Timestamp};
use crate::log::Offset;
use crate::text::{printable_line, printable_url};

/// One document that matched. Its strings are safe to print.
#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    /// Absolute, or relative to its source.
    pub url: String,
    /// May be empty.
    pub title: String,
    /// `None` under a search link, or if the text was out of reach.
    pub snippet: Option<Snippet>,
    /// Comparable within one search.
    pub score: f64,
    /// The name of the index that it is in.
    pub index: String,
    /// Its place in that index's log, or in this edition's tip.
    pub offset: Offset,
    /// Which of those it is in.
    pub standing: Standing,
    /// When it was written or last changed.
    pub time: Option<Timestamp>,
}

/// What a search found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Results {
    /// Best first.
    pub hits: Vec<Hit>,
    /// How many documents match.
    pub total: u64,
    /// If not, `total` is an estimate.
    pub total_exact: bool,
    /// A prefix had more completions than one search reads, so some matches are left out.
    pub prefix_capped: bool,
    /// The query asks for nothing but punctuation and signs, which are not indexed.
    pub wordless: bool,
    /// Given only when nothing matched.
    pub suggestions: Vec<Suggestion>,
    /// What could not be read. With any failure, hits may be missing.
    pub failures: Vec<Failure>,
}

impl Results {
    /// Whether every index answered in full.
    pub fn is_complete(&self) -> bool {
        self.failures.is_empty()
    }
}

/// Values by their place in the ranking, and what could not be read.
struct Fetched<T> {
    values: HashMap<usize, T>,
    failures: Vec<Failure>,
}

impl Ranking {
    /// For each index, its name and what finds the query's words in its text.
    pub fn highlighters(&self) -> Vec<(String, Highlighter)> {
        self.indexes
            .iter()
            .enumerate()
            .filter_map(|(place, index)| Some((index.name.clone(), self.highlighter(place)?)))
            .collect()
    }

    fn highlighter(&self, index: usize) -> Option<Highlighter> {
        let clause = self.clauses.get(index)?.as_ref()?;
        Some(Highlighter::new(clause.wanted_texts(), self.indexes[index].snapshot.analyser()))
    }

    fn offset(&self, ranked: &Ranked) -> Offset {
        self.indexes[ranked.index].snapshot.runs[ranked.run].run.offset_of(ranked.found.doc)
    }

    /// Reads something for each of these places, with one call for each run and all calls at once.
    async fn fetch<'a, T, F>(
        &'a self,
        places: impl Iterator<Item = usize>,
        read: impl Fn(&'a Snapshot, &'a RunReader, Vec<Ranked>) -> F,
    ) -> Fetched<T>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        let mut by_run: BTreeMap<_, Vec<_>> = BTreeMap::new();
        places.for_each(|place| {
            by_run.entry((self.ranked[place].index, self.ranked[place].run)).or_default().push(place)
        });
        let mut reads = Vec::new();
        for (&(index, run), places) in &by_run {
            let snapshot = &self.indexes[index].snapshot;
            reads.push(read(snapshot, &snapshot.runs[run], places.iter().map(|&place| self.ranked[place]).collect()));
        }
        let mut fetched = Fetched { values: HashMap::new(), failures: Vec::new() };
        for (((index, _), places), outcome) in by_run.into_iter().zip(join_all(reads).await) {
            match outcome {
                Ok(values) => fetched.values.extend(places.into_iter().zip(values)),
                Err(error) => fetched.failures.push(Failure { index: self.indexes[index].name.clone(), error }),
            }
        }
        fetched
    }

    async fn cards(&self) -> Fetched<Card> {
        self.fetch(0..self.ranked.len(), |snapshot, reader, ranked| async move {
            let offsets: Vec<_> = ranked.iter().map(|ranked| self.offset(ranked)).collect();
            let cards = reader.log.keys_at(&offsets, &*snapshot.source).await?;
            cards.into_iter().collect::<Option<_>>().ok_or(Error::Malformed("a posting has no card"))
        })
        .await
    }

    async fn snippets(&self, places: impl Iterator<Item = usize>) -> Fetched<Snippet> {
        self.fetch(places, |snapshot, reader, ranked| async move {
            let (Some(key), Some(highlighter)) = (&snapshot.text_key, self.highlighter(ranked[0].index)) else {
                return Ok(Vec::new());
            };
            let passages = |ranked: &Ranked| {
                let showing = ranked.found.showing;
                (self.offset(ranked), showing.passage..=showing.passage.saturating_add(showing.runs_on.into()))
            };
            let texts =
                reader.log.passages(&ranked.iter().map(passages).collect::<Vec<_>>(), key, &*snapshot.source).await?;
            Ok(texts.iter().map(|text| highlighter.snippet(&String::from_utf8_lossy(text))).collect())
        })
        .await
    }

    /// The hits with their places, without snippets, and how many repeated an absolute URL.
    fn titled(&self, cards: &mut HashMap<usize, Card>) -> (Vec<(usize, Hit)>, u64) {
        let (mut hits, mut urls, mut repeats) = (Vec::new(), HashSet::new(), 0);
        for (place, ranked) in self.ranked.iter().enumerate() {
            let Some(Card { url, title, time, .. }) = cards.remove(&place) else { continue };
            if self.indexes.len() > 1 && url::Url::parse(&url).is_ok_and(|url| !urls.insert(url)) {
                repeats += 1;
            } else if hits.len() < self.limit {
                let (index, offset) = (self.indexes[ranked.index].name.clone(), self.offset(ranked));
                let (url, title) = (printable_url(&url), printable_line(&title));
                let standing = self.indexes[ranked.index].snapshot.standing(offset);
                hits.push((
                    place,
                    Hit { url, title, snippet: None, score: ranked.found.score, index, offset, standing, time },
                ));
            }
        }
        (hits, repeats)
    }

    /// Reads cards and text side by side, and shows `on_titles` the hits as soon as the cards are there.
    pub async fn into_results(self, on_titles: impl FnOnce(&[Hit])) -> Results {
        let titles = async {
            let mut cards = self.cards().await;
            let (hits, repeats) = self.titled(&mut cards.values);
            let (places, hits): (Vec<_>, Vec<_>) = hits.into_iter().unzip();
            on_titles(&hits);
            (places, hits, repeats, cards.failures)
        };
        let ((places, mut hits, repeats, card_failures), mut snippets) =
            futures::join!(titles, self.snippets(0..self.ranked.len().min(self.limit)));
        // A repeated URL lets in a hit from further down.
        let further = self.snippets(places.iter().copied().filter(|&place| place >= self.limit)).await;
        snippets.values.extend(further.values);
        hits.iter_mut().zip(places).for_each(|(hit, place)| hit.snippet = snippets.values.remove(&place));

        let answering: HashSet<_> = self.ranked.iter().map(|ranked| ranked.index).collect();
        let may_repeat_unseen = answering.len() > 1
            && self.total > self.ranked.len() as u64
            && hits.iter().any(|hit| hit.url.contains("://"));
        let mut failures: Vec<_> =
            [self.failures, card_failures, snippets.failures, further.failures].into_iter().flatten().collect();
        let mut named = HashSet::new();
        failures.retain(|failure| named.insert(failure.index.clone()));
        Results {
            hits,
            total: self.total.saturating_sub(repeats),
            total_exact: self.total_exact && !may_repeat_unseen && failures.is_empty(),
            prefix_capped: self.prefix_capped,
            wordless: self.wordless,
            suggestions: self.suggestions,
            failures,
        }
    }
}
