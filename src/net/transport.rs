//! The seam between spinney's protocol and whatever carries it.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::address::Address;

/// A node's Ed25519 public key, which is also its place among the blocks' ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub [u8; 32]);

impl NodeId {
    /// Kademlia's distance. The first 64 bits tell any two nodes apart that did not set out to collide.
    pub fn distance(&self, key: &[u8; 32]) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|place| self.0[place] ^ key[place]))
    }
}

impl fmt::Display for NodeId {
    /// As a libp2p peer id.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&super::p2p::peer_id_of(self).map(|peer| peer.to_string()).unwrap_or_default())
    }
}

impl std::str::FromStr for NodeId {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        let peer = text.trim().parse().ok();
        peer.as_ref().and_then(super::p2p::node_id_of).ok_or_else(|| crate::Error::BadPeerId(text.to_owned()))
    }
}

/// An answer, and who gave it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    /// Proved by the connection.
    pub from: NodeId,
    /// Not yet checked in any way.
    pub message: Bytes,
}

/// Why a request got no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum NoAnswer {
    #[error("no answer")]
    Silence,
    #[error("the name does not resolve")]
    UnknownName,
    #[error("the connection broke")]
    Broken,
    #[error("this machine's clock is decades behind")]
    OwnClock,
    #[error("it answered, and the handshake failed")]
    Handshake,
    #[error("not a spinney node of this version")]
    OtherProtocol,
    #[error("it is in another network")]
    OtherNetwork,
    #[error("this node itself")]
    Itself,
    #[error("it declined")]
    Declined,
    #[error("a malformed answer")]
    Malformed,
    #[error("this home's node has stopped")]
    ShutDown,
}

/// Carries requests to peers.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Who peers see the requests come from.
    fn local_id(&self) -> NodeId;

    /// Sends a request to whoever is at an address, and connects first if need be.
    async fn request(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer>;

    /// Sends a request that the peer may hold open for long. It takes no turn from the others.
    async fn long_poll(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        self.request(to, message).await
    }

    /// A seed for choices that peers must not foresee. Only a simulation's can be.
    fn random_seed(&self) -> u64 {
        rand::random()
    }

    /// Whether an address can be dialled by someone whom the node there has not dialled first, as it cannot behind a
    /// NAT or a firewall. A transport that has no such things need not look.
    async fn is_open_to_strangers(&self, _address: &Address) -> bool {
        true
    }
}

/// Answers peers' requests.
#[async_trait]
pub trait Handler: Send + Sync {
    /// Gives `None` for a request that breaks the protocol, whose sender is then cut off.
    async fn handle(&self, from: NodeId, seen_at: Address, message: Bytes) -> Option<Bytes>;
}
