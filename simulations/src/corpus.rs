//! A benchmark's input: documents as JSON Lines, and queries by class.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use spinney::internals::NamedIndex;
use spinney::searching::Snapshot;
use spinney_simulations::{Sandbox, User};

/// What every benchmark calls its index.
pub const INDEX: &str = "corpus";
const LARGE_BYTES: u64 = 100_000_000;

#[derive(Clone, Deserialize)]
pub struct Query {
    pub class: String,
    pub q: String,
}

#[derive(Clone)]
pub struct Corpus {
    pub documents: PathBuf,
    pub bytes: u64,
}

pub fn rows<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok(serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter().collect::<Result<_, _>>()?)
}

impl FromStr for Corpus {
    type Err = std::io::Error;

    fn from_str(path: &str) -> Result<Self, Self::Err> {
        Ok(Self { documents: Path::new(path).canonicalize()?, bytes: Path::new(path).metadata()?.len() })
    }
}

impl Corpus {
    pub fn is_large(&self) -> bool {
        self.bytes > LARGE_BYTES
    }

    /// Deals the documents out to smaller corpora, like cards.
    pub fn deal(&self, sandbox: &Sandbox, hands: usize) -> Result<Vec<Self>> {
        let paths: Vec<_> = (0..hands).map(|hand| sandbox.path(&format!("part-{hand}.jsonl"))).collect();
        let mut files = paths.iter().map(|path| Ok(BufWriter::new(File::create(path)?))).collect::<Result<Vec<_>>>()?;
        for (place, line) in BufReader::new(File::open(&self.documents)?).lines().enumerate() {
            writeln!(files[place % hands], "{}", line?)?;
        }
        // Otherwise the system writes them back during whatever is timed next.
        files.into_iter().try_for_each(|file| file.into_inner()?.sync_all())?;
        paths.iter().map(|path| Ok(path.to_string_lossy().parse()?)).collect()
    }

    pub fn name(&self) -> String {
        self.documents.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn queries_path(&self) -> PathBuf {
        self.documents.with_extension("queries.jsonl")
    }

    pub fn queries(&self) -> Result<Vec<Query>> {
        rows(&self.queries_path())
    }

    /// Indexes the corpus in a new home.
    pub fn index(&self, sandbox: &Sandbox) -> Result<User> {
        let publisher = sandbox.user("publisher");
        publisher.json(&["index", INDEX, &self.documents.to_string_lossy()])?;
        Ok(publisher)
    }
}

/// Opens a user's index in this process.
pub fn open(user: &User) -> Result<[NamedIndex; 1]> {
    let snapshot: Snapshot =
        futures::executor::block_on(spinney::Home::open(user.home())?.index(&INDEX.parse()?).snapshot())?;
    Ok([NamedIndex { name: INDEX.to_owned(), snapshot }])
}
