//! The messages between peers, and their limits.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::membership::Proof;
use super::service::Topic;
use super::traffic::Purpose;
use super::transport::NodeId;
use super::warrant::{Grant, Warrant};
use crate::address::Address;
use crate::block::{BLOCK_BYTES, BlockId, ProvenSlice, Slice};
use crate::root::{PublicKey, Rank};
use crate::splitfile::RunId;
use crate::store::UploadKind;

/// The protocol's name, which ends in the version of these messages.
pub(super) const PROTOCOL: &str = "/spinney/2";
/// One message carries at most this many blocks, or as many bytes of slices.
pub(super) const MAX_BLOCKS: usize = 32;
pub(crate) const MAX_SLICE_BYTES: usize = MAX_BLOCKS * BLOCK_BYTES;
/// One message names at most this many slices or ids.
pub(crate) const MAX_ITEMS: usize = 256;
/// One message lists at most this many members.
pub(super) const MAX_CONTACTS: usize = 1024;
/// One answer to a watch has at most this many roots.
pub(super) const MAX_WATCHED_ROOTS: usize = 8;
/// How long a node holds a watch.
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
    /// Asks for an index's newest root that is stored or provided, if it ranks above `held`.
    Root {
        publisher: PublicKey,
        held: Rank,
        with_members: bool,
    },
    Slices(Vec<Slice>),
    Holds(Vec<BlockId>),
    PutBlocks {
        proof: Proof,
        warrant: Warrant,
        blocks: Vec<Bytes>,
    },
    PutRoot {
        proof: Proof,
        root: Bytes,
    },
    /// Waits up to [`WATCH_TIME`] for a root above any of these. So a subscriber behind a NAT is told too. It ends the
    /// sender's earlier watch of the same session.
    Watch {
        session: u64,
        held: Vec<(PublicKey, Rank)>,
    },
    Room {
        owner: PublicKey,
        kind: UploadKind,
    },
    /// As `Holds`, and those that are held are from now on kept for this index too.
    Claim {
        proof: Proof,
        warrant: Warrant,
        ids: Vec<BlockId>,
    },
    /// As `Root`, but only from the donated store.
    StoredRoot {
        publisher: PublicKey,
        held: Rank,
    },
    Service(Topic, Bytes),
    /// As `Slices`, but only from the donated store of a node that means to keep them.
    Prove(Vec<Slice>),
    /// The publisher gives these pieces up.
    Release {
        proof: Proof,
        grant: Grant,
        ids: Vec<BlockId>,
    },
    /// Asks the node to audit the groups of these blocks, in which it seems to hold surplus.
    Flag {
        proof: Proof,
        owner: PublicKey,
        ids: Vec<BlockId>,
    },
}

impl Request {
    pub fn is_within_limits(&self) -> bool {
        match self {
            Self::Slices(slices) | Self::Prove(slices) => {
                slices.len() <= MAX_ITEMS && self.slice_bytes() <= MAX_SLICE_BYTES
            }
            Self::Holds(ids) | Self::Release { ids, .. } | Self::Flag { ids, .. } => ids.len() <= MAX_ITEMS,
            Self::Claim { warrant, ids, .. } => ids.len() <= MAX_ITEMS && warrant.is_within_limits(),
            Self::PutBlocks { warrant, blocks, .. } => blocks.len() <= MAX_BLOCKS && warrant.is_within_limits(),
            Self::Watch { held, .. } => held.len() <= MAX_ITEMS,
            _ => true,
        }
    }

    /// How many bytes of slices it asks for.
    pub fn slice_bytes(&self) -> usize {
        match self {
            Self::Slices(slices) | Self::Prove(slices) => slices.iter().map(|slice| slice.range().len()).sum(),
            _ => 0,
        }
    }

    /// Whether only a node that stores answers it.
    pub fn needs_store(&self) -> bool {
        matches!(
            self,
            Self::Holds(_) | Self::Prove(_) | Self::Claim { .. } | Self::PutBlocks { .. } | Self::PutRoot { .. }
        )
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
            | Self::PutRoot { proof, .. }
            | Self::Release { proof, .. }
            | Self::Flag { proof, .. } => Some(proof),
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
            Self::Holds(_) | Self::Prove(_) | Self::StoredRoot { .. } | Self::Room { .. } | Self::Flag { .. } => {
                Purpose::Bulk
            }
            Self::Claim { .. } | Self::PutBlocks { .. } | Self::PutRoot { .. } | Self::Release { .. } => Purpose::Store,
        }
    }

    /// A few words for a waterfall.
    pub fn describe(&self) -> String {
        match self {
            Self::Hello { .. } => "members".to_owned(),
            Self::Root { held, .. } if *held == Rank::default() => "root".to_owned(),
            Self::PutRoot { .. } => "root".to_owned(),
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
    Room {
        /// How many more blocks the node would take.
        blocks: u64,
        /// It has yet to find out what a new root supersedes.
        may_grow: bool,
        /// Its operator has evicted the index.
        is_evicted: bool,
    },
    StoredRoot {
        /// That of the root that the node stores, or the lowest.
        rank: Rank,
        root: Option<Bytes>,
    },
    Service(Option<Bytes>),
    Watched {
        roots: Vec<NewerRoot>,
        members: Option<Directory>,
    },
    /// The root that the node stores, if any, is not shown to list the blocks.
    Unlisted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct NewerRoot {
    pub publisher: PublicKey,
    pub root: Bytes,
    /// Those of the index's runs that the node provides whole.
    pub runs: Vec<RunId>,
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
