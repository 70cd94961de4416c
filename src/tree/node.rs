//! A node's bytes, and the references to pages that it yields.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{MAX_KEY_BYTES, MAX_READ_BYTES, Summary};
use crate::block::{BATCH_BLOCKS, BATCH_BYTES, BLOCK_BYTES, BlockId, Salt};
use crate::codec::{self, ByteReader, ColumnReader, ColumnWriter, common_prefix, put_prefixed, put_varint};
use crate::error::{Error, Result, ensure};

/// More than a block has room for, since a child takes at least a byte.
pub(super) const MAX_CHILDREN: usize = BLOCK_BYTES;

/// A page as its parent will describe it.
pub(super) struct Child {
    /// Greater than every key before the page, and no greater than the page's first.
    pub separator: Vec<u8>,
    pub length: usize,
    pub summary: Vec<u8>,
}

/// Encodes a node whose children start `start` bytes into the batch that `salts` and `ids` start with.
pub(super) fn encode(start: usize, salts: &[Salt], ids: &[BlockId], children: &[Child]) -> Vec<u8> {
    let end = start + children.iter().map(|child| child.length).sum::<usize>();
    let (mut shared, mut suffix_lengths, mut tail) = (Vec::new(), Vec::new(), Vec::new());
    let mut previous: &[u8] = &[];
    for Child { separator, .. } in children {
        let common = common_prefix(previous, separator);
        shared.push(common as u32);
        suffix_lengths.push((separator.len() - common) as u32);
        tail.extend_from_slice(&separator[common..]);
        previous = separator;
    }
    let mut columns = ColumnWriter::default();
    columns.dense(&children.iter().map(|child| child.length as u32).collect::<Vec<_>>());
    columns.column(&shared);
    columns.column(&suffix_lengths);
    columns.column(&children.iter().map(|child| child.summary.len() as u32).collect::<Vec<_>>());

    let mut out = Vec::new();
    put_varint(&mut out, children.len() as u64);
    put_varint(&mut out, start as u64);
    put_prefixed(&mut out, columns.finish());
    out.extend(salts[..end.div_ceil(BATCH_BYTES)].as_flattened());
    ids[start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES)].iter().for_each(|id| out.extend(id.0));
    out.extend(tail);
    children.iter().for_each(|child| out.extend(&child.summary));
    out
}

/// Byte strings end to end.
#[derive(Default)]
struct Strings {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Strings {
    fn span(&self, index: usize) -> Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[index] as usize
    }

    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.span(index)]
    }

    fn push(&mut self, last_bytes: &[u8]) {
        self.bytes.extend_from_slice(last_bytes);
        self.ends.push(self.bytes.len() as u32);
    }
}

/// A decoded node.
pub(super) struct Node {
    /// Where each child starts, and the last one ends, counted from the start of the first salt's batch.
    bounds: Vec<usize>,
    salts: Vec<Salt>,
    ids: Vec<BlockId>,
    separators: Strings,
    summaries: Strings,
    /// The children's ciphertext, if it came with the node and lies in no stored block.
    inline: Option<Bytes>,
}

impl Node {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = ByteReader(bytes);
        let (count, start): (usize, usize) = (reader.varint()?, reader.varint()?);
        ensure(count <= MAX_CHILDREN.min(bytes.len()) && start < BATCH_BYTES, "a node is too large")?;
        let mut columns = ColumnReader::new(reader.prefixed()?);
        let [mut lengths, mut shared, mut suffix_lengths, mut summary_lengths] = [(); 4].map(|()| vec![0; count]);
        columns.dense(&mut lengths)?;
        [&mut shared, &mut suffix_lengths, &mut summary_lengths]
            .into_iter()
            .try_for_each(|column| columns.column(column))?;

        let (mut bounds, mut end) = (vec![start], start);
        for length in lengths {
            ensure((1..=MAX_READ_BYTES).contains(&(length as usize)), "a page is empty or too large")?;
            end = end.saturating_add(length as usize);
            bounds.push(end);
        }
        let salts = reader.take(end.div_ceil(BATCH_BYTES) * size_of::<Salt>())?.as_chunks().0.to_vec();
        let ids = reader.take((end.div_ceil(BLOCK_BYTES) - start / BLOCK_BYTES) * size_of::<BlockId>())?;
        let ids = ids.as_chunks().0.iter().copied().map(BlockId).collect();
        let separators = decode_separators(&shared, &suffix_lengths, &mut reader)?;
        let mut summaries = Strings::default();
        for length in summary_lengths {
            summaries.push(reader.take(length as usize)?);
        }
        Ok(Self { bounds, salts, ids, separators, summaries, inline: None })
    }

    /// How many bytes of their one block the children take, if they lie at the start of one.
    pub fn bytes_in_lone_block(&self) -> Option<usize> {
        let end = self.bounds[self.len()];
        (self.bounds[0] == 0 && end <= BLOCK_BYTES).then_some(end)
    }

    /// The same node, whose children are these bytes.
    pub fn with_inline(self, children: Bytes) -> Result<Self> {
        ensure(self.bytes_in_lone_block() == Some(children.len()), "an inline run is not of the size that it says")?;
        Ok(Self { inline: Some(children), ..self })
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// What it takes in memory, with a reference to each child.
    pub fn memory(&self) -> usize {
        self.len() * 32
            + self.separators.bytes.len()
            + self.summaries.bytes.len()
            + self.ids.len() * size_of::<BlockId>()
    }

    /// The blocks that hold the children.
    pub fn ids(&self) -> &[BlockId] {
        &self.ids
    }

    pub fn separator(&self, index: usize) -> &[u8] {
        self.separators.get(index)
    }

    /// Both must have children.
    pub fn precedes(&self, next: &Self) -> bool {
        self.separator(self.len() - 1) < next.separator(0)
    }
}

fn decode_separators(shared: &[u32], suffix_lengths: &[u32], reader: &mut ByteReader) -> Result<Strings> {
    let mut separators = Strings::default();
    let mut previous = 0..0;
    for (&shared, &suffix) in shared.iter().zip(suffix_lengths) {
        let (shared, suffix) = (shared as usize, reader.take(suffix as usize)?);
        ensure(shared <= previous.len() && shared + suffix.len() <= MAX_KEY_BYTES, "a separator is too long")?;
        let ascends = separators.ends.is_empty() || suffix.first() > separators.bytes[previous.clone()].get(shared);
        ensure(ascends, "a node's separators are out of order")?;
        separators.bytes.extend_from_within(previous.start..previous.start + shared);
        separators.push(suffix);
        previous = previous.end..separators.bytes.len();
    }
    Ok(separators)
}

/// The part of a page that lies in one block.
pub(super) struct Extent<'a> {
    pub block: BlockId,
    pub within_block: Range<usize>,
    pub salt: &'a Salt,
    pub offset_in_batch: usize,
    /// The start of the block, if it is inline.
    pub inline: Option<&'a [u8]>,
}

/// A page that has been located, and not yet read.
#[derive(Clone)]
pub(crate) struct PageRef {
    pub(super) parent: Arc<Node>,
    pub(super) index: usize,
}

impl PageRef {
    /// No key in the page is less than this, and every key before the page is.
    pub fn separator(&self) -> &[u8] {
        self.parent.separator(self.index)
    }

    /// The separator of the next page, if that has the same parent.
    pub fn next_separator(&self) -> Option<&[u8]> {
        (self.index + 1 < self.parent.len()).then(|| self.parent.separator(self.index + 1))
    }

    pub fn len(&self) -> usize {
        self.parent.bounds[self.index + 1] - self.parent.bounds[self.index]
    }

    pub fn summary<S: Summary>(&self) -> Result<S> {
        codec::decode(self.parent.summaries.get(self.index), "a summary")
    }

    /// The stored blocks that the page touches.
    pub fn blocks(&self) -> impl Iterator<Item = BlockId> {
        self.extents().filter(|extent| extent.inline.is_none()).map(|extent| extent.block)
    }

    pub(super) fn extents(&self) -> impl Iterator<Item = Extent<'_>> {
        let node = &*self.parent;
        let (start, end) = (node.bounds[self.index], node.bounds[self.index + 1]);
        (start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES)).map(move |block| {
            let base = block * BLOCK_BYTES;
            let first = start.max(base);
            Extent {
                block: node.ids[block - node.bounds[0] / BLOCK_BYTES],
                within_block: first - base..end.min(base + BLOCK_BYTES) - base,
                salt: &node.salts[block / BATCH_BLOCKS],
                offset_in_batch: first % BATCH_BYTES,
                inline: node.inline.as_deref(),
            }
        })
    }

    /// Tells pages apart within one tree.
    pub(super) fn identity(&self) -> Result<(BlockId, usize, usize)> {
        let first = self.extents().next().ok_or(Error::Malformed("a page is empty"))?;
        Ok((first.block, first.within_block.start, self.len()))
    }
}
