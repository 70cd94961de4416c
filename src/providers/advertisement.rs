//! What providers sign: advertisements, announcements of them, and delegations.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::signed::{Digest, Refusal, Signed, Statement};
use crate::address::Address;
use crate::net::{NodeId, Proof};
use crate::root::MAX_ADDRESSES;
use crate::splitfile::{Listing, RunId};

/// The live contexts of one chain: those of about 1,500 indexes.
pub(super) const MAX_CONTEXTS: usize = 16_000;

/// Where IPFS tools can fetch a provider's blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Gateway {
    /// Plain HTTP. An unspecified host stands for the provider's own.
    Http(Address),
    /// Behind a proxy that adds TLS.
    Https(Address),
}

/// A node that holds whole runs by choice, and how to fetch from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    /// Its key.
    pub id: NodeId,
    /// Where it speaks spinney's own protocol.
    pub addresses: Vec<Address>,
    /// The metadata: how else to fetch.
    pub gateway: Option<Gateway>,
}

impl Provider {
    /// The same provider, as it is known by someone who has reached it at `address`.
    pub(super) fn reached_at(mut self, address: &Address) -> Self {
        self.addresses = Address::for_strangers([address.clone()].into_iter().chain(self.addresses), MAX_ADDRESSES);
        self.gateway = match self.gateway {
            Some(Gateway::Http(own)) if own.socket().is_some_and(|socket| socket.ip().is_unspecified()) => {
                Some(Gateway::Http(address.with_port(own.port())))
            }
            Some(Gateway::Http(own)) if own.is_loopback() && !address.is_loopback() => None,
            gateway => gateway,
        };
        self
    }
}

/// A place in a chain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub number: u64,
    pub digest: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Advertisement {
    /// Greater than that of the one before.
    pub number: u64,
    pub previous: Option<Digest>,
    pub provider: Provider,
    /// A signed [`Delegation`], if the provider is not the publisher.
    pub delegation: Option<Bytes>,
    pub change: Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Change {
    /// Adds any entries to a context, and replaces its provider's addresses and metadata.
    Put {
        context: RunId,
        entries: Option<Listing>,
    },
    Remove(RunId),
    /// Only these contexts are live, and each is put again after this. So all that came before may be dropped.
    Snapshot(Vec<RunId>),
}

impl Statement for Advertisement {
    const DOMAIN: &[u8] = b"spinney advertisement\0";
    const MAX_BYTES: usize = 256 << 10;
}

impl Signed<Advertisement> {
    pub fn position(&self) -> Position {
        Position { number: self.number, digest: self.digest() }
    }

    /// Checks that it is `publisher`'s to make. Gives the Unix time until which it holds, if it is delegated.
    pub fn check(&self, publisher: NodeId, now: u64) -> Result<Option<u64>, Refusal> {
        if self.signer != publisher {
            return Err(Refusal::Forged);
        } else if self.provider.addresses.len() > MAX_ADDRESSES {
            return Err(Refusal::Oversized("its number of addresses", MAX_ADDRESSES as u64));
        } else if self.provider.id == publisher {
            return Ok(None);
        }
        let delegation = Signed::<Delegation>::verify(self.delegation.clone().ok_or(Refusal::NotDelegated)?)?;
        let holds =
            delegation.signer == self.provider.id && delegation.publisher == publisher && now < delegation.until;
        if holds { Ok(Some(delegation.until)) } else { Err(Refusal::NotDelegated) }
    }
}

/// A provider lets another node advertise for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Delegation {
    pub publisher: NodeId,
    /// In Unix seconds.
    pub until: u64,
}

impl Statement for Delegation {
    const DOMAIN: &[u8] = b"spinney delegation\0";
    const MAX_BYTES: usize = 256;
}

/// A chain has grown. It stands on its own, so anyone may pass it on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Announcement {
    /// That of the newest advertisement.
    pub number: u64,
    /// Where the chain is served.
    pub addresses: Vec<Address>,
    /// Of the signer's membership.
    pub proof: Proof,
}

impl Statement for Announcement {
    const DOMAIN: &[u8] = b"spinney announcement\0";
    const MAX_BYTES: usize = 4 << 10;
}

/// What routing asks, and what each question is answered with.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Question {
    /// A signed announcement. The answer is empty.
    Announce { announcement: Bytes, may_relay: bool },
    /// The node's own advertisements with numbers between these, the newest first, as many as fit.
    Advertisements { after: u64, before: u64 },
    /// For each block, its providers.
    Find(Vec<crate::block::BlockId>),
    /// The newest announcement of each chain that an indexer follows.
    Chains,
}
