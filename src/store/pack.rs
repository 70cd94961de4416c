//! A pack: an immutable file of blocks, with a sorted table of their ids at its end.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use async_trait::async_trait;
use bytes::Bytes;
use tempfile::NamedTempFile;

use super::files::{self, Step};
use crate::block::{BLOCK_BYTES, Block, BlockId, BlockSink, BlockSource, Slice};
use crate::error::{AtPath, Error, Result};

/// An id, and its block's place in the file.
const ROW_BYTES: usize = size_of::<BlockId>() + size_of::<u32>();
/// The disk is set to work after this many blocks, so that little is left to wait for at the end.
const BLOCKS_PER_FLUSH: usize = 128;

pub(crate) struct PackWriter {
    draft: NamedTempFile,
    folder: PathBuf,
    rows: Vec<(BlockId, u32)>,
    flusher: Option<Flusher>,
}

/// Syncs a file on a thread of its own.
struct Flusher {
    wake: SyncSender<()>,
    thread: JoinHandle<std::io::Result<()>>,
}

impl Flusher {
    fn new(file: File) -> Self {
        let (wake, wakings) = sync_channel(1);
        Self { wake, thread: std::thread::spawn(move || wakings.iter().try_for_each(|()| file.sync_data())) }
    }

    /// The system reports a failed write to one sync only, so the thread's outcome counts.
    fn finish(self) -> std::io::Result<()> {
        drop(self.wake);
        self.thread.join().unwrap_or_else(|_| Err(std::io::Error::other("syncing failed")))
    }
}

impl PackWriter {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self { draft: files::draft_in(folder)?, folder: folder.to_owned(), rows: Vec::new(), flusher: None })
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        files::take(Step::Write, &self.folder, || self.draft.as_file().write_all(bytes))
    }

    /// Reads back a block that has been put.
    pub fn block(&self, id: BlockId) -> Option<Block> {
        let &(_, slot) = self.rows.iter().find(|(own, _)| *own == id)?;
        read_block(self.draft.as_file(), slot, id)
    }

    /// Returns when the pack is safely on disk.
    pub fn commit(mut self, path: &Path) -> Result<()> {
        self.rows.sort_unstable();
        let mut table = Vec::with_capacity(self.rows.len() * ROW_BYTES);
        for (id, place) in &self.rows {
            table.extend(id.0.iter().chain(&place.to_le_bytes()));
        }
        self.write(&table)?;
        self.flusher.map_or(Ok(()), Flusher::finish).at(&self.folder)?;
        files::commit(self.draft, path)
    }
}

impl BlockSink for PackWriter {
    fn put(&mut self, block: Block) -> Result<()> {
        self.write(block.bytes())?;
        self.rows.push((block.id(), self.rows.len() as u32));
        if self.rows.len().is_multiple_of(BLOCKS_PER_FLUSH) {
            let flusher = match &mut self.flusher {
                Some(flusher) => flusher,
                none => none.insert(Flusher::new(self.draft.as_file().try_clone().at(&self.folder)?)),
            };
            _ = flusher.wake.try_send(());
        }
        Ok(())
    }
}

struct Pack {
    file: File,
    table: Vec<u8>,
    /// For each slot, whether its block has been found sound. The file never changes, so slices of it are then trusted.
    is_sound: Vec<AtomicBool>,
}

impl Pack {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).at(path)?;
        let (length, per_block) = (file.metadata().at(path)?.len(), (BLOCK_BYTES + ROW_BYTES) as u64);
        if !length.is_multiple_of(per_block) {
            return Err(Error::damaged(path, "it is cut short"));
        }
        let mut table = vec![0; (length / per_block) as usize * ROW_BYTES];
        file.read_exact_at(&mut table, length / per_block * BLOCK_BYTES as u64).at(path)?;
        Ok(Self { file, table, is_sound: (0..length / per_block).map(|_| AtomicBool::new(false)).collect() })
    }

    fn slice(&self, slice: &Slice) -> Option<Bytes> {
        let slot = self.slot(slice.block())?;
        let is_sound = self.is_sound.get(slot as usize)?;
        if !is_sound.load(Ordering::Relaxed) {
            let block = read_block(&self.file, slot, slice.block())?;
            is_sound.store(true, Ordering::Relaxed);
            return Some(slice.cut(&block));
        }
        let mut bytes = vec![0; slice.range().len()];
        self.file.read_exact_at(&mut bytes, u64::from(slot) * BLOCK_BYTES as u64 + slice.range().start as u64).ok()?;
        Some(bytes.into())
    }

    fn slot(&self, id: BlockId) -> Option<u32> {
        let rows = self.table.as_chunks::<ROW_BYTES>().0;
        let row = &rows[rows.binary_search_by(|row| row[..id.0.len()].cmp(&id.0)).ok()?];
        Some(u32::from_le_bytes(*row.last_chunk()?))
    }
}

/// The block in a file's slot. One that cannot be read or is damaged counts as absent, and so is rebuilt.
pub(super) fn read_block(file: &File, slot: u32, id: BlockId) -> Option<Block> {
    let mut bytes = vec![0; BLOCK_BYTES];
    file.read_exact_at(&mut bytes, u64::from(slot) * BLOCK_BYTES as u64).ok()?;
    Block::verified(id, bytes.into())
}

/// Open packs. They stay readable if a newer edition removes their files.
#[derive(Default)]
pub(crate) struct Packs(Vec<Pack>);

impl Packs {
    pub fn open(paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        paths.into_iter().map(|path| Pack::open(&path)).collect::<Result<_>>().map(Self)
    }

    pub fn block(&self, id: BlockId) -> Option<Block> {
        self.0.iter().find_map(|pack| read_block(&pack.file, pack.slot(id)?, id))
    }

    pub fn lists(&self, id: BlockId) -> bool {
        self.0.iter().any(|pack| pack.slot(id).is_some())
    }
}

#[async_trait]
impl BlockSource for Packs {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        slices.iter().map(|slice| self.0.iter().find_map(|pack| pack.slice(slice))).collect()
    }

    fn rounds_are_free(&self) -> bool {
        true
    }
}
