//! The tip, through the same steps as the editor takes.

use std::sync::Arc;

use futures::TryStreamExt;
use futures::executor::block_on;
use spinney_spider::{Coverage, Cursor, Item, Lag, Scanned};

use super::batch::{Batch, Items};
use super::job::absorb;
use crate::home::{Draft, Home, LocalIndex, Selection, Update, UpdateReport};
use crate::index::{CardPredicate, Standing};
use crate::log::{Direction, Filter};
use crate::search::{NamedIndex, Query, search};
use crate::testing::document;

struct Bench {
    _folder: tempfile::TempDir,
    index: LocalIndex,
}

impl Bench {
    /// An index of `a` and `b`, whose source is never read again.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (index, source) = (
            Home::open(folder.path().join("home")).unwrap().index(&"docs".parse().unwrap()),
            folder.path().join("a.jsonl"),
        );
        std::fs::write(&source, "{\"url\": \"a\", \"body\": \"fox\"}\n{\"url\": \"b\", \"body\": \"fox\"}").unwrap();
        index.update(&Update { sources: vec![source.display().to_string()], ..Update::default() }, &()).unwrap();
        Self { _folder: folder, index }
    }

    /// Commits one step. Its confirmed documents go into the tip or into the log.
    fn step(&self, confirmed: &[&str], unconfirmed: &[&str], into_tip: bool) {
        let base = Draft::new(&self.index, None).unwrap();
        let (mut items, text) = (Items::new(&self.index.runs().0), format!("fox {}", "den ".repeat(150_000)));
        confirmed.iter().for_each(|url| items.push(Item::Document(document(url, "", &text))).unwrap());
        unconfirmed.iter().for_each(|url| items.push(Item::Unconfirmed(document(url, "", "fox"))).unwrap());
        items.close().unwrap();
        let scanned = Some(Scanned {
            cursor: Cursor(vec![9]),
            coverage: Coverage::Additions,
            lag: Lag::default(),
            tip_lifetime: None,
        });
        let batch = Batch { source: base.ledger.sources[0].id, generation: 0, items, scanned, _room: None };
        let mut draft = absorb(&base, vec![Arc::new(batch)], false, &()).unwrap().draft;
        draft.mark_deleted();
        draft.commit(if into_tip { base.next_offset } else { draft.next_offset }, UpdateReport::default()).unwrap();
    }

    /// The edition, its hits with a mark for those of the tip, and its log.
    fn state(&self) -> String {
        let snapshot = block_on(self.index.snapshot()).unwrap();
        let (log, everything) = (snapshot.log(), Filter::<CardPredicate>::All(Vec::new()));
        let log: Vec<_> = block_on(
            log.keys(&everything, Direction::Forward)
                .map_ok(|(offset, card)| format!("{offset}{}", card.url))
                .try_collect(),
        )
        .unwrap();
        let results = block_on(search(
            &[NamedIndex { name: String::new(), snapshot: snapshot.clone() }],
            &Query::parse("fox").unwrap(),
            10,
        ));
        let mark = |standing| match standing {
            Standing::Logged => "",
            Standing::Fresh => "+",
            Standing::Unconfirmed => "?",
        };
        let mut hits: Vec<_> = results.hits.iter().map(|hit| format!("{}{}", hit.url, mark(hit.standing))).collect();
        hits.sort();
        assert_eq!((results.total, snapshot.documents()), (hits.len() as u64, hits.len() as u64));
        format!("{}: {} | {}", snapshot.edition(), hits.join(" "), log.join(" "))
    }
}

#[test]
fn the_tip_is_replaced_whole_and_its_documents_get_offsets_only_when_they_are_confirmed() {
    let bench = Bench::new();
    bench.step(&[], &["c", "d", "a", "c"], false);
    assert_eq!(bench.state(), "2: a b c? d? | 0a 1b");
    bench.step(&[], &["c", "d"], false);
    assert_eq!(bench.state(), "2: a b c? d? | 0a 1b");
    bench.step(&["d"], &["e", "f"], false);
    assert_eq!(bench.state(), "3: a b d e? f? | 0a 1b 2d");
    bench.index.remove(&Selection { urls: ["a", "e"].map(str::to_owned).into(), filter: None }, true).unwrap();
    assert_eq!(bench.state(), "4: b d f? | 1b 2d");
    bench.step(&[], &["e"], false);
    assert_eq!(bench.state(), "5: b d | 1b 2d");
}

#[test]
fn fresh_documents_hide_their_old_versions_and_join_the_log_after_a_crash() {
    let bench = Bench::new();
    bench.step(&["b", "c", "d"], &["e"], true);
    assert_eq!(bench.state(), "2: a b+ c+ d+ e? | 0a");
    bench.step(&[], &["e"], false);
    assert_eq!(bench.state(), "3: a b c d e? | 0a 2b 3c 4d");
}
