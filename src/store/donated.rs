//! The space that an operator donates, under a hard quota: slots for blocks, and a database of what is in them.
//!
//! A slot is synced before the database names it, so whatever was acknowledged survives a crash.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use redb::backends::{FileBackend, InMemoryBackend};
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, ReadableTableMetadata, StorageBackend};
use serde::{Deserialize, Serialize};

use super::files;
use super::slots::{BlockPool, Slots};
use super::tables::{BLOCKS, CLAIMS, Outcome, ROOTS, Standing, Tables, claims_range};
use crate::block::{BLOCK_BYTES, Block, BlockId, BlockSource, Slice};
use crate::error::{Error, Result};
use crate::root::{Edition, PublicKey, Root};

/// A row of 73 bytes in half-full pages, in a file that grows by doubling.
const ROW_COST: u64 = 300;
const BLOCK_COST: u64 = BLOCK_BYTES as u64 + ROW_COST;
/// The database rounds a large value up to a power of two.
const ROOT_COST: u64 = 2 * BLOCK_BYTES as u64;
/// Set aside for the empty database, and for the root that will list the last blocks.
const RESERVE_BYTES: u64 = (1 << 20) + ROOT_COST;
/// The database's default is 1 GiB. This holds the rows of 2 GiB of blocks.
const CACHE_BYTES: usize = 16 << 20;

/// How much of a store's quota is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// What the operator donates.
    pub quota_bytes: u64,
    /// What others' blocks and roots take, with their metadata.
    pub used_bytes: u64,
    /// How many blocks there are.
    pub blocks: u64,
    /// How many more there is room for.
    pub room_blocks: u64,
    /// How many indexes have their root here.
    pub roots: u64,
}

/// What a store keeps of one index, in bytes of blocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// The index.
    pub publisher: PublicKey,
    /// Its newest known edition, or 0.
    pub edition: Edition,
    /// What that edition lists.
    pub live_bytes: u64,
    /// What no root has listed yet.
    pub pending_bytes: u64,
    /// What only earlier editions list.
    pub superseded_bytes: u64,
}

/// One index's hold on one block.
pub(crate) struct Claim {
    pub id: BlockId,
    pub standing: Standing,
    /// Since when it has had that standing, in Unix seconds.
    since: u64,
    pub is_sound: bool,
}

/// How long blocks that the newest root does not list are kept. `None` keeps them for now.
pub(crate) struct Expiry {
    pub pending: Option<Duration>,
    pub superseded: Duration,
}

/// Keeps other people's blocks and roots.
pub struct Store {
    folder: PathBuf,
    slots: Slots,
    database: Database,
    quota_bytes: u64,
    /// Held from a transaction's start until its freed slots are released, so that none is used again before.
    writing: Mutex<()>,
    /// The indexes of the blocks that were found damaged, until someone takes note.
    damaged: Mutex<BTreeSet<PublicKey>>,
}

pub(crate) fn database_failure(folder: &Path, error: redb::Error) -> Error {
    match error {
        redb::Error::Io(cause) if cause.kind() != std::io::ErrorKind::InvalidData => {
            Error::File { path: folder.to_owned(), cause }
        }
        other => Error::DamagedStore { path: folder.to_owned(), why: other.to_string() },
    }
}

impl Store {
    pub(crate) fn open(folder: &Path, quota_bytes: u64) -> Result<Self> {
        files::create_folder(folder)?;
        let (slots, rows) =
            (files::open_private(&folder.join("slots"))?, files::open_private(&folder.join("rows.redb"))?);
        files::sync_folder(folder)?;
        Self::new(folder, Slots::File(slots), FileBackend::new(rows), quota_bytes)
    }

    /// The same store without a disk, for simulations.
    #[cfg_attr(not(feature = "internals"), allow(dead_code, reason = "only simulations use it"))]
    pub fn in_memory(pool: &BlockPool, quota_bytes: u64) -> Result<Self> {
        Self::new(Path::new("memory"), Slots::Pool(pool.clone()), InMemoryBackend::new(), quota_bytes)
    }

    fn new(folder: &Path, slots: Slots, backend: impl StorageBackend, quota_bytes: u64) -> Result<Self> {
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .create_with_backend(backend)
            .map_err(|error| database_failure(folder, error.into()))?;
        let store = Self {
            folder: folder.to_owned(),
            slots,
            database,
            quota_bytes,
            writing: Mutex::default(),
            damaged: Mutex::default(),
        };
        // Opening the tables makes them.
        store.write(|_| Ok(())).map(|()| store)
    }

    /// Whether its calls wait for a disk.
    pub(crate) fn may_block(&self) -> bool {
        matches!(self.slots, Slots::File(_))
    }

    fn look<T>(&self, work: impl FnOnce(&ReadTransaction) -> Outcome<T>) -> Result<T> {
        let attempt = || work(&self.database.begin_read()?);
        attempt().map_err(|error| database_failure(&self.folder, error))
    }

    fn write<T>(&self, work: impl FnOnce(&mut Tables) -> Outcome<T>) -> Result<T> {
        let attempt = || {
            let (_turn, mut transaction) = (self.writing.lock(), self.database.begin_write()?);
            // Without this, the first start after a crash reads the whole database.
            transaction.set_quick_repair(self.may_block());
            let mut tables = Tables::open(&transaction)?;
            let (outcome, in_use, freed) =
                (work(&mut tables)?, tables.slots_in_use()?, std::mem::take(&mut tables.freed));
            drop(tables);
            transaction.commit()?;
            if !freed.is_empty() {
                self.slots.release(&freed, in_use)?;
            }
            Ok(outcome)
        };
        attempt().map_err(|error| database_failure(&self.folder, error))
    }

    fn usage_of(&self, blocks: u64, claims: u64, roots: u64) -> Usage {
        let used_bytes = blocks * BLOCK_COST + claims * ROW_COST + roots * ROOT_COST;
        let room_blocks = self.quota_bytes.saturating_sub(used_bytes + RESERVE_BYTES) / (BLOCK_COST + ROW_COST);
        Usage { quota_bytes: self.quota_bytes, used_bytes, blocks, room_blocks, roots }
    }

    fn usage_in(&self, tables: &Tables) -> Outcome<Usage> {
        Ok(self.usage_of(tables.blocks.len()?, tables.claims.len()?, tables.roots.len()?))
    }

    /// What is taken.
    pub fn usage(&self) -> Result<Usage> {
        self.look(|reading| {
            Ok(self.usage_of(
                reading.open_table(BLOCKS)?.len()?,
                reading.open_table(CLAIMS)?.len()?,
                reading.open_table(ROOTS)?.len()?,
            ))
        })
    }

    /// The block, and the index that it first came for. One that is found damaged is no longer held.
    pub(crate) fn block(&self, id: BlockId) -> Result<Option<(Block, PublicKey)>> {
        let row = self.look(|reading| Ok(reading.open_table(BLOCKS)?.get(id.0)?.map(|row| row.value())))?;
        let Some((slot, _, true, owner)) = row else { return Ok(None) };
        if let Some(block) = self.slots.read(slot, id) {
            return Ok(Some((block, PublicKey(owner))));
        }
        self.write(|tables| {
            // It may have been freed in the meantime, and not damaged.
            if let Some((slot, claims, _, owner)) = tables.block(id)?.filter(|row| self.slots.read(row.0, id).is_none())
            {
                tracing::warn!("block {id} is damaged on disk, and will be fetched again");
                tables.blocks.insert(id.0, (slot, claims, false, owner))?;
                self.damaged.lock().insert(PublicKey(owner));
            }
            Ok(None)
        })
    }

    pub(crate) fn take_damaged(&self) -> BTreeSet<PublicKey> {
        std::mem::take(&mut self.damaged.lock())
    }

    /// Verifies some blocks after the one given, and gives the last. `None` stands for the start, and for the end.
    pub(crate) fn scrub(&self, after: Option<BlockId>, count: usize) -> Result<Option<BlockId>> {
        let ids = self.look(|reading| {
            let rows = reading.open_table(BLOCKS)?;
            let range = (after.map_or(Unbounded, |id| Excluded(id.0)), Unbounded);
            rows.range(range)?.take(count).map(|row| Ok(BlockId(row?.0.value()))).collect::<Outcome<Vec<_>>>()
        })?;
        ids.iter().try_for_each(|&id| self.block(id).map(drop))?;
        Ok(ids.last().copied())
    }

    /// Whether each block is held.
    pub fn holds(&self, ids: &[BlockId]) -> Result<Vec<bool>> {
        self.look(|reading| {
            let blocks = reading.open_table(BLOCKS)?;
            ids.iter().map(|id| Ok(blocks.get(id.0)?.is_some_and(|row| row.value().2))).collect()
        })
    }

    /// Keeps for an index those of these blocks that are here already, and says which they are.
    pub(crate) fn claim(&self, owner: PublicKey, ids: &[BlockId], now: u64) -> Result<Vec<bool>> {
        let held = self.holds(ids)?;
        let needs_writing = self.look(|reading| {
            let claims = reading.open_table(CLAIMS)?;
            let is_live = |id: &BlockId| {
                Ok(claims.get((owner.0, id.0))?.is_some_and(|row| row.value().0 == Standing::Live as u8))
            };
            ids.iter()
                .zip(&held)
                .filter(|(_, held)| **held)
                .try_fold(false, |needs, (id, _)| is_live(id).map(|is_live| needs || !is_live))
        })?;
        if needs_writing {
            self.write(|tables| ids.iter().map(|&id| self.keep(tables, owner, id, None, now)).collect())
        } else {
            Ok(held)
        }
    }

    /// Keeps blocks durably, as far as there is room, and says which are now held.
    pub(crate) fn put_blocks(&self, owner: PublicKey, blocks: &[Block], now: u64) -> Result<Vec<bool>> {
        self.write(|tables| {
            let held = blocks
                .iter()
                .map(|block| self.keep(tables, owner, block.id(), Some(block), now))
                .collect::<Outcome<_>>()?;
            self.slots.sync()?;
            Ok(held)
        })
    }

    fn keep(
        &self,
        tables: &mut Tables,
        owner: PublicKey,
        id: BlockId,
        block: Option<&Block>,
        now: u64,
    ) -> Outcome<bool> {
        let is_claimed = tables.claims.get((owner.0, id.0))?.is_some();
        if tables.is_banned(owner)? || (!is_claimed && self.usage_in(tables)?.room_blocks == 0) {
            return Ok(false);
        }
        match (tables.block(id)?, block) {
            (Some((_, _, true, _)), _) => {}
            (_, None) => return Ok(false),
            (row, Some(block)) => {
                let (slot, claims, _, first) =
                    row.map_or_else(|| tables.take_slot().map(|slot| (slot, 0, true, owner.0)), Ok)?;
                self.slots.write(slot, block)?;
                tables.blocks.insert(id.0, (slot, claims, true, first))?;
            }
        }
        tables.claim(owner, id, now).map(|()| true)
    }

    /// The newest root that was put for an index, if it is newer than `than`.
    pub(crate) fn root(&self, publisher: PublicKey, than: Edition) -> Result<Option<Bytes>> {
        self.look(|reading| {
            let roots = reading.open_table(ROOTS)?;
            Ok(roots
                .get(publisher.0)?
                .filter(|row| row.value().0 > than.0)
                .map(|row| Bytes::copy_from_slice(row.value().2)))
        })
    }

    /// The edition of that root, or 0.
    pub(crate) fn edition(&self, publisher: PublicKey) -> Result<Edition> {
        self.look(|reading| Ok(Edition(reading.open_table(ROOTS)?.get(publisher.0)?.map_or(0, |row| row.value().0))))
    }

    /// Keeps a root durably if it is newer than the one held. Says whether it is the one held now.
    pub(crate) fn put_root(&self, root: &Root, now: u64) -> Result<bool> {
        self.write(|tables| {
            let has_room = self.usage_in(tables)?.used_bytes + RESERVE_BYTES <= self.quota_bytes
                && !tables.is_banned(root.publisher())?;
            let held = tables.roots.get(root.publisher().0)?.map(|row| (row.value().0, row.value().2 == root.bytes()));
            let takes_it = held.map_or(has_room, |(edition, _)| edition < root.edition().0);
            if takes_it {
                tables.roots.insert(root.publisher().0, (root.edition().0, now, &root.bytes()[..]))?;
            }
            Ok(takes_it || held.is_some_and(|(_, is_same)| is_same))
        })
    }

    /// Every index that has a block or a root here.
    pub(crate) fn owners(&self) -> Result<BTreeSet<PublicKey>> {
        self.look(|reading| {
            let (claims, roots) = (reading.open_table(CLAIMS)?, reading.open_table(ROOTS)?);
            let mut owners =
                roots.iter()?.map(|row| Ok(PublicKey(row?.0.value()))).collect::<Outcome<BTreeSet<_>>>()?;
            let mut after = Unbounded;
            while let Some(row) = claims.range((after, Unbounded))?.next() {
                let owner = PublicKey(row?.0.value().0);
                owners.insert(owner);
                after = Excluded(*claims_range(owner).end());
            }
            Ok(owners)
        })
    }

    pub(crate) fn claims(&self, owner: PublicKey) -> Result<Vec<Claim>> {
        self.look(|reading| {
            let (claims, blocks, mut all) = (reading.open_table(CLAIMS)?, reading.open_table(BLOCKS)?, Vec::new());
            for row in claims.range(claims_range(owner))? {
                let ((_, id), (standing, since)) = row.map(|(key, value)| (key.value(), value.value()))?;
                let is_sound = blocks.get(id)?.is_some_and(|row| row.value().2);
                all.push(Claim { id: BlockId(id), standing: Standing::from_code(standing), since, is_sound });
            }
            Ok(all)
        })
    }

    /// What is kept of each index.
    pub fn holdings(&self) -> Result<Vec<Holding>> {
        let holding = |publisher| {
            let claims = self.claims(publisher)?;
            let bytes =
                |standing| (claims.iter().filter(|claim| claim.standing == standing).count() * BLOCK_BYTES) as u64;
            let [live_bytes, pending_bytes, superseded_bytes] =
                [Standing::Live, Standing::Pending, Standing::Superseded].map(bytes);
            Ok(Holding { publisher, edition: self.edition(publisher)?, live_bytes, pending_bytes, superseded_bytes })
        };
        self.owners()?.into_iter().map(holding).collect()
    }

    /// Brings an index's claims in line with what its newest root lists, and frees those that have expired.
    ///
    /// Gives how long it is until the next will expire.
    pub(crate) fn sweep(
        &self,
        owner: PublicKey,
        claims: &[Claim],
        is_listed: impl Fn(BlockId) -> bool,
        expiry: &Expiry,
        now: u64,
    ) -> Result<Option<Duration>> {
        let root_came = self.look(|reading| Ok(reading.open_table(ROOTS)?.get(owner.0)?.map(|row| row.value().1)))?;
        let age = |claim: &Claim| Duration::from_secs(now.saturating_sub(claim.since));
        let change = |claim: &Claim| match (claim.standing, is_listed(claim.id)) {
            (Standing::Live, true) => None,
            (_, true) => Some(Some(Standing::Live)),
            (Standing::Live, false) => Some(Some(Standing::Superseded)),
            // It was put for an edition that was replaced before any sweep saw it listed.
            (Standing::Pending, false) if expiry.pending.is_some() && Some(claim.since) <= root_came => {
                Some(Some(Standing::Superseded))
            }
            (Standing::Pending, false) => expiry.pending.is_some_and(|lease| age(claim) >= lease).then_some(None),
            (Standing::Superseded, false) => (age(claim) >= expiry.superseded).then_some(None),
        };
        let changes: Vec<_> = claims.iter().filter_map(|claim| Some((claim, change(claim)?))).collect();
        let time_left = |claim: &Claim| match (claim.standing, change(claim)) {
            (_, Some(Some(Standing::Superseded))) => Some(expiry.superseded),
            (Standing::Superseded, None) => Some(expiry.superseded.saturating_sub(age(claim))),
            (Standing::Pending, None) => Some(expiry.pending?.saturating_sub(age(claim))),
            _ => None,
        };
        let next_expiry = claims.iter().filter_map(time_left).min();
        if changes.is_empty() {
            return Ok(next_expiry);
        }
        self.write(|tables| {
            for (claim, standing) in changes {
                // A publisher may have claimed it afresh since it was looked at.
                let is_unchanged = tables
                    .claims
                    .get((owner.0, claim.id.0))?
                    .is_some_and(|row| row.value() == (claim.standing as u8, claim.since));
                match standing {
                    Some(standing) if is_unchanged => {
                        _ = tables.claims.insert((owner.0, claim.id.0), (standing as u8, now))?
                    }
                    None if is_unchanged => tables.release(owner, claim.id)?,
                    _ => {}
                }
            }
            Ok(next_expiry)
        })
    }

    /// Frees everything.
    pub(crate) fn clear(&self) -> Result<()> {
        self.owners()?.into_iter().try_for_each(|owner| self.evict(owner, false).map(drop))
    }

    /// Frees all of an index and, with `ban`, refuses it from now on. Gives the bytes freed.
    pub(crate) fn evict(&self, owner: PublicKey, ban: bool) -> Result<u64> {
        self.write(|tables| {
            let before = self.usage_in(tables)?.used_bytes;
            let ids = tables
                .claims
                .range(claims_range(owner))?
                .map(|row| Ok(BlockId(row?.0.value().1)))
                .collect::<Outcome<Vec<_>>>()?;
            ids.into_iter().try_for_each(|id| tables.release(owner, id))?;
            tables.roots.remove(owner.0)?;
            if ban {
                tables.banned.insert(owner.0, ())?;
            }
            Ok(before - self.usage_in(tables)?.used_bytes)
        })
    }
}

#[async_trait]
impl BlockSource for Store {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        slices.iter().map(|slice| Some(slice.cut(&self.block(slice.block()).ok()??.0))).collect()
    }
}
