//! Tells whether a followed file that has started again was rotated or rewritten.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::index::Timestamp;

/// An export is written again within this many seconds. Later, a log may well come back to its old URLs. A guess.
const UNDECIDED_SECONDS: i64 = 120;

/// What the new file has shown so far.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Restart {
    began: Timestamp,
    had: u64,
    mentioned: u64,
    returned: u64,
}

impl Restart {
    /// The old file had so many URLs.
    pub fn new(had: u64) -> Self {
        Self { began: SystemTime::now().into(), had, mentioned: 0, returned: 0 }
    }

    pub fn is_undecided(&self) -> bool {
        Timestamp::from(SystemTime::now()).0 - self.began.0 <= UNDECIDED_SECONDS
    }

    /// Counts more of the new file's URLs, of which the old one had some too.
    pub fn with(self, mentioned: u64, returned: u64) -> Self {
        Self { mentioned: self.mentioned + mentioned, returned: self.returned + returned, ..self }
    }

    pub fn has_old_urls(&self) -> bool {
        self.returned > 0
    }

    /// A log that has been rotated has next to none of its old URLs.
    pub fn is_rewrite(&self) -> bool {
        2 * self.returned >= self.had || (self.returned > 1 && 2 * self.returned >= self.mentioned)
    }
}
