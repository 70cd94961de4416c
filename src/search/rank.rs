//! Ranks the matches of all the runs of all the indexes. Each step reads for all of them at once, so they share rounds.

use std::collections::{BTreeSet, HashMap};

use futures::future::{join_all, try_join_all};
use roaring::RoaringBitmap;

use super::budget::budgeted;
use super::clause::{Clause, Pattern};
use super::evaluate::{Best, Evaluator, Match, Statistics};
use super::lookup::{Counts, Lookup, Needs};
use super::{Failure, MAX_LIMIT, NamedIndex, Query, Suggestion, phrase, prefix, suggest};
use crate::error::{Error, Result};
use crate::index::bm25::Weights;
use crate::index::record::HEAD_POSTINGS;
use crate::index::terms::Part;
use crate::index::{CardPredicate, Run};

/// A match, and where it is.
#[derive(Clone, Copy)]
pub(super) struct Ranked {
    pub index: usize,
    pub run: usize,
    pub found: Match,
}

/// The outcome of ranking, before any card or text is read.
pub struct Ranking {
    pub(super) indexes: Vec<NamedIndex>,
    /// The query in each index's terms.
    pub(super) clauses: Vec<Option<Clause>>,
    /// Best first, and up to the limit from each index, since some may turn out to share a URL.
    pub(super) ranked: Vec<Ranked>,
    pub(super) limit: usize,
    pub(super) total: u64,
    pub(super) total_exact: bool,
    pub(super) prefix_capped: bool,
    pub(super) wordless: bool,
    pub(super) suggestions: Vec<Suggestion>,
    pub(super) failures: Vec<Failure>,
}

/// One run's part in a search.
struct RunSearch<'a> {
    index: usize,
    run: usize,
    lookup: Lookup<'a>,
    by_cards: Vec<(CardPredicate, RoaringBitmap)>,
}

/// The terms that a pattern is matched by, and the last part of each that it needs.
fn terms_of(pattern: &Pattern, run: &Run) -> Vec<(Vec<u8>, Part)> {
    match pattern.terms.as_slice() {
        [term] => vec![(term.clone().into_bytes(), Part::Postings)],
        _ => phrase::anchors(pattern, run).into_iter().map(|anchor| (anchor.term, Part::Positions)).collect(),
    }
}

fn needs_of(clause: &Clause, run: &Run) -> Needs {
    let terms = |leaf: &Clause| match leaf {
        Clause::Text(text) => text.variants.iter().flat_map(|pattern| terms_of(pattern, run)).collect(),
        Clause::Label(term) => vec![(term.clone(), Part::Postings)],
        _ => Vec::new(),
    };
    let mut needs = Needs::default();
    clause.leaves().into_iter().flat_map(terms).for_each(|(term, part)| needs.add(&term, part));
    let certain = clause.required().into_iter().filter(|leaf| leaf.as_text().is_none_or(|text| !text.is_prefix));
    needs.required = certain.flat_map(terms).map(|(term, _)| term).collect();
    needs
}

impl RunSearch<'_> {
    /// The first round: lists or a lone word's head, the pages of prefixes, and what the cards tell.
    async fn load(&mut self, clause: &Clause, limit: usize) -> Result<()> {
        let Lookup { snapshot, reader, .. } = self.lookup;
        let mut needs = Needs::default();
        // Half the head leaves room for deletions, and for statistics that have moved since it was chosen.
        match clause.lone_term().filter(|_| limit <= HEAD_POSTINGS / 2) {
            Some(term) => needs.add(term.as_bytes(), Part::Record),
            None => needs = needs_of(clause, &reader.run),
        }
        let leaves = clause.leaves();
        for text in leaves.iter().filter_map(|leaf| leaf.as_text()).filter(|text| text.is_prefix) {
            prefix::add_needs(text, snapshot.analyser(), &mut needs);
            if text.typed.terms.len() > 1 {
                terms_of(&text.typed, &reader.run).into_iter().for_each(|(term, part)| needs.add(&term, part));
            }
        }
        let predicates =
            leaves.iter().filter_map(|leaf| if let Clause::Cards(predicate) = leaf { Some(predicate) } else { None });
        let by_cards = predicates.map(|predicate| async move {
            Ok((predicate.clone(), reader.documents_where(predicate, &*snapshot.source).await?))
        });
        let by_cards: Vec<_> = by_cards.collect();
        ((), self.by_cards) = futures::try_join!(self.lookup.load(&needs), try_join_all(by_cards))?;
        Ok(())
    }

    async fn load_all(&mut self, clause: &Clause) -> Result<()> {
        self.lookup.load(&needs_of(clause, &self.lookup.reader.run)).await
    }

    async fn best(&mut self, clause: &Clause, statistics: &Statistics, limit: usize) -> Result<Best> {
        if clause.lone_term().is_some() {
            if let Some(best) = self.evaluator(statistics).best_of_head(clause, limit)? {
                return Ok(best);
            }
            self.load_all(clause).await?;
        }
        self.evaluator(statistics).best(clause, limit)
    }

    fn evaluator<'s>(&'s self, statistics: &'s Statistics) -> Evaluator<'s> {
        Evaluator { lookup: &self.lookup, statistics, by_cards: &self.by_cards }
    }
}

/// The runs that are still answering, and why the others are not.
struct Search<'a> {
    runs: Vec<RunSearch<'a>>,
    errors: Vec<(usize, Error)>,
    prefix_capped: bool,
}

impl<'a> Search<'a> {
    /// Drops the runs whose step failed, and gives the outcomes of the rest.
    fn keep<T>(&mut self, outcomes: Vec<Result<T>>) -> Vec<T> {
        let (mut outcomes, mut kept) = (outcomes.into_iter(), Vec::new());
        self.runs.retain(|run| match outcomes.next() {
            Some(Err(error)) => {
                self.errors.push((run.index, error));
                false
            }
            outcome => {
                kept.extend(outcome.and_then(Result::ok));
                true
            }
        });
        kept
    }

    fn lookups(&self, index: usize) -> impl Iterator<Item = &Lookup<'_>> {
        self.runs.iter().filter(move |run| run.index == index).map(|run| &run.lookup)
    }

    /// Gives each prefix its completions, and says whether there was a prefix.
    fn complete_prefixes(&mut self, clauses: &mut HashMap<usize, Clause>) -> bool {
        let mut any = false;
        for (&index, clause) in clauses {
            for text in clause.prefixes_mut() {
                any = true;
                match prefix::completions(&text.last_word, self.lookups(index)) {
                    Ok(terms) => {
                        self.prefix_capped |= terms.len() > prefix::MAX_COMPLETIONS;
                        text.complete_with(terms.into_iter().take(prefix::MAX_COMPLETIONS));
                    }
                    Err(error) => self.errors.push((index, error)),
                }
            }
        }
        any
    }

    fn statistics(&mut self, clauses: &HashMap<usize, Clause>, any_word: bool) -> Statistics {
        let count = |run: &RunSearch| {
            let texts = clauses[&run.index].leaves().into_iter().filter_map(Clause::as_text);
            let terms: BTreeSet<_> = texts.flat_map(|text| &text.variants).flat_map(|variant| &variant.terms).collect();
            terms
                .into_iter()
                .map(|term| Ok((term.clone(), run.lookup.counts(term.as_bytes())?)))
                .collect::<Result<Vec<_>>>()
        };
        let mut counts = HashMap::<_, Counts>::new();
        for (term, own) in self.keep(self.runs.iter().map(count).collect()).into_iter().flatten() {
            let sum = counts.entry(term).or_default();
            *sum =
                Counts { documents: sum.documents + own.documents, repeats: sum.repeats.saturating_add(own.repeats) };
        }
        let runs = || self.runs.iter().map(|run| &run.lookup.reader.run);
        let documents = runs().map(|run| u64::from(run.documents)).sum();
        let words = runs().fold(0, |sum: u64, run| sum.saturating_add(run.words));
        Statistics { documents, weights: Weights::new(words, documents), counts, any_word }
    }

    fn suggestions(&self, clauses: &HashMap<usize, Clause>, statistics: &Statistics) -> Vec<Suggestion> {
        let texts = self.runs.first().map(|run| clauses[&run.index].wanted_texts()).unwrap_or_default();
        let unknown = texts.into_iter().filter(|text| {
            text.typed
                .terms
                .last()
                .and_then(|term| statistics.counts.get(term))
                .is_some_and(|counts| counts.documents == 0)
        });
        // A page too malformed to suggest from is no reason to fail a search that did not need it.
        unknown
            .filter_map(|text| suggest::nearest(&text.last_word, self.runs.iter().map(|run| &run.lookup)).ok()?)
            .collect()
    }
}

/// Ranks the best `limit` documents. A run that fails is reported, and the others still answer.
pub async fn rank(indexes: &[NamedIndex], query: &Query, limit: usize) -> Ranking {
    let (indexes, limit): (Vec<_>, _) = (indexes.iter().map(budgeted).collect(), limit.min(MAX_LIMIT));
    let clause = |(place, index): (usize, &NamedIndex)| {
        Some((place, Clause::new(&query.expression, index.snapshot.analyser())?))
    };
    let mut clauses: HashMap<_, _> = indexes.iter().enumerate().filter_map(clause).collect();
    let mut search = Search { runs: Vec::new(), errors: Vec::new(), prefix_capped: false };
    for (index, NamedIndex { snapshot, .. }) in
        indexes.iter().enumerate().filter(|(index, _)| clauses.contains_key(index))
    {
        let run_search =
            |(run, reader)| RunSearch { index, run, lookup: Lookup::new(snapshot, reader), by_cards: Vec::new() };
        search.runs.extend(snapshot.runs.iter().enumerate().map(run_search));
    }

    let loaded = join_all(search.runs.iter_mut().map(|run| run.load(&clauses[&run.index], limit))).await;
    search.keep(loaded);
    if search.complete_prefixes(&mut clauses) {
        // This reads nothing, unless a completion has a stem that could not be foreseen.
        let loaded = join_all(search.runs.iter_mut().map(|run| run.load_all(&clauses[&run.index]))).await;
        search.keep(loaded);
    }
    let statistics = search.statistics(&clauses, query.any_word);
    let bests = join_all(search.runs.iter_mut().map(|run| run.best(&clauses[&run.index], &statistics, limit))).await;
    let bests = search.keep(bests);

    let total = bests.iter().map(|best| best.total).sum();
    let prefix_capped = search.prefix_capped || search.runs.iter().any(|run| run.lookup.prefix_capped);
    Ranking {
        ranked: merge(&search.runs, &bests, indexes.len(), limit),
        limit,
        total,
        total_exact: !prefix_capped && bests.iter().all(|best| best.total_exact),
        prefix_capped,
        wordless: clauses.is_empty() && !indexes.is_empty(),
        suggestions: if total == 0 { search.suggestions(&clauses, &statistics) } else { Vec::new() },
        failures: search
            .errors
            .into_iter()
            .map(|(index, error)| Failure { index: indexes[index].name.clone(), error })
            .collect(),
        clauses: (0..indexes.len()).map(|index| clauses.remove(&index)).collect(),
        indexes,
    }
}

fn merge(runs: &[RunSearch], bests: &[Best], indexes: usize, limit: usize) -> Vec<Ranked> {
    let mut ranked = Vec::new();
    for (&RunSearch { index, run, .. }, best) in runs.iter().zip(bests) {
        ranked.extend(best.matches.iter().map(|&found| Ranked { index, run, found }));
    }
    // The sort is stable, so equal scores stay in the order of the indexes and their logs.
    ranked.sort_by(|a, b| b.found.score.total_cmp(&a.found.score));
    let mut taken = vec![0; indexes];
    ranked.retain(|ranked| {
        taken[ranked.index] += 1;
        taken[ranked.index] <= limit
    });
    ranked
}
