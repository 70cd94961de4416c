//! What a publisher does over the network: publish, retire, and recover an index.

use std::sync::Arc;

use super::{Client, NodeInfo};
use crate::address::Address;
use crate::block::{BlockSource, MemoryBlocks};
use crate::error::{Error, Result};
use crate::home::{LocalIndex, Name};
use crate::index::Snapshot;
use crate::net::{Greeter, Meter, Placed, Roster, Upload, network_source, newest_root};
use crate::providers;
use crate::root::{Edition, Link, MAX_ADDRESSES, Root};
use crate::splitfile::Listing;
use crate::store::blocking;

/// An edition that is on the network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Published {
    /// The read link. Its `min_edition` is the edition.
    pub link: Link,
    /// Where it is, and how safe.
    pub placed: Placed,
}

/// A link has room for this many providers, and for enough storing nodes beside them.
const LINKED_PROVIDERS: usize = 3;

impl Client {
    /// Puts an index's newest edition on the network, and returns when it is safe to go offline.
    ///
    /// `progress` hears how many bytes are placed, and how many there are.
    pub async fn publish(&self, name: &Name, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Published> {
        let index = self.home.index(name);
        index.newest_root()?;
        self.home.network().invitation()?;
        let own = index.clone();
        let (_lock, (root, blocks)) =
            blocking(move || Ok::<_, Error>((own.lock_for("publish")?, own.edition_to_send()?))).await?;
        self.send(&index, root, &*blocks, false, progress).await
    }

    /// Publishes the newest edition as it is, just after the one before. The nodes are not asked about the runs of that.
    pub(crate) async fn publish_next(&self, index: &LocalIndex) -> Result<Published> {
        let own = index.clone();
        let (_lock, (root, blocks)) =
            blocking(move || Ok::<_, Error>((own.lock_for("publish")?, own.edition()?))).await?;
        self.send(index, root, &*blocks, true, &|_, _| {}).await
    }

    /// Puts runs on the network that the next edition will list.
    pub(crate) async fn place_runs(&self, index: &LocalIndex, runs: &[Listing]) -> Result<()> {
        let (root, (greeter, seeds, _)) = (index.newest_root()?, self.publishers_greeter().await?);
        Upload::prepare(&greeter, &seeds, &root)
            .await?
            .place_runs(runs, &*index.runs().blocks(runs)?, &|_, _| {})
            .await
            .map(drop)
    }

    /// With the addresses to start from, and the home's running node.
    async fn publishers_greeter(&self) -> Result<(Greeter, Vec<Address>, Option<NodeInfo>)> {
        let (network, node) = (self.home.network(), self.node_info().await.ok());
        let invitation = network.invitation()?;
        let greeter = self.greeter(&invitation, Roster::new(network.members())).await;
        if let Some(address) = node.as_ref().and_then(|node| Address::for_strangers(node.addresses.clone(), 1).pop()) {
            // A node answers itself at once, and knows best who is alive.
            _ = greeter.greet(&address, true).await;
        }
        Ok((greeter, [&self.extra_peers[..], &invitation.addresses].concat(), node))
    }

    async fn send(
        &self,
        index: &LocalIndex,
        root: Root,
        blocks: &dyn BlockSource,
        follows_on: bool,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Published> {
        let (greeter, seeds, node) = self.publishers_greeter().await?;
        let own =
            node.as_ref().map(|node| Address::for_strangers(node.addresses.clone(), MAX_ADDRESSES)).unwrap_or_default();
        let upload = Upload::prepare(&greeter, &seeds, &root).await;
        if node.is_none() {
            self.home.network().save_members(&greeter.peers.roster.members());
        }
        let upload = upload?;
        let sent = index.sent()?;
        upload.check_no_fork(&sent.roots).await?;
        index.note_offered(&root)?;
        // Mirrors are known by the edition before, and are about to follow.
        let known_runs = sent.placed.as_ref().map(Root::manifest).unwrap_or_default();
        let resolving = async {
            if !known_runs.is_empty() && !follows_on {
                providers::resolve(&greeter.peers, root.publisher(), known_runs).await
            }
        };
        let mut placed =
            futures::join!(upload.run(if follows_on { known_runs } else { &[] }, blocks, progress), resolving).0?;
        index.note_placed(&root)?;
        self.tell_node_to_provide().await;
        let own_node = own.first().filter(|_| node.as_ref().is_some_and(|node| node.reachable != Some(false))).cloned();
        let mirrors = greeter
            .peers
            .roster
            .providers()
            .into_iter()
            .filter(|mirror| mirror.is_trusted() && !own.contains(&mirror.address));
        let providers = own_node.into_iter().chain(mirrors.map(|mirror| mirror.address)).take(LINKED_PROVIDERS);
        // Of the interfaces of this home's node, nobody here can tell which one strangers reach.
        let addresses =
            Address::for_strangers(providers.chain(placed.addresses.iter().cloned()).chain(own.clone()), MAX_ADDRESSES);
        let holders = addresses.iter().filter(|address| placed.addresses.contains(address)).count();
        placed.losses_survived = placed.losses_survived.min(holders.saturating_sub(1));
        let link = Link {
            publisher: root.publisher(),
            access: index.keys()?.access(),
            min_edition: root.edition(),
            addresses,
        };
        Ok(Published { link, placed })
    }

    /// Publishes a last edition with nothing in it, so that subscribers are told and nodes can free the index.
    pub async fn retire(&self, name: &Name) -> Result<Published> {
        let index = self.home.index(name);
        // Nothing is given up here unless the network can be told.
        let (own, held) = (index.newest_root()?, self.own_root(name).await?.0);
        if !own.follows(&held, &index.sent()?.roots) {
            return Err(Error::Fork(held.edition()));
        }
        blocking(move || index.retire()).await?;
        self.publish(name, &|_, _| {}).await
    }

    /// Takes up one of this seed's indexes from the network, or from an import that is newer, unless this home has that
    /// edition or has gone on from it.
    ///
    /// Editions that this home made and could not publish are given up, and the next update reads their sources again.
    pub async fn recover(&self, name: &Name, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Snapshot> {
        if self.home.subscription(name).exists() {
            return Err(Error::NameTaken { name: name.to_string(), by: "a subscription" });
        }
        let (index, from_network) = (self.home.index(name), self.own_root(name).await);
        let published = from_network.as_ref().map_or(Edition(0), |(root, _)| root.edition());
        let imported = if self.home.has_seed() {
            self.mirror_of(index.keys()?.public(), Edition(published.0.saturating_add(1)))?
        } else {
            None
        };
        let on_network = from_network.as_ref().ok().map(|(root, _)| root.clone());
        let (root, source, is_published) = match &imported {
            Some(mirror) => (
                mirror.held()?.root,
                mirror.held()?.blocks,
                mirror.state()?.mirror.is_some_and(|mirror| mirror.is_published),
            ),
            None => from_network.map(|(root, source)| (root, source, true))?,
        };
        index.adopt(root, is_published, &*source, progress).await?;
        if let Some(mirror) = imported {
            // The import goes on from what the network holds, so publishing it is no fork.
            on_network
                .filter(|_| !is_published)
                .map_or(Ok(()), |root| index.note_offered(&root).and_then(|()| index.note_placed(&root)))?;
            if mirror.state()?.link.addresses.is_empty() {
                self.unmirror(&mirror.name).await?;
            }
        }
        let own_index = index.clone();
        blocking(move || own_index.purge_removed()).await?;
        index.snapshot().await
    }

    /// The network's newest root of one of this seed's indexes, and its blocks.
    async fn own_root(&self, name: &Name) -> Result<(Root, Arc<dyn BlockSource>)> {
        if !self.home.has_seed() {
            return Err(Error::NoSeed);
        }
        let members = match self.invite().await {
            Err(Error::NoNetwork) if !self.extra_peers.is_empty() => Vec::new(),
            invitation => invitation?.addresses,
        };
        let (peers, publisher) =
            (self.peers(Roster::default(), &Meter::default()).await, self.home.index(name).keys()?.public());
        let root = match newest_root(&peers, publisher, Edition(1), &[&self.extra_peers[..], &members].concat()).await {
            Err(Error::NotHeld) => Err(Error::NotPublished(name.to_string())),
            outcome => outcome,
        }?;
        let source = network_source(&peers, &root, &[], &(Arc::new(MemoryBlocks::default()) as _));
        Ok((root, source))
    }
}
