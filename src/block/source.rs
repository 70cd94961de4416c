//! Where blocks come from and go to: the seam between the formats and the disk or network.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::{Block, BlockId, Slice};
use crate::error::{Error, Result};

/// Whole blocks that are asked for at once: 4 MiB.
pub(crate) const BULK_READ_BLOCKS: usize = 128;

/// Gives verified slices of blocks.
#[async_trait]
pub trait BlockSource: Send + Sync {
    /// Reads a batch, in one round where all goes well. An answer is `None` if its slice is out of reach.
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>>;

    /// Whether a further round costs next to nothing, so that it pays to read less at a time.
    fn rounds_are_free(&self) -> bool {
        false
    }

    /// Hears that a reader will hold this many bytes of pages, and may refuse. Few blocks can stand for many pages.
    fn reserve(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Reads a batch, and fails with the blocks that are out of reach.
    async fn read_all(&self, slices: &[Slice]) -> Result<Vec<Bytes>> {
        let answers = self.read(slices).await;
        let mut missing: Vec<_> = gaps(slices, &answers).iter().map(Slice::block).collect();
        missing.dedup();
        if missing.is_empty() { Ok(answers.into_iter().flatten().collect()) } else { Err(Error::Missing(missing)) }
    }

    /// Reads whole blocks.
    async fn read_blocks(&self, ids: &[BlockId]) -> Result<Vec<Block>> {
        let slices: Vec<_> = ids.iter().copied().map(Slice::whole).collect();
        let answers = self.read_all(&slices).await?;
        Ok(ids.iter().zip(answers).map(|(&id, bytes)| Block { id, bytes }).collect())
    }
}

fn gaps(slices: &[Slice], answers: &[Option<Bytes>]) -> Vec<Slice> {
    slices.iter().zip(answers).filter(|(_, answer)| answer.is_none()).map(|(&slice, _)| slice).collect()
}

/// Asks `next` for the slices that have no answer yet, if there are any.
pub(crate) async fn fill_gaps<F>(slices: &[Slice], answers: &mut [Option<Bytes>], next: impl FnOnce(Vec<Slice>) -> F)
where
    F: Future<Output = Vec<Option<Bytes>>>,
{
    let wanted = gaps(slices, answers);
    if !wanted.is_empty() {
        let found = next(wanted).await;
        answers.iter_mut().filter(|answer| answer.is_none()).zip(found).for_each(|(gap, found)| *gap = found);
    }
}

/// Tries each source in turn for what the ones before it lacked.
pub(crate) struct Fallback(pub Vec<Arc<dyn BlockSource>>);

#[async_trait]
impl BlockSource for Fallback {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let mut answers = vec![None; slices.len()];
        for source in &self.0 {
            fill_gaps(slices, &mut answers, |wanted| async move { source.read(&wanted).await }).await;
        }
        answers
    }
}

/// Takes blocks as they are made.
pub trait BlockSink: Send {
    /// Keeps one block.
    fn put(&mut self, block: Block) -> Result<()>;
}

/// Blocks in memory.
#[derive(Clone, Default)]
pub struct MemoryBlocks(pub(crate) HashMap<BlockId, Block>);

impl BlockSink for MemoryBlocks {
    fn put(&mut self, block: Block) -> Result<()> {
        self.0.insert(block.id(), block);
        Ok(())
    }
}

#[async_trait]
impl BlockSource for MemoryBlocks {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        slices.iter().map(|slice| Some(slice.cut(self.0.get(&slice.block())?))).collect()
    }

    fn rounds_are_free(&self) -> bool {
        true
    }
}

/// Fetches whole blocks for whatever is read through it, and keeps them.
pub(crate) struct Keeper {
    source: Arc<dyn BlockSource>,
    kept: Mutex<MemoryBlocks>,
}

impl Keeper {
    pub fn new(source: Arc<dyn BlockSource>) -> Self {
        Self { source, kept: Mutex::default() }
    }

    pub fn kept(&self) -> MemoryBlocks {
        self.kept.lock().clone()
    }

    pub fn lacking(&self, ids: impl IntoIterator<Item = BlockId>) -> Vec<BlockId> {
        let kept = self.kept.lock();
        let mut seen = std::collections::HashSet::new();
        ids.into_iter().filter(|id| !kept.0.contains_key(id) && seen.insert(*id)).collect()
    }

    pub fn len(&self) -> usize {
        self.kept.lock().0.len()
    }
}

#[async_trait]
impl BlockSource for Keeper {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let wanted: Vec<_> = self.lacking(slices.iter().map(Slice::block)).into_iter().map(Slice::whole).collect();
        let found = self.source.read(&wanted).await.into_iter().flatten().filter_map(Block::new);
        let mut kept = self.kept.lock();
        kept.0.extend(found.map(|block| (block.id(), block)));
        slices.iter().map(|slice| Some(slice.cut(kept.0.get(&slice.block())?))).collect()
    }
}
