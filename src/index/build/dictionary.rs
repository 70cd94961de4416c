//! The terms of all the workers' vocabularies, numbered in sorted order, and the stop words among them.

use rayon::prelude::*;

use super::batch::{Token, TokenBatch};
use super::vocabulary::{FormId, FormList};
use crate::codec::zero_padded;
use crate::error::{Error, Result};
use crate::index::terms::{self, MAX_STOP_WORDS, StopWord};

/// Pairs of stop words sort before all other terms, and have the first numbers.
pub(super) const PAIR_TERMS: usize = MAX_STOP_WORDS * MAX_STOP_WORDS;
/// Enough words to rank the commonest fifty.
const STOP_SAMPLE_WORDS: usize = 100_000;
/// The root lists every stop word, so a long word is never one.
const MAX_STOP_WORD_BYTES: usize = 16;
/// A form's worker has this many bits beside its id.
pub(super) const MAX_WORKERS: usize = 1 << 8;

/// A form in one worker's list, with the first 12 bytes of its term, by which nearly all are sorted.
#[derive(Clone, Copy)]
struct FormRef {
    start: u64,
    more: u32,
    id_and_worker: u32,
}

impl FormRef {
    fn new(term: &[u8], worker: usize, id: FormId) -> Self {
        let key = u128::from_be_bytes(zero_padded(term));
        Self { start: (key >> 64) as u64, more: (key >> 32) as u32, id_and_worker: id << 8 | worker as u32 }
    }

    fn worker(self) -> usize {
        self.id_and_worker as usize % MAX_WORKERS
    }

    fn id(self) -> FormId {
        self.id_and_worker >> 8
    }

    fn term(self, lists: &[FormList]) -> &[u8] {
        lists[self.worker()].term(self.id())
    }

    /// A start that ends in zero holds its whole term.
    #[inline]
    fn order(self, other: Self, lists: &[FormList]) -> std::cmp::Ordering {
        let rest =
            || if self.more as u8 == 0 { std::cmp::Ordering::Equal } else { self.term(lists).cmp(other.term(lists)) };
        (self.start, self.more).cmp(&(other.start, other.more)).then_with(rest)
    }
}

pub(super) struct Dictionary<'a> {
    lists: &'a [FormList],
    pairs: Vec<[u8; 3]>,
    /// Sorted by term.
    forms: Vec<FormRef>,
    /// Where the forms of each term after the pairs start, and the last ones end.
    bounds: Vec<u32>,
    /// For each worker, the term of each of its forms.
    pub renumbering: Vec<Vec<Token>>,
}

impl<'a> Dictionary<'a> {
    pub fn new(lists: &'a [FormList]) -> Result<Self> {
        let count = lists.iter().map(FormList::len).sum::<usize>();
        if PAIR_TERMS + count > Token::MAX_NUMBER {
            return Err(Error::over_limit("the number of distinct words in one document", "16 million"));
        }
        let mut forms = Vec::with_capacity(count);
        for (worker, list) in lists.iter().enumerate() {
            forms.par_extend(list.ids().into_par_iter().map(|id| FormRef::new(list.term(id), worker, id)));
        }
        forms.par_sort_unstable_by(|a, b| a.order(*b, lists));
        let mut renumbering: Vec<_> = lists.iter().map(|list| vec![Token::GAP; list.len()]).collect();
        let mut bounds = vec![0];
        for same in forms.chunk_by(|a, b| a.order(*b, lists).is_eq()) {
            let token = Token::for_term(PAIR_TERMS + bounds.len() - 1, 0);
            same.iter().for_each(|form| renumbering[form.worker()][form.id() as usize] = token);
            bounds.push(bounds[bounds.len() - 1] + same.len() as u32);
        }
        let rank = |place: usize| (place % MAX_STOP_WORDS) as u8 + 1;
        let pairs = (0..PAIR_TERMS).map(|pair| terms::pair(rank(pair / MAX_STOP_WORDS), rank(pair))).collect();
        Ok(Self { lists, pairs, forms, bounds, renumbering })
    }

    pub fn len(&self) -> usize {
        PAIR_TERMS + self.bounds.len() - 1
    }

    fn forms_of(&self, term: usize) -> &[FormRef] {
        term.checked_sub(PAIR_TERMS)
            .map_or(&[], |word| &self.forms[self.bounds[word] as usize..self.bounds[word + 1] as usize])
    }

    pub fn term(&self, term: usize) -> &[u8] {
        self.forms_of(term).first().map_or_else(|| &self.pairs[term][..], |form| form.term(self.lists))
    }

    /// Reads the forms of some terms in one tight loop, so that their cache misses overlap.
    pub fn warm(&self, terms: std::ops::Range<usize>) {
        let [start, end] = [terms.start, terms.end].map(|term| self.bounds[term.saturating_sub(PAIR_TERMS)] as usize);
        std::hint::black_box(
            self.forms[start..end].iter().fold(0, |all, form| all ^ form.term(self.lists).first().unwrap_or(&0)),
        );
    }

    /// Replaces `spellings` with a term's distinct forms, in order.
    pub fn spell(&self, term: usize, spellings: &mut Vec<&'a [u8]>) {
        spellings.clear();
        spellings.extend(self.forms_of(term).iter().map(|form| self.lists[form.worker()].form(form.id())));
        spellings.sort_unstable();
        spellings.dedup();
    }

    /// The commonest terms that occur at least `min_count` times, going by a sample.
    pub fn choose_stop_words(&self, batches: &[TokenBatch], min_count: usize) -> Vec<StopWord> {
        let stride = (batches.iter().map(|batch| batch.words.len()).sum::<usize>() / STOP_SAMPLE_WORDS) | 1;
        let mut counts = vec![0u32; self.len()];
        for batch in batches {
            batch
                .words
                .iter()
                .step_by(stride)
                .for_each(|word| counts[self.renumbering[batch.worker][word.number()].number()] += 1);
        }
        let qualifies = |&term: &usize| {
            counts[term] as usize * stride >= min_count.max(1) && self.term(term).len() <= MAX_STOP_WORD_BYTES
        };
        let mut common: Vec<_> = (PAIR_TERMS..self.len()).filter(qualifies).collect();
        common.sort_by_key(|&term| std::cmp::Reverse(counts[term]));
        let stop_word = |term| StopWord { term: String::from_utf8_lossy(self.term(term)).into_owned(), documents: 0 };
        common.into_iter().take(MAX_STOP_WORDS).map(stop_word).collect()
    }

    /// Gives the stop words' tokens their ranks, and returns each one's number if it occurs.
    pub fn mark(&mut self, stop_words: &[StopWord]) -> Vec<Option<usize>> {
        let mut numbers = Vec::new();
        for (rank, stop) in (1..).zip(stop_words) {
            let first_form = |&start: &u32| self.forms.get(start as usize).map(|form| form.term(self.lists));
            let place =
                self.bounds.partition_point(|start| first_form(start).is_some_and(|term| term < stop.term.as_bytes()));
            let number = (first_form(&self.bounds[place]) == Some(stop.term.as_bytes())).then_some(PAIR_TERMS + place);
            for form in number.map(|number| self.forms_of(number).to_vec()).unwrap_or_default() {
                self.renumbering[form.worker()][form.id() as usize] = Token::for_term(PAIR_TERMS + place, rank);
            }
            numbers.push(number);
        }
        numbers
    }
}
