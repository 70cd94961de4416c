//! Random adds, edits and removals through the library, against a plain map. They bring about merges on their own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use futures::executor::block_on;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use spinney::internals::{NamedIndex, search};
use spinney::{Home, Query, Update};

#[test]
fn an_index_agrees_with_a_map_through_many_editions() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(3));
    let (source, index) = (
        folder.path().join("pages.jsonl"),
        Home::open(folder.path().join("home")).unwrap().index(&"docs".parse().unwrap()),
    );
    let update = Update { sources: vec![source.display().to_string()], allow_empty: true, ..Update::default() };
    let (mut model, mut offsets, mut most_runs) = (BTreeMap::new(), BTreeMap::new(), 0);
    for step in 0..60 {
        for _ in 0..if step % 20 == 0 { 80 } else { rng.random_range(1..4) } {
            let (url, words) =
                (format!("{}", rng.random_range(0..150)), if rng.random_ratio(1, 30) { 9000 } else { 12 });
            let body: Vec<_> = (0..words).map(|_| format!("w{}", rng.random_range(0..40))).collect();
            offsets.remove(&url);
            if rng.random_ratio(1, 4) {
                model.remove(&url)
            } else {
                model.insert(url, body.join(" "))
            };
        }
        fs::write(
            &source,
            model.iter().map(|(url, body)| format!("{}\n", json!({"url": url, "body": body}))).collect::<String>(),
        )
        .unwrap();
        assert_eq!(index.update(&update, &()).unwrap().documents, model.len() as u64);

        let (snapshot, word) = (block_on(index.snapshot()).unwrap(), format!("w{}", step % 40));
        most_runs = most_runs.max(snapshot.root().manifest().len());
        let indexes = [NamedIndex { name: String::new(), snapshot }];
        let hits = block_on(search(&indexes, &Query::parse(&word).unwrap(), 200)).hits;
        let expected: BTreeSet<_> =
            model.iter().filter(|(_, body)| body.split(' ').any(|own| own == word)).map(|(url, _)| url).collect();
        assert_eq!(
            (hits.iter().map(|hit| &hit.url).collect::<BTreeSet<_>>(), hits.len()),
            (expected.clone(), expected.len())
        );
        for hit in hits {
            assert_eq!(*offsets.entry(hit.url.clone()).or_insert(hit.offset), hit.offset, "a merge moves no document");
            assert_eq!(block_on(indexes[0].snapshot.document(hit.offset)).unwrap().unwrap().text, model[&hit.url]);
        }
    }
    assert_eq!(most_runs, 8);
    assert!(fs::read_dir(folder.path().join("home/indexes/docs/runs")).unwrap().count() <= 9);
}
