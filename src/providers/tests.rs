//! Real routers on the simulated wires of `net`'s tests, in virtual time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::advertisement::{Advertisement, Announcement, Change, Delegation, Position, Question};
use super::signed::Signed;
use super::table::{Changes, Record};
use super::walk::Walk;
use super::*;
use crate::address::Address;
use crate::block::{BlockId, BlockSink};
use crate::codec;
use crate::net::simulated::Conduct;
use crate::net::tests::{World, address, id, key};
use crate::net::{Purpose, Service, Topic};
use crate::root::{Lineage, Root};
use crate::splitfile::{Listing, RunId, RunWriter};
use crate::store::{PackWriter, Packs, Shelved};
use crate::testing::{keys, random_block};

const SETTLE: Duration = Duration::from_secs(30);

struct Running {
    router: Arc<Router>,
    _task: AbortOnDropHandle<()>,
}

struct Lab {
    world: World,
    folder: TempDir,
}

fn provider(number: usize) -> Provider {
    Provider { id: id(number), addresses: vec![address(number)], gateway: None }
}

impl Lab {
    async fn new(nodes: usize) -> Self {
        Self { world: World::new(&vec![0; nodes]).await, folder: tempfile::tempdir().unwrap() }
    }

    async fn start(&self, number: usize, policy: Option<IndexerPolicy>) -> Running {
        let (node, path) = (&self.world.nodes[number].participant, self.folder.path().join(number.to_string()));
        node.server.change_greeter(|greeter| greeter.listening.as_mut().unwrap().indexes = policy.is_some());
        node.greet_all().await.unwrap();
        let (chain, indexer) =
            (Chain::open(key(number), path.join("chain")), policy.map(|it| (Table::open(&path).unwrap(), it)));
        let router = Router::new(node.server.clone(), node.transport_for(Purpose::Routing), chain, indexer).unwrap();
        let own = router.clone();
        Running { router, _task: AbortOnDropHandle::new(tokio::spawn(async move { own.run().await })) }
    }

    /// A run of 20 blocks, so that its listing has a level that must be fetched.
    fn run(&self, seed: u64) -> Listing {
        let mut run = RunWriter::new(PackWriter::new(self.folder.path()).unwrap());
        (0..20).for_each(|block| run.put(random_block(100 * seed + block)).unwrap());
        let (listing, pack) = run.finish().unwrap();
        pack.commit(&self.folder.path().join(listing.id().to_string())).map(|()| listing).unwrap()
    }

    fn shelve(&self, number: usize, runs: &[&Listing]) {
        let runs: Vec<_> = runs.iter().copied().cloned().collect();
        let packs = Packs::open(runs.iter().map(|run| self.folder.path().join(run.id().to_string()))).unwrap().into();
        let root = Root::sign(&keys(), Lineage::FIRST, runs.clone(), b"", [0; 24]).unwrap();
        self.world.nodes[number]
            .participant
            .server
            .provide(BTreeMap::from([(root.publisher(), Arc::new(Shelved { root, runs, packs }))]));
    }

    async fn provide(&self, number: usize, running: &Running, runs: &[&Listing]) {
        self.shelve(number, runs);
        running.router.advertise(provider(number));
        sleep(SETTLE).await;
    }

    fn requests(&self, number: usize) -> u64 {
        self.world.nodes[number]
            .participant
            .traffic()
            .iter()
            .find(|flow| flow.purpose == Purpose::Routing)
            .unwrap()
            .requests
    }
}

impl Running {
    /// Who provides the last block of the run with this seed.
    async fn find(&self, seed: u64) -> Vec<Provider> {
        self.router.find(vec![random_block(100 * seed + 19).id()], 10).await.unwrap().concat()
    }

    async fn hashes(&self) -> u64 {
        self.router.usage().await.unwrap().unwrap().hashes
    }
}

#[tokio::test(start_paused = true)]
async fn an_indexer_follows_additions_metadata_removals_and_snapshots() {
    let lab = Lab::new(3).await;
    let (indexer, mirror, [a, b]) =
        (lab.start(0, Some(IndexerPolicy::default())).await, lab.start(1, None).await, [lab.run(1), lab.run(2)]);
    lab.provide(1, &mirror, &[&a, &b]).await;
    assert_eq!(
        (indexer.find(1).await, indexer.find(3).await, indexer.hashes().await),
        (vec![provider(1)], vec![], a.blocks() + b.blocks())
    );

    let (announcement, before) = (mirror.router.announcements().borrow().clone().unwrap(), lab.requests(1));
    indexer.router.hear(announcement.clone(), &"").unwrap();
    sleep(SETTLE).await;
    assert_eq!(lab.requests(1), before, "a repeat costs nothing");

    let with_gateway = Provider { gateway: Some(Gateway::Https("example.org:443".parse().unwrap())), ..provider(1) };
    let asked = lab.requests(0);
    mirror.router.advertise(with_gateway.clone());
    sleep(SETTLE).await;
    assert_eq!(
        (indexer.find(2).await, lab.requests(0) - asked),
        (vec![with_gateway], 2),
        "no entries are fetched again"
    );
    assert!(matches!(indexer.router.hear(announcement, &""), Err(Refusal::Replayed { .. })));

    lab.provide(1, &mirror, &[&b]).await;
    assert_eq!((indexer.find(1).await, indexer.hashes().await), (vec![], b.blocks()));

    // The chain is cut back to a snapshot many times while nobody follows it.
    for runs in [&[&a][..], &[&b], &[&a, &b]].into_iter().cycle().take(199) {
        lab.shelve(1, runs);
        mirror.router.advertise(provider(1));
    }
    let everything = Question::Advertisements { after: 0, before: u64::MAX };
    let (_, chain): (_, Vec<Bytes>) =
        lab.world.peers().call(&address(1), Topic::Routing, &everything, 1).await.unwrap();
    sleep(SETTLE).await;
    assert!(
        chain.len() < 100 && indexer.find(1).await.len() == 1 && indexer.find(2).await.is_empty(),
        "{}",
        chain.len()
    );
}

#[tokio::test(start_paused = true)]
async fn indexers_learn_from_each_other_split_the_publishers_and_are_all_asked() {
    let lab = Lab::new(8).await;
    let (first, run, mut mirrors) = (lab.start(0, Some(IndexerPolicy::default())).await, lab.run(1), Vec::new());
    for number in 3..8 {
        mirrors.push(lab.start(number, None).await);
        lab.provide(number, &mirrors[number - 3], &[&run]).await;
    }
    // They answer, and announce no more.
    let _routers: Vec<_> = mirrors.into_iter().map(|mirror| mirror.router).collect();
    let half = |shard: &str| Some(IndexerPolicy { shard: shard.parse().unwrap(), ..IndexerPolicy::default() });
    let halves = [lab.start(1, half("1/2")).await, lab.start(2, half("2/2")).await];
    sleep(SETTLE).await;
    let shares = [halves[0].find(1).await.len(), halves[1].find(1).await.len()];
    assert!(first.find(1).await.len() == 5 && shares[0] + shares[1] == 5 && !shares.contains(&0), "{shares:?}");

    lab.world.set([0], Conduct::Dead);
    let reader = lab.world.peers();
    crate::net::list_members(&reader, keys().public(), &[address(1)]).await;
    assert_eq!(find(&reader, &[run.first_block()]).await.unwrap().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn an_announcement_is_relayed_once_and_only_a_members_is_taken() {
    let lab = Lab::new(3).await;
    let (indexer, _relay, run) =
        (lab.start(0, Some(IndexerPolicy::default())).await, lab.start(1, None).await, lab.run(1));
    let Running { router: mirror, _task: task } = lab.start(2, None).await;
    drop(task);
    lab.shelve(2, &[&run]);
    mirror.advertise(provider(2));
    let question =
        Question::Announce { announcement: mirror.announcements().borrow().clone().unwrap(), may_relay: true };
    for _ in 0..3 {
        lab.world.peers().call::<()>(&address(1), Topic::Routing, &question, 1).await.unwrap();
    }
    sleep(SETTLE).await;
    assert_eq!((indexer.find(1).await, lab.requests(1)), (vec![provider(2)], 3 + 1));
    let strangers = Signed::new(&key(9), Announcement { number: 1, addresses: vec![address(9)], proof: [0; 32] });
    assert_eq!(indexer.router.hear(strangers.bytes, &""), Err(Refusal::NotAMember));
}

#[tokio::test(start_paused = true)]
async fn lists_quotas_and_expiry_hold() {
    let lab = Lab::new(3).await;
    let ([a, b], expiry) = ([lab.run(1), lab.run(2)], Duration::from_secs(3600));
    let policy = IndexerPolicy { deny: vec![id(2)], quota_hashes: a.blocks() + 1, expiry, ..IndexerPolicy::default() };
    let (indexer, mirror, denied) =
        (lab.start(0, Some(policy)).await, lab.start(1, None).await, lab.start(2, None).await);
    lab.provide(2, &denied, &[&a]).await;
    lab.provide(1, &mirror, &[&a]).await;
    lab.provide(1, &mirror, &[&a, &b]).await;
    assert_eq!((indexer.find(1).await, indexer.find(2).await), (vec![provider(1)], vec![]));
    sleep(2 * expiry).await;
    assert_eq!(indexer.find(1).await.len(), 1, "one that answers does not expire");
    drop(mirror);
    sleep(expiry / 2).await;
    assert_eq!(indexer.find(1).await.len(), 1);
    sleep(expiry).await;
    assert_eq!((indexer.find(1).await, indexer.hashes().await), (vec![], 0));
}

/// Gives the same advertisements whatever is asked.
#[derive(Default)]
struct Scripted(Mutex<Vec<Bytes>>);

#[async_trait]
impl Service for Scripted {
    async fn answer(&self, _: &Address, _: Bytes) -> Option<Vec<u8>> {
        Some(codec::encode(&*self.0.lock()))
    }
}

fn advertisement(number: u64, previous: Option<&Signed<Advertisement>>, change: Change) -> Advertisement {
    Advertisement { number, previous: previous.map(Signed::digest), provider: provider(1), delegation: None, change }
}

fn put(run: &Listing) -> Change {
    Change::Put { context: run.id(), entries: Some(run.clone()) }
}

impl Lab {
    /// Has node 1 serve these advertisements, the newest first, and announce them.
    async fn serve(&self, script: &Scripted, indexer: &Running, number: u64, advertisements: &[&Bytes]) {
        *script.0.lock() = advertisements.iter().copied().cloned().collect();
        let announcement = Announcement {
            number,
            addresses: vec![address(1)],
            proof: self.world.nodes[1].participant.server.greeter().proof(),
        };
        indexer.router.hear(Signed::new(&key(1), announcement).bytes, &"").unwrap();
        sleep(SETTLE).await;
    }

    fn script(&self) -> Arc<Scripted> {
        let script = Arc::<Scripted>::default();
        self.world.nodes[1].participant.server.offer(Topic::Routing, Arc::downgrade(&script) as _);
        script
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_advertisement_is_refused_for_its_reason_and_changes_nothing() {
    let lab = Lab::new(3).await;
    let (indexer, script, [a, b]) =
        (lab.start(0, Some(IndexerPolicy::default())).await, lab.script(), [lab.run(1), lab.run(2)]);
    let sign = |advertisement| Signed::new(&key(1), advertisement);
    let first = sign(advertisement(10, None, put(&a)));
    lab.shelve(1, &[&a, &b]);
    lab.serve(&script, &indexer, 10, &[&first.bytes]).await;

    let removal = || advertisement(11, Some(&first), Change::Remove(a.id()));
    let (sound, mut altered) = (sign(removal()), sign(removal()).bytes.to_vec());
    altered[60] ^= 1;
    let delegated = |signer, until| {
        let delegation = Some(Signed::new(&key(signer), Delegation { publisher: id(1), until }).bytes);
        sign(Advertisement { provider: provider(7), delegation, change: put(&b), ..removal() }).bytes
    };
    let adrift = sign(advertisement(13, Some(&sound), put(&b))).bytes;
    let cases = [
        (vec![altered.into()], Refusal::Forged),
        (vec![Signed::new(&key(2), removal()).bytes], Refusal::Forged),
        (vec![Bytes::from_static(b"nonsense")], Refusal::Malformed),
        (vec![first.bytes.clone()], Refusal::Replayed { found: 10, known: 10 }),
        (vec![adrift.clone(), adrift], Refusal::BrokenChain),
        (vec![sign(advertisement(11, Some(&sound), put(&b))).bytes, sound.bytes.clone()], Refusal::BrokenChain),
        (
            vec![sign(advertisement(11, None, Change::Snapshot(vec![b.id(); 20_000]))).bytes],
            Refusal::Oversized("its size in bytes", 256 << 10),
        ),
        (vec![sign(Advertisement { provider: provider(7), ..removal() }).bytes], Refusal::NotDelegated),
        (vec![delegated(1, u64::MAX)], Refusal::NotDelegated),
        (vec![delegated(7, 5)], Refusal::NotDelegated),
    ];
    let (peers, known) = (lab.world.peers(), Some(Position { number: 10, digest: first.digest() }));
    for ((advertisements, reason), number) in cases.into_iter().zip(20..) {
        lab.serve(&script, &indexer, number, &advertisements.iter().collect::<Vec<_>>()).await;
        assert_eq!(
            Walk { peers: &peers, publisher: id(1), known, now: 6 }.run(&[address(1)]).await.err(),
            Some(reason)
        );
        assert_eq!((indexer.find(1).await, indexer.hashes().await), (vec![provider(1)], a.blocks()));
    }

    let other = lab.start(2, None).await;
    lab.provide(2, &other, &[&b]).await;
    assert_eq!(indexer.find(2).await, [provider(2)], "a broken chain holds up no other");
    lab.serve(&script, &indexer, 50, &[&delegated(7, u64::MAX)]).await;
    assert_eq!(indexer.find(2).await, [provider(2), provider(7)]);
}

#[tokio::test(start_paused = true)]
async fn an_indexer_that_restarts_goes_on_from_where_it_was_without_a_gap() {
    let lab = Lab::new(2).await;
    let (indexer, script, runs) =
        (lab.start(0, Some(IndexerPolicy::default())).await, lab.script(), [1, 2, 3].map(|seed| lab.run(seed)));
    let first = Signed::new(&key(1), advertisement(1, None, put(&runs[0])));
    let second = Signed::new(&key(1), advertisement(2, Some(&first), put(&runs[1])));
    // It adds entries to a context that has some.
    let third = Signed::new(
        &key(1),
        advertisement(3, Some(&second), Change::Put { context: runs[0].id(), entries: Some(runs[2].clone()) }),
    );
    lab.shelve(1, &[&runs[0], &runs[2]]);
    lab.serve(&script, &indexer, 3, &[&third.bytes, &second.bytes, &first.bytes]).await;
    assert_eq!(indexer.hashes().await, runs[0].blocks(), "nothing after the missing entries is applied");

    drop(indexer);
    sleep(SETTLE).await;
    lab.shelve(1, &[&runs[1], &runs[2]]);
    let indexer = lab.start(0, Some(IndexerPolicy::default())).await;
    sleep(SETTLE).await;
    assert_eq!(
        [indexer.find(1).await, indexer.find(2).await, indexer.find(3).await],
        [(); 3].map(|()| vec![provider(1)])
    );
}

#[test]
fn a_removed_contexts_rows_are_swept_before_its_key_is_used_again() {
    let folder = tempfile::tempdir().unwrap();
    let ids =
        |context: u8| (0..500u32).map(move |number| BlockId::of(&[&[context][..], &number.to_le_bytes()].concat()));
    let apply = |table: &Table, put: u8, removed: &[u8]| {
        let record = Record { provider: provider(put.into()), until: None, listings: Vec::new(), hashes: 500 };
        let (put, removed) = (
            [(RunId([put; 16]), (record, ids(put).collect()))].into(),
            removed.iter().map(|&it| RunId([it; 16])).collect(),
        );
        table.apply(id(1), &Changes { put, removed }, &Default::default()).unwrap();
    };
    for (context, tidies) in [(1, false), (2, false), (3, true), (4, false), (5, true)] {
        // Each opening starts from the lowest key again.
        let table = Table::open(folder.path()).unwrap();
        apply(&table, context, &[context - 1]);
        if tidies {
            table.tidy().unwrap();
        }
        assert!((1..context).flat_map(ids).all(|id| table.find(id, 9, 0).unwrap().is_empty()));
        assert!(ids(context).all(|id| table.find(id, 9, 0).unwrap() == [provider(context.into())]));
        assert_eq!(table.counts().unwrap(), (500, 1));
    }
}
