//! BM25, with titles weighted as in BM25F. Postings store its inputs and never its scores, since later runs change
//! the statistics.

use super::postings::Posting;

/// How soon repeats of a word stop counting, and how much a document's length counts: the usual values.
const K1: f64 = 1.2;
const B: f64 = 0.75;
/// How many further occurrences a word in the title counts as, by [`title_code`]. The shorter the title, the more it is
/// about that word. From 2 to 5 did equally well on the collections in `docs/performance.md`.
const TITLE_OCCURRENCES: [f64; 4] = [0.0, 2.5, 4.0, 6.0];
/// What a word is worth if it only stands inside names such as `max_retry` or `C++`. A guess.
const FRAGMENT_WEIGHT: f64 = 0.5;
/// Where any word may match, what is left of the weight of `what` or `must`, which are rare in documents and say
/// nothing, and of a compound whose words count on their own too. A guess.
pub(crate) const MINOR_SHARE: f64 = 0.1;
/// What is left of the weight of a prefix's completion that also has words without the prefix. A guess.
pub(crate) const LOOSE_SHARE: f64 = 0.5;
/// No weight reaches this.
const MAX_WEIGHT: f64 = K1 + 1.0;

/// Lengths below this have a code each. Above it there are eight codes to a doubling.
const EXACT_LENGTHS: u32 = 16;

/// A document's length in words, rounded down by less than an eighth.
pub(crate) fn length_code(words: u32) -> u8 {
    if words < EXACT_LENGTHS {
        return words as u8;
    }
    let shift = words.ilog2() - 3;
    (shift * 8 + (words >> shift)) as u8
}

fn length_of(code: u8) -> f64 {
    if u32::from(code) < EXACT_LENGTHS {
        code.into()
    } else {
        f64::from(8 + code % 8) * (1u64 << (code / 8 - 1)) as f64
    }
}

/// What a posting stores for a word in a title of this length. Zero means that the word is not in the title.
pub(crate) fn title_code(title_words: u32) -> u8 {
    match title_words {
        0..=1 => 3,
        2..=5 => 2,
        _ => 1,
    }
}

/// How much a term says, when `matching` of all the documents hold it. It is always above zero.
pub(crate) fn idf(matching: u64, documents: u64) -> f64 {
    (1.0 + (documents.saturating_sub(matching) as f64 + 0.5) / (matching as f64 + 0.5)).ln()
}

/// How much more a word counts, where any may match, for being repeated in the documents that hold it.
///
/// A word that names a topic recurs once it has occurred, and a word of general use does not (Church and Gale's
/// burstiness). The square root and the cap keep a few long documents from deciding it.
pub(crate) fn burstiness(matching: u64, repeats: u64) -> f64 {
    (1.0 + repeats as f64 / matching.max(1) as f64).sqrt().min(2.0)
}

/// The weight of a compound such as `read-copy-update`. Where it stands whole it outranks any looser match.
pub(crate) fn compound_weight(weight: f64, whole: bool) -> f64 {
    if whole { 1.0 + weight / 2.0 } else { weight / MAX_WEIGHT }
}

/// The part of a score that depends on the posting.
pub(crate) struct Weights {
    /// For each length code, what one occurrence counts as.
    per_occurrence: [f64; 256],
}

impl Weights {
    pub fn new(total_words: u64, documents: u64) -> Self {
        let average = total_words.max(1) as f64 / documents.max(1) as f64;
        Self { per_occurrence: std::array::from_fn(|code| 1.0 / (1.0 - B + B * length_of(code as u8) / average)) }
    }

    /// It rises strictly with the frequency and falls strictly with the length, on which a head's bounds rely.
    #[inline]
    pub fn of(&self, posting: &Posting) -> f64 {
        let frequency = f64::from(posting.frequency) * self.per_occurrence[usize::from(posting.length)]
            + TITLE_OCCURRENCES[usize::from(posting.title & 3)];
        frequency * (K1 + 1.0) / (frequency + K1) * if posting.fragment { FRAGMENT_WEIGHT } else { 1.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_those_of_the_textbook_formula() {
        // Three times in a document of 12 words, where 8 is the average: 3 × 2.2 / (3 + 1.2 × (0.25 + 0.75 × 1.5)).
        let posting = Posting { frequency: 3, length: length_code(12), ..Posting::default() };
        assert!((Weights::new(800, 100).of(&posting) - 6.6 / 4.65).abs() < 1e-12);
        // In 10 of 100 documents: ln(1 + 90.5 / 10.5).
        assert!((idf(10, 100) - 2.263_745).abs() < 1e-6);
    }

    #[test]
    fn length_codes_ascend_and_lose_under_an_eighth() {
        assert!((0..u8::MAX).all(|code| length_of(code) < length_of(code + 1)));
        for words in (1..5000).chain([1 << 26, u32::MAX]) {
            let ratio = length_of(length_code(words)) / f64::from(words);
            assert!(ratio <= 1.0 && ratio > 0.875, "{words}");
        }
    }
}
