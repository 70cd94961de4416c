//! Runs jobs on the thread pool and gives their results in order, with a bound on what is under way.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};

/// Enough queued jobs that one slow job does not idle the other workers.
const JOBS_PER_THREAD: usize = 4;
const MAX_JOBS: usize = 48;
/// Large documents wait for each other, so that memory stays bounded.
const MAX_BYTES: usize = 32 << 20;

pub(super) struct Pipeline<T> {
    jobs: VecDeque<(usize, Receiver<T>)>,
    bytes: usize,
}

impl<T> Default for Pipeline<T> {
    fn default() -> Self {
        Self { jobs: VecDeque::new(), bytes: 0 }
    }
}

impl<T: Send + 'static> Pipeline<T> {
    pub fn submit(&mut self, bytes: usize, job: impl FnOnce() -> T + Send + 'static) {
        let (sender, receiver) = sync_channel(1);
        rayon::spawn_fifo(move || _ = sender.send(job()));
        self.jobs.push_back((bytes, receiver));
        self.bytes += bytes;
    }

    /// Waits for the oldest result if too much is under way.
    pub fn next_if_due(&mut self) -> Option<T> {
        let due =
            self.jobs.len() > MAX_JOBS.min(JOBS_PER_THREAD * rayon::current_num_threads()) || self.bytes > MAX_BYTES;
        if due { self.next() } else { None }
    }
}

impl<T> Iterator for Pipeline<T> {
    type Item = T;

    /// Waits for the oldest result.
    fn next(&mut self) -> Option<T> {
        let (bytes, result) = self.jobs.pop_front()?;
        self.bytes -= bytes;
        Some(result.recv().expect("a job either answers or aborts the process"))
    }
}
