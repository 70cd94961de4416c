//! Small files that are private to their owner, replaced whole, and checked when read.

use std::cmp::Ordering;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use crate::codec;
use crate::error::{AtPath, Error, Result};
use crate::root::Seed;

const MAGIC: &[u8] = b"spinney\0";

/// The contents of one kind of small file. Each kind has a version of its own, so that it can change alone.
pub(crate) trait Versioned: Serialize + DeserializeOwned {
    /// The version that is written.
    const VERSION: u8 = 1;

    /// Reads what an earlier version wrote. Gives `None` if the bytes are malformed.
    fn upgrade(_version: u8, _bytes: &[u8]) -> Option<Self> {
        None
    }
}

impl Versioned for Seed {}

/// A change to the disk.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    MakeFolder,
    Write,
    SyncFile,
    RenameFrom(#[cfg_attr(not(test), expect(dead_code, reason = "only the crash tests ask"))] &'a Path),
    SyncFolder,
    Remove,
}

/// Every step that an edition's safety rests on goes through here, so that tests can crash at each in turn.
pub(super) fn take<T>(_step: Step, path: &Path, act: impl FnOnce() -> io::Result<T>) -> Result<T> {
    #[cfg(test)]
    super::faults::allow(_step, path).at(path)?;
    act().at(path)
}

/// Makes a private folder and any above it, so that they survive a crash.
pub(crate) fn create_folder(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_folder(folder_of(path))?;
    take(Step::MakeFolder, path, || DirBuilder::new().recursive(true).mode(0o700).create(path))?;
    sync_folder(folder_of(path))
}

/// Opens a file that only its owner can read, and makes it if need be.
pub(crate) fn open_private(path: &Path) -> Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path).at(path)
}

/// As [`open_private`], and its folder is made if need be, and its name survives a crash.
pub(super) fn open_durably(path: &Path) -> Result<File> {
    let folder = folder_of(path);
    create_folder(folder)?;
    let file = open_private(path)?;
    sync_folder(folder)?;
    Ok(file)
}

/// Tells a file from another that has taken its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::from)
    }

    pub fn of(file: &File) -> Option<Self> {
        file.metadata().ok().map(Self::from)
    }
}

impl From<fs::Metadata> for FileId {
    fn from(metadata: fs::Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// The paths in a folder, sorted. A folder that does not exist has none.
pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let Some(entries) = if_found(fs::read_dir(folder)).at(folder)? else { return Ok(Vec::new()) };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>().at(folder)?;
    paths.sort();
    Ok(paths)
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Removes a file or a whole folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    take(Step::Remove, path, || {
        if_found(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }).map(drop)
    })
}

/// Removes all in a folder but these.
pub(crate) fn remove_others(folder: &Path, kept: &[PathBuf]) -> Result<()> {
    entries(folder)?.iter().filter(|path| !kept.contains(path)).try_for_each(|path| remove(path))
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file that is removed again unless it is [committed](commit).
pub(crate) fn draft_in(folder: &Path) -> Result<NamedTempFile> {
    create_folder(folder)?;
    NamedTempFile::new_in(folder).at(folder)
}

/// Gives a draft its name. After a crash, the path holds all of the old file or all of the new.
pub(crate) fn commit(draft: NamedTempFile, path: &Path) -> Result<()> {
    let draft_path = draft.path().to_owned();
    take(Step::SyncFile, &draft_path, || draft.as_file().sync_all())?;
    take(Step::RenameFrom(&draft_path), path, || draft.persist(path).map_err(|failure| failure.error))?;
    sync_folder(folder_of(path))
}

/// Moves a file that is on disk already into a folder, for good.
pub(crate) fn move_to(from: &Path, to: &Path) -> Result<()> {
    create_folder(folder_of(to))?;
    take(Step::SyncFile, from, || File::open(from)?.sync_all())?;
    take(Step::RenameFrom(from), to, || fs::rename(from, to))?;
    sync_folder(folder_of(to))
}

pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    take(Step::SyncFolder, folder, || File::open(folder)?.sync_all())
}

fn draft_of(path: &Path, version: u8, value: &impl Serialize) -> Result<NamedTempFile> {
    let mut bytes = codec::encode_onto(value, [MAGIC, &[version]].concat());
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    let draft = draft_in(folder_of(path))?;
    take(Step::Write, path, || draft.as_file().write_all(&bytes))?;
    Ok(draft)
}

pub(crate) fn save<T: Versioned>(path: &Path, value: &T) -> Result<()> {
    save_as::<T>(path, value)
}

/// Saves a value that encodes as `T` does, and so spares the caller a copy.
pub(crate) fn save_as<T: Versioned>(path: &Path, value: &impl Serialize) -> Result<()> {
    commit(draft_of(path, T::VERSION, value)?, path)
}

/// Saves what can be learnt again, without waiting for the disk or minding a failure.
pub(crate) fn save_hint<T: Versioned>(path: &Path, value: &T) {
    _ = draft_of(path, T::VERSION, value).map(|draft| draft.persist(path));
}

/// Gives `None` if there is no such file.
pub(crate) fn load<T: Versioned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = if_found(fs::read(path)).at(path)? else { return Ok(None) };
    let checked = bytes.split_last_chunk().filter(|(checked, sum)| xxh3_64(checked).to_le_bytes() == **sum);
    let Some(&[version, ref payload @ ..]) = checked.and_then(|(checked, _)| checked.strip_prefix(MAGIC)) else {
        return Err(Error::damaged(path, "its checksum is wrong"));
    };
    let value = match version.cmp(&T::VERSION) {
        Ordering::Less => T::upgrade(version, payload),
        Ordering::Equal => codec::decode(payload, "").ok(),
        Ordering::Greater => return Err(Error::newer_format("this home", version, T::VERSION)),
    };
    value.map(Some).ok_or_else(|| Error::damaged(path, "its contents are malformed"))
}

pub(crate) fn load_needed<T: Versioned>(path: &Path) -> Result<T> {
    load(path)?.ok_or_else(|| ErrorKind::NotFound.into()).at(path)
}

pub(crate) fn load_hint<T: Versioned>(path: &Path) -> Option<T> {
    load(path).ok()?
}

/// Loads a secret, or makes it. Of two processes that race, both end up with the same one.
pub(crate) fn load_or_create<T: Versioned>(path: &Path, create: impl FnOnce() -> T) -> Result<T> {
    if let Some(value) = load(path)? {
        return Ok(value);
    }
    let _lock = Lock::wait(&path.with_extension("lock"))?;
    load(path)?.map_or_else(
        || {
            let value = create();
            save(path, &value).map(|()| value)
        },
        Ok,
    )
}

/// A lock on a file. The system frees it when the process ends, however it ends.
pub(crate) struct Lock {
    file: File,
}

impl Drop for Lock {
    /// Closing is not enough: a child that another thread is starting just now has a copy of the file.
    fn drop(&mut self) {
        _ = self.file.unlock();
    }
}

impl Lock {
    fn open(path: &Path) -> Result<File> {
        create_folder(folder_of(path))?;
        open_private(path)
    }

    /// Gives `None` if someone else holds it.
    pub fn try_take(path: &Path) -> Result<Option<Self>> {
        let file = Self::open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause).at(path),
        }
    }

    /// Waits for a lock that any number may hold, and that keeps out only the exclusive kind.
    pub fn share(path: &Path) -> Result<Self> {
        let file = Self::open(path)?;
        file.lock_shared().at(path)?;
        Ok(Self { file })
    }

    pub fn wait(path: &Path) -> Result<Self> {
        let file = Self::open(path)?;
        file.lock().at(path)?;
        Ok(Self { file })
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct First(u8);

    impl Versioned for First {}

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Second(u8, bool);

    impl Versioned for Second {
        const VERSION: u8 = 2;

        fn upgrade(_: u8, bytes: &[u8]) -> Option<Self> {
            let First(number) = codec::decode(bytes, "").ok()?;
            Some(Self(number, true))
        }
    }

    #[test]
    fn an_older_file_is_upgraded_and_a_damaged_or_newer_one_is_named_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("seed");
        assert_eq!(load_or_create(&path, || First(5)).unwrap(), First(5));
        assert_eq!(load_or_create(&path, || Second(6, false)).unwrap(), Second(5, true));

        save(&path, &Second(7, false)).unwrap();
        let newer = fs::read(&path).unwrap();
        for (bytes, says) in [(&newer[..], "upgrade spinney"), (&newer[1..], "seed is damaged")] {
            fs::write(&path, bytes).unwrap();
            assert!(load_or_create(&path, || First(6)).unwrap_err().to_string().contains(says));
            assert_eq!(fs::read(&path).unwrap(), bytes);
        }
    }
}
