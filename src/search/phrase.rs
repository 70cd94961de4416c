//! Matches a phrase without reading a stop word's positions.
//!
//! A phrase is held down by anchors. Each word that is not a stop word is one, and its occurrences name the stop words
//! beside it. A stop word with no such neighbour is covered by the term for it and the next stop word.

use super::clause::{Joint, Pattern};
use super::lookup::Lookup;
use crate::error::{Error, Result};
use crate::index::postings::{Context, Posting};
use crate::index::{DocId, PASSAGE_WORDS, Run, terms};

/// Twice those of the commonest word that is no stop word in 100 GB of English, by Zipf's law.
const MAX_OCCURRENCES: usize = 1 << 26;

/// Bits of a context that must have given values.
#[derive(Clone, Copy, Default)]
struct Condition {
    mask: u32,
    value: u32,
}

impl Condition {
    fn add(&mut self, mask: Context, value: Context) {
        self.mask |= mask.0;
        self.value |= value.0;
    }

    fn holds(self, context: Context) -> bool {
        context.0 & self.mask == self.value
    }
}

pub(super) struct Anchor {
    pub term: Vec<u8>,
    place: u32,
    to_match: Condition,
    /// What more it takes to be the compound as it was typed, and not a part of a longer one.
    to_be_whole: Condition,
}

impl Anchor {
    fn new(term: Vec<u8>, place: usize, pattern: &Pattern) -> Self {
        let mut anchor =
            Self { term, place: place as u32, to_match: Condition::default(), to_be_whole: Condition::default() };
        anchor
            .to_match
            .add(Context::PART | Context::TITLE.when(pattern.in_title), Context::TITLE.when(pattern.in_title));
        anchor.watch(pattern, place, Context::JOINED);
        anchor.watch(pattern, place + 1, Context::NEXT_JOINED);
        anchor
    }

    /// Checks the joint before the word at `place`, which this anchor's occurrences show as `mark`.
    fn watch(&mut self, pattern: &Pattern, place: usize, mark: Context) {
        let joints = &pattern.joints;
        let inward = if place == 0 { joints.get(1) } else { joints.last().filter(|_| place == joints.len()) };
        match joints.get(place) {
            Some(Joint::Required) => self.to_match.add(mark, mark),
            Some(Joint::Preferred) => self.to_be_whole.add(mark, mark),
            _ if inward == Some(&Joint::Preferred) => self.to_be_whole.add(mark, Context::default()),
            _ => {}
        }
    }
}

/// The anchors of a pattern of two or more words, under one run's stop words.
pub(super) fn anchors(pattern: &Pattern, run: &Run) -> Vec<Anchor> {
    let ranks: Vec<_> = pattern.terms.iter().map(|term| run.stop_rank(term.as_bytes())).collect();
    let rank_at = |place: Option<usize>| place.and_then(|place| *ranks.get(place)?);
    let (mut anchors, mut covered) = (Vec::new(), vec![false; ranks.len()]);
    for place in (0..ranks.len()).filter(|&place| ranks[place].is_none()) {
        let mut anchor = Anchor::new(pattern.terms[place].clone().into_bytes(), place, pattern);
        if let Some(rank) = rank_at(place.checked_sub(1)) {
            anchor.to_match.add(Context::LEFT, Context::left(rank));
            anchor.watch(pattern, place - 1, Context::LEFT_JOINED);
            covered[place - 1] = true;
        }
        if let Some(rank) = rank_at(Some(place + 1)) {
            anchor.to_match.add(Context::RIGHT, Context::right(rank));
            anchor.watch(pattern, place + 2, Context::BEYOND_JOINED);
            covered[place + 1] = true;
        }
        covered[place] = true;
        anchors.push(anchor);
    }
    while let Some(bare) = covered.iter().position(|covered| !covered) {
        let place = bare.min(ranks.len() - 2);
        let [first, second] = [place, place + 1].map(|place| ranks[place].unwrap_or_default());
        let mut anchor = Anchor::new(terms::pair(first, second).to_vec(), place, pattern);
        anchor.watch(pattern, place + 2, Context::BEYOND_JOINED);
        covered[place..=place + 1].fill(true);
        anchors.push(anchor);
    }
    anchors
}

/// A place where the phrase may start.
#[derive(Clone, Copy)]
struct Start {
    doc: DocId,
    position: u32,
    length: u8,
    title: u8,
    whole: bool,
}

/// A document that holds the phrase.
pub(super) struct PhraseMatch {
    /// As if the phrase were one term.
    pub posting: Posting,
    /// The first occurrence runs on into the next passage.
    pub runs_on: bool,
    pub whole: bool,
}

pub(super) fn matches(pattern: &Pattern, lookup: &Lookup, among: Option<&[DocId]>) -> Result<Vec<PhraseMatch>> {
    let anchors = anchors(pattern, &lookup.reader.run);
    let mut by_rarity = anchors
        .iter()
        .map(|anchor| Ok((lookup.counts(&anchor.term)?.documents, anchor)))
        .collect::<Result<Vec<_>>>()?;
    by_rarity.sort_by_key(|(documents, _)| *documents);
    let mut docs = among.map(<[DocId]>::to_vec);
    if anchors.len() > 1 {
        docs = lookup.holding_all(by_rarity.iter().map(|(_, anchor)| &anchor.term[..]), docs)?;
    }
    let mut starts: Option<Vec<Start>> = None;
    for (_, anchor) in by_rarity {
        let found = starts_by(anchor, lookup, docs.as_deref())?;
        let agreed = match starts {
            Some(earlier) => agreeing(earlier, &found),
            None => found,
        };
        docs = Some(agreed.chunk_by(|a, b| a.doc == b.doc).map(|own| own[0].doc).collect());
        starts = Some(agreed);
    }
    let words = pattern.terms.len() as u32;
    Ok(starts.unwrap_or_default().chunk_by(|a, b| a.doc == b.doc).map(|own| summarise(own, words)).collect())
}

fn starts_by(anchor: &Anchor, lookup: &Lookup, among: Option<&[DocId]>) -> Result<Vec<Start>> {
    let (mut starts, mut seen) = (Vec::new(), 0);
    lookup.lists(&anchor.term)?.occurrences(among, |posting, occurrences| {
        seen += occurrences.len();
        let occurrences = if seen > MAX_OCCURRENCES { &[] } else { occurrences };
        for occurrence in occurrences.iter().filter(|occurrence| anchor.to_match.holds(occurrence.context)) {
            starts.extend(occurrence.position.checked_sub(anchor.place).map(|position| Start {
                doc: posting.doc,
                position,
                length: posting.length,
                title: if occurrence.context.has(Context::TITLE) { posting.title } else { 0 },
                whole: anchor.to_be_whole.holds(occurrence.context),
            }));
        }
    })?;
    if seen > MAX_OCCURRENCES {
        return Err(Error::over_limit("the occurrences of a phrase's word in one run", "67 million"));
    }
    Ok(starts)
}

fn agreeing(mut starts: Vec<Start>, others: &[Start]) -> Vec<Start> {
    let mut others = others.iter().peekable();
    starts.retain_mut(|start| {
        let place = |start: &Start| (start.doc, start.position);
        while others.next_if(|other| place(other) < place(start)).is_some() {}
        others.next_if(|other| place(other) == place(start)).inspect(|other| start.whole &= other.whole).is_some()
    });
    starts
}

fn summarise(starts: &[Start], words: u32) -> PhraseMatch {
    let in_body = || starts.iter().filter(|start| start.title == 0);
    let shown = in_body().find(|start| start.whole).or(in_body().next()).map_or(0, |start| start.position);
    let Start { doc, length, title, .. } = starts[starts.len() - 1];
    PhraseMatch {
        posting: Posting {
            doc,
            frequency: starts.len() as u32,
            passage: shown / PASSAGE_WORDS,
            length,
            title,
            fragment: false,
        },
        runs_on: shown % PASSAGE_WORDS + words > PASSAGE_WORDS,
        whole: starts.iter().any(|start| start.whole),
    }
}
