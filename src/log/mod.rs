//! The log: entries at stable offsets, each a small key and a large value, after Banyan.
//!
//! It is stored in immutable stretches of consecutive offsets. A stretch is two trees: one over keys, whose nodes carry
//! summaries, and one over values, whose leaves have a secret of their own. Either is read without the other.

mod append;
mod filter;
#[cfg(feature = "internals")]
pub(crate) mod hostile;
mod page;
mod reader;
#[cfg(test)]
mod tests;
mod view;
mod writer;

use std::fmt;
use std::ops::Range;

pub use append::Log;
pub(crate) use append::first_to_merge;
pub use filter::{Filter, Predicate, Verdict};
pub(crate) use reader::StretchReader;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use view::{Direction, LogReader};
pub(crate) use writer::{MAX_PIECE_BYTES, PackedEntries, Piece, StretchBuilder, pack_values};

pub use crate::tree::Summary;
use crate::tree::Tree;

/// An entry's place in the log. It never changes, and is never used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offset(pub u64);

impl Offset {
    pub(crate) fn plus(self, count: u64) -> Self {
        Self(self.0.saturating_add(count))
    }

    fn key(self) -> Vec<u8> {
        self.0.to_be_bytes().to_vec()
    }

    fn passage_key(self, passage: u32) -> Vec<u8> {
        [&self.0.to_be_bytes()[..], &passage.to_be_bytes()].concat()
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// The part of an entry that queries look at.
pub trait Key: Serialize + DeserializeOwned {
    /// What the nodes above know about many keys.
    type Summary: Summary;

    /// The summary of this key alone.
    fn summary(&self) -> Self::Summary;
}

/// An immutable part of the log. Offsets in its range may be gaps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stretch<S> {
    pub offsets: Range<Offset>,
    pub summary: S,
    pub keys: Tree,
    pub values: Tree,
}
