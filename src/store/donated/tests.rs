//! The donated store's promises to its operator, and to publishers.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use super::*;
use crate::root::Lineage;
use crate::store::files;
use crate::testing::{keys, random_block};

const ONE: PublicKey = PublicKey([1; 32]);
const OTHER: PublicKey = PublicKey([2; 32]);
const MIB: u64 = 1 << 20;

/// For blocks that are sent ahead of any root.
fn ahead(owner: PublicKey) -> Deposit {
    Deposit { owner, root: None, kind: UploadKind::Bulk, now: 0 }
}

fn rank(edition: u64) -> Rank {
    Rank { edition: Edition(edition), hash_bits: 0 }
}

fn blocks(seeds: std::ops::Range<u64>) -> Vec<Block> {
    seeds.map(random_block).collect()
}

fn ids(blocks: &[Block]) -> Vec<BlockId> {
    blocks.iter().map(Block::id).collect()
}

fn count_held(held: Vec<bool>) -> usize {
    held.into_iter().filter(|held| *held).count()
}

fn sweep(store: &Store, owner: PublicKey, root: Rank, listed: &[BlockId], now: u64) -> Result<Swept> {
    let (grace, lease) = (Duration::from_secs(10), Duration::from_secs(100));
    store.sweep(
        owner,
        &SweepRules { root, is_listed: &|id| listed.contains(&id), grace, lease, is_root_confirmed: true, now },
    )
}

#[test]
fn the_quota_bounds_the_disk_across_restarts_and_eviction_gives_it_back() {
    let folder = tempfile::tempdir().unwrap();
    let on_disk = || {
        files::entries(folder.path()).unwrap().iter().map(|path| path.metadata().unwrap().blocks() * 512).sum::<u64>()
    };
    let open = || Store::open(folder.path(), 8 * MIB).unwrap();
    let put = |deposit, blocks: &[Block]| -> usize {
        blocks.chunks(10).map(|blocks| count_held(open().put_blocks(deposit, blocks).unwrap())).sum()
    };
    let large = put(ahead(ONE), &blocks(0..300));
    let updates = put(Deposit { kind: UploadKind::Update, ..ahead(ONE) }, &blocks(300..350));
    let newcomer = put(ahead(OTHER), &blocks(350..400));
    assert_eq!([large, updates, newcomer], [164, 27, 27]);
    assert!(on_disk() <= 8 * MIB, "{}", on_disk());
    let store = open();
    assert_eq!(store.put_blocks(ahead(ONE), &blocks(163..165)).unwrap(), [true, false]);
    assert_eq!(store.block(random_block(1).id()).unwrap().unwrap().0, random_block(1));

    assert!(store.evict(ONE).unwrap() > (large * BLOCK_BYTES) as u64 && on_disk() < 2 * MIB);
    assert_eq!([ONE, OTHER].map(|owner| store.put_blocks(ahead(owner), &blocks(0..1)).unwrap()[0]), [false, true]);
}

#[test]
fn superseded_pieces_give_way_before_anyone_is_refused_and_the_oldest_first() {
    let store = SimulatedDisk::default().store(8 * MIB).unwrap();
    let old = blocks(0..160);
    store.put_blocks(Deposit { root: Some(rank(1)), ..ahead(ONE) }, &old).unwrap();
    sweep(&store, ONE, rank(2), &ids(&old[..100]), 1).unwrap();
    sweep(&store, ONE, rank(3), &ids(&old[..20]), 2).unwrap();
    assert_eq!(store.room_for(OTHER, UploadKind::Bulk).unwrap(), 144);
    assert_eq!(count_held(store.put_blocks(ahead(OTHER), &blocks(200..318)).unwrap()), 118);
    assert_eq!(store.holds(&ids(&old)).unwrap(), [vec![true; 100], vec![false; 60]].concat());
}

#[test]
fn a_scrub_finds_damage_which_is_never_served_and_can_be_put_right() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), 8 * MIB).unwrap();
    let blocks = blocks(0..2);
    store.put_blocks(ahead(ONE), &blocks).unwrap();
    files::open_private(&folder.path().join("slots")).unwrap().write_all_at(b"rot", 100).unwrap();
    store.scrub(1.0).unwrap();
    assert_eq!((store.holds(&ids(&blocks)).unwrap(), store.take_damaged()), (vec![false, true], [ONE].into()));
    store.put_blocks(ahead(ONE), &blocks).unwrap();
    assert_eq!(store.block(blocks[0].id()).unwrap().unwrap().0, blocks[0]);
}

#[test]
fn the_scrub_goes_on_where_it_was_after_a_restart() {
    let disk = SimulatedDisk::default();
    let mut ids = ids(&blocks(0..200));
    disk.store(64 * MIB).unwrap().put_blocks(ahead(ONE), &blocks(0..200)).unwrap();
    ids.sort();
    disk.rot(|id| id == ids[199]);
    let finds_it_in_a_day = |_: &u32| {
        let store = disk.store(64 * MIB).unwrap();
        (0..24).for_each(|_| store.scrub(1.0 / (7.0 * 24.0)).unwrap());
        !store.take_damaged().is_empty()
    };
    assert_eq!((1..=14).find(finds_it_in_a_day), Some(7));
}

#[test]
fn a_store_whose_slots_are_gone_answers_for_nothing_and_can_be_filled_again() {
    for is_running in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path(), 8 * MIB).unwrap();
        let blocks = blocks(0..40);
        store.put_blocks(ahead(ONE), &blocks).unwrap();
        fs::remove_file(folder.path().join("slots")).unwrap();
        if !is_running {
            drop(store);
            store = Store::open(folder.path(), 8 * MIB).unwrap();
        }
        assert_eq!(count_held(store.claim(ahead(ONE), &ids(&blocks)).unwrap()), 0);
        assert_eq!(store.holdings().unwrap()[0].pending_bytes, 0);
        store.put_blocks(ahead(ONE), &blocks).unwrap();
        drop(store);
        assert_eq!(count_held(Store::open(folder.path(), 8 * MIB).unwrap().holds(&ids(&blocks)).unwrap()), 40);
    }
}

#[test]
fn a_damaged_database_names_its_folder_and_the_fix_whichever_page_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.redb");
    Store::open(folder.path(), 64 * MIB).unwrap().put_blocks(ahead(ONE), &blocks(0..100)).unwrap();
    let sound = fs::read(&path).unwrap();
    let mut refusals = 0;
    for page in (0..sound.len()).step_by(4096).filter(|&page| sound[page..page + 4096] != [0; 4096]) {
        let mut damaged = sound.clone();
        damaged[page..page + 4096].fill(7);
        fs::write(&path, damaged).unwrap();
        match Store::open(folder.path(), 64 * MIB) {
            Ok(store) => assert_eq!(count_held(store.holds(&ids(&blocks(0..100))).unwrap()), 100),
            Err(error) => {
                let message = error.to_string();
                assert!(
                    message.contains(&folder.path().display().to_string()) && message.contains("delete"),
                    "{message}"
                );
                refusals += 1;
            }
        }
    }
    assert!(refusals > 3);
}

#[test]
fn a_panic_in_the_database_is_an_error_after_which_it_is_opened_again() {
    let store = SimulatedDisk::default().store(8 * MIB).unwrap();
    let outcome: Result<()> = store.database.read(|_| panic!("a page has rotted"));
    assert!(matches!(outcome, Err(crate::Error::DamagedStore { .. })));
    assert_eq!(store.put_blocks(ahead(ONE), &blocks(0..1)).unwrap(), [true]);
}

#[test]
fn only_unlisted_blocks_expire_and_never_one_that_another_index_lists() {
    let store = SimulatedDisk::default().store(1 << 30).unwrap();
    let ids = ids(&blocks(0..4));
    let held_after = |owner, listed: &[BlockId], now| {
        sweep(&store, owner, rank(1), listed, now).unwrap();
        store.holds(&ids).unwrap()
    };
    store.put_blocks(ahead(ONE), &blocks(0..4)).unwrap();
    assert_eq!(store.claim(ahead(OTHER), &[ids[3], random_block(9).id()]).unwrap(), [true, false]);
    held_after(OTHER, &ids[3..], 1);
    held_after(ONE, &ids[..2], 1);
    assert_eq!([50, 59].map(|now| held_after(ONE, &ids[..1], now)), [[true; 4]; 2]);
    assert_eq!(held_after(ONE, &ids[..1], 60), [true, false, true, true]);
    assert_eq!(held_after(ONE, &ids[..1], 100), [true, false, false, true]);
    store.evict(ONE).unwrap();
    assert_eq!(store.holds(&ids).unwrap(), [false, false, false, true]);
}

#[test]
fn pieces_for_a_root_that_has_not_come_are_not_superseded_by_an_earlier_one() {
    let store = SimulatedDisk::default().store(1 << 30).unwrap();
    store.put_blocks(Deposit { root: Some(rank(3)), ..ahead(ONE) }, &blocks(0..1)).unwrap();
    let pending_after = |root| {
        sweep(&store, ONE, root, &[], 1).unwrap();
        store.holdings().unwrap()[0].pending_bytes > 0
    };
    assert_eq!([2, 4].map(rank).map(pending_after), [true, false]);
}

#[test]
fn only_a_root_that_ranks_higher_replaces_one() {
    let store = SimulatedDisk::default().store(1 << 30).unwrap();
    let sign = |lineage, body: &[u8]| Root::sign(&keys(), lineage, Vec::new(), body, [0; 24]).unwrap();
    let first = sign(Lineage::FIRST, b"");
    let mut rivals = [b"a", b"b"].map(|body| sign(first.next(), body));
    rivals.sort_by_key(Root::rank);
    let [loser, winner] = &rivals;
    assert_eq!(
        [&first, loser, loser, &first, winner, loser].map(|root| store.put_root(root, 0).unwrap()),
        [true, true, true, false, true, false]
    );
    assert_eq!(store.root(keys().public()).unwrap().unwrap().hash(), winner.hash());
}

/// Fills a small store, supersedes most of it, and puts so much that that has to give way.
#[derive(Default)]
struct Workload {
    /// What the store has acknowledged, and not been told to give up.
    promised: BTreeSet<BlockId>,
    root: Rank,
}

impl Workload {
    fn run(&mut self, store: &Store) -> Result<()> {
        let owner = keys().public();
        let kept = blocks(0..2);
        for (edition, new) in [(1, blocks(2..12)), (2, blocks(12..22))] {
            let root = Root::sign(&keys(), Lineage::at(Edition(edition)), Vec::new(), b"", [0; 24])?;
            let deposit = Deposit { root: Some(root.rank()), kind: UploadKind::Update, ..ahead(owner) };
            for blocks in [&kept, &new] {
                assert!(!store.put_blocks(deposit, blocks)?.contains(&false));
                self.promised.extend(ids(blocks));
            }
            store.put_root(&root, 0)?;
            self.root = root.rank();
            self.promised.retain(|id| ids(&kept).contains(id));
            sweep(store, owner, root.rank(), &ids(&kept), 0)?;
        }
        Ok(())
    }

    /// Also checks that each row's block is in its slot, which is what the order of the syncs is for.
    fn assert_kept_by(&self, store: &Store) {
        assert!(store.rank(keys().public()).unwrap() >= self.root);
        assert!(self.promised.iter().all(|&id| store.block(id).unwrap().is_some()));
        store.scrub(1.0).unwrap();
        assert_eq!(store.take_damaged(), BTreeSet::new());
    }
}

/// Room for 17 blocks.
const SMALL_QUOTA: u64 = 1_750_000;

#[test]
fn a_crash_at_any_write_loses_nothing_that_was_acknowledged() {
    for steps in 0.. {
        let mut has_crashed = false;
        for loss in [0.0, 0.5, 1.0] {
            let disk = SimulatedDisk::default();
            let store = disk.store(SMALL_QUOTA).unwrap();
            let mut workload = Workload::default();
            disk.fail_after(Some(steps));
            has_crashed = workload.run(&store).is_err();
            disk.cut_power(loss, steps as u64);
            let store = disk.store(SMALL_QUOTA).unwrap();
            workload.assert_kept_by(&store);
            assert!(has_crashed || store.usage().unwrap().blocks < 22, "some have given way");
        }
        if !has_crashed {
            return assert!(steps > 50);
        }
    }
}

#[test]
fn a_store_goes_on_without_a_restart_after_any_write_has_failed() {
    for steps in 0.. {
        let disk = SimulatedDisk::default();
        let store = disk.store(SMALL_QUOTA).unwrap();
        let mut workload = Workload::default();
        disk.fail_after(Some(steps));
        let Err(error) = workload.run(&store) else { return assert!(steps > 50) };
        assert!(error.to_string().ends_with("free some space and try again"), "{error}");
        let served = ids(&blocks(0..50)).into_iter().filter_map(|id| store.block(id).unwrap()).count();
        assert_eq!(served as u64, store.usage().unwrap().blocks, "a full disk stops no reader");
        disk.fail_after(None);
        workload.assert_kept_by(&store);
        assert_eq!(store.put_blocks(ahead(OTHER), &blocks(50..51)).unwrap(), [true]);
    }
}
