//! The files of an index that this home builds.
//!
//! Packs and the ledger are written first, and the root last, so a crash leaves the old edition or the new one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spinney_spider::{Context, SourceSpec};

use super::ledger::Ledger;
use super::runs::is_pack_damage;
use super::{Home, Name, RunFolder, Scrutiny, across_editions, register};
use crate::block::BlockSource;
use crate::error::{Error, Result};
use crate::index::Snapshot;
use crate::root::{PublisherKeys, Root};
use crate::store::files::{self, Lock, Versioned};

/// The newest edition. Replacing its file is what commits the next.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Head {
    pub root: Root,
    /// Names the ledger that goes with it.
    pub ledger: u64,
    /// Names the base of that ledger's register.
    register: Option<u64>,
}

impl Versioned for Head {}

impl Head {
    /// For an edition that has no ledger on disk.
    pub(super) fn unsaved(root: Root) -> Self {
        Self { root, ledger: 0, register: None }
    }
}

/// An index that this home builds and may publish.
#[derive(Clone, Debug)]
pub struct LocalIndex {
    pub(super) home: Home,
    pub(super) name: Name,
    pub(super) folder: PathBuf,
}

impl LocalIndex {
    /// Its name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Whether it has an edition.
    pub fn exists(&self) -> bool {
        self.folder.join("root").exists()
    }

    /// Opens the newest edition.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let (root, blocks) = self.edition()?;
        Snapshot::open(root, &self.keys()?.access(), blocks).await
    }

    /// Where its documents come from, without any credentials.
    pub fn sources(&self) -> Result<Vec<String>> {
        let ledger = across_editions(|| self.head()?.map(|head| self.ledger(&head)).transpose())?;
        let (sources, mut seen) = (ledger.iter().flat_map(|ledger| &ledger.sources), std::collections::HashSet::new());
        Ok(sources.map(|source| source.spec.whole().to_string()).filter(|source| seen.insert(source.clone())).collect())
    }

    pub(crate) fn keys(&self) -> Result<PublisherKeys> {
        Ok(self.home.seed()?.keys_for(self.name.as_str()))
    }

    pub(crate) fn head(&self) -> Result<Option<Head>> {
        files::load(&self.folder.join("root"))
    }

    pub(crate) fn newest_root(&self) -> Result<Root> {
        let head = self.head().map_err(|error| if error.lost_file().is_some() { self.lost(&error) } else { error })?;
        Ok(head.ok_or_else(|| Error::NoSuchName { what: "index", name: self.name.to_string() })?.root)
    }

    /// The newest root, and all its blocks.
    pub(crate) fn edition(&self) -> Result<(Root, Arc<dyn BlockSource>)> {
        across_editions(|| {
            let root = self.newest_root()?;
            let blocks = self.runs().blocks(root.manifest())?;
            Ok((root, blocks))
        })
        .map_err(|error| self.explain_damage(error))
    }

    /// Words a failure to read this index's packs so that it leads to their repair.
    pub(crate) fn explain_damage(&self, error: Error) -> Error {
        if !is_pack_damage(&error) {
            return error;
        }
        self.runs().suspect_all();
        Error::DamagedIndex(self.name.to_string())
    }

    /// The error for an index that cannot go on from what is left of it.
    pub(super) fn lost(&self, cause: &Error) -> Error {
        let what = cause.lost_file().map_or("its catalog".to_owned(), |path| path.display().to_string());
        Error::LostIndex { name: self.name.to_string(), what, folder: self.folder.clone() }
    }

    pub(crate) fn runs(&self) -> RunFolder {
        RunFolder(self.folder.join("runs"))
    }

    fn ledger_path(&self, name: u64) -> PathBuf {
        self.runs().0.join(format!("{name:016x}.ledger"))
    }

    /// Its register may not be loaded.
    pub(super) fn ledger(&self, head: &Head) -> Result<Ledger> {
        self.ledger_or_rebuilt(head, Ok)
    }

    pub(super) fn ledger_with_register(&self, head: &Head) -> Result<Ledger> {
        self.ledger_or_rebuilt(head, |mut ledger| ledger.register.load(&self.runs().0).map(|()| ledger))
    }

    /// If a file of the ledger is lost, the edition's own notes and documents stand in, as they do on a new machine.
    fn ledger_or_rebuilt(&self, head: &Head, complete: impl FnOnce(Ledger) -> Result<Ledger>) -> Result<Ledger> {
        let is_newest = || self.head().is_ok_and(|newest| newest.is_some_and(|newest| newest.ledger == head.ledger));
        match files::load_needed(&self.ledger_path(head.ledger)).and_then(complete) {
            Err(error) if error.lost_file().is_some() && is_newest() => {
                self.read_edition(&head.root).map(|(_, ledger)| ledger).map_err(|_| error)
            }
            outcome => outcome,
        }
    }

    /// Commits an edition whose runs are kept. Needs the lock.
    pub(super) fn save(&self, root: Root, ledger: &mut Ledger) -> Result<Head> {
        ledger.register.save_base(&self.runs().0)?;
        let head = Head { root, ledger: rand::random(), register: ledger.register.base };
        files::save(&self.ledger_path(head.ledger), &*ledger)?;
        files::save(&self.folder.join("root"), &head).map(|()| head)
    }

    pub(crate) fn context_for(&self, source: &SourceSpec) -> Context {
        let scratch = self.folder.join("sources").join(&blake3::hash(source.to_string().as_bytes()).to_hex()[..16]);
        Context { home: self.home.path().to_owned(), scratch }
    }

    /// Runs a change under the lock, and clears away what it, or an earlier one that failed, has left over.
    pub(crate) fn change<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let _lock = self.lock_for("update")?;
        let prepare_and_change = || {
            self.collect_garbage()?;
            match self.head()? {
                // A change may well not need the runs that this cannot mend.
                Some(head) => _ = self.runs().mend_from_check_blocks(head.root.manifest(), Scrutiny::Suspect)?,
                // An index that starts afresh descends from nothing that was sent before.
                None => self.forget_sent()?,
            }
            change()
        };
        let outcome = prepare_and_change().map_err(|error| match self.explain_damage(error) {
            error if error.lost_file().is_some_and(|path| path.starts_with(&self.folder)) => self.lost(&error),
            other => other,
        });
        // What cannot be removed now is tried again by the next change.
        _ = self.collect_garbage();
        outcome
    }

    /// Removes what the newest edition does not need. Needs the lock.
    pub(crate) fn collect_garbage(&self) -> Result<()> {
        let needed = |head: Head| {
            head.root
                .manifest()
                .iter()
                .map(|listing| self.runs().pack_path(listing))
                .chain([self.ledger_path(head.ledger)])
                .chain(head.register.map(|base| register::base_path(&self.runs().0, base)))
                .collect()
        };
        let needed: Vec<_> = self.head()?.map(needed).unwrap_or_default();
        let garbage: Vec<_> =
            files::entries(&self.runs().0)?.into_iter().filter(|path| !needed.contains(path)).collect();
        if !garbage.is_empty() {
            // If the head was renamed and not yet synced, a crash could bring back the one that needs these.
            files::sync_folder(&self.folder)?;
        }
        garbage.iter().try_for_each(|path| files::remove(path))
    }

    /// Keeps out others who would do the same: `update`, `publish` or `watch`. It waits for a moment, which is all that
    /// a watcher needs for a small edition.
    pub(crate) fn lock_for(&self, task: &str) -> Result<Lock> {
        const TRIES: u32 = 100;
        const PAUSE: Duration = Duration::from_millis(20);
        for _ in 0..TRIES {
            match Lock::try_take(&self.folder.join(format!("{task}.lock")))? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(PAUSE),
            }
        }
        Err(Error::Busy(format!("another command is running to {task} {}", self.name)))
    }
}
