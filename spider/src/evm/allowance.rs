//! How much a provider takes at once: a size that is halved when it is refused, and doubled after a run of successes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Threads share it. A race between them only moves the moment at which it grows.
pub(super) struct Allowance {
    size: AtomicU64,
    max: u64,
    successes: AtomicU64,
    /// How many successes earn a doubling, and so how seldom a fixed limit is hit again.
    patience: u64,
}

impl Allowance {
    pub fn new(max: u64, patience: u64) -> Self {
        Self { size: max.into(), max, successes: 0.into(), patience }
    }

    /// One or more.
    pub fn get(&self) -> u64 {
        self.size.load(Relaxed)
    }

    pub fn note_refusal(&self, refused: u64) {
        self.size.fetch_min(refused.div_ceil(2).max(1), Relaxed);
        self.successes.store(0, Relaxed);
    }

    pub fn note_success(&self) {
        if self.successes.fetch_add(1, Relaxed) + 1 >= self.patience {
            self.restore(self.get() * 2);
        }
    }

    pub fn restore(&self, size: u64) {
        self.size.store(size.min(self.max), Relaxed);
        self.successes.store(0, Relaxed);
    }
}
