//! Where the donated store's blocks lie: numbered slots in one file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use parking_lot::RwLock;

use crate::block::{BLOCK_BYTES, Block, BlockId};
use crate::error::Result;
use crate::store::files::{self, FileId};
use crate::store::pack::read_block;

/// A file of slots, or a simulated one.
pub(super) trait Slots: Send + Sync {
    /// Gives `None` unless the slot holds the block with this id.
    fn read(&self, slot: u32, id: BlockId) -> Option<Block>;

    fn write(&self, slot: u32, block: &Block) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;

    /// Gives the disk of freed slots back to the system, and cuts the file to `in_use` slots.
    fn release(&self, freed: &[u32], in_use: u32) -> io::Result<()>;

    /// Takes up the file that now has the name, if that is another. Says whether it was.
    fn reopen_if_replaced(&self) -> Result<bool> {
        Ok(false)
    }

    /// Whether its calls wait for a disk.
    fn may_block(&self) -> bool;
}

pub(super) struct SlotFile {
    path: PathBuf,
    file: RwLock<File>,
}

fn offset_of(slot: u32) -> u64 {
    u64::from(slot) * BLOCK_BYTES as u64
}

impl SlotFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { file: RwLock::new(files::open_durably(&path)?), path })
    }
}

impl Slots for SlotFile {
    fn read(&self, slot: u32, id: BlockId) -> Option<Block> {
        read_block(&self.file.read(), slot, id)
    }

    fn write(&self, slot: u32, block: &Block) -> io::Result<()> {
        self.file.read().write_all_at(block.bytes(), offset_of(slot))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.read().sync_data()
    }

    fn release(&self, freed: &[u32], in_use: u32) -> io::Result<()> {
        let file = self.file.read();
        #[cfg(target_os = "linux")]
        for &slot in freed.iter().filter(|&&slot| slot < in_use) {
            use rustix::fs::{FallocateFlags, fallocate};
            // Where a file system has no holes, the slot waits to be used again.
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            _ = fallocate(&*file, hole, offset_of(slot), BLOCK_BYTES as u64);
        }
        file.set_len(offset_of(in_use))
    }

    /// A file that was deleted or moved stays readable while it is open, but its blocks would be gone after a restart.
    fn reopen_if_replaced(&self) -> Result<bool> {
        let is_replaced = FileId::of(&self.file.read()) != FileId::at(&self.path);
        if is_replaced {
            *self.file.write() = files::open_durably(&self.path)?;
        }
        Ok(is_replaced)
    }

    fn may_block(&self) -> bool {
        true
    }
}
