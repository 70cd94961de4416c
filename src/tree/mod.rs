//! The immutable B+tree, loaded in bulk.
//!
//! Each level is one stream of pages, cut into blocks without regard for page edges, so no space is lost to padding.
//! A page of an inner level is a node of at most one block's size. It holds all that is needed to fetch, verify and
//! decrypt any one of its children's pages.

mod builder;
#[cfg(feature = "internals")]
pub(crate) mod hostile;
mod node;
mod reader;
mod records;
#[cfg(test)]
mod tests;

pub(crate) use builder::{Page, TreeBuilder};
use bytes::Bytes;
pub(crate) use node::PageRef;
pub use reader::LevelShape;
pub(crate) use reader::{KeyRange, Pages, TreeReader, read_pages};
pub(crate) use records::{RecordPacker, RecordReader};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::block::{Block, BlockId};

/// Keys are at most this long.
pub(crate) const MAX_KEY_BYTES: usize = 255;
/// One call may read this much, so a hostile index cannot make a reader allocate more.
const MAX_READ_BYTES: usize = 256 << 20;
/// With a fan-out of 500, three levels of nodes cover more than a run may hold.
const MAX_HEIGHT: u8 = 6;

/// What a tree's owner keeps of it: its top node, and how many levels of nodes lie below that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tree {
    height: u8,
    top: Bytes,
}

impl Tree {
    /// The ciphertext of the leaves without its padding, if the tree has no other pages and they lie in one block.
    pub fn inline_leaves(&self, block: impl Fn(BlockId) -> Option<Block>) -> Option<Bytes> {
        let top = node::Node::decode(&self.top).ok().filter(|_| self.height == 0)?;
        let length = top.bytes_in_lone_block()?;
        match top.ids().first() {
            Some(&id) => Some(block(id)?.bytes().slice(..length)),
            None => Some(Bytes::new()),
        }
    }
}

/// What a parent knows about everything below one child, so that a reader can skip the child.
pub trait Summary: Serialize + DeserializeOwned + Default + Clone + Send + Sync {
    /// Widens this summary to cover `other` too. The default summary covers nothing.
    fn merge(&mut self, other: &Self);
}

impl Summary for () {
    fn merge(&mut self, _: &Self) {}
}
