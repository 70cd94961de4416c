//! The real servers, uploads and reads on the simulated network, in virtual time.

mod reading;
mod storing;
mod upkeep;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use super::simulated::address_of as address;
use super::simulated::{Conduct, Links, SimulatedNetwork, SimulatedNode, key_of};
use super::*;
use crate::block::{BlockId, BlockSink, BlockSource, MemoryBlocks, Slice};
use crate::error::Result;
use crate::root::{Edition, Lineage, PublisherKeys, Root};
use crate::splitfile::{Group, Listing, Manifest, RunWriter};
use crate::store::{PackWriter, Packs, Shelved};
use crate::testing::{keys, random_block};

const RTT: Duration = Duration::from_millis(100);
const ROOMY: u64 = 1 << 30;
const MIB: u64 = 1 << 20;

pub(crate) fn key(host: usize) -> NodeKey {
    key_of(0, host)
}

pub(crate) fn id(host: usize) -> NodeId {
    key(host).id()
}

fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

pub(crate) struct World {
    network: SimulatedNetwork,
    invitation: Invitation,
    /// The first ones' numbers are those of their hosts.
    pub nodes: Vec<SimulatedNode>,
    /// An edition of the blocks 0 to 40.
    root: Root,
    /// Those of every run that has been made.
    blocks: MemoryBlocks,
}

impl World {
    /// A node for each quota, and an edition that is not yet published.
    pub(crate) async fn new(quotas: &[u64]) -> Self {
        let mut blocks = MemoryBlocks::default();
        let root = sign(Lineage::FIRST, &[run_of(0..40, &mut blocks)], b"");
        let network = SimulatedNetwork::new(Links::exact(RTT), 0);
        let mut world =
            Self { network, invitation: Invitation::new(vec![address(0)]), nodes: Vec::new(), root, blocks };
        for &quota in quotas {
            world.add_node(quota).await;
        }
        world
    }

    async fn add_node(&mut self, quota: u64) {
        let node = self.network.add_node(self.invitation.clone(), quota, Policy::default()).unwrap();
        assert_eq!(node.participant.greet_all().await.unwrap_or(0), self.nodes.len());
        self.nodes.push(node);
    }

    /// Those of a new host.
    pub(crate) fn peers(&self) -> Peers {
        let transport = self.network.transport(self.network.add_host());
        Peers { transport, roster: Roster::default(), meter: Meter::default() }
    }

    fn member(&self) -> Greeter {
        Greeter { peers: self.peers(), secret: self.invitation.secret.clone(), listening: None }
    }

    async fn publish_as(&self, keys: &PublisherKeys, root: &Root) -> Result<Placed> {
        let greeter = self.member();
        let seeds: Vec<_> = self.nodes.iter().map(|node| address(node.host)).collect();
        let upload = Upload::prepare(&greeter, &seeds, keys).await?;
        let on_network = upload.network_root(None).await;
        let previous = on_network.newest();
        upload.publish(Outgoing { root, source: &self.blocks, previous, last: None, progress: &|_, _| {} }).await
    }

    async fn publish(&self, root: &Root) -> Result<Placed> {
        self.publish_as(&keys(), root).await
    }

    /// A network that holds the edition, and a reader who knows its members.
    async fn published(nodes: usize) -> (Self, Peers) {
        let world = Self::new(&vec![ROOMY; nodes]).await;
        let placed = world.publish(&world.root).await.unwrap();
        let reader = world.peers();
        newest_root(&reader, keys().public(), Edition(1), &placed.addresses).await.unwrap();
        (world, reader)
    }

    /// Lets these nodes do their chores for a while.
    async fn run(&self, nodes: Range<usize>, time: Duration) {
        let running = futures::future::join_all(self.nodes[nodes].iter().map(|node| node.participant.run()));
        assert!(tokio::time::timeout(time, running).await.is_err());
    }

    async fn groups(&self, root: &Root) -> Vec<Group> {
        Manifest::read(root.manifest(), &self.blocks).await.unwrap().groups
    }

    /// For each block of an edition, how many of these nodes have its bytes.
    async fn copies(&self, root: &Root, nodes: Range<usize>) -> Vec<usize> {
        let disks: Vec<HashSet<_>> =
            self.nodes[nodes].iter().map(|node| node.disk.blocks().into_iter().collect()).collect();
        let copies = |id| disks.iter().filter(|disk| disk.contains(id)).count();
        self.groups(root).await.iter().flat_map(Group::ids).map(copies).collect()
    }

    pub(crate) fn set(&self, hosts: impl IntoIterator<Item = usize>, conduct: Conduct) {
        hosts.into_iter().for_each(|host| self.network.set_conduct(host, conduct));
    }

    /// Reads a slice of each of these data blocks, checks them, and gives what that cost.
    async fn read(&self, reader: &Peers, seeds: Range<u64>) -> Result<(Meter, Duration)> {
        let peers = Peers { meter: Meter::default(), ..reader.clone() };
        let started = Instant::now();
        let slices: Vec<_> = seeds.map(|seed| Slice::covering(random_block(seed).id(), 3072..6144)).collect();
        let held: Arc<dyn BlockSource> = Arc::new(MemoryBlocks::default());
        let found = network_source(&peers, &self.root, &[], &held).read_all(&slices).await?;
        assert!(found == self.blocks.read_all(&slices).await?);
        Ok((peers.meter, started.elapsed()))
    }

    /// Has a node provide an edition, and hold these of its blocks.
    fn provide(&self, number: usize, root: &Root, keep: impl Fn(&BlockId) -> bool) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pack");
        let mut pack = PackWriter::new(folder.path()).unwrap();
        self.blocks.0.values().filter(|block| keep(&block.id())).for_each(|block| pack.put(block.clone()).unwrap());
        pack.commit(&path).unwrap();
        let packs = Packs::open([path]).unwrap().into();
        let shelved = Shelved { root: root.clone(), runs: root.manifest().to_vec(), packs };
        self.nodes[number].participant.server.provide([(keys().public(), Arc::new(shelved))].into());
    }
}

/// Makes a run of the random blocks with these seeds.
fn run_of(seeds: Range<u64>, blocks: &mut MemoryBlocks) -> Listing {
    let mut run = RunWriter::new(std::mem::take(blocks));
    seeds.for_each(|seed| run.put(random_block(seed)).unwrap());
    let (listing, all) = run.finish().unwrap();
    *blocks = all;
    listing
}

fn sign(lineage: Lineage, runs: &[Listing], body: &[u8]) -> Root {
    Root::sign(&keys(), lineage, runs.to_vec(), body, [0; 24]).unwrap()
}
