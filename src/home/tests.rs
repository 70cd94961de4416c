//! What must hold of a home's files through crashes and purges.

use std::fs;
use std::path::Path;

use futures::executor::block_on;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::*;
use crate::block::Slice;
use crate::index::{CardPredicate, Catalog, RunReader};
use crate::log::{Direction, Filter};
use crate::splitfile::Manifest;
use crate::store::faults::crash_after;
use crate::tree::read_pages;

fn write_source(folder: &Path, documents: &[(String, String)]) -> Update {
    let line = |(url, body): &(String, String)| {
        format!("{}\n", json!({"url": url, "title": url, "body": body, "tags": [url]}))
    };
    fs::write(folder.join("pages.jsonl"), documents.iter().map(line).collect::<String>()).unwrap();
    Update { sources: vec![folder.join("pages.jsonl").display().to_string()], ..Update::default() }
}

fn index_in(home: &Path) -> LocalIndex {
    Home::open(home).unwrap().index(&"docs".parse().unwrap())
}

/// Every document, sorted, after a check that every block of the edition is there and sound.
fn contents(index: &LocalIndex) -> Vec<(String, String)> {
    if !index.exists() {
        return Vec::new();
    }
    let (root, blocks) = index.edition().unwrap();
    for group in block_on(Manifest::read(root.manifest(), &*blocks)).unwrap().groups {
        block_on(blocks.read_all(&group.ids().iter().copied().map(Slice::whole).collect::<Vec<_>>())).unwrap();
    }
    let (snapshot, everything) = (block_on(index.snapshot()).unwrap(), Filter::<CardPredicate>::All(Vec::new()));
    let log = snapshot.log();
    let documents = log.keys(&everything, Direction::Forward).and_then(|(offset, _)| snapshot.document(offset));
    let mut documents: Vec<_> =
        block_on(documents.map(|found| found.unwrap().map(|it| (it.card.url, it.text)).unwrap()).collect());
    documents.sort();
    documents
}

#[test]
fn a_crash_at_any_write_leaves_the_old_edition_or_the_new_and_the_next_run_finishes() {
    let documents = |version: &str| {
        (0..4).map(|n| (format!("page{n}"), if n < 2 { version } else { "same" }.to_owned())).collect::<Vec<_>>()
    };
    // The second update deletes half of a run, and so merges too.
    for (old, new) in [(Vec::new(), documents("first")), (documents("first"), documents("second"))] {
        let mut outcomes = std::collections::BTreeSet::new();
        for (steps, losses) in (0..).flat_map(|steps| [0, 1, 2, u32::MAX].map(|losses| (steps, losses))) {
            let folder = tempfile::tempdir().unwrap();
            let (home, mut acknowledged) = (folder.path().join("home"), false);
            let index = index_in(&home);
            if !old.is_empty() {
                index.update(&write_source(folder.path(), &old), &()).unwrap();
            }
            let update = write_source(folder.path(), &new);
            let crashed = crash_after(&home, steps, losses, || acknowledged = index.update(&update, &()).is_ok());
            let found = contents(&index);
            assert!(found == new || (found == old && !acknowledged), "after {steps} steps: {found:?}");
            outcomes.insert((crashed, found == new));
            index.update(&update, &()).unwrap();
            assert_eq!(contents(&index), new);
            assert_eq!(files::entries(&index.runs().0).unwrap().len(), index.edition().unwrap().0.manifest().len() + 1);
            if !crashed && losses == u32::MAX {
                break;
            }
        }
        assert_eq!(outcomes, [(false, true), (true, false), (true, true)].into());
    }
}

/// All that the holder of every key can read in an edition: its catalog, notes, nodes and leaves, inflated.
fn plaintext(index: &LocalIndex) -> Vec<u8> {
    let ((root, blocks), keys) = (index.edition().unwrap(), index.keys().unwrap());
    let (index_key, mut all) = (keys.index_key().for_blocks(), root.body(&keys.index_key()).unwrap());
    let catalog = block_on(Catalog::read(&root, &keys.index_key(), &*blocks)).unwrap();
    all.extend(keys.open_notes(&block_on(catalog.notes.read(&index_key, &*blocks)).unwrap()).unwrap());
    let manifest = block_on(Manifest::read(root.manifest(), &*blocks)).unwrap();
    let mut unread: Vec<_> = manifest.groups.iter().flat_map(|group| group.data()).copied().collect();
    for reader in catalog.runs.into_iter().map(|run| RunReader::new(run, &index_key).unwrap()) {
        for (number, tree) in reader.trees().into_iter().enumerate() {
            for depth in 0..=tree.height() {
                let key = if number == 2 && depth == tree.height() { keys.text_key() } else { index_key.clone() };
                let pages = block_on(tree.level(depth, &*blocks)).unwrap();
                unread.retain(|id| !pages.iter().flat_map(|page| page.blocks()).any(|read| read == *id));
                block_on(read_pages(&pages, &key, &*blocks))
                    .unwrap()
                    .into_iter()
                    .for_each(|page| all.extend(zstd::decode_all(&page[..]).unwrap_or(page)));
            }
        }
    }
    assert_eq!(unread, [], "the edition has data blocks that nothing refers to");
    all
}

#[test]
fn a_purge_leaves_no_trace_in_any_block_and_moves_no_other_document() {
    let folder = tempfile::tempdir().unwrap();
    let index = index_in(&folder.path().join("home"));
    let mut documents: Vec<_> = (10..60).map(|n| (format!("page{n}"), "plain words ".repeat(900) + "end")).collect();
    // An earlier version lies deleted in the first run, and one of the words is common enough to be a stop word.
    for version in ["quokka ".repeat(1500), "zebroid".to_owned()] {
        documents[20] = ("xylophone".to_owned(), version.clone());
        documents[21].1 += &version.len().to_string();
        index.update(&write_source(folder.path(), &documents), &()).unwrap();
    }
    let traces = || {
        let all = plaintext(&index);
        ["quokka", "zebroid", "xylophon"].map(|word| all.windows(word.len()).any(|bytes| bytes == word.as_bytes()))
    };
    let offsets = || {
        ["page10", "page31", "page59"]
            .map(|url| block_on(block_on(index.snapshot()).unwrap().find(url)).unwrap().unwrap())
    };
    let (selection, before) = (Selection { urls: ["xylophone".to_owned()].into(), filter: None }, offsets());
    index.remove(&selection, false).unwrap();
    assert_eq!(traces(), [true; 3]);
    index.remove(&selection, true).unwrap();
    assert_eq!((traces(), offsets()), ([false; 3], before));
    documents.remove(20);
    assert!(contents(&index) == documents);
}

#[test]
fn a_second_update_is_refused_while_one_runs() {
    let folder = tempfile::tempdir().unwrap();
    let (index, update) =
        (index_in(&folder.path().join("home")), write_source(folder.path(), &[("a".to_owned(), "fox".to_owned())]));
    let lock = index.lock_for("update").unwrap();
    assert!(index.update(&update, &()).unwrap_err().to_string().contains("another command is running to update docs"));
    drop(lock);
    assert_eq!(index.update(&update, &()).unwrap().documents, 1);
}

#[test]
fn an_index_of_a_newer_format_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (index, update) =
        (index_in(&folder.path().join("home")), write_source(folder.path(), &[("a".to_owned(), "fox".to_owned())]));
    index.update(&update, &()).unwrap();
    let mut newer = b"spinney\0\x09 whatever comes next".to_vec();
    newer.extend(xxhash_rust::xxh3::xxh3_64(&newer).to_le_bytes());
    fs::write(index.folder.join("root"), &newer).unwrap();
    let before = files::entries(&index.runs().0).unwrap();
    for error in [
        index.update(&update, &()).err(),
        index.remove(&Selection::default(), true).err(),
        block_on(index.snapshot()).err(),
    ] {
        assert!(error.unwrap().to_string().ends_with("upgrade spinney"));
    }
    assert_eq!(
        (files::entries(&index.runs().0).unwrap(), fs::read(index.folder.join("root")).unwrap()),
        (before, newer)
    );
}

#[test]
fn an_index_from_before_the_screening_is_not_sent_until_an_update_has_purged_its_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let index = index_in(&folder.path().join("home"));
    let site = folder.path().join("site");
    fs::create_dir(&site).unwrap();
    for name in ["a.txt", "prod.env"] {
        fs::write(site.join(name), name).unwrap();
    }
    let options = spinney_spider::Options { allow: vec!["*.env".to_owned()], ..Default::default() };
    index.update(&Update { sources: vec![site.display().to_string()], options, ..Update::default() }, &()).unwrap();
    index.refuse_unreviewed_secrets().unwrap();

    let head = index.head().unwrap().unwrap();
    let mut ledger = index.ledger_with_register(&head).unwrap();
    ledger.sources[0].spec = ledger.sources[0].spec.with_options(Default::default()).unwrap();
    ledger.screening_version = 0;
    index.save(head.root, &mut ledger).unwrap();
    crate::testing::assert_refused(index.refuse_unreviewed_secrets(), "`spinney index docs`");
    assert_eq!(index.update(&Update::default(), &()).unwrap().purged, 1);
    index.refuse_unreviewed_secrets().unwrap();
}
