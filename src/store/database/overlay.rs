//! A view of a database's file that keeps all writes in memory.
//!
//! redb repairs a file as it opens it after a failure. On a full disk that can only be done here.

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

#[derive(Debug)]
pub(super) struct Overlay<F> {
    file: F,
    file_len: u64,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    len: u64,
    /// Each with its offset, the oldest first. A repair writes only a few pages.
    writes: Vec<(u64, Vec<u8>)>,
}

impl<F: StorageBackend> Overlay<F> {
    pub fn new(file: F) -> Result<Self, BackendError> {
        let len = file.len()?;
        Ok(Self { file, file_len: len, changes: Mutex::new(Changes { len, writes: Vec::new() }) })
    }
}

impl<F: StorageBackend> StorageBackend for Overlay<F> {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.changes.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let end = offset + out.len() as u64;
        let (in_file, beyond) = out.split_at_mut(self.file_len.min(end).saturating_sub(offset) as usize);
        if !in_file.is_empty() {
            self.file.read(offset, in_file)?;
        }
        beyond.fill(0);
        for (start, bytes) in &self.changes.lock().writes {
            let shared = offset.max(*start)..end.min(start + bytes.len() as u64);
            if !shared.is_empty() {
                let relative_to = |base: u64| (shared.start - base) as usize..(shared.end - base) as usize;
                out[relative_to(offset)].copy_from_slice(&bytes[relative_to(*start)]);
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.changes.lock().len = len;
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.changes.lock().writes.push((offset, data.to_vec()));
        Ok(())
    }
}
