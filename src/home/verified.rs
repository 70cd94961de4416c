//! Finds the damaged packs in a folder of runs.
//!
//! Reading them all would make a small update of a large index slow. So a file beside the folder says when each was
//! last known to be sound, and only those that have been touched since, or not looked at for a week, are read.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::RunFolder;
use crate::index::Timestamp;
use crate::splitfile::{Listing, RunId};
use crate::store::Packs;
use crate::store::files::{self, Versioned};

const MAX_AGE_SECONDS: u64 = 7 * 24 * 3600;

/// Which packs are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scrutiny {
    /// Those that are not known to be sound.
    Suspect,
    All,
}

/// Changes whenever a file is written or replaced.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

#[derive(Serialize, Deserialize)]
struct Verification {
    stamp: Stamp,
    time: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
struct Verified(BTreeMap<RunId, Verification>);

impl Versioned for Verified {}

impl RunFolder {
    fn verified_path(&self) -> PathBuf {
        self.0.with_extension("verified")
    }

    fn stamp(&self, run: RunId) -> Option<Stamp> {
        let file = self.0.join(format!("{run}.pack")).metadata().ok()?;
        Some(Stamp { inode: file.ino(), changed_seconds: file.ctime(), changed_nanoseconds: file.ctime_nsec() })
    }

    /// The runs whose packs are damaged, or not here.
    pub fn unsound(&self, manifest: &[Listing], scrutiny: Scrutiny) -> Vec<Listing> {
        let Verified(verified) = files::load_hint(&self.verified_path()).unwrap_or_default();
        let now = Timestamp::from(SystemTime::now());
        let is_suspect = |listing: &&Listing| {
            verified.get(&listing.id()).is_none_or(|last| {
                Some(last.stamp) != self.stamp(listing.id()) || now.0.abs_diff(last.time.0) > MAX_AGE_SECONDS
            })
        };
        let is_sound = |listing: &Listing| {
            Packs::open([self.pack_path(listing)]).is_ok_and(|pack| pack.count_sound_blocks() == listing.blocks())
        };
        let to_read = manifest.iter().filter(|listing| scrutiny == Scrutiny::All || is_suspect(listing));
        let (sound, unsound): (Vec<_>, Vec<_>) = to_read.cloned().partition(is_sound);
        if unsound.iter().any(|listing| verified.contains_key(&listing.id())) {
            self.suspect_all();
        }
        if !sound.is_empty() {
            self.note_sound(&sound);
        }
        unsound
    }

    pub(super) fn note_sound(&self, runs: &[Listing]) {
        let Verified(mut verified) = files::load_hint(&self.verified_path()).unwrap_or_default();
        verified.retain(|&run, last| Some(last.stamp) == self.stamp(run));
        for run in runs.iter().map(Listing::id) {
            if let Some(stamp) = self.stamp(run) {
                verified.insert(run, Verification { stamp, time: SystemTime::now().into() });
            }
        }
        files::save_hint(&self.verified_path(), &Verified(verified));
    }

    /// Has the next look read every pack, since a reader has met damage.
    pub fn suspect_all(&self) {
        _ = files::remove(&self.verified_path());
    }
}
