//! Slices of a block, and the proofs that tie them to its id.
//!
//! BLAKE3 hashes a block as a complete binary tree over 32 chunks. A proof is the hashes of the largest subtrees that
//! lie wholly outside the slice, from left to right.

use std::ops::Range;

use blake3::hazmat::{ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{BLOCK_BYTES, Block, BlockId};

const CHUNK_BYTES: usize = blake3::CHUNK_LEN;
const CHUNKS: u8 = (BLOCK_BYTES / CHUNK_BYTES) as u8;

/// A run of whole 1 KiB chunks of one block. It is never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "(BlockId, u8, u8)")]
pub struct Slice {
    block: BlockId,
    start: u8,
    end: u8,
}

impl TryFrom<(BlockId, u8, u8)> for Slice {
    type Error = &'static str;

    fn try_from((block, start, end): (BlockId, u8, u8)) -> Result<Self, Self::Error> {
        (start < end && end <= CHUNKS).then_some(Self { block, start, end }).ok_or("a slice lies outside its block")
    }
}

impl Slice {
    /// All of a block.
    pub fn whole(block: BlockId) -> Self {
        Self { block, start: 0, end: CHUNKS }
    }

    /// The smallest slice that holds these bytes, which must be a non-empty range within a block.
    pub(crate) fn covering(block: BlockId, bytes: Range<usize>) -> Self {
        debug_assert!(!bytes.is_empty() && bytes.end <= BLOCK_BYTES);
        Self { block, start: (bytes.start / CHUNK_BYTES) as u8, end: bytes.end.div_ceil(CHUNK_BYTES) as u8 }
    }

    /// The block that this is a part of.
    pub fn block(&self) -> BlockId {
        self.block
    }

    /// Where the slice lies in its block, in bytes.
    pub fn range(&self) -> Range<usize> {
        usize::from(self.start) * CHUNK_BYTES..usize::from(self.end) * CHUNK_BYTES
    }

    /// The same chunks of another block.
    pub(crate) fn of(self, block: BlockId) -> Self {
        Self { block, ..self }
    }

    /// Sorts slices and joins those that touch, since one proof costs less than two.
    pub(crate) fn coalesce(mut slices: Vec<Self>) -> Vec<Self> {
        slices.sort_unstable();
        slices.dedup_by(|next, kept| {
            let touches = next.block == kept.block && next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        slices
    }

    /// Of [coalesced](Self::coalesce) slices, the place of the one that holds this one.
    pub(crate) fn place_in(&self, coalesced: &[Self]) -> usize {
        coalesced.partition_point(|other| (other.block, other.start) <= (self.block, self.start)).saturating_sub(1)
    }

    /// Cuts the slice from its block.
    pub(crate) fn cut(&self, block: &Block) -> Bytes {
        block.bytes.slice(self.range())
    }

    /// Cuts the slice from its block, with its proof.
    pub(crate) fn prove(&self, block: &Block) -> ProvenSlice {
        let mut proof = Vec::new();
        self.prove_subtree(block.bytes(), 0..BLOCK_BYTES, &mut proof);
        ProvenSlice { bytes: self.cut(block), proof }
    }

    fn prove_subtree(&self, block: &[u8], subtree: Range<usize>, proof: &mut Vec<ChainingValue>) {
        match self.overlap(&subtree) {
            Overlap::None => proof.push(hash_subtree(subtree.start, &block[subtree])),
            Overlap::Part => halves(subtree).into_iter().for_each(|half| self.prove_subtree(block, half, proof)),
            Overlap::All => {}
        }
    }

    /// The slice's bytes, if they and their proof hash to the block's id.
    pub(crate) fn verify(&self, answer: &ProvenSlice) -> Option<Bytes> {
        if answer.bytes.len() != self.range().len() {
            return None;
        }
        let mut proof = answer.proof.iter();
        let [left, right] = halves(0..BLOCK_BYTES).map(|half| self.rebuild_hash(&answer.bytes, half, &mut proof));
        let root = merge_subtrees_root(&left?, &right?, Mode::Hash);
        (proof.next().is_none() && root == self.block.0).then(|| answer.bytes.clone())
    }

    fn rebuild_hash(
        &self,
        bytes: &[u8],
        subtree: Range<usize>,
        proof: &mut std::slice::Iter<ChainingValue>,
    ) -> Option<ChainingValue> {
        match self.overlap(&subtree) {
            Overlap::None => proof.next().copied(),
            Overlap::All => {
                Some(hash_subtree(subtree.start, &bytes[subtree.start - self.range().start..][..subtree.len()]))
            }
            Overlap::Part => {
                let [left, right] = halves(subtree).map(|half| self.rebuild_hash(bytes, half, proof));
                Some(merge_subtrees_non_root(&left?, &right?, Mode::Hash))
            }
        }
    }

    fn overlap(&self, subtree: &Range<usize>) -> Overlap {
        let own = self.range();
        if subtree.end <= own.start || own.end <= subtree.start {
            Overlap::None
        } else if own.start <= subtree.start && subtree.end <= own.end {
            Overlap::All
        } else {
            Overlap::Part
        }
    }
}

enum Overlap {
    None,
    Part,
    All,
}

fn halves(subtree: Range<usize>) -> [Range<usize>; 2] {
    let middle = subtree.start.midpoint(subtree.end);
    [subtree.start..middle, middle..subtree.end]
}

fn hash_subtree(offset: usize, bytes: &[u8]) -> ChainingValue {
    blake3::Hasher::new().set_input_offset(offset as u64).update(bytes).finalize_non_root()
}

/// A slice as a peer sends it. Only [`Slice::verify`] gives its bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProvenSlice {
    bytes: Bytes,
    proof: Vec<ChainingValue>,
}

#[cfg(any(test, feature = "internals"))]
impl ProvenSlice {
    /// Changes one bit, as a peer that lies would.
    pub(crate) fn falsify(&mut self) {
        let mut bytes = self.bytes.to_vec();
        bytes[0] ^= 1;
        self.bytes = bytes.into();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::codec;
    use crate::testing::{random_block, seeded};

    #[test]
    fn every_slice_verifies_against_the_plain_hash() {
        let block = random_block(1);
        for (start, end) in (0..CHUNKS).flat_map(|start| (start + 1..=CHUNKS).map(move |end| (start, end))) {
            let slice = Slice { block: block.id(), start, end };
            assert_eq!(slice.verify(&slice.prove(&block)).unwrap(), block.bytes()[slice.range()]);
        }
    }

    proptest! {
        #![proptest_config(seeded(12))]

        #[test]
        fn any_changed_byte_of_a_slice_or_proof_is_refused(
            seed: u64, start in 0..CHUNKS - 2, chunks in 1u8..=3, flip in 1u8..,
        ) {
            let block = random_block(seed);
            let slice = Slice { block: block.id(), start, end: start + chunks };
            let honest = codec::encode(&slice.prove(&block));
            for place in 0..honest.len() {
                let mut changed = honest.clone();
                changed[place] ^= flip;
                let answer = codec::decode::<ProvenSlice>(&changed, "a slice").ok();
                prop_assert_eq!(answer.and_then(|answer| slice.verify(&answer)), None);
            }
        }
    }

    #[test]
    fn a_slice_from_elsewhere_in_the_block_is_refused() {
        let block = random_block(2);
        let [first, second] = [0, 1].map(|start| Slice { block: block.id(), start, end: start + 1 });
        assert_eq!(first.verify(&second.prove(&block)), None);
    }

    #[test]
    fn a_slice_outside_its_block_does_not_decode() {
        for (start, end) in [(3u8, 3u8), (4, 2), (0, 33)] {
            assert!(codec::decode::<Slice>(&codec::encode(&([0u8; 32], start, end)), "a slice").is_err());
        }
    }
}
