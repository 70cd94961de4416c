//! Folders for work in progress, which leave nothing behind however their process ends.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Home;
use crate::error::{AtPath, Result};
use crate::store::files::{self, Lock};

/// It is removed when it is dropped, or else by the next command in the home.
pub(crate) struct Scratch {
    folder: TempDir,
    _in_use: Lock,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Home {
    fn scratch_folder(&self) -> PathBuf {
        self.0.join("unfinished")
    }

    pub(crate) fn scratch(&self) -> Result<Scratch> {
        let parent = self.scratch_folder();
        let in_use = Lock::share(&parent.join("lock"))?;
        Ok(Scratch { folder: tempfile::tempdir_in(&parent).at(&parent)?, _in_use: in_use })
    }

    /// Removes what processes that were killed have left, unless another is at work.
    pub(super) fn clear_scratch(&self) -> Result<()> {
        let lock = self.scratch_folder().join("lock");
        if lock.exists()
            && let Some(_unused) = Lock::try_take(&lock)?
        {
            files::remove_others(&self.scratch_folder(), &[lock])?;
        }
        Ok(())
    }
}
