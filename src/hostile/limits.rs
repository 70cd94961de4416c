//! What `docs/format.md` says that a reader refuses. The limits of trees and of messages are tried beside their code.

use futures::executor::block_on;
use parking_lot::Mutex;

use crate::block::{MemoryBlocks, SealingKey};
use crate::codec;
use crate::index::postings::{ListWriter, Lists, Posting};
use crate::index::{Blob, Card, Catalog};
use crate::log::{Log, Offset, Piece, StretchBuilder, StretchReader, pack_values};
use crate::root::{Lineage, Root};
use crate::search::{NamedIndex, Query, search};
use crate::splitfile::{Group, Listing, Manifest};
use crate::testing::{assert_refused, build, build_options, document, keys, open, sample_listing};
use crate::tree::{Page, TreeBuilder};

fn listing(depth: u8, ids: impl Iterator<Item = u8>, groups: u32) -> Listing {
    let top = Group::try_from(ids.map(|byte| crate::block::BlockId([byte; 32])).collect::<Vec<_>>()).unwrap();
    codec::decode(&codec::encode(&(depth, top, 2u32, groups)), "").unwrap()
}

fn key() -> SealingKey {
    SealingKey::new(&[0; 32])
}

#[test]
fn manifests_are_bounded() {
    let read = |listing| block_on(Manifest::read(&[listing], &MemoryBlocks::default()));
    read(listing(0, 0..18, 1 << 18)).unwrap();
    assert_refused(read(listing(0, 0..18, (1 << 18) + 1)), "too large");
    assert_refused(read(listing(4, 0..18, 1)), "too large");
    assert_refused(read(listing(1, [7; 32].into_iter(), 1 << 18)), "repeats a block");

    let sign = |runs| Root::sign(&keys(), Lineage::FIRST, vec![listing(0, 0..18, 1 << 18); runs], b"", [0; 24]);
    sign(2).unwrap();
    assert_refused(sign(3), "256 GiB");
}

#[test]
fn catalogs_are_bounded() {
    let (root, blocks) = build(&[&[document("a", "", "fox")]], &build_options(), |_| false);
    let catalog = block_on(Catalog::read(&root, &keys().index_key(), &blocks)).unwrap();
    let reread = |catalog: &Catalog, runs| {
        let root = catalog.sign(&keys(), Lineage::FIRST, vec![sample_listing(); runs], [0; 24], &Mutex::default())?;
        block_on(Catalog::read(&root, &keys().index_key(), &blocks))
    };
    reread(&catalog, 32).unwrap();
    assert_refused(reread(&catalog, 33), "too many runs");
    let mut wide = catalog;
    wide.runs[0].stretch.offsets.end = Offset(1 << 32);
    assert_refused(reread(&wide, 1), "offsets");
}

#[test]
fn a_stored_blob_is_bounded() {
    let (mut tree, mut blocks) = (TreeBuilder::new(&key(), &key()), MemoryBlocks::default());
    let page = Page { bytes: vec![0; (32 << 20) + 1], first_key: Vec::new(), last_key: Vec::new(), summary: () };
    tree.push(page, &mut blocks).unwrap();
    let blob = Blob::Stored(tree.finish(&mut blocks).unwrap().0);
    assert_refused(block_on(blob.read(&key(), &blocks)), "too large");
}

#[test]
fn what_is_inflated_is_bounded() {
    let read = |piece_bytes: usize, readers: usize| {
        let (mut log, mut blocks) = (StretchBuilder::new(&key(), &key()), MemoryBlocks::default());
        let values = pack_values(&[Piece { offset: Offset(0), passage: 0, bytes: &vec![0; piece_bytes] }]);
        let cards = [(Offset(0), Card::of(document("a", "", "")))];
        log.push(crate::log::PackedEntries::new(&cards, values)?, &mut blocks)?;
        let reader = StretchReader::<Card>::new(&log.finish(&mut blocks)?, &key())?;
        block_on(reader.passages(&vec![(Offset(0), 0..=0); readers], &key(), &blocks))
    };
    read(65_000, 10).unwrap();
    assert_refused(read(66_000, 1), "inflates too far");
    assert_refused(read(65_000, 100_000), "512 MiB");

    let (mut log, blocks) = (Log::default(), MemoryBlocks::default());
    let large = [(Card::of(document(&"a".repeat(32 << 10), "", "")), "")];
    assert_refused(block_on(log.append(large, &key(), &key(), &blocks, &mut blocks.clone())), "32 KiB");
}

#[test]
fn the_matches_of_a_term_are_bounded() {
    let mut writer = ListWriter::default();
    (0..=1 << 24).for_each(|doc| writer.push(Posting { doc, frequency: 1, ..Posting::default() }, []));
    writer.close_chunk();
    assert_refused(Lists { postings: vec![&writer.postings], positions: Vec::new() }.postings(None), "16 million");
}

#[test]
fn a_card_is_bounded() {
    let card = |tags| codec::encode(&Card { tags: vec![String::new(); tags], ..Card::of(document("a", "", "")) });
    codec::decode::<Card>(&card(256), "a card").unwrap();
    assert_refused(codec::decode::<Card>(&card(257), "a card"), "a card");
}

#[test]
fn the_runs_of_one_search_share_a_budget() {
    let (root, mut blocks) = build(&[&[document("a", "", "fox")]], &build_options(), |_| false);
    let mut catalog = block_on(Catalog::read(&root, &keys().index_key(), &blocks)).unwrap();
    let mut tree = TreeBuilder::new(&keys().index_key().for_blocks(), &keys().index_key().for_blocks());
    let record = [&[0, 1, b'z', 0][..], &vec![0; 40 << 20]].concat();
    tree.push(Page { bytes: record, first_key: Vec::new(), last_key: Vec::new(), summary: () }, &mut blocks).unwrap();
    catalog.runs[0].segment = tree.finish(&mut blocks).unwrap().0;
    catalog.runs[0].stretch.offsets.end = Offset(0);
    catalog.runs = vec![catalog.runs[0].clone(); 28];
    let blocks = Mutex::new(blocks);
    let root = catalog.sign(&keys(), Lineage::FIRST, vec![sample_listing(); 28], [0; 24], &blocks).unwrap();
    let index = NamedIndex { name: String::new(), snapshot: open((root, blocks.into_inner())) };
    let mut results = block_on(search(&[index], &Query::parse("fox").unwrap(), 10));
    assert_refused(results.failures.pop().map_or(Ok(()), |failure| Err(failure.error)), "1 GiB");
}
