//! A disk in memory for the donated store, which can fail, rot, and lose power.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redb::{BackendError, StorageBackend};

use super::Store;
use super::slots::Slots;
use crate::block::{Block, BlockId};
use crate::error::Result;
use crate::store::database::opener;

/// Lets any number of disks share the bytes of equal blocks. Clones are the same pool.
#[derive(Clone, Default)]
pub struct BlockPool(Arc<Mutex<HashMap<BlockId, Block>>>);

/// Clones are the same disk.
#[derive(Clone, Default)]
pub struct SimulatedDisk {
    pool: BlockPool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    slots: BTreeMap<u32, Block>,
    database: Vec<u8>,
    /// What each write since its file's last sync has replaced, the oldest first.
    unsynced_slots: Vec<(u32, Option<Block>)>,
    unsynced_pages: Vec<(usize, Vec<u8>)>,
    /// After this many more writes and syncs, all fail.
    steps_left: Option<usize>,
    /// Counts the losses of power. A store from before one can no longer use the database.
    boots: u32,
}

/// One store's use of the disk.
#[derive(Clone)]
struct Mount {
    disk: SimulatedDisk,
    boot: u32,
}

impl SimulatedDisk {
    /// An empty disk.
    pub fn new(pool: &BlockPool) -> Self {
        Self { pool: pool.clone(), state: Arc::default() }
    }

    /// Opens the store that is on it.
    pub fn store(&self, quota_bytes: u64) -> Result<Store> {
        let folder = Path::new("memory");
        let mount = Mount { disk: self.clone(), boot: self.state.lock().boots };
        let slots = Box::new(mount.clone());
        Store::new(folder, slots, opener(folder, move || Ok(mount.clone())), quota_bytes)
    }

    /// Has it fail as a full disk does after so many more writes and syncs, or with `None` work again.
    pub fn fail_after(&self, steps: Option<usize>) {
        self.state.lock().steps_left = steps;
    }

    /// Whether it has no step left.
    pub fn is_failing(&self) -> bool {
        self.state.lock().steps_left == Some(0)
    }

    /// Loses each write that was not synced with this probability. The disk then works again, for a new store.
    pub fn cut_power(&self, loss: f64, seed: u64) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let state = &mut *self.state.lock();
        for (slot, before) in state.unsynced_slots.drain(..).rev().filter(|_| rng.random_bool(loss)) {
            match before {
                Some(block) => state.slots.insert(slot, block),
                None => state.slots.remove(&slot),
            };
        }
        for (start, before) in state.unsynced_pages.drain(..).rev().filter(|_| rng.random_bool(loss)) {
            if let Some(page) = state.database.get_mut(start..start + before.len()) {
                page.copy_from_slice(&before);
            }
        }
        state.steps_left = None;
        state.boots += 1;
    }

    /// Destroys the blocks that `is_lost` chooses, without a word to the store.
    pub fn rot(&self, mut is_lost: impl FnMut(BlockId) -> bool) {
        self.state.lock().slots.retain(|_, block| !is_lost(block.id()));
    }

    /// The blocks whose bytes it has.
    pub fn blocks(&self) -> Vec<BlockId> {
        self.state.lock().slots.values().map(Block::id).collect()
    }
}

impl Mount {
    fn change(&self, change: impl FnOnce(&mut State)) -> io::Result<()> {
        let state = &mut *self.disk.state.lock();
        if state.boots != self.boot || state.steps_left == Some(0) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        state.steps_left = state.steps_left.map(|steps| steps - 1);
        change(state);
        Ok(())
    }
}

impl Slots for Mount {
    fn read(&self, slot: u32, id: BlockId) -> Option<Block> {
        self.disk.state.lock().slots.get(&slot).filter(|block| block.id() == id).cloned()
    }

    fn write(&self, slot: u32, block: &Block) -> io::Result<()> {
        let shared = self.disk.pool.0.lock().entry(block.id()).or_insert_with(|| block.clone()).clone();
        self.change(|state| {
            let before = state.slots.insert(slot, shared);
            state.unsynced_slots.push((slot, before));
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.change(|state| state.unsynced_slots.clear())
    }

    fn release(&self, freed: &[u32], in_use: u32) -> io::Result<()> {
        self.change(|state| {
            state.slots.split_off(&in_use);
            for slot in freed {
                state.slots.remove(slot);
            }
        })
    }

    fn may_block(&self) -> bool {
        false
    }
}

impl std::fmt::Debug for Mount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a simulated disk")
    }
}

impl StorageBackend for Mount {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.disk.state.lock().database.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.disk.state.lock();
        let bytes = state.database.get(offset as usize..offset as usize + out.len());
        let bytes = bytes.filter(|_| state.boots == self.boot);
        out.copy_from_slice(bytes.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.change(|state| state.database.resize(len as usize, 0))?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.change(|state| state.unsynced_pages.clear())?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let start = offset as usize;
        Ok(self.change(|state| {
            let page = &mut state.database[start..start + data.len()];
            state.unsynced_pages.push((start, page.to_vec()));
            page.copy_from_slice(data);
        })?)
    }
}
