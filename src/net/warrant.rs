//! Why a node may file blocks under an index's name: the index's key says so, or its manifest lists them.

use serde::{Deserialize, Serialize};

use super::transport::NodeId;
use crate::block::{BLOCK_BYTES, BlockId, BlockSource, Keeper, MemoryBlocks, ProvenSlice, Slice};
use crate::codec;
use crate::root::{PublicKey, PublisherKeys, Rank, Root};
use crate::splitfile::{Group, Manifest};
use crate::store::UploadKind;

const DOMAIN: &[u8] = b"spinney grant\0";
/// A group is listed in at most two slices of each level, and each of those in as many of the level above.
const MAX_EVIDENCE_SLICES: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Warrant {
    Granted(Grant),
    /// The slices of the manifest that lead from the root to the blocks' ids, from the top down.
    Listed {
        owner: PublicKey,
        evidence: Vec<(Slice, ProvenSlice)>,
    },
}

/// A publisher's signature that lets one sender put and release the index's blocks. The connection proves the sender,
/// so it is of no use to anyone else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Grant {
    pub owner: PublicKey,
    /// The root that will list the blocks, if it has been made.
    pub root: Option<Rank>,
    pub kind: UploadKind,
    signature: [[u8; 32]; 2],
}

impl Grant {
    pub fn new(keys: &PublisherKeys, sender: NodeId, root: Option<Rank>, kind: UploadKind) -> Self {
        let mut grant = Self { owner: keys.public(), root, kind, signature: Default::default() };
        let signature = keys.sign(&grant.statement(sender));
        grant.signature.as_flattened_mut().copy_from_slice(&signature);
        grant
    }

    fn statement(&self, sender: NodeId) -> Vec<u8> {
        codec::encode_onto(&(sender, self.root, self.kind), DOMAIN.to_vec())
    }

    pub fn is_for(&self, sender: NodeId) -> bool {
        self.owner.has_signed(&self.statement(sender), self.signature.as_flattened())
    }
}

impl Warrant {
    pub fn is_within_limits(&self) -> bool {
        let Self::Listed { evidence, .. } = self else { return true };
        let bytes: usize = evidence.iter().map(|(slice, _)| slice.range().len()).sum();
        evidence.len() <= MAX_EVIDENCE_SLICES && bytes <= BLOCK_BYTES
    }
}

/// Whether a root lists all of these blocks, by the evidence.
///
/// An id counts if it stands anywhere in the bytes of a block that counts. Nobody can make a block whose hash is 32
/// given bytes, so those bytes were that block's id when the publisher wrote them.
pub(super) fn lists_all(root: &Root, evidence: &[(Slice, ProvenSlice)], ids: &[BlockId]) -> bool {
    let is_listed = |id: BlockId, proven: &[u8]| {
        root.manifest().iter().any(|listing| listing.top().ids().contains(&id))
            || proven.windows(id.0.len()).any(|bytes| bytes == id.0)
    };
    let mut proven = Vec::new();
    for (slice, proof) in evidence {
        // Evidence of a run that the root has dropped shows nothing.
        match slice.verify(proof) {
            Some(bytes) if is_listed(slice.block(), &proven) => proven.extend(bytes),
            _ => return false,
        }
    }
    ids.iter().all(|&id| is_listed(id, &proven))
}

/// An edition with as much of its manifest as could be read, which is all that it takes to repair it.
pub(crate) struct ListedEdition {
    pub root: Root,
    pub manifest: Manifest,
    /// The blocks that hold the manifest.
    pub(super) blocks: MemoryBlocks,
}

impl ListedEdition {
    pub async fn read(root: Root, source: std::sync::Arc<dyn BlockSource>) -> Self {
        let keeper = Keeper::new(source);
        let manifest = Manifest::read_reachable(root.manifest(), &keeper).await;
        Self { root, manifest, blocks: keeper.kept() }
    }

    pub(super) fn warrant_for(&self, group: &Group) -> Warrant {
        let prove = |slice: Slice| Some((slice, slice.prove(self.blocks.0.get(&slice.block())?)));
        let evidence = self.manifest.slices_leading_to(group).into_iter().filter_map(prove).collect();
        Warrant::Listed { owner: self.root.publisher(), evidence }
    }
}
