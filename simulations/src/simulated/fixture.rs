//! The index that a simulation publishes, with queries and their right hits. It is the same on every run.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures::executor::block_on;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spinney::internals::{NamedIndex, search};
use spinney::searching::Hit;
use spinney::{Home, Name, Query, Update};
use tempfile::TempDir;

/// A seed for simulations alone, so that the blocks and their places never change.
const KEY: &str = "spinney:seed:ageitvmphnf62ejjv5peecyrhye6xovkm5ltqxofetikjfmnorxkjuig7unq";
const VOCABULARY: f64 = 200_000.0;
const DOCUMENT_WORDS: usize = 1000;
/// A little more than the documents that fill a block.
const DOCUMENTS_PER_BLOCK: u64 = 7;
const QUERIES: usize = 200;
pub const LIMIT: usize = 10;

pub struct Fixture {
    pub folder: TempDir,
    pub home: Home,
    pub name: Name,
    pub data_blocks: u64,
    /// Each with the hits that its publisher gets.
    pub queries: Vec<(Query, Vec<Hit>)>,
}

/// Words fall off in frequency as in real text.
fn word(rng: &mut StdRng) -> String {
    format!("w{}", VOCABULARY.powf(rng.random()) as u32)
}

impl Fixture {
    pub fn new(data_blocks: u64) -> Result<Self> {
        let (folder, rng) = (tempfile::tempdir()?, &mut StdRng::seed_from_u64(0));
        let mut fixture = Self {
            home: Home::open(folder.path().join("publisher"))?,
            name: "docs".parse()?,
            data_blocks: 0,
            queries: Vec::new(),
            folder,
        };
        let key = fixture.folder.path().join("key");
        fs::write(&key, KEY)?;
        fixture.home.import_key(&key)?;

        let (mut source, mut texts) = (BufWriter::new(File::create(fixture.source())?), Vec::new());
        for number in 0..data_blocks * DOCUMENTS_PER_BLOCK {
            let words: Vec<_> = (0..DOCUMENT_WORDS).map(|_| word(rng)).collect();
            writeln!(source, r#"{{"url": "{number}.html", "title": "Page {number}", "body": "{}"}}"#, words.join(" "))?;
            texts.extend((texts.len() < QUERIES).then(|| {
                [words[0].clone(), words[..2].join(" "), format!("\"{}\"", words[..3].join(" "))][texts.len() % 3]
                    .clone()
            }));
        }
        source.flush()?;
        fixture.data_blocks = fixture.update()? / spinney::blocks::BLOCK_BYTES as u64;
        ensure!(fixture.data_blocks >= data_blocks, "the index has only {} data blocks", fixture.data_blocks);

        let index = [NamedIndex {
            name: fixture.name.to_string(),
            snapshot: block_on(fixture.home.index(&fixture.name).snapshot())?,
        }];
        for text in texts {
            let query = Query::parse(&text)?;
            let hits = block_on(search(&index, &query, LIMIT)).hits;
            ensure!(!hits.is_empty(), "{text} has no hits");
            fixture.queries.push((query, hits));
        }
        Ok(fixture)
    }

    fn source(&self) -> PathBuf {
        self.folder.path().join("pages.jsonl")
    }

    fn update(&self) -> Result<u64> {
        let update = Update { sources: vec![self.source().display().to_string()], ..Update::default() };
        Ok(self.home.index(&self.name).update(&update, &())?.data_bytes)
    }

    /// Makes the next edition. The queries' hits no longer hold.
    pub fn add_page(&self) -> Result<()> {
        writeln!(File::options().append(true).open(self.source())?, r#"{{"url": "news.html", "body": "news"}}"#)?;
        std::thread::scope(|scope| scope.spawn(|| self.update()).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .map(drop)
    }
}
