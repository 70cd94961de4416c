//! Splits raw text into words, with a fast path for ASCII.
//!
//! A compound such as `max_retry_count` or `/etc/fstab` becomes its parts, each marked as joined to the one before. In
//! scripts without spaces every character is a word, so that any substring can be found as a phrase.

use std::ops::Range;

use icu_properties::props::{
    DefaultIgnorableCodePoint, EmojiPresentation, GeneralCategory, GeneralCategoryGroup, Script,
};
use icu_properties::{CodePointMapData, CodePointSetData};

/// `://` is the longest run of punctuation that joins a compound.
const MAX_JOINER_BYTES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WordKind {
    Spaced,
    /// One character of a script that is written without spaces.
    Unspaced,
    /// An emoji, a superscript, or the `++` or `#` that ends a name.
    Symbol,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Word {
    pub span: Range<usize>,
    pub kind: WordKind,
    /// It continues the compound, or the unspaced run, of the word before.
    pub joined: bool,
    /// It is only a part of a name, as `retry` is in `max_retry` and `C` in `C++`.
    pub fragment: bool,
}

enum Class {
    Starts(WordKind),
    /// Continues a word, and starts none.
    Extends,
    Other,
}

pub(super) fn is_ignorable(character: char) -> bool {
    const ARABIC_TATWEEL: char = '\u{640}';
    character == ARABIC_TATWEEL || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
}

fn classify(character: char) -> Class {
    const ZERO_WIDTH_SPACE: char = '\u{200b}';
    match character {
        '\u{4e00}'..='\u{9fff}' | 'ー' | 'ｰ' => return Class::Starts(WordKind::Unspaced),
        // Hangul's vowels and finals, and half-width voicing marks, compose with the character before.
        '\u{1160}'..='\u{11ff}' | '\u{ff9e}' | '\u{ff9f}' => return Class::Extends,
        ZERO_WIDTH_SPACE | 'ʼ' => return Class::Other,
        _ if is_ignorable(character) => return Class::Extends,
        _ => {}
    }
    let category = CodePointMapData::<GeneralCategory>::new().get(character);
    let (letter, mark) =
        (GeneralCategoryGroup::Letter.contains(category), GeneralCategoryGroup::Mark.contains(category));
    match CodePointMapData::<Script>::new().get(character) {
        Script::Han => Class::Starts(WordKind::Unspaced),
        Script::Hiragana
        | Script::Katakana
        | Script::Hangul
        | Script::Bopomofo
        | Script::Yi
        | Script::Thai
        | Script::Lao
        | Script::Khmer
        | Script::Myanmar
            if letter || mark || category == GeneralCategory::DecimalNumber =>
        {
            Class::Starts(WordKind::Unspaced)
        }
        _ if letter || matches!(category, GeneralCategory::DecimalNumber | GeneralCategory::LetterNumber) => {
            Class::Starts(WordKind::Spaced)
        }
        _ if mark => Class::Extends,
        _ if category == GeneralCategory::OtherNumber => Class::Starts(WordKind::Symbol),
        _ if CodePointSetData::new::<EmojiPresentation>().contains(character) => Class::Starts(WordKind::Symbol),
        _ => Class::Other,
    }
}

/// For 64 bytes, a bit for each that is an ASCII letter or digit. Words are found in it without a branch for each byte.
#[derive(Clone, Copy, Default)]
struct Window {
    start: usize,
    alphanumeric: u64,
    /// The bytes from here on are not known to be ASCII.
    end: usize,
}

impl Window {
    const BYTES: usize = 64;

    fn at(text: &[u8], start: usize) -> Self {
        const ONES: u64 = u64::from_ne_bytes([1; 8]);
        const HIGH: u64 = ONES * 0x80;
        let within = |seven_bits: u64, low: u8, high: u8| {
            (seven_bits + ONES * u64::from(0x80 - low)) & !(seven_bits + ONES * u64::from(0x7f - high))
        };
        let gather = |marks: u64| ((marks & HIGH) >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let (bytes, mut alphanumeric, mut any) = (crate::codec::zero_padded::<{ Self::BYTES }>(&text[start..]), 0, 0);
        for (place, &eight) in bytes.as_chunks::<8>().0.iter().enumerate() {
            let (word, seven_bits) = (u64::from_le_bytes(eight), u64::from_le_bytes(eight) & !HIGH);
            alphanumeric |=
                gather((within(seven_bits | (ONES * 0x20), b'a', b'z') | within(seven_bits, b'0', b'9')) & !word)
                    << (8 * place);
            any |= word;
        }
        let ascii = if any & HIGH == 0 { Self::BYTES } else { bytes.iter().take_while(|byte| byte.is_ascii()).count() };
        Self { start, alphanumeric, end: start + ascii }
    }

    /// The first word from a place in the window, if it and the byte after it are known to be ASCII.
    #[inline(always)]
    fn word_from(&self, from: usize) -> Option<Range<usize>> {
        let ahead = self.alphanumeric.checked_shr((from - self.start).min(Self::BYTES) as u32)?;
        let start = from + ahead.trailing_zeros() as usize;
        let end = start + ahead.wrapping_shr(ahead.trailing_zeros()).trailing_ones() as usize;
        (end < self.end).then_some(start..end)
    }
}

fn is_joiner(character: char) -> bool {
    matches!(character, '’' | 'ʼ' | '‐' | '‑') || u8::try_from(character).is_ok_and(is_ascii_joiner)
}

#[inline]
fn is_ascii_joiner(byte: u8) -> bool {
    static JOINERS: [bool; 256] = {
        let (mut joiners, mut rest) = ([false; 256], b"_-./\\:'@".as_slice());
        while let [byte, others @ ..] = rest {
            (joiners[*byte as usize], rest) = (true, others);
        }
        joiners
    };
    JOINERS[usize::from(byte)]
}

pub(crate) struct Words<'a> {
    text: &'a str,
    /// Where the word before ended.
    position: usize,
    previous: Option<WordKind>,
    /// The length of a symbol that ends the name just given.
    suffix: usize,
    window: Window,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, position: 0, previous: None, suffix: 0, window: Window::at(text.as_bytes(), 0) }
    }

    #[inline]
    fn find_start(&self) -> Option<(usize, WordKind)> {
        let mut start = self.position;
        loop {
            let byte = *self.text.as_bytes().get(start)?;
            if byte.is_ascii_alphanumeric() {
                return Some((start, WordKind::Spaced));
            } else if byte.is_ascii() {
                start += 1;
                continue;
            }
            let character = self.text[start..].chars().next()?;
            match classify(character) {
                Class::Starts(kind) => return Some((start, kind)),
                _ => start += character.len_utf8(),
            }
        }
    }

    fn end_by_characters(&self, from: usize, takes_letters: bool) -> usize {
        let continues = |character: char| match character.is_ascii() {
            true => takes_letters && character.is_ascii_alphanumeric(),
            false => match classify(character) {
                Class::Starts(kind) => takes_letters && kind == WordKind::Spaced,
                Class::Extends => true,
                Class::Other => false,
            },
        };
        self.text[from..].find(|character| !continues(character)).map_or(self.text.len(), |length| from + length)
    }

    #[inline]
    fn joins(&self, gap: Range<usize>, kind: WordKind) -> bool {
        let Some(previous) = self.previous else { return false };
        if kind == WordKind::Unspaced || previous == WordKind::Unspaced {
            // Such text is wrapped anywhere, so white space does not part it.
            return kind == previous && self.text[gap].chars().all(|c| c.is_whitespace() || is_ignorable(c));
        }
        let bytes = &self.text.as_bytes()[gap.clone()];
        bytes.last() != Some(&b' ') && bytes.len() <= MAX_JOINER_BYTES && self.text[gap].chars().all(is_joiner)
    }

    /// The length of the `++` of `C++` or the `#` of `F#`.
    #[inline]
    fn suffix_after(&self, word: &Range<usize>) -> usize {
        match self.text.as_bytes()[word.end..] {
            [b'+', b'+', ..] => 2,
            [b'#'] if word.len() == 1 => 1,
            [b'#', next, ..] if word.len() == 1 && !next.is_ascii_alphanumeric() => 1,
            [0xef, ..] if self.text[word.end..].starts_with("＋＋") => "＋＋".len(),
            [0xef, ..] if word.len() <= 'Ｃ'.len_utf8() && self.text[word.end..].starts_with('＃') => '＃'.len_utf8(),
            _ => 0,
        }
    }
}

impl Iterator for Words<'_> {
    type Item = Word;

    #[inline(always)]
    fn next(&mut self) -> Option<Word> {
        self.next_plain().or_else(|| self.next_of_any_kind())
    }
}

impl Words<'_> {
    /// The next word, if it and the gap before it are ASCII, and no symbol may follow it.
    #[inline(always)]
    fn next_plain(&mut self) -> Option<Word> {
        let (bytes, from) = (self.text.as_bytes(), self.position);
        if (self.suffix > 0) | matches!(self.previous, Some(WordKind::Unspaced | WordKind::Symbol)) {
            return None;
        }
        let span = match self.window.word_from(from) {
            Some(span) => span,
            None if bytes.get(from + 2).is_some_and(|byte| !byte.is_ascii()) || from == bytes.len() => return None,
            None => {
                self.window = Window::at(bytes, from);
                self.window.word_from(from)?
            }
        };
        let after = bytes.get(span.end).copied().unwrap_or(0);
        if after == b'+' || after == b'#' {
            return None;
        }
        // These are all the bytes of a gap that is short enough.
        let gap = [from, from.midpoint(span.start), span.start.saturating_sub(1)].map(|place| bytes[place]);
        let is_short = self.previous.is_some() & (span.start - from <= MAX_JOINER_BYTES);
        let are_joiners = is_ascii_joiner(gap[0]) & is_ascii_joiner(gap[1]) & is_ascii_joiner(gap[2]);
        // There is no gap in `C++11`.
        let joined = is_short & (are_joiners | (span.start == from));
        (self.position, self.previous) = (span.end, Some(WordKind::Spaced));
        Some(Word { span, kind: WordKind::Spaced, joined, fragment: (after == b'_') | (joined & (gap[2] == b'_')) })
    }

    #[inline(never)]
    fn next_of_any_kind(&mut self) -> Option<Word> {
        if self.suffix > 0 {
            let span = self.position..self.position + std::mem::take(&mut self.suffix);
            self.position = span.end;
            return Some(Word { span, kind: WordKind::Symbol, joined: true, fragment: false });
        }
        let (start, kind) = self.find_start()?;
        let end = match kind {
            WordKind::Spaced => self.end_by_characters(start, true),
            // The vowel AM of Thai and Lao is also typed as its two halves.
            _ if ["\u{e4d}\u{e32}", "\u{ecd}\u{eb2}"].iter().any(|halves| self.text[start..].starts_with(halves)) => {
                start + 6
            }
            _ => self.end_by_characters(self.text.ceil_char_boundary(start + 1), false),
        };
        let joined = self.joins(self.position..start, kind);
        self.suffix = if kind == WordKind::Spaced { self.suffix_after(&(start..end)) } else { 0 };
        let bytes = self.text.as_bytes();
        let fragment = (self.suffix > 0) | (bytes.get(end) == Some(&b'_')) | (joined && bytes[start - 1] == b'_');
        (self.position, self.previous) = (end, Some(kind));
        Some(Word { span: start..end, kind, joined, fragment })
    }
}

/// The parts of a name such as `parseHTTPRequest`. Plain words, hashes and encoded data have none.
pub(crate) fn case_parts(word: &str) -> Vec<&str> {
    const MAX_NAME_BYTES: usize = 64;
    let is_name = word.len() <= MAX_NAME_BYTES && word.starts_with(char::is_alphabetic);
    if !is_name || !word.chars().skip(1).any(char::is_uppercase) || !word.chars().any(char::is_lowercase) {
        return Vec::new();
    }
    let letters: Vec<_> = word.char_indices().collect();
    let lower = |place: usize| letters.get(place).is_some_and(|(_, letter)| letter.is_lowercase());
    // Two small letters must follow an acronym's end, or `CPUs` would be `CP` and `Us`.
    let starts_part = |&place: &usize| {
        letters[place].1.is_uppercase() && (lower(place - 1) || (lower(place + 1) && lower(place + 2)))
    };
    let mut edges = vec![0];
    edges.extend((1..letters.len()).filter(starts_part).map(|place| letters[place].0));
    edges.push(word.len());
    let parts = edges.windows(2).map(|edge| &word[edge[0]..edge[1]]);
    let parts: Vec<_> = parts.filter(|part| part.chars().nth(1).is_some() && part.len() < word.len()).collect();
    if parts.len() > 2.max(word.len() / 3) { Vec::new() } else { parts }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Joined words get a `+`, and fragments a `~`.
    fn marked(text: &str) -> String {
        let mark = |word: Word| {
            [if word.joined { "+" } else { " " }, &text[word.span], if word.fragment { "~" } else { "" }].concat()
        };
        Words::new(text).map(mark).collect::<String>().trim().to_owned()
    }

    #[test]
    fn compounds_and_runs_are_joined() {
        assert_eq!(marked("a_b c-d. e(f) https://g.h don’t C++ x"), "a~+b~ c+d e f https+g+h don+t C~+++ x");
        assert_eq!(marked("内存\n管理。页 abc页"), "内+存+管+理 页 abc 页");
    }

    #[test]
    fn the_fast_path_agrees_with_the_general_one() {
        use rand::seq::IndexedRandom;
        let long = "x".repeat(61);
        let pieces = [
            "a", "Zed9", &long, " ", " ", "_", "-", "://", "+", "#", "é", "内", "’", "\u{301}", "²", "\0", "`{@[", "＃",
        ];
        let rng = &mut <rand::rngs::StdRng as rand::SeedableRng>::seed_from_u64(1);
        for length in (0..4000).map(|case| case % 50) {
            let text: String = (0..length).filter_map(|_| pieces.choose(rng).copied()).collect();
            let mut general = Words::new(&text);
            assert!(Words::new(&text).eq(std::iter::from_fn(|| general.next_of_any_kind())), "{text:?}");
        }
    }

    #[test]
    fn names_part_where_their_case_changes() {
        assert_eq!(case_parts("parseHTTPRequest"), ["parse", "HTTP", "Request"]);
        assert_eq!(case_parts("iPhone"), ["Phone"]);
        assert_eq!(case_parts("getId"), ["get", "Id"]);
        for plain in ["Hello", "NASA", "CPUs", "0xAbCdEfAb", "aBcDeFgHiJkL"] {
            assert_eq!(case_parts(plain), [""; 0], "{plain}");
        }
    }
}
