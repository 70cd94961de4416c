//! Blocks: 32 KiB of ciphertext, named by their hash, and read a verified slice at a time.

mod cid;
mod seal;
mod slice;
mod source;

use std::fmt;

use bytes::Bytes;
pub use seal::SealingKey;
pub(crate) use seal::{BATCH_BLOCKS, BATCH_BYTES, Salt};
use serde::{Deserialize, Serialize};
pub(crate) use slice::ProvenSlice;
pub use slice::Slice;
pub(crate) use source::{BULK_READ_BLOCKS, Fallback, Keeper, fill_gaps};
pub use source::{BlockSink, BlockSource, MemoryBlocks};

/// The size of every block, which is Freenet's.
pub const BLOCK_BYTES: usize = 32 * 1024;

/// The plain BLAKE3 hash of a block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId(pub(crate) [u8; 32]);

impl BlockId {
    /// The hash.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for BlockId {
    /// Enough of the hash to tell blocks apart in a message.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        data_encoding::HEXLOWER.encode_display(&self.0[..8]).fmt(f)
    }
}

impl fmt::Debug for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Exactly [`BLOCK_BYTES`] bytes, and their id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    id: BlockId,
    bytes: Bytes,
}

impl Block {
    /// Hashes the bytes, or gives `None` if there are not exactly [`BLOCK_BYTES`] of them.
    pub fn new(bytes: Bytes) -> Option<Self> {
        (bytes.len() == BLOCK_BYTES).then(|| Self { id: BlockId::of(&bytes), bytes })
    }

    /// Cuts bytes into blocks, and pads the last with zeros.
    pub(crate) fn split(mut bytes: Vec<u8>) -> Vec<Self> {
        bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES), 0);
        let bytes = Bytes::from(bytes);
        bytes.chunks(BLOCK_BYTES).filter_map(|chunk| Self::new(bytes.slice_ref(chunk))).collect()
    }

    /// The block, if these are the bytes that `id` names.
    pub(crate) fn verified(id: BlockId, bytes: Bytes) -> Option<Self> {
        Self::new(bytes).filter(|block| block.id == id)
    }

    #[cfg(any(test, feature = "internals"))]
    pub(crate) fn forged(id: BlockId, bytes: Vec<u8>) -> Self {
        Self { id, bytes: bytes.into() }
    }

    /// The hash of the bytes.
    pub fn id(&self) -> BlockId {
        self.id
    }

    /// The ciphertext.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}
