//! Bytes that belong to a root and may be too large for it.

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::block::{BlockSink, BlockSource, MemoryBlocks, SealingKey};
use crate::error::{Result, ensure};
use crate::splitfile::{Listing, RunWriter};
use crate::tree::{Page, PageRef, Tree, TreeBuilder, TreeReader, read_pages};

/// A bit for each of 250 million deleted documents, or the hashes of 2 million removed ones.
const MAX_BYTES: usize = 32 << 20;

/// Where new runs are kept.
pub(crate) trait RunStore {
    type Sink: BlockSink;

    fn start_run(&self) -> Result<Self::Sink>;

    /// Returns when the run is safely stored.
    fn keep_run(&self, listing: &Listing, sink: Self::Sink) -> Result<()>;
}

impl RunStore for Mutex<MemoryBlocks> {
    type Sink = MemoryBlocks;

    fn start_run(&self) -> Result<MemoryBlocks> {
        Ok(MemoryBlocks::default())
    }

    fn keep_run(&self, _: &Listing, run: MemoryBlocks) -> Result<()> {
        self.lock().0.extend(run.0);
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Blob {
    Inline(Bytes),
    /// The one page of a tree, in a run of its own.
    Stored(Tree),
}

impl Blob {
    /// Keeps up to `room` bytes inline. Otherwise it gives the listing of the run that it wrote.
    pub fn new(
        bytes: Vec<u8>,
        room: usize,
        key: &SealingKey,
        store: &impl RunStore,
    ) -> Result<(Self, Option<Listing>)> {
        if bytes.len() <= room {
            return Ok((Self::Inline(bytes.into()), None));
        } else if bytes.len() > MAX_BYTES {
            return Err(crate::Error::over_limit("the list of deleted or removed documents", "32 MiB"));
        }
        let (mut run, mut tree) = (RunWriter::new(store.start_run()?), TreeBuilder::new(key, key));
        tree.push(Page { bytes, first_key: Vec::new(), last_key: Vec::new(), summary: () }, &mut run)?;
        let (tree, ()) = tree.finish(&mut run)?;
        let (listing, sink) = run.finish()?;
        store.keep_run(&listing, sink)?;
        Ok((Self::Stored(tree), Some(listing)))
    }

    pub async fn read(&self, key: &SealingKey, source: &dyn BlockSource) -> Result<Vec<u8>> {
        let reader = match self {
            Self::Inline(bytes) => return Ok(bytes.to_vec()),
            Self::Stored(tree) => TreeReader::new(tree, key)?,
        };
        let pages = reader.level(reader.height(), source).await?;
        ensure(pages.iter().map(PageRef::len).sum::<usize>() <= MAX_BYTES, "a part of the root is too large")?;
        Ok(read_pages(&pages, key, source).await?.concat())
    }
}
