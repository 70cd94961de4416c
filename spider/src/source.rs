//! The contract between a source and the indexer that consumes it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Document, SCREENING_VERSION, Skip, SourceError};

/// An interval that does not end in practice, and does not overflow a clock.
pub(crate) const NEVER: Duration = Duration::from_hours(366 * 24);

/// Something that yields documents.
pub trait Source: Send {
    /// Takes one step from `cursor`. To get everything, call again with the new cursor until the lag is zero.
    ///
    /// It blocks, and calls `sink` on the calling thread only. Commit the returned cursor together with the items. If
    /// a step fails or its result is thrown away, pass the older cursor again.
    fn scan(&mut self, cursor: &Cursor, sink: &mut dyn Sink) -> Result<Scanned, SourceError>;

    /// Prepares to be followed, and gives how often to scan even without a wake. Call it once, before the first scan.
    ///
    /// `wake` is called from any thread when something may have changed. The caller debounces.
    fn follow(&mut self, wake: Arc<dyn Fn() + Send + Sync>) -> Duration;
}

/// The result of one step.
#[derive(Debug, Clone, PartialEq)]
pub struct Scanned {
    /// Where the next step starts. It equals the old one if nothing has changed.
    pub cursor: Cursor,
    /// What becomes of the documents that the step did not mention.
    pub coverage: Coverage,
    /// What is left to read.
    pub lag: Lag,
    /// How long this step's [`Item::Unconfirmed`] documents may stay if no later step succeeds.
    pub tip_lifetime: Option<Duration>,
}

impl Scanned {
    pub(crate) fn at_head(cursor: Cursor, coverage: Coverage) -> Self {
        Self { cursor, coverage, lag: Lag::default(), tip_lifetime: None }
    }
}

/// How much of its source a step speaks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// It mentioned every URL that belongs in the index: the rest are gone.
    Whole,
    /// It gave only what is new since the cursor: the rest stay.
    Additions,
    /// As `Whole`, of a followed JSON Lines file that was replaced or truncated. The caller decides whether that was a
    /// rotation, and the old documents stay, or a rewrite.
    Restarted,
}

/// How far a cursor is behind its source. The default is at the head.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lag {
    /// How many units are unread.
    pub amount: u64,
    /// `"blocks"` or `"bytes"`. It may be empty at the head.
    pub unit: &'static str,
    /// Whether that is beyond the source's livefill threshold.
    pub is_far: bool,
}

/// The consumer of a scan. It may block, which holds the source back.
pub trait Sink {
    /// Takes the next item.
    fn item(&mut self, item: Item) -> Result<(), Stopped>;
    /// Hears how many bytes of input are done, and how many there are if that is known.
    fn progress(&mut self, done: u64, total: Option<u64>);
}

impl Sink for Vec<Item> {
    fn item(&mut self, item: Item) -> Result<(), Stopped> {
        self.push(item);
        Ok(())
    }

    fn progress(&mut self, _: u64, _: Option<u64>) {}
}

/// One finding of a scan.
#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    /// A document that is new, or may have changed.
    Document(Document),
    /// A document that may yet be undone. Those of a successful step replace all of the source's earlier ones, so a
    /// step that gives none leaves none.
    Unconfirmed(Document),
    /// A document that stays as it is.
    Unchanged {
        /// Its URL.
        url: String,
    },
    /// Something that was left out.
    Skipped(Skip),
    /// A secret, a backup or a draft. An index that has a document with its URL must purge that.
    Withheld {
        /// The URL that it would have had, which may itself hold the secret.
        url: String,
        /// Where it is, and why it was left out.
        skip: Skip,
    },
}

/// The consumer has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stopped;

/// The folders that a source must know of.
#[derive(Debug, Clone)]
pub struct Context {
    /// Spinney's home, which is never indexed.
    pub home: PathBuf,
    /// A folder for this source alone. It need not exist yet.
    pub scratch: PathBuf,
}

/// What a source remembers between scans. The default means that it was never scanned.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor(pub Vec<u8>);

/// Whose cursor it is. What is at a path can change its kind, and must not read the cursor of another.
#[derive(Clone, Copy)]
pub(crate) enum CursorKind {
    Site,
    Files,
    Export,
    Lines,
    Contract,
}

impl Cursor {
    /// Raise it when a cursor's layout or the extracted text changes: everything is then read afresh.
    const VERSION: u8 = 2;

    pub(crate) fn encode(kind: CursorKind, state: &impl Serialize) -> Self {
        Self(postcard::to_extend(state, vec![Self::VERSION, kind as u8]).unwrap_or_default())
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, kind: CursorKind) -> Option<T> {
        postcard::from_bytes(self.0.strip_prefix(&[Self::VERSION, kind as u8])?).ok()
    }

    /// Encodes a state that vouches for documents as screened. [`Cursor::decode`] reads it under any rules.
    pub(crate) fn encode_screened(kind: CursorKind, state: &impl Serialize) -> Self {
        Self::encode(kind, &(state, SCREENING_VERSION))
    }

    /// The state, unless its documents were screened under older rules or not at all.
    pub(crate) fn decode_screened<T: DeserializeOwned>(&self, kind: CursorKind) -> Option<T> {
        let (state, version): (T, u8) = self.decode(kind)?;
        (version == SCREENING_VERSION).then_some(state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_from_before_screening_vouches_for_nothing() {
        let state = vec!["a.md".to_owned()];
        assert_eq!(Cursor::encode(CursorKind::Files, &state).decode_screened::<Vec<String>>(CursorKind::Files), None);
        assert_eq!(Cursor::encode_screened(CursorKind::Files, &state).decode_screened(CursorKind::Files), Some(state));
    }
}
