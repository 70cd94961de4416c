//! Near spellings for a word that no document holds, from the pages of terms that the search fetched anyway.

use std::cmp::Reverse;

use super::lookup::Lookup;
use crate::error::Result;
use crate::index::record::Record;
use crate::index::terms;
use crate::text::printable_line;

/// The spellings of one stem that are compared. An English stem has a dozen, and a Finnish one hundreds.
const MAX_FORMS: usize = 1024;

/// A word of the query that is in no document, and a word like it that is.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Suggestion {
    /// The word in the query, folded.
    pub typed: String,
    /// The nearest word, or the commonest of the nearest.
    pub known: String,
}

/// A word that only deleted documents hold is no help, and may be why they were deleted.
fn is_live(lookup: &Lookup, term: &[u8], record: &Record) -> Result<bool> {
    let deleted = &lookup.reader.run.deleted;
    Ok(u64::from(record.documents) > deleted.len()
        || lookup.lists(term)?.docs(None)?.into_iter().any(|doc| !deleted.contains(doc)))
}

pub(super) fn nearest<'a>(typed: &str, lookups: impl Iterator<Item = &'a Lookup<'a>>) -> Result<Option<Suggestion>> {
    // Two slips would turn a short word into any other.
    let max_slips = if typed.chars().count() > 5 { 2 } else { 1 };
    let mut near = Vec::new();
    for lookup in lookups {
        lookup.for_each_record(|term, record| {
            let mut forms = Vec::new();
            for form in record.forms.decode(term).take(MAX_FORMS) {
                let form = form?;
                if terms::is_word(&form) && form.len().abs_diff(typed.len()) <= 4 {
                    let word = String::from_utf8_lossy(&form).into_owned();
                    forms.push((strsim::osa_distance(typed, &word), Reverse(record.documents), word));
                }
            }
            let nearest = forms.into_iter().filter(|(slips, ..)| (1..=max_slips).contains(slips)).min();
            if nearest.is_some() && is_live(lookup, term, &record)? {
                near.extend(nearest);
            }
            Ok(())
        })?;
    }
    Ok(near.into_iter().min().map(|(_, _, word)| Suggestion { typed: typed.to_owned(), known: printable_line(&word) }))
}
