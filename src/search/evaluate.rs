//! Finds and scores a clause's matches in one run, from lists that are already at hand.

use std::cmp::Ordering;
use std::collections::HashMap;

use roaring::RoaringBitmap;

use super::clause::{Clause, Joint, Pattern, Text};
use super::lookup::{Counts, Lookup};
use super::phrase;
use crate::error::Result;
use crate::index::bm25::{self, Weights};
use crate::index::postings::{Lists, Members, Posting, check_match_count};
use crate::index::record::Contents;
use crate::index::{CardPredicate, DocId};

/// What all the runs of all the indexes know together, so that their scores compare.
pub(super) struct Statistics {
    pub documents: u64,
    pub weights: Weights,
    pub counts: HashMap<String, Counts>,
    pub any_word: bool,
}

impl Statistics {
    /// A phrase says as much as its words. A prefix's completions count alike, as the commonest of them.
    fn idf(&self, text: &Text) -> f64 {
        let counts = |place: usize| {
            text.variants
                .iter()
                .filter_map(|variant| self.counts.get(&variant.terms[place]))
                .max()
                .copied()
                .unwrap_or_default()
        };
        let words = text.typed.terms.len();
        let idf: f64 = (0..words).map(|place| bm25::idf(counts(place).documents, self.documents)).sum();
        idf * match self.any_word {
            true if text.is_minor => bm25::MINOR_SHARE,
            true if words == 1 => bm25::burstiness(counts(0).documents, counts(0).repeats),
            _ => 1.0,
        }
    }
}

/// Which passage of a document to show. The greater is the better: a phrase's, and then the later one, since a late
/// word's passage often holds the early words too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Showing {
    of_phrase: bool,
    pub runs_on: bool,
    pub passage: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Match {
    pub doc: DocId,
    pub score: f64,
    pub showing: Showing,
}

impl Match {
    fn unscored(doc: DocId) -> Self {
        Self { doc, score: 0.0, showing: Showing::default() }
    }

    fn absorb(&mut self, other: &Self) {
        self.score += other.score;
        self.showing = self.showing.max(other.showing);
    }

    /// Best first. Of equals, the earlier in the log.
    pub fn ranking(&self, other: &Self) -> Ordering {
        other.score.total_cmp(&self.score).then(self.doc.cmp(&other.doc))
    }
}

/// The best live matches of one run, and how many there are in all.
pub(super) struct Best {
    pub matches: Vec<Match>,
    pub total: u64,
    pub total_exact: bool,
}

pub(super) struct Evaluator<'a> {
    pub lookup: &'a Lookup<'a>,
    pub statistics: &'a Statistics,
    /// The documents that satisfy each of the clause's questions for the cards.
    pub by_cards: &'a [(CardPredicate, RoaringBitmap)],
}

impl Evaluator<'_> {
    pub fn best(&self, clause: &Clause, limit: usize) -> Result<Best> {
        Ok(self.keep_best(self.matches(clause, self.lookup.candidates.as_deref())?, limit))
    }

    /// The best matches of a lone word from its record alone, unless a posting outside its head might be among them.
    pub fn best_of_head(&self, clause: &Clause, limit: usize) -> Result<Option<Best>> {
        let (Some(term), Some(text)) = (clause.lone_term(), clause.as_text()) else { return Ok(None) };
        let record = self.lookup.record(term.as_bytes())?;
        let Some((Contents::Head { best, bounds }, documents)) =
            record.map(|record| (record.contents, record.documents))
        else {
            return self.best(clause, limit).map(Some);
        };
        let idf = self.statistics.idf(text);
        let scored = |list| {
            Ok::<_, crate::Error>(
                self.score(Lists { postings: vec![list], positions: Vec::new() }.postings(None)?, idf),
            )
        };
        let (matches, bounds) = (self.keep_best(scored(best)?, limit).matches, scored(bounds)?);
        let settled = matches.len() == limit
            && matches.last().is_none_or(|last| bounds.iter().all(|bound| last.ranking(bound).is_lt()));
        let run = &self.lookup.reader.run;
        let total = (u64::from(documents) * run.live_documents() / u64::from(run.documents.max(1))).max(limit as u64);
        Ok(settled.then(|| Best { matches, total, total_exact: run.deleted.is_empty() }))
    }

    fn keep_best(&self, mut matches: Vec<Match>, limit: usize) -> Best {
        let deleted = &self.lookup.reader.run.deleted;
        if !deleted.is_empty() {
            matches.retain(|found| !deleted.contains(found.doc));
        }
        let total = matches.len() as u64;
        if matches.len() > limit {
            matches.select_nth_unstable_by(limit, Match::ranking);
            matches.truncate(limit);
        }
        // Every run's best are held at once.
        matches.shrink_to_fit();
        matches.sort_unstable_by(Match::ranking);
        Best { matches, total, total_exact: true }
    }

    /// The matches within `among`, or in the whole run, by ascending document.
    fn matches(&self, clause: &Clause, among: Option<&[DocId]>) -> Result<Vec<Match>> {
        match clause {
            Clause::Text(text) => {
                let idf = self.statistics.idf(text);
                let keep_better =
                    |kept: &mut Match, other: &Match| *kept = std::cmp::min_by(*kept, *other, Match::ranking);
                let share = |pattern| if text.is_loose(pattern) { bm25::LOOSE_SHARE } else { 1.0 };
                union(
                    text.variants.iter().map(|pattern| self.pattern_matches(pattern, idf * share(pattern), among)),
                    keep_better,
                )
            }
            Clause::Label(term) => Ok(self.lookup.lists(term)?.docs(among)?.into_iter().map(Match::unscored).collect()),
            Clause::Cards(predicate) => {
                let within = self.by_cards.iter().find(|(asked, _)| asked == predicate).map(|(_, docs)| docs);
                self.everything_where(among, |doc| within.is_some_and(|docs| docs.contains(doc)))
            }
            Clause::Any(parts) => union(parts.iter().map(|part| self.matches(part, among)), Match::absorb),
            Clause::All(parts) => self.intersection(parts, among),
            Clause::Not(inner) => {
                let excluded = docs_of(&self.matches(inner, among)?);
                let mut excluded = Members(&excluded);
                self.everything_where(among, |doc| !excluded.contains(doc))
            }
        }
    }

    fn everything_where(&self, among: Option<&[DocId]>, mut keep: impl FnMut(DocId) -> bool) -> Result<Vec<Match>> {
        if let Some(among) = among {
            return Ok(among.iter().copied().filter(|&doc| keep(doc)).map(Match::unscored).collect());
        }
        let run = &self.lookup.reader.run;
        check_match_count(run.docs().len())?;
        Ok(run.docs().iter().filter(|&doc| keep(doc)).map(Match::unscored).collect())
    }

    /// The rarest part goes first, and each later one only looks at what is left.
    fn intersection(&self, parts: &[Clause], among: Option<&[DocId]>) -> Result<Vec<Match>> {
        let mut ordered = parts.iter().map(|part| Ok((self.most_matches(part)?, part))).collect::<Result<Vec<_>>>()?;
        ordered.sort_by_key(|(most, _)| *most);
        let mut kept: Option<Vec<Match>> = None;
        for (_, part) in ordered {
            let docs = kept.as_deref().map(docs_of);
            let mut found = self.matches(part, docs.as_deref().or(among))?;
            let mut earlier = kept.iter().flatten();
            for found in &mut found {
                earlier.find(|earlier| earlier.doc == found.doc).inspect(|earlier| found.absorb(earlier));
            }
            kept = Some(found);
        }
        Ok(kept.unwrap_or_default())
    }

    fn most_matches(&self, clause: &Clause) -> Result<u64> {
        let documents = |term: &[u8]| self.lookup.counts(term).map(|counts| counts.documents);
        let rarest = |pattern: &Pattern| {
            pattern.terms.iter().try_fold(u64::MAX, |least, term| Ok(least.min(documents(term.as_bytes())?)))
        };
        match clause {
            Clause::Text(text) => text.variants.iter().map(rarest).sum(),
            Clause::Label(term) => documents(term),
            Clause::Any(parts) => {
                parts.iter().try_fold(0, |sum: u64, part| Ok(sum.saturating_add(self.most_matches(part)?)))
            }
            Clause::All(parts) => {
                parts.iter().try_fold(u64::MAX, |least, part| Ok(least.min(self.most_matches(part)?)))
            }
            Clause::Cards(_) | Clause::Not(_) => Ok(u64::MAX),
        }
    }

    fn score(&self, postings: Vec<Posting>, idf: f64) -> Vec<Match> {
        let scored = |posting: &Posting| Match {
            doc: posting.doc,
            score: idf * self.statistics.weights.of(posting),
            showing: Showing { passage: posting.passage, ..Showing::default() },
        };
        postings.iter().map(scored).collect()
    }

    fn pattern_matches(&self, pattern: &Pattern, idf: f64, among: Option<&[DocId]>) -> Result<Vec<Match>> {
        if let [term] = pattern.terms.as_slice() {
            let mut postings = self.lookup.lists(term.as_bytes())?.postings(among)?;
            postings.retain(|posting| !pattern.in_title || posting.title > 0);
            return Ok(self.score(postings, idf));
        }
        let is_compound = pattern.joints.contains(&Joint::Preferred);
        let scored = |phrase::PhraseMatch { posting, runs_on, whole }| {
            let weight = self.statistics.weights.of(&posting);
            let weight = if is_compound { bm25::compound_weight(weight, whole) } else { weight };
            Match {
                doc: posting.doc,
                score: idf * weight,
                showing: Showing { of_phrase: true, runs_on, passage: posting.passage },
            }
        };
        Ok(phrase::matches(pattern, self.lookup, among)?.into_iter().map(scored).collect())
    }
}

fn docs_of(matches: &[Match]) -> Vec<DocId> {
    matches.iter().map(|found| found.doc).collect()
}

fn union(lists: impl Iterator<Item = Result<Vec<Match>>>, combine: impl Fn(&mut Match, &Match)) -> Result<Vec<Match>> {
    let settle = |all: &mut Vec<Match>| {
        all.sort_by_key(|found| found.doc);
        all.dedup_by(|next, kept| (next.doc == kept.doc).then(|| combine(kept, next)).is_some());
        check_match_count(all.len() as u64)
    };
    let (mut all, mut settled) = (Vec::new(), 0);
    for list in lists {
        if all.is_empty() {
            all = list?;
            settled = all.len();
            continue;
        }
        all.extend(list?);
        // Settling whenever the list has doubled keeps memory near the size of the result.
        if all.len() > 2 * settled + 1024 {
            settle(&mut all)?;
            settled = all.len();
        }
    }
    if all.len() > settled {
        settle(&mut all)?;
    }
    Ok(all)
}
