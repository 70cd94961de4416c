//! The shelf: the whole runs that a node serves by choice, which are its mirrors and what it has published itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::RwLock;

use super::Packs;
use crate::block::{Block, BlockId, BlockSource, Slice};
use crate::root::{PublicKey, Root};
use crate::splitfile::{Listing, RunId};

/// One edition on the shelf.
pub(crate) struct Shelved {
    pub root: Root,
    /// A publisher may have dropped some of the root's runs since it was published.
    pub runs: Vec<Listing>,
    pub packs: Arc<Packs>,
}

#[derive(Default)]
pub(crate) struct Shelf(RwLock<BTreeMap<PublicKey, Arc<Shelved>>>);

impl Shelf {
    pub fn replace(&self, editions: BTreeMap<PublicKey, Arc<Shelved>>) {
        *self.0.write() = editions;
    }

    pub fn get(&self, publisher: PublicKey) -> Option<Arc<Shelved>> {
        self.0.read().get(&publisher).cloned()
    }

    pub fn editions(&self) -> Vec<Arc<Shelved>> {
        self.0.read().values().cloned().collect()
    }

    pub fn runs_of(&self, publisher: PublicKey) -> Vec<RunId> {
        self.get(publisher).iter().flat_map(|shelved| &shelved.runs).map(Listing::id).collect()
    }

    /// The edition that has a block. It reads no file.
    pub fn find(&self, id: BlockId) -> Option<Arc<Shelved>> {
        self.0.read().values().find(|shelved| shelved.packs.lists(id)).cloned()
    }

    /// The block, and its index.
    pub fn block(&self, id: BlockId) -> Option<(Block, PublicKey)> {
        let shelved = self.find(id)?;
        Some((shelved.packs.block(id)?, shelved.root.publisher()))
    }
}

#[async_trait]
impl BlockSource for Shelf {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        slices.iter().map(|slice| Some(slice.cut(&self.block(slice.block())?.0))).collect()
    }
}
