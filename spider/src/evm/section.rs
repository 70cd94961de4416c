//! Takes typed values out of one map of a config. A message names the key and the line, and never repeats a value.

use std::ops::RangeInclusive;

use super::tree::{Entry, Mistake, Tree, Value};

/// Longer than any key that exists, and shorter than the usual access token.
const MAX_SHOWN_KEY_BYTES: usize = 28;

pub(super) struct Section<'a> {
    /// Such as "a chain".
    name: &'static str,
    line: usize,
    entries: &'a [Entry],
}

impl<'a> Section<'a> {
    /// Refuses keys that are not among `keys`, or are given twice.
    pub fn new(tree: &'a Tree, name: &'static str, keys: &[&str]) -> Result<Self, Mistake> {
        let known = || keys.join(", ");
        let Value::Map(entries) = &tree.value else {
            return Err(Mistake::new(tree.line, format!("{name} must be a map with keys among {}", known())));
        };
        for (place, entry) in entries.iter().enumerate() {
            if !keys.contains(&&*entry.key) {
                let problem = format!("{} is not a key of {name}; its keys are {}", shown_key(entry), known());
                return Err(Mistake::new(entry.line, problem));
            }
            if entries[..place].iter().any(|earlier| earlier.key == entry.key) {
                return Err(Mistake::new(entry.line, format!("{} is given twice", entry.key)));
            }
        }
        Ok(Self { name, line: tree.line, entries })
    }

    fn entry(&self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| &*entry.key == key)
    }

    pub fn line_of(&self, key: &str) -> usize {
        self.entry(key).map_or(self.line, |entry| entry.line)
    }

    pub fn missing(&self, key: &str) -> Mistake {
        Mistake::new(self.line, format!("{key} is missing from {}", self.name))
    }

    /// The key's value as `parse` reads it, if the key is there.
    pub fn value<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Mistake> {
        let Some(entry) = self.entry(key) else { return Ok(None) };
        let value = entry.tree.text().and_then(parse);
        value.map(Some).ok_or_else(|| Mistake::new(entry.line, format!("{key} must be {expected}")))
    }

    /// A decimal or `0x` number, in which `_` may part the digits.
    pub fn number(&self, key: &str, limits: RangeInclusive<u64>) -> Result<Option<u64>, Mistake> {
        self.value(key, &format!("a whole number from {} to {}", limits.start(), limits.end()), |text| {
            let text = text.replace('_', "");
            let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
            number.ok().filter(|number| limits.contains(number))
        })
    }

    pub fn list(&self, key: &str) -> Result<&'a [Tree], Mistake> {
        let entry = self.entry(key).ok_or_else(|| self.missing(key))?;
        match &entry.tree.value {
            Value::List(items) if !items.is_empty() => Ok(items),
            _ => Err(Mistake::new(entry.line, format!("{key} must be a list of one or more"))),
        }
    }
}

/// A slip of punctuation can turn an RPC address, or a piece of one, into a key.
fn shown_key(entry: &Entry) -> &str {
    let is_name = entry.key.chars().all(|c| c.is_ascii_alphabetic() || matches!(c, '_' | '-' | ' '));
    let is_safe = is_name && entry.key.len() <= MAX_SHOWN_KEY_BYTES && entry.tree.text() != Some("");
    if is_safe { &entry.key } else { "what starts this line" }
}
