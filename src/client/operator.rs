//! What an operator asks of the home's node, and what anyone can find out about an index's health.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::control::{Control, NodeInfo, Order};
use super::{Client, Target};
use crate::address::Address;
use crate::block::MemoryBlocks;
use crate::error::{Error, Result};
use crate::net::{
    Depth, Flow, Found, GroupHealth, ListedEdition, Member, Meter, Roster, network_source, newest_root, repair, survey,
};
use crate::providers::IndexerUsage;
use crate::root::{Edition, PublicKey};
use crate::store::{Holding, Store};

/// Groups asked about at once.
const GROUPS_PER_SURVEY: usize = 256;

/// All that a running node says of its health.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Who it is, its members and its quota.
    pub info: NodeInfo,
    /// What it keeps of each index.
    pub holdings: Vec<Holding>,
    /// Its traffic since it started.
    pub traffic: Vec<Flow>,
    /// How many of its groups had too few copies when it last audited them.
    pub groups_at_risk: usize,
    /// The indexes that it provides whole, with their editions.
    pub provided: Vec<(PublicKey, Edition)>,
    /// What it holds as an indexer, if it is one.
    pub indexer: Option<IndexerUsage>,
}

/// The health of an edition on the network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checked {
    /// The newest edition that the nodes have.
    pub edition: Edition,
    /// Each group, as it stands after any repair.
    pub groups: Vec<GroupHealth>,
    /// How many more groups it has, which are lost with the blocks that list them.
    pub unlisted_groups: u64,
    /// Two homes have published that edition, and this is the one that everyone settles on.
    pub forked: bool,
    /// How many storing nodes answered.
    pub nodes: usize,
    /// How many groups were made whole.
    pub repaired: usize,
}

impl Client {
    /// The health of the home's running node.
    pub async fn status(&self) -> Result<NodeStatus> {
        Control::connect(&self.home).await?.obey(&Order::Status).await
    }

    /// The other members: as the running node sees them, or else as they were when last greeted.
    pub async fn members(&self) -> Result<Vec<Member>> {
        self.home.network().invitation()?;
        Ok(self.node_info().await.map_or_else(|_| self.home.network().members(), |node| node.members))
    }

    /// Works on the donated store of a node that is not running.
    fn with_idle_store<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let _lock = self.home.lock_node()?;
        work(&Store::open(&self.home.store_folder(), 0)?)
    }

    /// Frees one index's pieces in this home's store, and refuses it from now on. Gives the bytes freed.
    pub async fn evict(&self, publisher: PublicKey) -> Result<u64> {
        match Control::connect(&self.home).await {
            Ok(node) => node.obey(&Order::Evict(publisher)).await,
            Err(_) => self.with_idle_store(|store| store.evict(publisher)),
        }
    }

    /// Leaves the network. A running node hands its pieces over, and stops. With `force`, they may be lost.
    pub async fn leave(&self, force: bool) -> Result<()> {
        let network = self.home.network();
        match network.invitation() {
            Ok(_) | Err(Error::LostFile { .. }) => {}
            Err(error) => return Err(error),
        }
        if let Ok(node) = Control::connect(&self.home).await {
            return node.obey(&Order::Leave { force }).await;
        }
        self.with_idle_store(|store| {
            if force || store.usage()?.blocks == 0 { store.clear() } else { Err(Error::MustHandOver) }
        })?;
        network.forget()
    }

    /// Whose index it is, and where to start asking for it.
    async fn locate(&self, target: &Target) -> Result<(PublicKey, Vec<Address>)> {
        let (publisher, addresses) = match target {
            Target::Link(link) => (link.publisher, link.addresses.clone()),
            Target::Name(name) if self.home.index(name).exists() => {
                (self.home.index(name).newest_root()?.publisher(), self.invite().await?.addresses)
            }
            Target::Name(name) => {
                let subscription = self.home.subscription(name);
                let (link, (roster, _)) = (subscription.state()?.link, subscription.roster());
                let alive = roster.members().into_iter().filter(Member::is_trusted).map(|member| member.address);
                (link.publisher, [Address::for_strangers(alive, crate::root::MAX_ADDRESSES), link.addresses].concat())
            }
        };
        Ok((publisher, [self.extra_peers.clone(), addresses].concat()))
    }

    /// Asks the nodes about every block of an index's newest edition, and has each prove a sample of the pieces that it
    /// claims. Any link will do.
    ///
    /// With `repair`, which takes membership, it puts back what is lacking. `progress` hears of groups done and in all.
    pub async fn check(&self, target: &Target, repair: bool, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Checked> {
        self.check_to(Depth::Sample, target, repair, progress).await
    }

    /// As [`Self::check`], but the nodes prove every piece. That fetches about a seventh of the index's data in size.
    pub async fn check_deeply(
        &self,
        target: &Target,
        repair: bool,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Checked> {
        self.check_to(Depth::Every, target, repair, progress).await
    }

    async fn check_to(
        &self,
        depth: Depth,
        target: &Target,
        is_repairing: bool,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Checked> {
        let invitation = is_repairing.then(|| self.home.network().invitation()).transpose()?;
        let (publisher, addresses) = self.locate(target).await?;
        let peers = self.peers(Roster::default(), &Meter::default()).await;
        let Found { root, has_rival } = newest_root(&peers, publisher, Edition(1), &addresses).await?;
        // Those that others think dead are asked too, once.
        let mut nodes: Vec<_> = peers.roster.members().into_iter().filter(|member| member.stores).collect();
        let mut repairer = None;
        if let Some(invitation) = invitation {
            // Only the index's own nodes are greeted, so nothing of it is put into another network.
            let greeter = self.greeter(&invitation, Roster::new(peers.roster.members())).await;
            nodes = greeter.greet_all(&[]).await.map_err(|_| Error::IndexInOtherNetwork)?;
            nodes.retain(|member| member.stores);
            repairer = Some(greeter);
        }
        let source = network_source(&peers, &root, &addresses, &(Arc::new(MemoryBlocks::default()) as _));
        let edition = ListedEdition::read(root, source).await;
        let mut groups = Vec::new();
        for batch in edition.manifest.groups.chunks(GROUPS_PER_SURVEY) {
            groups.extend(survey(&peers, &nodes, batch, depth).await);
            let failed = peers.roster.ids_where(Member::has_just_failed);
            nodes.retain(|node| !failed.contains(&node.id));
            progress(groups.len() as u64, edition.manifest.groups.len() as u64);
        }
        let repaired = match repairer {
            Some(greeter) => repair(&greeter, nodes.clone(), &edition, &mut groups, progress).await,
            None => 0,
        };
        Ok(Checked {
            edition: edition.root.edition(),
            groups,
            unlisted_groups: edition.manifest.unreachable_groups,
            forked: has_rival,
            nodes: nodes.len(),
            repaired,
        })
    }
}
