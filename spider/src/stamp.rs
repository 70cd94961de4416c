//! Tells from a file's metadata whether it has changed.

use std::fs::Metadata;
use std::hash::{Hash, Hasher};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

/// The coarsest clock of a common file system, FAT's. A second edit within one tick leaves the same stamp.
const COARSE_TICK: Duration = Duration::from_secs(2);
/// Where times have fractions, the clock ticks every 10 ms at most on Linux and every 16 ms on Windows.
const FINE_TICK: Duration = Duration::from_millis(20);

/// A hash of what changes when a file does.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp(u64);

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        // Reproducible builds and `cp -p` set the time of modification, but nothing can set this one.
        #[cfg(unix)]
        let changed =
            (std::os::unix::fs::MetadataExt::ctime(metadata), std::os::unix::fs::MetadataExt::ctime_nsec(metadata));
        #[cfg(not(unix))]
        let changed = ();
        Self::hash_of((metadata.len(), metadata.modified().ok(), changed))
    }

    /// The stamp to remember of a file that is read after `moment`.
    ///
    /// If an edit after that could leave the file's stamp as it is, this one matches nothing, not even an earlier one.
    pub fn as_read(metadata: &Metadata, moment: SystemTime) -> Self {
        let is_settled = metadata.modified().is_ok_and(|modified| {
            let has_fraction =
                modified.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() > 0);
            match moment.duration_since(modified) {
                Ok(age) => age > if has_fraction { FINE_TICK } else { COARSE_TICK },
                Err(ahead) => ahead.duration() > COARSE_TICK,
            }
        });
        if is_settled { Self::of(metadata) } else { Self::hash_of(moment) }
    }

    fn hash_of(value: impl Hash) -> Self {
        let mut hasher = Xxh3Default::new();
        value.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// What a file keeps when it is renamed, where the system tells.
#[cfg(unix)]
pub(crate) fn inode(metadata: &Metadata) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(metadata))
}

#[cfg(not(unix))]
pub(crate) fn inode(_: &Metadata) -> Option<u64> {
    None
}
