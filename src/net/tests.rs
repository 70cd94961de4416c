//! The real servers, uploads and reads over a transport in memory, in virtual time.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::membership::Secret;
use super::wire::{Listening, Reach, Request, Response};
use super::*;
use crate::address::Address;
use crate::block::{BlockId, BlockSink, BlockSource, MemoryBlocks, Slice};
use crate::codec;
use crate::error::{Error, Result};
use crate::root::{Edition, Root};
use crate::splitfile::{Manifest, RunWriter};
use crate::store::{BlockPool, PackWriter, Packs, Shelved, Store};
use crate::testing::{keys, random_block, random_bytes};

const RTT: Duration = Duration::from_millis(100);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
const ROOMY: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Conduct {
    Honest,
    Dead,
    Lying,
}

type Host = (NodeId, Arc<dyn Handler>, Conduct);

#[derive(Default)]
struct Wires {
    servers: Mutex<HashMap<Address, Host>>,
    /// Blocks that every node has lost.
    lost: Mutex<HashSet<BlockId>>,
}

struct Endpoint {
    wires: Weak<Wires>,
    number: usize,
    id: NodeId,
}

pub(crate) fn address(number: usize) -> Address {
    format!("127.0.0.1:{}", 1 + number).parse().unwrap()
}

pub(crate) fn key(number: usize) -> NodeKey {
    NodeKey(random_bytes(1000 + number as u64, 32).try_into().unwrap())
}

pub(crate) fn id(number: usize) -> NodeId {
    key(number).id()
}

#[async_trait]
impl Transport for Endpoint {
    fn local_id(&self) -> NodeId {
        self.id
    }

    async fn request(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        let wires = self.wires.upgrade().unwrap();
        let Some((from, server, conduct)) =
            wires.servers.lock().get(to).cloned().filter(|node| node.2 != Conduct::Dead)
        else {
            sleep(HANDSHAKE_TIMEOUT).await;
            return Err(NoAnswer("no answer".to_owned()));
        };
        sleep(RTT).await;
        let answer = server.handle(self.local_id(), address(self.number), message.clone()).await;
        let mut answer = answer.ok_or_else(|| NoAnswer("cut off".to_owned()))?.to_vec();
        if let (Request::Slices(asked), Response::Slices(mut proven)) =
            (codec::decode(&message, "").unwrap(), codec::decode(&answer, "").unwrap())
        {
            for (slice, proven) in asked.iter().zip(&mut proven) {
                *proven =
                    if conduct == Conduct::Lying { Some(slice.prove(&random_block(9999))) } else { proven.take() };
                proven.take_if(|_| wires.lost.lock().contains(&slice.block()));
            }
            answer = codec::encode(&Response::Slices(proven));
        }
        Ok(Reply { from, message: answer.into() })
    }
}

pub(crate) struct World {
    wires: Arc<Wires>,
    secret: Secret,
    stores: Vec<Arc<Store>>,
    pub nodes: Vec<Arc<Participant>>,
    root: Root,
    blocks: MemoryBlocks,
}

impl World {
    /// A node for each quota, and an edition of 40 blocks that is not yet published.
    pub(crate) async fn new(quotas: &[u64]) -> Self {
        let mut run = RunWriter::new(MemoryBlocks::default());
        (0..40).for_each(|seed| run.put(random_block(seed)).unwrap());
        let ((listing, blocks), pool) = (run.finish().unwrap(), BlockPool::default());
        let root = Root::sign(&keys(), crate::root::Lineage::FIRST, vec![listing], b"", [0; 24]).unwrap();
        let stores = quotas.iter().map(|&quota| Arc::new(Store::in_memory(&pool, quota).unwrap())).collect();
        let mut world =
            Self { wires: Arc::default(), secret: Secret::random(), stores, nodes: Vec::new(), root, blocks };
        for (number, store) in world.stores.iter().enumerate() {
            let node = Participant::new(Setup {
                transport: world.peers(number).transport,
                store: store.clone(),
                invitation: Invitation { secret: world.secret.clone(), addresses: vec![address(0)] },
                members: Vec::new(),
                address: address(number),
                is_advertised: false,
                indexes: false,
                rates: Rates::default(),
                policy: Policy::default(),
                seed: 0,
            });
            let node = node.unwrap();
            world.wires.servers.lock().insert(address(number), (id(number), node.handler(), Conduct::Honest));
            assert_eq!(node.greet_all().await.unwrap_or(0), number);
            world.nodes.push(Arc::new(node));
        }
        world
    }

    pub(crate) fn peers(&self, number: usize) -> Peers {
        Peers {
            transport: Arc::new(Endpoint { wires: Arc::downgrade(&self.wires), number, id: id(number) }),
            roster: Roster::default(),
            meter: Meter::default(),
        }
    }

    async fn publish_root(&self, root: &Root, sent: &[crate::root::RootHash]) -> Result<Placed> {
        let greeter = Greeter { peers: self.peers(500), secret: self.secret.clone(), listening: None };
        let upload = Upload::prepare(&greeter, &[address(0)], root).await?;
        upload.check_no_fork(sent).await?;
        upload.run(&[], &self.blocks, &|_, _| {}).await
    }

    async fn published(nodes: usize) -> (Self, Peers) {
        let world = Self::new(&vec![ROOMY; nodes]).await;
        let placed = world.publish_root(&world.root, &[]).await.unwrap();
        let reader = world.peers(600);
        newest_root(&reader, keys().public(), Edition(1), &placed.addresses).await.unwrap();
        (world, reader)
    }

    /// Lets these nodes do their chores for a while.
    async fn run(&self, nodes: std::ops::Range<usize>, minutes: u64) {
        let running = futures::future::join_all(self.nodes[nodes].iter().map(|node| node.run()));
        assert!(tokio::time::timeout(Duration::from_secs(60 * minutes), running).await.is_err());
    }

    /// For each block, how many of these nodes hold it.
    fn copies(&self, nodes: std::ops::Range<usize>) -> Vec<usize> {
        let copies =
            |id: &BlockId| self.stores[nodes.clone()].iter().filter(|store| store.holds(&[*id]).unwrap()[0]).count();
        self.blocks.0.keys().map(copies).collect()
    }

    pub(crate) fn set(&self, nodes: impl IntoIterator<Item = usize>, conduct: Conduct) {
        nodes.into_iter().for_each(|number| self.wires.servers.lock().get_mut(&address(number)).unwrap().2 = conduct);
    }

    /// Reads a slice of each of these data blocks, checks them, and gives what that cost.
    async fn read(&self, reader: &Peers, seeds: std::ops::Range<u64>) -> Result<(Meter, Duration)> {
        let (peers, started) = (Peers { meter: Meter::default(), ..reader.clone() }, Instant::now());
        let slices: Vec<_> = seeds.map(|seed| Slice::covering(random_block(seed).id(), 3072..6144)).collect();
        let held: Arc<dyn BlockSource> = Arc::new(MemoryBlocks::default());
        let found = network_source(&peers, &self.root, &[], &held).read_all(&slices).await?;
        assert!(found == self.blocks.read_all(&slices).await?);
        Ok((peers.meter, started.elapsed()))
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_network_answers_in_one_round_without_duplicates() {
    let (world, reader) = World::published(10).await;
    let (meter, took) = world.read(&reader, 0..40).await.unwrap();
    assert_eq!((meter.rounds(), took), (1, RTT));
    assert!((40 * 3072..40 * 3300).contains(&meter.bytes()), "{}", meter.bytes());
}

#[tokio::test(start_paused = true)]
async fn every_four_of_ten_nodes_may_be_lost() {
    let (world, _) = World::published(10).await;
    for group in Manifest::read(world.root.manifest(), &world.blocks).await.unwrap().groups {
        let held: Vec<_> = world.stores.iter().map(|store| store.holds(group.ids()).unwrap()).collect();
        for dead in (0u32..1 << 10).filter(|dead| dead.count_ones() == 4) {
            let survives = |&block: &usize| (0..10).any(|node| dead >> node & 1 == 0 && held[node][block]);
            assert!((0..group.ids().len()).filter(survives).count() >= group.data().len());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn dead_nodes_cost_one_hedge_and_then_no_more_waiting() {
    let (world, reader) = World::published(10).await;
    world.set(0..4, Conduct::Dead);
    sleep(Duration::from_secs(60)).await;
    let (meter, took) = world.read(&reader, 0..40).await.unwrap();
    assert!(took > RTT * meter.rounds() && took < HANDSHAKE_TIMEOUT, "{took:?}");
    let (meter, took) = world.read(&reader, 0..40).await.unwrap();
    assert_eq!(took, RTT * meter.rounds());
}

#[tokio::test(start_paused = true)]
async fn a_probe_finds_the_dead_that_no_read_has_met_and_the_living_again() {
    let (world, reader) = World::published(10).await;
    let silent = || reader.roster.members().iter().filter(|member| member.health == Health::Silent).count();
    for (conduct, expected) in [(Conduct::Dead, 4), (Conduct::Honest, 0)] {
        world.set(0..4, conduct);
        sleep(Duration::from_secs(60)).await;
        Probe::start(&reader, &world.root, false, Vec::new()).settle().await;
        sleep(RTT).await;
        assert_eq!(silent(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_that_send_wrong_bytes_are_passed_over() {
    let (world, reader) = World::published(10).await;
    world.set([1, 5, 8], Conduct::Lying);
    world.read(&reader, 0..40).await.unwrap();
    let (meter, _) = world.read(&reader, 0..40).await.unwrap();
    assert!(meter.exchanges().iter().all(|exchange| ![1, 5, 8].map(address).contains(&exchange.peer)));
}

#[tokio::test(start_paused = true)]
async fn sixteen_lost_blocks_are_rebuilt_and_seventeen_are_reported() {
    let (world, reader) = World::published(6).await;
    let manifest = Manifest::read(world.root.manifest(), &world.blocks).await.unwrap();
    let group = manifest.groups.iter().find(|group| group.data()[0] == random_block(0).id()).unwrap();
    world.wires.lost.lock().extend(&group.ids()[..16]);
    world.read(&reader, 0..3).await.unwrap();
    world.wires.lost.lock().insert(group.ids()[20]);
    assert!(matches!(world.read(&reader, 0..1).await, Err(Error::Missing(lost)) if lost == group.ids()[..1]));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_silent_is_still_asked_when_nobody_else_has_the_block() {
    let (world, reader) = World::published(1).await;
    reader.roster.update(id(0), |member| member.health = Health::Silent);
    world.read(&reader, 0..3).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stranger_may_read_but_can_neither_store_nor_be_listed() {
    let (world, _) = World::published(2).await;
    let listening = Some(Listening { reach: Reach::Port(9), stores: true, indexes: false });
    let stranger = Greeter { peers: world.peers(700), secret: Secret::random(), listening };
    assert!(stranger.greet_all(&[address(0)]).await.unwrap_err().to_string().contains("another network"));
    // A member's proof is no use to anyone else.
    let put = Request::PutBlocks {
        proof: world.secret.proof_for(id(1)),
        owner: keys().public(),
        blocks: vec![random_block(77).bytes().clone()],
    };
    assert!(matches!(stranger.peers.ask_at(&address(0), &put, 1).await.unwrap().response, Response::NotAMember));
    assert_eq!(world.stores[0].holds(&[random_block(77).id()]).unwrap(), [false]);
    newest_root(&stranger.peers, keys().public(), Edition(1), &[address(0)]).await.unwrap();
    assert_eq!(stranger.peers.roster.members().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn full_nodes_are_passed_over_and_a_full_network_gets_nothing() {
    let world = World::new(&[1_400_000, ROOMY, ROOMY, 1_400_000, ROOMY]).await;
    let placed = world.publish_root(&world.root, &[]).await.unwrap();
    assert!(placed.refusals == 2 && placed.losses_survived >= 1, "{placed:?}");
    let copies = |id| world.stores.iter().filter(|store| store.holds(&[id]).unwrap()[0]).count();
    assert!(world.blocks.0.keys().all(|&id| copies(id) == 2));

    let cramped = World::new(&[1_400_000; 3]).await;
    assert!(matches!(cramped.publish_root(&cramped.root, &[]).await, Err(Error::NoRoom(_))));
    assert!(cramped.stores.iter().all(|store| store.usage().unwrap().used_bytes == 0));
}

#[tokio::test(start_paused = true)]
async fn only_what_is_lacking_is_sent_and_a_fork_is_refused() {
    let (world, reader) = World::published(3).await;
    let next =
        |body: &[u8]| Root::sign(&keys(), world.root.next(), world.root.manifest().to_vec(), body, [0; 24]).unwrap();
    assert!(matches!(world.publish_root(&next(b"a"), &[]).await, Err(Error::Fork(Edition(1)))));
    assert_eq!(world.publish_root(&next(b"a"), &[world.root.hash()]).await.unwrap().sent_bytes, 0);
    assert!(matches!(world.publish_root(&next(b"b"), &[world.root.hash()]).await, Err(Error::Fork(Edition(2)))));
    assert_eq!(
        Probe::start(&reader, &world.root, false, Vec::new()).newer_root().await.unwrap().unwrap().hash(),
        next(b"a").hash()
    );
}

#[tokio::test(start_paused = true)]
async fn the_highest_edition_wins_and_two_of_one_edition_are_reported() {
    let (world, reader) = World::published(3).await;
    let next = |body: &[u8]| Root::sign(&keys(), world.root.next(), Vec::new(), body, [0; 24]).unwrap();
    let newest =
        async |at_least| newest_root(&reader, keys().public(), Edition(at_least), &[0, 1, 2].map(address)).await;
    world.stores[1].put_root(&next(b"a"), 0).unwrap();
    assert_eq!(newest(1).await.unwrap().edition(), Edition(2));
    assert!(matches!(newest(3).await, Err(Error::Stale { .. })));
    world.stores[2].put_root(&next(b"b"), 0).unwrap();
    assert!(matches!(newest(1).await, Err(Error::TwoRoots(Edition(2)))));
}

#[tokio::test(start_paused = true)]
async fn holders_wait_for_a_rebooting_node_and_then_make_its_pieces_again() {
    let (world, _) = World::published(4).await;
    world.run(0..4, 2).await;
    world.set([3], Conduct::Dead);
    let degraded = world.copies(0..3);
    world.run(0..3, 5).await;
    assert!(world.copies(0..3) == degraded && world.nodes[..3].iter().any(|node| node.groups_at_risk() > 0));
    world.run(0..3, 10).await;
    assert!(world.copies(0..3).iter().all(|&copies| copies >= 2));
    assert!(world.nodes[..3].iter().all(|node| node.groups_at_risk() == 0));
}

#[tokio::test(start_paused = true)]
async fn live_blocks_stay_and_a_replaced_edition_goes_after_the_grace_period() {
    for minutes_live in [0, 100] {
        let (world, _) = World::published(2).await;
        world.run(0..2, minutes_live).await;
        assert!(world.copies(0..2).iter().all(|&copies| copies == 2));
        let empty = Root::sign(&keys(), world.root.next(), Vec::new(), b"", [0; 24]).unwrap();
        world.publish_root(&empty, &[world.root.hash()]).await.unwrap();
        for (minutes, copies) in [(58, 2), (4, 0)] {
            world.run(0..2, minutes).await;
            assert!(world.copies(0..2).iter().all(|&own| own == copies), "after {minutes} more minutes");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_without_a_root_expires_but_not_on_a_node_that_is_cut_off() {
    let world = World::new(&[ROOMY; 3]).await;
    let now = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
    world.stores[0].put_blocks(keys().public(), &[random_block(1)], now - 25 * 3600).unwrap();
    for (conduct, is_held) in [(Conduct::Dead, true), (Conduct::Honest, false)] {
        world.set(1..3, conduct);
        world.run(0..1, 3).await;
        assert_eq!(world.stores[0].holds(&[random_block(1).id()]).unwrap(), [is_held]);
    }
}

impl World {
    /// Has a node provide the edition, and hold these of its blocks.
    fn provide(&self, number: usize, keep: impl Fn(&BlockId) -> bool) {
        let folder = tempfile::tempdir().unwrap();
        let (mut pack, path) = (PackWriter::new(folder.path()).unwrap(), folder.path().join("pack"));
        self.blocks.0.values().filter(|block| keep(&block.id())).for_each(|block| pack.put(block.clone()).unwrap());
        pack.commit(&path).unwrap();
        let shelved = Shelved {
            root: self.root.clone(),
            runs: self.root.manifest().to_vec(),
            packs: Packs::open([path]).unwrap().into(),
        };
        self.nodes[number].server.provide([(keys().public(), Arc::new(shelved))].into());
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_is_asked_alone_until_it_lacks_lies_or_dies() {
    for fault in [None, Some(Conduct::Lying), Some(Conduct::Dead)] {
        let (world, reader) = World::published(6).await;
        world.provide(2, |_| true);
        Probe::start(&reader, &world.root, false, Vec::new()).settle().await;
        let (meter, _) = world.read(&reader, 0..40).await.unwrap();
        assert_eq!(meter.exchanges().into_iter().map(|exchange| exchange.peer).collect::<Vec<_>>(), [address(2)]);
        fault.map_or_else(|| world.provide(2, |_| false), |conduct| world.set([2], conduct));
        sleep(Duration::from_secs(60)).await;
        assert_eq!(world.read(&reader, 0..40).await.unwrap().0.rounds(), 2);
        let (meter, took) = world.read(&reader, 0..40).await.unwrap();
        assert_eq!((meter.rounds(), took), (1, RTT));
    }
}

#[tokio::test(start_paused = true)]
async fn a_mirror_that_is_read_from_puts_back_a_group_that_the_network_has_lost() {
    let world = World::new(&[ROOMY, ROOMY, 0]).await;
    world.publish_root(&world.root, &[]).await.unwrap();
    world.provide(2, |_| true);
    for store in &world.stores[..2] {
        store.clear().and_then(|()| store.put_root(&world.root, 0)).unwrap();
    }
    let reader = world.peers(600);
    newest_root(&reader, keys().public(), Edition(1), &[address(2)]).await.unwrap();
    for _ in 0..64 {
        world.read(&reader, 0..1).await.unwrap();
    }
    world.run(2..3, 1).await;
    assert_eq!(world.copies(0..2).iter().filter(|copies| **copies == 2).count(), 32);
}
