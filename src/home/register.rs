//! The register: which document each URL is now, and whose.
//!
//! It is saved as a base that is seldom written, and the changes since. So a small edition writes little.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spinney_spider::Document;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::ledger::SourceId;
use crate::error::Result;
use crate::index::size_of_document;
use crate::log::Offset;
use crate::store::files::{self, Versioned};

/// With more changes, which come to 200 KB, the base is written again.
const MAX_CHANGES: usize = 4096;

/// The entries lie in one dense list, which takes a third of the memory that a growing hash table of them touches.
type Entries = indexmap::IndexMap<UrlHash, Entry, foldhash::fast::RandomState>;

/// Stands for a URL, in a fixed 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct UrlHash(#[serde(with = "postcard::fixint::le")] u64, #[serde(with = "postcard::fixint::le")] u64);

impl UrlHash {
    pub fn of(url: &str) -> Self {
        let hash = xxh3_128(url.as_bytes());
        Self(hash as u64, (hash >> 64) as u64)
    }
}

/// Whether a document stays although no scan mentions it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Keep {
    No,
    /// Its file has started again, and may yet turn out to be rewritten rather than rotated.
    ForNow,
    /// It came through a pipe, or its file was rotated away.
    Yes,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(with = "postcard::fixint::le")]
    pub fingerprint: u64,
    /// The time on its card.
    pub time: Option<i64>,
    pub size: u32,
    pub offset: Offset,
    pub source: SourceId,
    /// Another source has given the same URL.
    pub is_contested: bool,
    pub keep: Keep,
    /// The last scan in this process that mentioned it.
    #[serde(skip)]
    pub scan: u32,
}

impl Entry {
    pub fn of(document: &Document, offset: Offset) -> Self {
        let texts = [&document.body, &document.title].into_iter().chain(&document.tags);
        let fingerprint = texts.fold(0, |seed, text| xxh3_64_with_seed(text.as_bytes(), seed));
        let (time, size) = (document.time.or(document.modified), size_of_document(document));
        Self { fingerprint, time, size, offset, source: SourceId::NONE, is_contested: false, keep: Keep::No, scan: 0 }
    }

    /// Whether a document that states `time` is the same as before. Touching its file is no edit.
    pub fn is_unchanged_from(&self, before: &Self, time: Option<i64>) -> bool {
        self.fingerprint == before.fingerprint && (time.is_none() || time == before.time)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Register {
    /// Names the base's file.
    pub base: Option<u64>,
    changes: BTreeMap<UrlHash, Option<Entry>>,
    /// There were too many changes to note.
    #[serde(skip)]
    needs_base: bool,
    #[serde(skip)]
    entries: Entries,
    #[serde(skip)]
    scans: u32,
}

/// The contents of a base's file.
type Base = Vec<(UrlHash, Entry)>;

impl Versioned for Base {}

pub(super) fn base_path(folder: &Path, base: u64) -> PathBuf {
    folder.join(format!("{base:016x}.register"))
}

impl Register {
    /// Reads the entries, which a register that was only decoded lacks.
    pub fn load(&mut self, folder: &Path) -> Result<()> {
        let base: Base = self.base.map_or(Ok(Vec::new()), |base| files::load_needed(&base_path(folder, base)))?;
        self.entries = base.into_iter().collect();
        for (&url, &change) in &self.changes {
            _ = match change {
                Some(entry) => self.entries.insert(url, entry),
                None => self.entries.swap_remove(&url),
            };
        }
        Ok(())
    }

    /// Must be called before it is encoded.
    pub fn save_base(&mut self, folder: &Path) -> Result<()> {
        struct Rows<'a>(&'a Entries);
        impl Serialize for Rows<'_> {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(self.0)
            }
        }
        if self.needs_base {
            files::save_as::<Base>(&base_path(folder, *self.base.insert(rand::random())), &Rows(&self.entries))?;
            self.needs_base = false;
        }
        Ok(())
    }

    fn note(&mut self, url: UrlHash, change: Option<Entry>) {
        if self.changes.len() >= MAX_CHANGES {
            (self.needs_base, self.changes) = (true, BTreeMap::new());
        } else if !self.needs_base {
            self.changes.insert(url, change);
        }
    }

    pub fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn get(&self, url: UrlHash) -> Option<Entry> {
        self.entries.get(&url).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (UrlHash, &Entry)> {
        self.entries.iter().map(|(&url, entry)| (url, entry))
    }

    pub fn put(&mut self, url: UrlHash, entry: Entry) {
        if self.entries.insert(url, entry).is_none_or(|before| Entry { scan: entry.scan, ..before } != entry) {
            self.note(url, Some(entry));
        }
    }

    pub fn remove(&mut self, url: UrlHash) -> Option<Entry> {
        self.entries.swap_remove(&url).inspect(|_| self.note(url, None))
    }

    /// A number that no entry's `scan` has.
    pub fn next_scan(&mut self) -> u32 {
        self.scans += 1;
        self.scans
    }
}
