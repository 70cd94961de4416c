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
use super::files::{self, FileId};
use crate::error::{AtPath, Error, Result};

pub(crate) type Outcome<T> = Result<T, redb::Error>;

/// Opens the database's file.
pub(crate) struct Opener {
    /// `None` for a simulated one.
    path: Option<PathBuf>,
    open: Box<OpenFn>,
}

type OpenFn = dyn Fn(&Builder, Use) -> Result<redb::Database> + Send + Sync;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
}

/// Hears the version that the file has, makes any missing tables, and brings them to the present version.
type Upgrade = fn(&WriteTransaction, u8) -> Outcome<()>;

/// A database without this row has version 1.
const VERSION: TableDefinition<(), u8> = TableDefinition::new("version");

pub(crate) struct Database {
    folder: PathBuf,
    cache_bytes: usize,
    opener: Opener,
    version: u8,
    upgrade: Upgrade,
    /// `None` after a failure.
    open: Mutex<Option<Open>>,
}

struct Open {
    /// Each transaction holds a clone.
    database: Arc<redb::Database>,
    allows: Use,
    file: Option<FileId>,
}

/// Opens what `backend` gives.
pub(crate) fn opener<B: StorageBackend>(
    folder: &Path,
    backend: impl Fn() -> Result<B> + Send + Sync + 'static,
) -> Opener {
    let folder = folder.to_owned();
    let open = move |builder: &Builder, wanted| {
        let opened = match wanted {
            Use::Write => builder.create_with_backend(backend()?),
            Use::Read => builder.create_with_backend(Overlay::new(backend()?).map_err(io::Error::other).at(&folder)?),
        };
        opened.map_err(|error| failure(&folder, error.into()))
    };
    Opener { path: None, open: Box::new(open) }
}

/// Opens a private file in `folder`, and makes both if need be.
pub(crate) fn file_opener(folder: &Path, name: &str) -> Opener {
    let path = folder.join(name);
    let own_path = path.clone();
    let backend = move || Ok(FileBackend::new(files::open_durably(&own_path)?));
    Opener { path: Some(path), ..opener(folder, backend) }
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
    pub fn open(folder: &Path, opener: Opener, cache_bytes: usize, version: u8, upgrade: Upgrade) -> Result<Self> {
        let database =
            Self { folder: folder.to_owned(), cache_bytes, opener, version, upgrade, open: Mutex::default() };
        database.read(|_| Ok(()))?;
        Ok(database)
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
    fn close(&self) {
        let closed = self.open.lock().take();
        _ = catch_quietly(|| drop(closed));
    }

    /// Lets go of a file that has been deleted or moved, whose rows would be gone after a restart. Says whether it has.
    pub fn close_if_replaced(&self) -> bool {
        let is_replaced = self.open.lock().as_ref().is_some_and(|open| open.file != self.file_at_path());
        if is_replaced {
            self.close();
        }
        is_replaced
    }

    fn file_at_path(&self) -> Option<FileId> {
        FileId::at(self.opener.path.as_ref()?)
    }

    fn opened(&self, wanted: Use) -> Result<Arc<redb::Database>> {
        let mut open = self.open.lock();
        match &*open {
            Some(open) if open.allows == Use::Write || wanted == Use::Read => return Ok(open.database.clone()),
            // The file must not change under a reader that knows nothing of the writer.
            Some(open) if Arc::strong_count(&open.database) > 1 => {
                return Err(failure(&self.folder, redb::Error::PreviousIo));
            }
            _ => {}
        }
        // An error of the kind `Other` says that the file is still open, and not that the disk has failed.
        let opened = match self.open_for(Use::Write) {
            Err(Error::File { cause, .. }) if wanted == Use::Read && cause.kind() != ErrorKind::Other => {
                self.open_for(Use::Read)?
            }
            opened => opened?,
        };
        Ok(open.insert(opened).database.clone())
    }

    fn open_for(&self, allows: Use) -> Result<Open> {
        let mut builder = Builder::new();
        builder.set_cache_size(self.cache_bytes).set_check_integrity_on_open(true);
        let database = (self.opener.open)(&builder, allows)?;
        let found = self.bring_up_to_date(&database).map_err(|error| failure(&self.folder, error))?;
        if found > self.version {
            return Err(Error::newer_format("this node's store", found, self.version));
        }
        Ok(Open { database: Arc::new(database), allows, file: self.file_at_path() })
    }

    /// Gives the version that it had. A newer one is left alone.
    fn bring_up_to_date(&self, database: &redb::Database) -> Outcome<u8> {
        let writing = database.begin_write()?;
        let found = writing.open_table(VERSION)?.get(())?.map_or(1, |found| found.value());
        if found <= self.version {
            (self.upgrade)(&writing, found)?;
            writing.open_table(VERSION)?.insert((), self.version)?;
            writing.commit()?;
        }
        Ok(found)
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

impl Drop for Database {
    /// redb commits as it closes, and may meet a damaged page then.
    fn drop(&mut self) {
        self.close();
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
