//! What a node's chores share: a look at one index, with its root, its manifest and the nodes that may hold it.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;

use super::fetch::network_source;
use super::membership::Greeter;
use super::participant::Policy;
use super::placement::NEIGHBOURHOOD;
use super::placer::Placer;
use super::roster::Member;
use super::server::Server;
use super::transport::Transport;
use super::warrant::ListedEdition;
use crate::address::Address;
use crate::block::{Block, BlockId, BlockSource, Fallback, Slice};
use crate::error::Result;
use crate::root::{PublicKey, Root};

/// The blocks of manifests that stay in memory between visits: 16 MiB, which lists 8 GiB.
const CACHED_MANIFEST_BLOCKS: NonZeroUsize = NonZeroUsize::new(512).expect("it is not zero");
/// A member that has been silent for longer has gone, and no longer counts towards the network's size.
const SILENCE_COUNTS_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

struct ManifestCache(Mutex<LruCache<BlockId, Block>>);

#[async_trait]
impl BlockSource for ManifestCache {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let mut blocks = self.0.lock();
        slices.iter().map(|slice| Some(slice.cut(blocks.get(&slice.block())?))).collect()
    }
}

pub(super) struct Upkeep {
    pub server: Arc<Server>,
    pub policy: Policy,
    transport: Arc<dyn Transport>,
    own_address: Address,
    manifests: Arc<ManifestCache>,
}

/// One look at one index.
pub(super) struct Visit<'a> {
    pub server: &'a Server,
    /// The nodes that may be read from. This node is one, even while it leaves.
    pub sources: Vec<Member>,
    pub placer: Placer<'a>,
}

/// The newest root that the closest nodes have.
pub(super) struct Renewed {
    pub root: Option<Root>,
    /// How many other nodes hold it now.
    pub other_holders: usize,
    /// Most of the closest answered, so no newer one is likely to exist.
    pub is_confirmed: bool,
}

impl Upkeep {
    pub fn new(server: Arc<Server>, transport: Arc<dyn Transport>, own_address: Address, policy: Policy) -> Self {
        let mut blocks = LruCache::unbounded();
        blocks.resize(CACHED_MANIFEST_BLOCKS);
        Self { server, policy, transport, own_address, manifests: Arc::new(ManifestCache(Mutex::new(blocks))) }
    }

    /// The node's greeter as it is now, whose requests count as repair.
    pub fn greeter(&self) -> Greeter {
        let mut greeter = self.server.greeter();
        greeter.peers.transport = self.transport.clone();
        greeter
    }

    pub fn visit<'a>(&'a self, greeter: &'a Greeter, owner: PublicKey) -> Visit<'a> {
        let mut sources = greeter.peers.roster.members();
        sources.retain(|member| member.stores && member.proven && member.is_trusted());
        let stores = greeter.listening.as_ref().is_some_and(|own| own.stores);
        sources.push(Member::untried(self.transport.local_id(), self.own_address.clone(), stores));
        Visit { server: &self.server, placer: Placer::new(greeter, owner, sources.clone()), sources }
    }

    /// Reads as much of a root's manifest as is in reach.
    pub async fn list(&self, greeter: &Greeter, root: Root) -> ListedEdition {
        let held: Arc<dyn BlockSource> =
            Arc::new(Fallback(vec![self.manifests.clone(), self.server.shelf.clone(), self.server.store.clone()]));
        let source = Fallback(vec![held.clone(), network_source(&greeter.peers, &root, &[], &held)]);
        let edition = ListedEdition::read(root, Arc::new(source)).await;
        if edition.blocks.0.len() <= CACHED_MANIFEST_BLOCKS.get() {
            let mut cached = self.manifests.0.lock();
            // In the order of the ids, so that a simulation repeats exactly.
            let mut blocks: Vec<_> = edition.blocks.0.values().collect();
            blocks.sort_by_key(|block| block.id());
            for block in blocks {
                cached.put(block.id(), block.clone());
            }
        }
        edition
    }
}

impl Visit<'_> {
    /// Takes the newest root from the closest nodes, and gives it to those that lack it.
    pub async fn renew_root(&self) -> Result<Renewed> {
        let Placer { greeter, owner, .. } = self.placer;
        let held = self.server.with_store(move |store| store.root(owner)).await?;
        let asked = self.placer.closest_nodes().len();
        let found = self.placer.stored_roots(held.as_ref().map(Root::rank).unwrap_or_default()).await;
        if let Some(newer) = &found.newer {
            self.server.put_root(newer.clone()).await?;
        }
        let root = found.newer.or(held);
        let newest = root.as_ref().map(Root::rank).unwrap_or_default();
        let nodes_where = |order| found.ranks.iter().filter(move |(_, rank)| rank.cmp(&newest) == order).map(|it| it.0);
        let mut holders: Vec<_> = nodes_where(std::cmp::Ordering::Equal).collect();
        if let Some(root) = &root {
            holders.extend(self.placer.place_root(root, nodes_where(std::cmp::Ordering::Less).collect()).await);
        }
        // The silent count too, or a node that is cut off would take itself for the whole network.
        let closest = greeter.peers.roster.holders_by_distance(&owner.0).into_iter().take(NEIGHBOURHOOD);
        let silent = closest.filter(|member| member.has_been_silent_under(SILENCE_COUNTS_FOR)).count();
        let is_newest = nodes_where(std::cmp::Ordering::Greater).next().is_none();
        Ok(Renewed {
            root,
            other_holders: holders.iter().filter(|node| node.id != greeter.peers.transport.local_id()).count(),
            is_confirmed: is_newest && 2 * found.ranks.len() > asked + silent,
        })
    }
}
