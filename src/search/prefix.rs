//! Completes a prefix. The segment is keyed by stems, and a stem may be shorter than the prefix: `configurat*` must
//! find `configur`. A record lists its stem's words, so the choice is exact once the right pages are at hand.

use std::collections::BTreeSet;

use super::clause::Text;
use super::lookup::{Lookup, Needs};
use crate::error::Result;
use crate::index::terms::{self, Part};
use crate::text::Analyser;

/// Each is looked up in every run. One run gives about 10,000.
pub(super) const MAX_COMPLETIONS: usize = 1 << 16;
/// Stems drop up to this many characters in any language that Snowball knows, short of rare pile-ups. A guess.
const MAX_ENDING_CHARS: usize = 10;
/// Trying the tails of these finds the stems of English completions, so their lists come in the first round.
const ENGLISH_ENDINGS: [&str; 16] = [
    "ation", "ization", "ility", "ities", "ing", "ed", "es", "ly", "ness", "ment", "ive", "al", "ble", "er", "ous",
    "ance",
];

/// Adds the pages in which the completions may lie.
pub(super) fn add_needs(text: &Text, analyser: Analyser, needs: &mut Needs) {
    let prefix = &text.last_word;
    let part = if text.typed.terms.len() > 1 { Part::Positions } else { Part::Postings };
    needs.prefixes.push((prefix.clone().into_bytes(), part));
    for (end, _) in prefix.char_indices().skip(2).collect::<Vec<_>>().into_iter().rev().take(MAX_ENDING_CHARS) {
        needs.add(&prefix.as_bytes()[..end], Part::Record);
    }
    let tails = ENGLISH_ENDINGS.iter().flat_map(|ending| (0..=ending.len()).map(|start| ending.split_at(start)));
    for (_, tail) in tails.filter(|(head, _)| prefix.ends_with(head)) {
        let stem = analyser.stem(&format!("{prefix}{tail}")).into_owned();
        if !stem.starts_with(prefix) {
            needs.add(stem.as_bytes(), part);
        }
    }
}

/// The terms, in any of an index's runs, of the words that start with `prefix`.
pub(super) fn completions<'a>(prefix: &str, lookups: impl Iterator<Item = &'a Lookup<'a>>) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    for lookup in lookups {
        lookup.for_each_record(|term, record| {
            let starts = |word: &[u8]| word.starts_with(prefix.as_bytes());
            let completes = if record.forms.0.is_empty() {
                starts(term)
            } else {
                record.forms.decode(term).try_fold(false, |any, form| form.map(|form| any || starts(&form)))?
            };
            if completes && terms::is_word(term) {
                found.insert(String::from_utf8_lossy(term).into_owned());
            }
            Ok(())
        })?;
    }
    Ok(found)
}
