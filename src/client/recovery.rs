//! Taking one of this seed's indexes back from the network, and mending its packs from there.

use std::sync::Arc;

use super::Client;
use crate::block::{BlockSource, MemoryBlocks};
use crate::error::{Error, Result};
use crate::home::{Adopted, Copier, LocalIndex, Name, Scrutiny};
use crate::index::Snapshot;
use crate::net::{Meter, Peers, Roster, network_source, newest_root};
use crate::root::{Edition, Root};
use crate::store::blocking;

fn source_of(peers: &Peers, root: &Root) -> Arc<dyn BlockSource> {
    network_source(peers, root, &[], &(Arc::new(MemoryBlocks::default()) as _))
}

impl Client {
    /// Takes up one of this seed's indexes from the network, or from an import that is newer, unless this home has that
    /// edition or has gone on from it. Either way, it verifies the home's copy and mends it.
    ///
    /// Editions that this home made and the network lacks are given up, and the next update reads their sources again.
    /// Their documents that cannot be read again are kept.
    pub async fn recover(&self, name: &Name, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Snapshot> {
        if self.home.subscription(name).exists() {
            return Err(Error::NameTaken { name: name.to_string(), by: "a subscription" });
        }
        let index = self.home.index(name);
        let network = self.home.network().id();
        let from_network = self.own_root(name).await;
        let on_network = from_network.as_ref().ok().map(|(root, _)| root.clone());
        let published = on_network.as_ref().map(Root::edition).unwrap_or_default();
        let imported =
            if self.home.has_seed() { self.mirror_of(index.keys()?.public(), published.next())? } else { None };
        let adopted = match &imported {
            Some(mirror) => {
                let held = mirror.held()?;
                let is_published = mirror.state()?.mirror.is_some_and(|mirror| mirror.is_published);
                Adopted { root: held.root, source: held.blocks, is_published, network: None }
            }
            None => {
                let (root, peers) = from_network?;
                Adopted { source: source_of(&peers, &root), root, is_published: true, network }
            }
        };
        let (edition, is_published) = (adopted.root.edition(), adopted.is_published);
        index.adopt(adopted, progress).await.map_err(|error| match error {
            Error::Missing(_) => Error::Unrecoverable { name: name.to_string(), edition },
            other => other,
        })?;
        if let Some(mirror) = imported {
            // The import goes on from what the network holds, so publishing it is no fork.
            match on_network {
                Some(root) if is_published => index.note_offered(&root)?,
                Some(root) => index.note_placed(&root, network)?,
                None => {}
            }
            if mirror.state()?.link.addresses.is_empty() {
                self.unmirror(&mirror.name).await?;
            }
        }
        self.mend_runs(&index, Scrutiny::All).await?;
        let own = index.clone();
        blocking(move || own.purge_removed()).await?;
        index.snapshot().await
    }

    /// Mends any damaged packs of one of this home's indexes: from their check blocks, or else from the network if the
    /// index has been published. It reads only the packs that were touched, or not verified for a week.
    pub async fn mend(&self, name: &Name) -> Result<()> {
        self.mend_runs(&self.home.index(name), Scrutiny::Suspect).await
    }

    pub(super) async fn mend_runs(&self, index: &LocalIndex, scrutiny: Scrutiny) -> Result<()> {
        let Some(head) = index.head()? else { return Ok(()) };
        let own = index.clone();
        if blocking(move || own.runs().unsound(head.root.manifest(), scrutiny)).await.is_empty() {
            return Ok(());
        }
        let own = index.clone();
        let mend_locally = move || {
            let lock = own.lock_for("update")?;
            let root = own.newest_root()?;
            let lost = own.runs().mend_from_check_blocks(root.manifest(), Scrutiny::Suspect)?;
            Ok::<_, Error>((lock, root, lost))
        };
        let (_lock, root, lost) = blocking(mend_locally).await?;
        if lost.is_empty() {
            return Ok(());
        } else if index.sent()?.placed.is_none() {
            return Err(Error::DamagedIndex(index.name().to_string()));
        }
        let source = source_of(&self.own_root(index.name()).await?.1, &root);
        let mut outcome = Ok(());
        for run in lost {
            outcome = outcome.and(index.runs().copy(&[run], source.clone(), Copier::User, &|_, _| {}).await);
        }
        outcome.map_err(|error| index.explain_damage(error))
    }

    /// The network's newest root of one of this seed's indexes, and the peers that know the network's members.
    pub(super) async fn own_root(&self, name: &Name) -> Result<(Root, Peers)> {
        if !self.home.has_seed() {
            return Err(Error::NoSeed);
        }
        let members = match self.invite().await {
            Err(Error::NoNetwork) if !self.extra_peers.is_empty() => Vec::new(),
            invitation => invitation?.addresses,
        };
        let peers = self.peers(Roster::default(), &Meter::default()).await;
        let publisher = self.home.index(name).keys()?.public();
        match newest_root(&peers, publisher, Edition(1), &[&self.extra_peers[..], &members].concat()).await {
            Ok(found) => Ok((found.root, peers)),
            Err(Error::NotHeld) => Err(Error::NotPublished(name.to_string())),
            Err(error) => Err(error),
        }
    }
}
