//! One worker's numbering of words. It is keyed by the raw text, so each distinct word is analysed only once.

use std::ops::Range;

use hashbrown::HashMap;

use super::word_table::{INLINE_BYTES, Key, WordTable};
use crate::text::{Analyser, case_parts, fold};

/// Marks a number as a place in [`Vocabulary::names`].
const HAS_PARTS: u32 = 1 << 31;
/// What a word costs in its table here, and again when all the words are sorted.
const ENTRY_BYTES: usize = 80;

/// A folded word's place in its worker's [`FormList`].
pub(super) type FormId = u32;

/// Folded words, each with its term.
pub(super) struct FormList {
    bytes: Vec<u8>,
    /// Where each form starts, and the lengths of the form and of the term that follows it.
    spans: Vec<(u32, u8, u8)>,
}

impl FormList {
    /// The id 0 is the gap's, and has no form.
    fn new() -> Self {
        Self { bytes: Vec::new(), spans: vec![(0, 0, 0)] }
    }

    pub fn ids(&self) -> Range<FormId> {
        1..self.spans.len() as FormId
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn form(&self, id: FormId) -> &[u8] {
        let (start, form, _) = self.spans[id as usize];
        &self.bytes[start as usize..][..form.into()]
    }

    pub fn term(&self, id: FormId) -> &[u8] {
        let (start, form, term) = self.spans[id as usize];
        &self.bytes[start as usize + usize::from(form)..][..term.into()]
    }

    fn push(&mut self, form: &[u8], term: &[u8]) -> FormId {
        self.spans.push((self.bytes.len() as u32, form.len() as u8, term.len() as u8));
        self.bytes.extend_from_slice(form);
        self.bytes.extend_from_slice(term);
        self.spans.len() as FormId - 1
    }
}

pub(super) struct Vocabulary {
    analyser: Analyser,
    pub short: WordTable,
    long: HashMap<Box<[u8]>, u32>,
    forms: FormList,
    /// Each `camelCase` word's own form, and then those of its parts.
    names: Vec<Box<[FormId]>>,
}

impl Vocabulary {
    pub fn new(analyser: Analyser) -> Self {
        Self { analyser, short: WordTable::default(), long: HashMap::new(), forms: FormList::new(), names: Vec::new() }
    }

    /// The form of the word at `span`, and those of its parts.
    #[inline(always)]
    pub fn word(&mut self, key: Key, text: &str, span: Range<usize>) -> (FormId, &[FormId]) {
        let number = self.short.get(key).unwrap_or_else(|| self.long_or_new(&text[span]));
        if number & HAS_PARTS == 0 {
            return (number, &[]);
        }
        let name = &self.names[(number ^ HAS_PARTS) as usize];
        (name[0], &name[1..])
    }

    /// The form of a tag's or a site's term.
    pub fn label(&mut self, term: &[u8]) -> FormId {
        self.known(term).unwrap_or_else(|| {
            let id = self.forms.push(term, term);
            self.remember(term, id)
        })
    }

    fn known(&self, word: &[u8]) -> Option<u32> {
        if word.len() <= INLINE_BYTES {
            self.short.get(self.short.key(word, 0..word.len()))
        } else {
            self.long.get(word).copied()
        }
    }

    #[inline(never)]
    fn long_or_new(&mut self, raw: &str) -> u32 {
        let known = if raw.len() > INLINE_BYTES { self.known(raw.as_bytes()) } else { None };
        known.unwrap_or_else(|| self.learn(raw))
    }

    fn learn(&mut self, raw: &str) -> u32 {
        let folded = fold(raw);
        if folded == raw {
            let id = self.forms.push(raw.as_bytes(), self.analyser.stem(raw).as_bytes());
            return self.remember(raw.as_bytes(), id);
        }
        let mut number = self.form_of(&folded);
        let parts = case_parts(raw);
        if !parts.is_empty() {
            let name = [number].into_iter().chain(parts.into_iter().map(|part| self.form_of(&fold(part)))).collect();
            number = self.names.len() as u32 | HAS_PARTS;
            self.names.push(name);
        }
        self.remember(raw.as_bytes(), number)
    }

    /// Spellings that fold alike share a form, and so are stemmed once.
    fn form_of(&mut self, folded: &str) -> FormId {
        // Only ASCII is sure to fold to itself, which its entry as a raw word would claim.
        let is_own_key = folded.is_ascii() && !folded.is_empty();
        let known = is_own_key.then(|| self.known(folded.as_bytes())).flatten();
        known.unwrap_or_else(|| {
            let id = self.forms.push(folded.as_bytes(), self.analyser.stem(folded).as_bytes());
            if is_own_key { self.remember(folded.as_bytes(), id) } else { id }
        })
    }

    fn remember(&mut self, raw: &[u8], number: u32) -> u32 {
        match raw.len() <= INLINE_BYTES {
            true => self.short.insert(raw, number),
            false => _ = self.long.insert(raw.into(), number),
        }
        number
    }

    /// Roughly what it takes in memory.
    pub fn bytes(&self) -> usize {
        (self.short.len() + 2 * self.long.len()) * ENTRY_BYTES + 2 * self.forms.bytes.len()
    }

    pub fn into_forms(self) -> FormList {
        self.forms
    }
}
