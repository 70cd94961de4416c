//! The messages between peers, and their limits.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::membership::Proof;
use super::service::Topic;
use super::traffic::Purpose;
use super::transport::NodeId;
use crate::address::Address;
use crate::block::{BLOCK_BYTES, BlockId, ProvenSlice, Slice};
use crate::root::{Edition, PublicKey};
use crate::splitfile::RunId;

/// One message carries at most this many blocks, or as many bytes of slices.
pub(super) const MAX_BLOCKS: usize = 32;
pub(crate) const MAX_SLICE_BYTES: usize = MAX_BLOCKS * BLOCK_BYTES;
/// One message names at most this many slices or ids.
pub(crate) const MAX_ITEMS: usize = 256;
/// One message lists at most this many members.
pub(super) const MAX_CONTACTS: usize = 1024;
/// How long a node holds a watch. After it, the subscriber polls all the members and watches again.
pub(super) const WATCH_TIME: Duration = Duration::from_secs(25);
/// The most that the limits above allow, with proofs.
pub(crate) const MAX_MESSAGE_BYTES: usize = MAX_SLICE_BYTES + (128 << 10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Shows membership. With `known`, it asks for the members unless that is their digest.
    Hello {
        proof: Proof,
        listening: Option<Listening>,
        known: Option<u64>,
    },
    /// Asks for an index's root, if it is newer than `held`.
    Root {
        publisher: PublicKey,
        held: Edition,
        with_members: bool,
    },
    Slices(Vec<Slice>),
    Holds(Vec<BlockId>),
    PutBlocks {
        proof: Proof,
        owner: PublicKey,
        blocks: Vec<Bytes>,
    },
    PutRoot {
        proof: Proof,
        root: Bytes,
    },
    /// As `Root`, but the node waits up to [`WATCH_TIME`] for a newer one. So a subscriber behind a NAT is told too.
    Watch {
        publisher: PublicKey,
        held: Edition,
    },
    Room,
    /// As `Holds`, and those that are held are from now on kept for this index too.
    Claim {
        proof: Proof,
        owner: PublicKey,
        ids: Vec<BlockId>,
    },
    Edition(PublicKey),
    Service(Topic, Bytes),
}

impl Request {
    pub fn is_within_limits(&self) -> bool {
        match self {
            Self::Slices(slices) => slices.len() <= MAX_ITEMS && self.slice_bytes() <= MAX_SLICE_BYTES,
            Self::Holds(ids) | Self::Claim { ids, .. } => ids.len() <= MAX_ITEMS,
            Self::PutBlocks { blocks, .. } => blocks.len() <= MAX_BLOCKS,
            _ => true,
        }
    }

    /// How many bytes of slices it asks for.
    pub fn slice_bytes(&self) -> usize {
        if let Self::Slices(slices) = self { slices.iter().map(|slice| slice.range().len()).sum() } else { 0 }
    }

    /// How large its answer may be, if that can be large.
    pub fn answer_bytes(&self) -> usize {
        if let Self::Service(..) = self { MAX_SLICE_BYTES } else { self.slice_bytes() }
    }

    /// The proof of a request that only members may make.
    pub fn proof(&self) -> Option<&Proof> {
        match self {
            Self::Hello { proof, .. }
            | Self::Claim { proof, .. }
            | Self::PutBlocks { proof, .. }
            | Self::PutRoot { proof, .. } => Some(proof),
            _ => None,
        }
    }

    /// What answering it counts as. Only copying and repair read nothing but whole blocks.
    pub fn purpose(&self) -> Purpose {
        match self {
            Self::Hello { .. } => Purpose::Members,
            Self::Service(Topic::Routing, _) => Purpose::Routing,
            Self::Service(Topic::Assist, _) => Purpose::Search,
            Self::Slices(slices) if self.slice_bytes() == slices.len() * BLOCK_BYTES => Purpose::Bulk,
            Self::Root { .. } | Self::Watch { .. } | Self::Slices(_) => Purpose::Search,
            Self::Holds(_) | Self::Edition(_) | Self::Room => Purpose::Bulk,
            Self::Claim { .. } | Self::PutBlocks { .. } | Self::PutRoot { .. } => Purpose::Store,
        }
    }

    /// A few words for a waterfall.
    pub fn describe(&self) -> String {
        match self {
            Self::Hello { .. } => "members".to_owned(),
            Self::Root { held: Edition(0), .. } | Self::PutRoot { .. } => "root".to_owned(),
            Self::Root { .. } | Self::Watch { .. } => "newer root?".to_owned(),
            Self::Slices(slices) => format!("{} slice{}", slices.len(), if slices.len() == 1 { "" } else { "s" }),
            Self::Service(Topic::Routing, _) => "providers".to_owned(),
            Self::Service(Topic::Assist, _) => "assist".to_owned(),
            _ => "blocks".to_owned(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Response {
    /// `listed` says whether the node could reach the sender at the address that it claims.
    Hello {
        proof: Proof,
        members: Directory,
        listed: bool,
    },
    Root {
        root: Option<Bytes>,
        members: Option<Directory>,
        /// Those of the index's runs that the node provides whole.
        runs: Vec<RunId>,
    },
    Slices(Vec<Option<ProvenSlice>>),
    /// For each block or root named or sent, whether the node now holds it.
    Held(Vec<bool>),
    NotAMember,
    /// The node's own disk failed, or it does not store.
    Failed,
    /// How many more blocks the node has room for.
    Room(u64),
    /// The edition of the root that the node holds, or 0.
    Edition(Edition),
    Service(Option<Bytes>),
}

impl Response {
    /// A yes or no for each of `count` things.
    pub fn into_held(self, count: usize) -> Option<Vec<bool>> {
        if let Self::Held(held) = self { Some(held).filter(|held| held.len() == count) } else { None }
    }
}

/// How to reach a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Reach {
    /// At the host that it was seen at.
    Port(u16),
    /// Only at this address.
    Advertised(Address),
}

/// What a node says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Listening {
    pub reach: Reach,
    pub stores: bool,
    pub indexes: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Contact {
    pub id: NodeId,
    pub address: Address,
    pub stores: bool,
    pub indexes: bool,
    /// As far as the sender knows.
    pub alive: bool,
}

/// A node, and the members that it has met.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Directory {
    pub own: Listening,
    pub others: Vec<Contact>,
}
