//! What a home has offered to the network, by which it tells its own editions from another home's.

use serde::{Deserialize, Serialize};

use super::LocalIndex;
use crate::codec;
use crate::error::Result;
use crate::net::NetworkId;
use crate::root::{Root, RootHash};
use crate::store::files::{self, Versioned};

/// How many roots are remembered. The network's newest is nearly always the last.
const SENT_ROOTS: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sent {
    /// The roots that the newest edition descends from and that may be on a network, the newest first.
    pub roots: Vec<RootHash>,
    /// The newest that was placed in full.
    pub placed: Option<Root>,
    /// Where that was, if it is known.
    pub network: Option<NetworkId>,
}

impl Versioned for Sent {
    const VERSION: u8 = 2;

    fn upgrade(_: u8, bytes: &[u8]) -> Option<Self> {
        let (roots, placed) = codec::decode(bytes, "").ok()?;
        Some(Self { roots, placed, network: None })
    }
}

impl Sent {
    pub fn placed_in(&self, network: Option<NetworkId>) -> Option<&Root> {
        self.placed.as_ref().filter(|_| network.is_some() && self.network == network)
    }

    /// Whether a root of this network is this home's own, or has been superseded there by one that is.
    pub fn covers(&self, root: &Root, network: Option<NetworkId>) -> bool {
        self.roots.contains(&root.hash()) || self.placed_in(network).is_some_and(|placed| placed.rank() > root.rank())
    }

    pub(super) fn add(&mut self, root: RootHash) {
        self.roots.retain(|other| *other != root);
        self.roots.insert(0, root);
        self.roots.truncate(SENT_ROOTS);
    }
}

impl LocalIndex {
    pub(crate) fn sent(&self) -> Result<Sent> {
        let advice =
            || format!("`spinney recover {}` writes it again, or if that finds no index, delete it", self.name);
        let sent = files::load(&self.folder.join("sent")).map_err(|error| error.advising(advice))?;
        Ok(sent.unwrap_or_default())
    }

    pub(super) fn save_sent(&self, sent: &Sent) -> Result<()> {
        files::save(&self.folder.join("sent"), sent)
    }

    pub(super) fn forget_sent(&self) -> Result<()> {
        let path = self.folder.join("sent");
        if path.exists() { files::remove(&path) } else { Ok(()) }
    }

    /// Must be called before the root goes out, or a crash would make it look like a stranger's.
    pub(crate) fn note_offered(&self, root: &Root) -> Result<()> {
        let mut sent = self.sent()?;
        sent.add(root.hash());
        self.save_sent(&sent)
    }

    /// Notes that a network has all of an edition that this home's newest descends from.
    pub(crate) fn note_placed(&self, root: &Root, network: Option<NetworkId>) -> Result<()> {
        let mut sent = self.sent()?;
        sent.add(root.hash());
        self.save_sent(&Sent { placed: Some(root.clone()), network, ..sent })
    }
}
