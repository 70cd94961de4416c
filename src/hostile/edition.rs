//! A small index, read in every way while its catalog, its blocks or the query is hostile.

use std::sync::{Arc, LazyLock};

use futures::TryStreamExt;
use futures::executor::block_on;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spinney_spider::Document;

use super::{Parser, join, split};
use crate::block::{BLOCK_BYTES, Block, MemoryBlocks};
use crate::codec;
use crate::error::Result;
use crate::index::postings::{Context, ListWriter, Lists, Occurrence, Posting};
use crate::index::record::{Contents, Forms, Record};
use crate::index::{Blob, BuildOptions, Catalog, Snapshot};
use crate::log::{Direction, Offset};
use crate::root::{Lineage, Root};
use crate::search::{NamedIndex, Query, parse_filter, search};
use crate::splitfile::{Group, Manifest};
use crate::testing::{build, build_options, document, keys};
use crate::tree::{RecordPacker, RecordReader};

const LIMIT: usize = 3;
const FILTER: &str = "tag:t1 OR (after:1971 -site:a.example/1)";
/// Between them they read heads, long lists, positions, pairs, forms, labels and summaries.
const TEXTS: [&str; 10] = [
    "w1",
    "w3 w70",
    "\"w1 w2 w60\"",
    "\"w55 w56\" OR title:w9",
    "runni*",
    "w6* -w2",
    "foxx",
    "max_retry 東京 tag:t1",
    "w4 site:a.example/1 before:1972",
    "(w80 OR -w1) after:1971",
];

static EDITION: LazyLock<(Root, MemoryBlocks)> = LazyLock::new(|| {
    let rng = &mut StdRng::seed_from_u64(1);
    let page = |number: i64| {
        let words = if number % 100 == 0 { 400 } else { 6 };
        let mut body: String = (0..words).map(|_| format!("w{} ", 300f64.powf(rng.random()) as u32)).collect();
        body += ["running fox", "runs max_retry", "東京 camelCase", ""][number as usize % 200 / 2 % 4];
        let page = document(&format!("https://a.example/{number}"), &format!("w{}", number % 90), &body);
        Document { time: Some(number * 20_000), tags: vec![format!("t{}", number / 900)], ..page }
    };
    let pages: Vec<_> = (0..5000).map(page).collect();
    let options = BuildOptions { min_stop_count: 200, ..build_options() };
    build(&[&pages[..4980], &pages[4980..]], &options, |offset| offset.0 % 50 == 7)
});

async fn ask(snapshot: &Snapshot, query: &Query) -> Result<()> {
    let mut results = search(&[NamedIndex { name: String::new(), snapshot: snapshot.clone() }], query, LIMIT).await;
    assert!(results.hits.len() <= LIMIT && results.hits.is_sorted_by(|a, b| a.score >= b.score));
    for snippet in results.hits.iter().filter_map(|hit| hit.snippet.as_ref()) {
        assert!(snippet.highlights.iter().all(|span| snippet.text.get(span.clone()).is_some()));
    }
    results.failures.pop().map_or(Ok(()), |failure| Err(failure.error))
}

/// Besides the queries: any word, a document, and the log.
const READINGS: u8 = TEXTS.len() as u8 + 3;

fn read_edition(reading: u8, root: Root, blocks: MemoryBlocks) -> Result<()> {
    block_on(async {
        let snapshot = Snapshot::open(root, &keys().access(), Arc::new(blocks)).await?;
        match reading % READINGS {
            0 => ask(&snapshot, &Query::parse("w1 w2")?.any_word()).await,
            1 => snapshot.document(Offset(100)).await.map(drop),
            2 => {
                let (log, filter) = (snapshot.log(), parse_filter("after:1973-02 OR tag:none")?);
                log.keys(&filter, Direction::Backward).try_collect::<Vec<_>>().await.map(drop)
            }
            text => ask(&snapshot, &Query::parse(TEXTS[usize::from(text) - 3])?).await,
        }
    })
}

/// The first byte chooses how the index is read.
pub(super) const CATALOGS: Parser = Parser {
    name: "catalogs",
    samples: || {
        let catalog = block_on(Catalog::read(&EDITION.0, &keys().index_key(), &EDITION.1)).expect("it is sound");
        (0..READINGS).map(|reading| [vec![reading], catalog.encode()].concat()).collect()
    },
    read: |bytes| {
        let Some((&reading, catalog)) = bytes.split_first() else { return Ok(()) };
        let body = codec::encode(&Blob::Inline(catalog.to_vec().into()));
        let root = Root::sign(&keys(), Lineage::FIRST, EDITION.0.manifest().to_vec(), &body, [0; 24])?;
        read_edition(reading, root, EDITION.1.clone())
    },
};

/// After that byte, each four choose a block, a place and bits to flip. Under a stream cipher, those flip in the
/// plaintext.
pub(super) const BLOCKS: Parser = Parser {
    name: "blocks",
    samples: || (0..READINGS).map(|it| vec![it, it, 0, 9 * it, 0, 5 + it, 0, it, 0]).collect(),
    read: |bytes| {
        let Some((&reading, flips)) = bytes.split_first() else { return Ok(()) };
        let (root, mut blocks) = EDITION.clone();
        let manifest = block_on(Manifest::read(root.manifest(), &blocks))?;
        let ids: Vec<_> = manifest.groups.iter().flat_map(Group::data).collect();
        for &[block, low, high, bits] in flips.as_chunks().0 {
            let id = *ids[usize::from(block) % ids.len()];
            let mut bytes = blocks.0[&id].bytes().to_vec();
            bytes[usize::from(u16::from_le_bytes([low, high])) % BLOCK_BYTES] ^= bits;
            blocks.0.insert(id, Block::forged(id, bytes));
        }
        read_edition(reading, root, blocks)
    },
};

pub(super) const QUERIES: Parser = Parser {
    name: "queries",
    samples: || TEXTS.into_iter().chain([FILTER]).map(Into::into).collect(),
    read: |bytes| {
        let text = String::from_utf8_lossy(bytes);
        _ = parse_filter(&text);
        let query = Query::parse(&text)?;
        let snapshot = block_on(Snapshot::open(EDITION.0.clone(), &keys().access(), Arc::new(EDITION.1.clone())))?;
        for query in [query.clone(), query.any_word()] {
            block_on(ask(&snapshot, &query)).expect("a sound index answers every query");
        }
        Ok(())
    },
};

fn sample_lists() -> ListWriter {
    let mut writer = ListWriter::default();
    for doc in 0..140 {
        let frequency = 1 + doc % 3;
        let occurrence =
            |place| Occurrence { position: doc + 9 * place, context: Context::left((doc % 40 / 38) as u8) };
        let posting = Posting { doc: doc * doc, frequency, length: doc as u8, ..Posting::default() };
        writer.push(posting, (0..frequency).map(occurrence));
    }
    writer.close_chunk();
    writer
}

fn read_lists(postings: &[u8], positions: &[u8]) -> Result<()> {
    let lists = Lists { postings: vec![postings], positions: vec![positions] };
    for among in [Some(&[1, 4, 5, 19_321][..]), None] {
        let (found, docs) = (lists.postings(among)?, lists.docs(among)?);
        assert!(docs.is_sorted_by(|a, b| a < b) && found.iter().map(|posting| posting.doc).eq(docs));
        lists.occurrences(among, |posting, found| assert_eq!(found.len(), posting.frequency as usize))?;
    }
    Ok(())
}

pub(super) const POSTINGS: Parser = Parser {
    name: "postings",
    samples: || vec![join([sample_lists().postings, sample_lists().positions])],
    read: |bytes| {
        split(bytes).as_chunks().0.iter().try_for_each(|[postings, positions]| read_lists(postings, positions))
    },
};

pub(super) const RECORDS: Parser = Parser {
    name: "records",
    samples: || {
        let (ListWriter { postings, positions, .. }, mut packer, mut forms) =
            (sample_lists(), RecordPacker::default(), Vec::new());
        Forms::encode(b"run", &["ran", "running"], &mut forms);
        for (term, contents) in [
            ("rum", Contents::Postings(&[])),
            ("run", Contents::Everything { postings: &postings, positions: &positions }),
            ("runner", Contents::Head { best: &[], bounds: &[] }),
        ] {
            let mut value = Vec::new();
            Record { documents: 140, repeats: 139, forms: Forms(&forms), contents }.encode(&mut value);
            packer.push(term.as_bytes(), &value);
        }
        packer.finish().into_iter().map(|page| page.bytes).collect()
    },
    read: |page| {
        let mut records = RecordReader::new(page);
        while let Some((term, value)) = records.next()? {
            let record = Record::decode(value)?;
            record.forms.decode(term).try_for_each(|form| form.map(drop))?;
            if let Contents::Everything { postings, positions } = record.contents {
                read_lists(postings, positions)?;
            }
        }
        Ok(())
    },
};
