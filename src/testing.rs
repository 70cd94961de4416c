//! What the unit tests and the fuzzers share.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking, in its helpers too")]

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use spinney_spider::Document;

use crate::block::{BLOCK_BYTES, Block, BlockId, MemoryBlocks};
use crate::index::{Blob, BuildOptions, Catalog, RunBuilder, Timestamp};
use crate::log::Offset;
use crate::root::{PublisherKeys, Root, Seed};
use crate::splitfile::{Group, Listing, RunWriter};
use crate::text::Analyser;

/// Property tests try the same cases on every run.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7467),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}

#[cfg(test)]
#[track_caller]
pub fn assert_refused<T>(outcome: crate::Result<T>, says: &str) {
    let error = outcome.err().map(|error| error.to_string());
    assert!(error.as_ref().is_some_and(|error| error.contains(says)), "{error:?}");
}

pub fn random_bytes(seed: u64, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

pub fn random_block(seed: u64) -> Block {
    Block::new(random_bytes(seed, BLOCK_BYTES).into()).unwrap()
}

/// One group, whose ids are made up.
pub fn sample_listing() -> Listing {
    let mut run = RunWriter::new(MemoryBlocks::default());
    run.list(Group::try_from((0..18).map(|byte| BlockId([byte; 32])).collect::<Vec<_>>()).unwrap()).unwrap();
    run.finish().unwrap().0
}

pub fn keys() -> PublisherKeys {
    Seed([7; 32]).keys_for("test")
}

pub fn build_options() -> BuildOptions {
    BuildOptions::new(Analyser::default(), std::env::temp_dir())
}

/// An index in memory with a run for each list. Offsets count all the documents, and `deleted` chooses among them.
pub fn build(runs: &[&[Document]], options: &BuildOptions, deleted: impl Fn(Offset) -> bool) -> (Root, MemoryBlocks) {
    let mut catalog = Catalog {
        name: String::new(),
        analyser: options.analyser.id(),
        time: Timestamp(0),
        next_offset: Offset(0),
        first_unconfirmed: Offset(u64::MAX),
        runs: Vec::new(),
        retired: false,
        notes: Blob::Inline(Vec::new().into()),
        notes_version: 1,
    };
    let (mut blocks, mut manifest) = (MemoryBlocks::default(), Vec::new());
    for &documents in runs {
        let mut builder = RunBuilder::new(&keys(), options.clone(), blocks);
        for document in documents {
            builder.add(catalog.next_offset, document.clone()).unwrap();
            catalog.next_offset.0 += 1;
        }
        let (mut run, listing, sink) = builder.finish().unwrap().unwrap();
        run.deleted = (0..run.documents).filter(|&doc| deleted(run.offset_of(doc))).collect();
        catalog.runs.push(run);
        manifest.push(listing);
        blocks = sink;
    }
    let blocks = Mutex::new(blocks);
    (catalog.sign(&keys(), crate::root::Lineage::FIRST, manifest, [0; 24], &blocks).unwrap(), blocks.into_inner())
}

#[cfg(test)]
pub fn open((root, blocks): (Root, MemoryBlocks)) -> crate::index::Snapshot {
    let (access, source) = (keys().access(), std::sync::Arc::new(blocks));
    futures::executor::block_on(crate::index::Snapshot::open(root, &access, source)).unwrap()
}

pub fn document(url: &str, title: &str, body: &str) -> Document {
    Document { url: url.to_owned(), title: title.to_owned(), body: body.to_owned(), ..Document::default() }
}
