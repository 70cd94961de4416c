//! The manifest: for each run of blocks, a listing of its groups that needs no key.
//!
//! A run of one group is listed by that group. A longer run's list is itself stored in blocks and grouped, until one
//! group is left. Listings never change, so an update rewrites none of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::group::{CHECK_BLOCKS, DATA_BLOCKS, Group, GroupEncoder};
use crate::block::{BLOCK_BYTES, Block, BlockId, BlockSink, Slice};
use crate::codec::{self, ByteReader};
use crate::error::{Result, ensure};

/// Each level lists about 500 times more than the one above, so two levels cover the largest run.
pub(super) const MAX_DEPTH: u8 = 3;
/// A run may have this many groups, which is 128 GiB of data.
const MAX_GROUPS: usize = 1 << 18;

/// Names a run by the hash of its listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub(crate) [u8; 16]);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        data_encoding::HEXLOWER.encode_display(&self.0).fmt(f)
    }
}

/// The top of a run's list of groups.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// How many levels of lists lie between `top` and the run's own blocks.
    pub(super) depth: u8,
    pub(super) top: Group,
    pub(super) data_blocks: u32,
    pub(super) groups: u32,
}

impl Listing {
    /// The name of the run.
    pub fn id(&self) -> RunId {
        let mut id = [0; 16];
        blake3::Hasher::new().update(&codec::encode(self)).finalize_xof().fill(&mut id);
        RunId(id)
    }

    /// The size of the run's data blocks, with those of the listing.
    pub fn data_bytes(&self) -> u64 {
        u64::from(self.data_blocks) * BLOCK_BYTES as u64
    }

    /// The size of its check blocks.
    pub fn check_bytes(&self) -> u64 {
        self.groups() * (CHECK_BLOCKS * BLOCK_BYTES) as u64
    }

    /// How many groups the run has, with those of the listing.
    pub fn groups(&self) -> u64 {
        self.groups.into()
    }

    /// How many blocks of both kinds it says that the run has.
    pub fn blocks(&self) -> u64 {
        u64::from(self.data_blocks) + self.groups() * CHECK_BLOCKS as u64
    }

    /// How many data blocks a level of its lists may take, of which each holds at least 31 groups.
    pub(crate) fn most_blocks_in_a_level(&self) -> u64 {
        self.groups() / 31 + 2
    }

    /// The group at the top, which in a run of one group is the run.
    pub(crate) fn top(&self) -> &Group {
        &self.top
    }

    /// A block that whoever holds the run holds.
    pub(crate) fn first_block(&self) -> BlockId {
        self.top.ids()[0]
    }

    /// Refuses an edition whose manifest would not fit in memory.
    pub(crate) fn check_all(manifest: &[Self]) -> Result<()> {
        let fits = manifest.iter().map(Self::groups).sum::<u64>() <= 2 * MAX_GROUPS as u64;
        if fits { Ok(()) } else { Err(crate::Error::over_limit("one edition of the index", "256 GiB")) }
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure(self.depth <= MAX_DEPTH && self.groups as usize <= MAX_GROUPS, "a manifest is too large")
    }
}

/// A group, and where the level above lists it.
pub(super) struct ListedGroup {
    pub group: Group,
    /// One slice, or two if the group's ids cross the edge of a block. A run's top group has none.
    pub listed_in: Vec<Slice>,
}

/// The groups that the data blocks of the level above list.
pub(super) fn parse_level(blocks: &[Block]) -> Result<Vec<ListedGroup>> {
    let bytes: Vec<u8> = blocks.iter().map(|block| &block.bytes()[..]).collect::<Vec<_>>().concat();
    let mut reader = ByteReader(&bytes);
    let groups: Vec<Group> = codec::decode(reader.prefixed()?, "a manifest")?;
    // Each group takes a byte for its length, and its ids. The last one ends where the list does.
    let size = |group: &Group| 1 + size_of_val(group.ids());
    let mut end = bytes.len() - reader.0.len() - groups.iter().map(size).sum::<usize>();
    let locate = |group: Group| {
        let start = end;
        end += size(&group);
        let slice_of = |number: usize| {
            let base = number * BLOCK_BYTES;
            Slice::covering(blocks[number].id(), start.max(base) - base..end.min(base + BLOCK_BYTES) - base)
        };
        ListedGroup { group, listed_in: (start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES)).map(slice_of).collect() }
    };
    Ok(groups.into_iter().map(locate).collect())
}

/// Groups the blocks of one run as they arrive, and passes them on with their check blocks.
pub(crate) struct RunWriter<S> {
    sink: S,
    encoder: GroupEncoder,
    pending: Vec<Block>,
    level: Vec<Group>,
    data_blocks: u32,
    groups: u32,
}

impl<S: BlockSink> RunWriter<S> {
    pub fn new(sink: S) -> Self {
        Self {
            sink,
            encoder: GroupEncoder::default(),
            pending: Vec::new(),
            level: Vec::new(),
            data_blocks: 0,
            groups: 0,
        }
    }

    fn close_group(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let group = self.encoder.complete(&mut self.pending);
        self.list(group)?;
        self.pending.drain(..).try_for_each(|block| self.sink.put(block))
    }

    /// Adds a group to the listing.
    pub fn list(&mut self, group: Group) -> Result<()> {
        self.data_blocks += group.data().len() as u32;
        self.groups += 1;
        self.level.push(group);
        if self.groups as usize > MAX_GROUPS {
            return Err(crate::Error::over_limit("one run of the index", "128 GiB"));
        }
        Ok(())
    }

    /// Writes the listing. At least one block must have been put.
    pub fn finish(mut self) -> Result<(Listing, S)> {
        for depth in 0..=MAX_DEPTH {
            self.close_group()?;
            let level = std::mem::take(&mut self.level);
            if let [top] = level.as_slice() {
                let listing = Listing { depth, top: top.clone(), data_blocks: self.data_blocks, groups: self.groups };
                return Ok((listing, self.sink));
            }
            let mut bytes = Vec::new();
            codec::put_prefixed(&mut bytes, &codec::encode(&level));
            Block::split(bytes).into_iter().try_for_each(|block| self.put(block))?;
        }
        unreachable!("the limit on groups bounds the depth")
    }
}

impl<S: BlockSink> BlockSink for RunWriter<S> {
    fn put(&mut self, block: Block) -> Result<()> {
        self.pending.push(block);
        if self.pending.len() == DATA_BLOCKS { self.close_group() } else { Ok(()) }
    }
}
