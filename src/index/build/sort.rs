//! Orders documents' words by term, with a parallel counting sort that takes a range of terms at a time.
//!
//! Words stay in document order until here, so their neighbours are at hand when the stop words are known.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;

use super::batch::{Token, TokenBatch};
use super::dictionary::{Dictionary, PAIR_TERMS};
use crate::index::postings::{Context, Occurrence, POSITION_BITS};
use crate::index::terms::MAX_STOP_WORDS;

const POSITION_SHIFT: u32 = Context::BITS + 1;
const DOCUMENT_SHIFT: u32 = POSITION_SHIFT + POSITION_BITS;
/// How many documents one inversion can tell apart.
pub(super) const MAX_DOCUMENTS: usize = 1 << (u64::BITS - DOCUMENT_SHIFT);
/// Each share of the sort has a counter for every term, so more shares cost memory.
const MAX_SHARES: usize = 8;
/// Words are picked out this many at a time, which stay in the first cache.
const PICKED_WORDS: usize = 2048;

/// An occurrence and its document's place in the inversion, packed so that the order of numbers is that of the text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Packed(u64);

impl Packed {
    #[inline]
    fn new(document: usize, position: u32, context: Context, fragment: bool) -> Self {
        Self(
            (document as u64) << DOCUMENT_SHIFT
                | u64::from(position) << POSITION_SHIFT
                | u64::from(context.0) << 1
                | u64::from(fragment),
        )
    }

    pub fn document(self) -> usize {
        (self.0 >> DOCUMENT_SHIFT) as usize
    }

    pub fn occurrence(self) -> Occurrence {
        let position = (self.0 >> POSITION_SHIFT) as u32 & ((1 << POSITION_BITS) - 1);
        Occurrence { position, context: Context((self.0 >> 1) as u32 & ((1 << Context::BITS) - 1)) }
    }

    pub fn is_fragment(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Consecutive batches, which one thread sorts.
struct Share<'a> {
    batches: &'a [TokenBatch],
    first_document: usize,
    /// For each term, where its next occurrence goes among all of them.
    cursors: Vec<u32>,
}

pub(super) struct Sorter<'a> {
    shares: Vec<Share<'a>>,
    /// Where each term's occurrences start, and the last ones end.
    pub bounds: Vec<u32>,
}

/// The term of two words if both are stop words, and otherwise [`PAIR_TERMS`] or more. It has no branch to mispredict.
#[inline]
fn pair_of(first: Token, second: Token) -> usize {
    let [first, second] = [first, second].map(|word| usize::from(word.stop_rank().wrapping_sub(1)));
    first * MAX_STOP_WORDS + second + usize::from(second >= MAX_STOP_WORDS) * PAIR_TERMS
}

/// Shows `visit` the words that are `wanted` with the one after them: each with the word before and the two after, its
/// document's place, its position, and its marks.
#[inline]
fn for_each_word(
    batch: &TokenBatch,
    wanted: impl Fn(Token, Token) -> bool,
    mut visit: impl FnMut([Token; 4], usize, u32, Context),
) {
    let (mut picked, mut document, mut start) = ([0; PICKED_WORDS], 0, 0);
    let windows = batch.words.len().saturating_sub(3);
    for first in (0..windows).step_by(PICKED_WORDS) {
        // Which words are wanted is unpredictable, so write always and advance sometimes.
        let (mut count, end) = (0, windows.min(first + PICKED_WORDS));
        for (place, pair) in (first as u32..).zip(batch.words[first + 1..end + 2].windows(2)) {
            picked[count % PICKED_WORDS] = place;
            count += usize::from(wanted(pair[0], pair[1]));
        }
        for &place in &picked[..count] {
            while place >= start + batch.documents[document].tokens() {
                (start, document) = (start + batch.documents[document].tokens(), document + 1);
            }
            let Some(&[left, word, right, beyond]) = batch.words[place as usize..].first_chunk() else { return };
            let position = place - start;
            let marks = Context::TITLE.when(position > batch.documents[document].body)
                | Context::JOINED.when(word.is_joined())
                | Context::NEXT_JOINED.when(right.is_joined())
                | Context::BEYOND_JOINED.when((right.stop_rank() > 0) & beyond.is_joined());
            visit([left, word, right, beyond], document, position, marks);
        }
    }
}

impl Share<'_> {
    /// `places` has the occurrences of `terms`, and starts at `floor` among all of them.
    fn scatter(&mut self, terms: &Range<usize>, places: &[AtomicU64], floor: u32) {
        let (cursors, mut first_document) = (&mut self.cursors[..], self.first_document);
        let mut put = |term: usize, packed: Packed| {
            // The shares write to places of their own. Relaxed stores say so without unsafe code, and cost nothing.
            places[(cursors[term] - floor) as usize].store(packed.0, Ordering::Relaxed);
            cursors[term] += 1;
        };
        let words = terms.start.max(PAIR_TERMS)..terms.end.max(PAIR_TERMS);
        let is_wanted = |word: Token| word.number().wrapping_sub(words.start) < words.len();
        for batch in self.batches {
            if terms.start == 0 {
                for_each_word(
                    batch,
                    |word, right| pair_of(word, right) < PAIR_TERMS,
                    |[_, word, right, _], document, position, marks| {
                        put(pair_of(word, right), Packed::new(first_document + document, position, marks, false));
                    },
                );
            }
            for_each_word(
                batch,
                |word, _| is_wanted(word),
                |[left, word, right, _], document, position, marks| {
                    let neighbours = Context::left(left.stop_rank())
                        | Context::right(right.stop_rank())
                        | Context::LEFT_JOINED.when((left.stop_rank() > 0) & left.is_joined());
                    put(
                        word.number(),
                        Packed::new(first_document + document, position, marks | neighbours, word.is_fragment()),
                    );
                },
            );
            for extra in batch.extras.iter().filter(|extra| is_wanted(extra.token)) {
                put(
                    extra.token.number(),
                    Packed::new(
                        first_document + extra.document as usize,
                        extra.position,
                        extra.context,
                        extra.token.is_fragment(),
                    ),
                );
            }
            first_document += batch.documents.len();
        }
    }
}

impl<'a> Sorter<'a> {
    /// Gives the words their terms' numbers, and counts them.
    pub fn new(batches: &'a mut [TokenBatch], dictionary: &Dictionary) -> Self {
        let share = batches.len().div_ceil(rayon::current_num_threads().min(MAX_SHARES)).max(1);
        let count = |batches: &mut [TokenBatch]| {
            // Words that make no pair count for many spare ones, since one counter would hold them all up.
            let (mut counts, mut pairs) = (vec![0u32; dictionary.len()], vec![0u32; PAIR_TERMS + 64]);
            for batch in batches {
                let (renumbering, mut left) = (&dictionary.renumbering[batch.worker][..], Token::GAP);
                let mut renumber = |token: &mut Token| {
                    *token = token.renumbered(renumbering[token.number()]);
                    counts[token.number()] += 1;
                    *token
                };
                for (place, word) in batch.words.iter_mut().map(&mut renumber).enumerate() {
                    let pair = pair_of(std::mem::replace(&mut left, word), word);
                    pairs[std::hint::select_unpredictable(pair < PAIR_TERMS, pair, PAIR_TERMS + place % 64)] += 1;
                }
                batch.extras.iter_mut().for_each(|extra| _ = renumber(&mut extra.token));
            }
            counts[..PAIR_TERMS].copy_from_slice(&pairs[..PAIR_TERMS]);
            counts
        };
        let mut cursors: Vec<_> = batches.par_chunks_mut(share).map(count).collect();
        let (mut bounds, mut total) = (Vec::with_capacity(dictionary.len() + 1), 0);
        for term in 0..dictionary.len() {
            bounds.push(total);
            for counts in &mut cursors {
                total += std::mem::replace(&mut counts[term], total);
            }
        }
        bounds.push(total);
        let mut documents = 0;
        let shares = batches.chunks(share).zip(cursors).map(|(batches, cursors)| {
            let first_document = documents;
            documents += batches.iter().map(|batch| batch.documents.len()).sum::<usize>();
            Share { batches, first_document, cursors }
        });
        Self { shares: shares.collect(), bounds }
    }

    /// For each term, whether its occurrences will be out of order, since some are not among the documents' words.
    pub fn terms_of_extras(&self) -> Vec<bool> {
        let mut has_extras = vec![false; self.bounds.len()];
        self.shares
            .iter()
            .flat_map(|share| share.batches)
            .flat_map(|batch| &batch.extras)
            .for_each(|extra| has_extras[extra.token.number()] = true);
        has_extras
    }

    /// Cuts some terms into ranges of about so many occurrences.
    pub fn ranges(&self, terms: Range<usize>, occurrences: u32) -> Vec<Range<usize>> {
        let end_of = |start: usize| {
            self.bounds.partition_point(|&bound| bound < self.bounds[start] + occurrences).min(terms.end)
        };
        let first = Some(terms.start..end_of(terms.start));
        std::iter::successors(first, |last| (last.end < terms.end).then(|| last.end..end_of(last.end))).collect()
    }

    /// The occurrences of a range of terms, by term and then by document but for extras, in the memory of an
    /// earlier range's. A range has all the pairs or none.
    pub fn sort(&mut self, terms: &Range<usize>, earlier: Vec<Packed>) -> Vec<Packed> {
        let (floor, mut places) =
            (self.bounds[terms.start], earlier.into_iter().map(|packed| AtomicU64::new(packed.0)).collect::<Vec<_>>());
        let count = (self.bounds[terms.end] - floor) as usize;

        places.resize_with(count, AtomicU64::default);
        self.shares.par_iter_mut().for_each(|share| share.scatter(terms, &places, floor));
        places.into_iter().map(|place| Packed(place.into_inner())).collect()
    }
}
