//! A pack: an immutable file of blocks, with a sorted table of their ids at its end.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use async_trait::async_trait;
use bytes::Bytes;
use tempfile::NamedTempFile;
use tokio::sync::{Semaphore, SemaphorePermit};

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
        let table = table_of(std::mem::take(&mut self.rows));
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

/// This many packs stay open in one process, which is half of the usual limit on open files. Any more are opened for
/// each read.
static OPEN_PACKS: Semaphore = Semaphore::const_new(512);

struct Pack {
    path: PathBuf,
    inode: u64,
    open: Option<(File, SemaphorePermit<'static>)>,
    table: Vec<u8>,
    /// For each slot, whether its block has been found sound. The file never changes, so slices of it are then trusted.
    is_sound: Vec<AtomicBool>,
}

fn table_of(mut rows: Vec<(BlockId, u32)>) -> Vec<u8> {
    rows.sort_unstable();
    let mut table = Vec::with_capacity(rows.len() * ROW_BYTES);
    for (id, slot) in &rows {
        table.extend(id.0.iter().chain(&slot.to_le_bytes()));
    }
    table
}

impl Pack {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).at(path)?;
        let length = file.metadata().at(path)?.len();
        let per_block = (BLOCK_BYTES + ROW_BYTES) as u64;
        if !length.is_multiple_of(per_block) {
            return Err(Error::damaged(path, "it is cut short"));
        }
        let mut table = vec![0; (length / per_block) as usize * ROW_BYTES];
        file.read_exact_at(&mut table, length / per_block * BLOCK_BYTES as u64).at(path)?;
        Self::new(path, file, table)
    }

    /// Hashes every slot, and so needs neither the table nor the file's end.
    fn salvage(path: &Path) -> Result<Self> {
        let file = File::open(path).at(path)?;
        let slots = (file.metadata().at(path)?.len() / BLOCK_BYTES as u64) as u32;
        let id_in = |slot| Some(Block::new(read_slot(&file, slot)?)?.id());
        let rows = (0..slots).map(|slot| (id_in(slot).unwrap_or(BlockId([0; 32])), slot)).collect();
        Self::new(path, file, table_of(rows))
    }

    fn new(path: &Path, file: File, table: Vec<u8>) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            inode: file.metadata().at(path)?.ino(),
            open: OPEN_PACKS.try_acquire().ok().map(|permit| (file, permit)),
            is_sound: (0..table.len() / ROW_BYTES).map(|_| AtomicBool::new(false)).collect(),
            table,
        })
    }

    fn with_file<T>(&self, read: impl FnOnce(&File) -> Option<T>) -> Option<T> {
        if let Some((file, _)) = &self.open {
            return read(file);
        }
        let file = File::open(&self.path).ok()?;
        if file.metadata().ok()?.ino() == self.inode { read(&file) } else { None }
    }

    fn block(&self, id: BlockId) -> Option<Block> {
        let slot = self.slot(id)?;
        self.with_file(|file| read_block(file, slot, id))
    }

    fn slice(&self, slice: &Slice) -> Option<Bytes> {
        let slot = self.slot(slice.block())?;
        let is_sound = self.is_sound.get(slot as usize)?;
        if !is_sound.load(Ordering::Relaxed) {
            let block = self.block(slice.block())?;
            is_sound.store(true, Ordering::Relaxed);
            return Some(slice.cut(&block));
        }
        let mut bytes = vec![0; slice.range().len()];
        let start = u64::from(slot) * BLOCK_BYTES as u64 + slice.range().start as u64;
        self.with_file(|file| file.read_exact_at(&mut bytes, start).ok())?;
        Some(bytes.into())
    }

    fn slot(&self, id: BlockId) -> Option<u32> {
        let rows = self.table.as_chunks::<ROW_BYTES>().0;
        let row = &rows[rows.binary_search_by(|row| row[..id.0.len()].cmp(&id.0)).ok()?];
        Some(u32::from_le_bytes(*row.last_chunk()?))
    }
}

fn read_slot(file: &File, slot: u32) -> Option<Bytes> {
    let mut bytes = vec![0; BLOCK_BYTES];
    file.read_exact_at(&mut bytes, u64::from(slot) * BLOCK_BYTES as u64).ok()?;
    Some(bytes.into())
}

/// The block in a file's slot. One that cannot be read or is damaged counts as absent, and so is rebuilt.
pub(super) fn read_block(file: &File, slot: u32, id: BlockId) -> Option<Block> {
    Block::verified(id, read_slot(file, slot)?)
}

/// Open packs. They stay readable if a newer edition removes their files.
#[derive(Default)]
pub(crate) struct Packs(Vec<Pack>);

impl Packs {
    pub fn open(paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        paths.into_iter().map(|path| Pack::open(&path)).collect::<Result<_>>().map(Self)
    }

    /// The blocks that are still whole in a damaged pack.
    pub fn salvage(path: &Path) -> Result<Self> {
        Ok(Self(vec![Pack::salvage(path)?]))
    }

    pub fn block(&self, id: BlockId) -> Option<Block> {
        self.0.iter().find_map(|pack| pack.block(id))
    }

    /// Reads every block, in the order of the files, and counts those that can be found and are sound.
    pub fn count_sound_blocks(&self) -> u64 {
        let count_in = |pack: &Pack| {
            let rows = pack.table.as_chunks::<ROW_BYTES>().0;
            let mut ids: Vec<_> = rows.iter().filter_map(|row| Some(BlockId(*row.first_chunk()?))).collect();
            ids.sort_by_cached_key(|&id| pack.slot(id));
            ids.into_iter().filter(|&id| pack.block(id).is_some()).count() as u64
        };
        self.0.iter().map(count_in).sum()
    }

    /// Whether another file has taken the name of any of them, as a mended pack does.
    pub fn are_replaced(&self) -> bool {
        self.0.iter().any(|pack| pack.path.metadata().is_ok_and(|now| now.ino() != pack.inode))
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
