//! A redb database that outlives a failed write, and reports damage as an error.
//!
//! After one I/O error redb refuses all work until it is opened again. It verifies pages only while it opens, and may
//! panic on one that rots later. So after either, the database is closed here, and the next use opens it again.
//! While the disk takes no write at all, it is opened for reading alone.

mod overlay;

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use redb::backends::FileBackend;
use redb::{
    Builder, ReadTransaction, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition, WriteTransaction,
};

use self::overlay::Overlay;
use super::files;
use crate::error::{AtPath, Error, Result};

pub(crate) type Outcome<T> = Result<T, redb::Error>;

/// Opens the database's file with these settings.
pub(crate) type Opener = Box<dyn Fn(&Builder, Use) -> Result<redb::Database> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Read,
    Write,
}

/// A database without this row has version 1.
const VERSION: TableDefinition<(), u8> = TableDefinition::new("version");

pub(crate) struct Database {
    folder: PathBuf,
    cache_bytes: usize,
    opener: Opener,
    /// With what it is open for. `None` after a failure. Each transaction holds a clone.
    open: Mutex<Option<(Arc<redb::Database>, Use)>>,
}

/// Opens what `backend` gives.
pub(crate) fn opener<B: StorageBackend>(
    folder: &Path,
    backend: impl Fn() -> Result<B> + Send + Sync + 'static,
) -> Opener {
    let folder = folder.to_owned();
    Box::new(move |builder, wanted| {
        let opened = match wanted {
            Use::Write => builder.create_with_backend(backend()?),
            Use::Read => builder.create_with_backend(Overlay::new(backend()?).map_err(io::Error::other).at(&folder)?),
        };
        opened.map_err(|error| failure(&folder, error.into()))
    })
}

/// Opens a private file in `folder`, and makes both if need be.
pub(crate) fn file_opener(folder: &Path, name: &str) -> Opener {
    let path = folder.join(name);
    let parent = folder.to_owned();
    opener(folder, move || {
        files::create_folder(&parent)?;
        let backend = FileBackend::new(files::open_private(&path)?);
        files::sync_folder(&parent)?;
        Ok(backend)
    })
}

fn failure(folder: &Path, error: redb::Error) -> Error {
    let path = folder.to_owned();
    match error {
        redb::Error::Io(cause) if !matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            Error::File { path, cause }
        }
        // Another transaction has met the failure, and has yet to let go of the file.
        redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen => {
            Error::File { path, cause: io::Error::other("a write has just failed") }
        }
        other => Error::DamagedStore { path, why: other.to_string() },
    }
}

impl Database {
    /// `upgrade` hears the version that the file has, and brings its tables to `version`.
    pub fn open(
        folder: &Path,
        opener: Opener,
        cache_bytes: usize,
        version: u8,
        upgrade: impl FnOnce(&WriteTransaction, u8) -> Outcome<()>,
    ) -> Result<Self> {
        let database = Self { folder: folder.to_owned(), cache_bytes, opener, open: Mutex::default() };
        let found = database.write(|writing| {
            let mut row = writing.open_table(VERSION)?;
            let found = row.get(())?.map_or(1, |found| found.value());
            if found <= version {
                upgrade(writing, found)?;
                row.insert((), version)?;
            }
            Ok(found)
        })?;
        if found > version { Err(Error::newer_format("this node's store", found, version)) } else { Ok(database) }
    }

    pub fn read<T>(&self, work: impl FnOnce(&ReadTransaction) -> Outcome<T>) -> Result<T> {
        self.run(Use::Read, |database| work(&database.begin_read()?))
    }

    /// Commits what `work` has done, unless it fails.
    pub fn write<T>(&self, work: impl FnOnce(&mut WriteTransaction) -> Outcome<T>) -> Result<T> {
        self.run(Use::Write, |database| {
            let mut writing = database.begin_write()?;
            let outcome = work(&mut writing)?;
            writing.commit()?;
            Ok(outcome)
        })
    }

    /// Has the next use open the file again, and so verify it.
    pub fn close(&self) {
        let closed = self.open.lock().take();
        _ = catch_quietly(|| drop(closed));
    }

    fn opened(&self, wanted: Use) -> Result<Arc<redb::Database>> {
        let mut open = self.open.lock();
        match &*open {
            Some((database, held)) if *held == Use::Write || wanted == Use::Read => return Ok(database.clone()),
            // The file must not change under a reader that knows nothing of the writer.
            Some((database, _)) if Arc::strong_count(database) > 1 => {
                return Err(failure(&self.folder, redb::Error::PreviousIo));
            }
            _ => {}
        }
        let mut builder = Builder::new();
        builder.set_cache_size(self.cache_bytes).set_check_integrity_on_open(true);
        // An error of the kind `Other` says that the file is still open, and not that the disk has failed.
        let (database, held) = match (self.opener)(&builder, Use::Write) {
            Err(Error::File { cause, .. }) if wanted == Use::Read && cause.kind() != ErrorKind::Other => {
                ((self.opener)(&builder, Use::Read)?, Use::Read)
            }
            opened => (opened?, Use::Write),
        };
        Ok(open.insert((Arc::new(database), held)).0.clone())
    }

    fn run<T>(&self, wanted: Use, work: impl FnOnce(&redb::Database) -> Outcome<T>) -> Result<T> {
        let unreadable = || Error::DamagedStore { path: self.folder.clone(), why: "a page is unreadable".to_owned() };
        let database = catch_quietly(|| self.opened(wanted)).ok_or_else(unreadable)??;
        let attempt = move || work(&database).map_err(|error| failure(&self.folder, error));
        let outcome = catch_quietly(attempt).unwrap_or_else(|| Err(unreadable()));
        if outcome.is_err() {
            self.close();
        }
        outcome
    }
}

/// Gives `None` if `work` panics, and keeps that panic's message out of the log.
fn catch_quietly<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| match IS_CATCHING.get() {
            true => tracing::debug!("{info}"),
            false => usual(info),
        }));
    });
    let was_catching = IS_CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    outcome.ok()
}
