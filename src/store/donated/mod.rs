//! The space that an operator donates, under a hard quota: slots for blocks, and a database of what is in them.
//!
//! A slot is synced before the database names it, so whatever was acknowledged survives a crash.

mod room;
mod scrub;
#[cfg(any(test, feature = "internals"))]
mod simulated;
mod slots;
mod sweep;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use redb::ReadableTable;
pub(crate) use room::UploadKind;
pub use room::Usage;
use serde::{Deserialize, Serialize};
#[cfg(any(test, feature = "internals"))]
pub use simulated::{BlockPool, SimulatedDisk};
pub(crate) use sweep::{SweepRules, Swept};

use self::scrub::Scrub;
use self::slots::{SlotFile, Slots};
use self::tables::{
    AWAITED, BLOCKS, BlockRow, CLAIMS, ClaimRow, ROOTS, Standing, Tables, awaited_root, claims_range, root_rank,
};
use super::database::{Database, Opener, Outcome, file_opener};
use crate::block::{BLOCK_BYTES, Block, BlockId, BlockSource, Slice};
use crate::error::{AtPath, Result};
use crate::root::{Edition, PublicKey, Rank, Root};

/// The database's default is 1 GiB. This holds the rows of 2 GiB of blocks.
const CACHE_BYTES: usize = 16 << 20;

/// What a store keeps of one index, in bytes of sound blocks.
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
    pub is_sound: bool,
    row: ClaimRow,
    /// The root that it was made for, if no sweep has seen that yet.
    awaited: Option<Rank>,
}

/// What blocks are put or claimed for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deposit {
    pub owner: PublicKey,
    /// A root that lists them. `None` if they are sent ahead of one that is not made yet.
    pub root: Option<Rank>,
    pub kind: UploadKind,
    /// In Unix seconds.
    pub now: u64,
}

/// Keeps other people's blocks and roots.
pub struct Store {
    folder: PathBuf,
    slots: Box<dyn Slots>,
    database: Database,
    quota_bytes: u64,
    /// Held through every change, so that the room stays as it was found and no slot is used again before it is
    /// released. It is taken before any other lock.
    writing: Mutex<()>,
    scrub: Mutex<Scrub>,
    /// The indexes whose root has changed since they were last swept, each with that root.
    unswept: Mutex<BTreeMap<PublicKey, Rank>>,
    /// Blocks that are about to be freed, and that nobody may count on meanwhile.
    withheld: Mutex<HashSet<BlockId>>,
}

impl Store {
    pub(crate) fn open(folder: &Path, quota_bytes: u64) -> Result<Self> {
        let slots = SlotFile::open(folder.join("slots"))?;
        Self::new(folder, Box::new(slots), file_opener(folder, "rows.redb"), quota_bytes)
    }

    fn new(folder: &Path, slots: Box<dyn Slots>, opener: Opener, quota_bytes: u64) -> Result<Self> {
        let store = Self {
            folder: folder.to_owned(),
            slots,
            database: Database::open(folder, opener, CACHE_BYTES, tables::VERSION, tables::upgrade)?,
            quota_bytes,
            writing: Mutex::default(),
            scrub: Mutex::default(),
            unswept: Mutex::default(),
            withheld: Mutex::default(),
        };
        store.note_all_unswept()?;
        store.resume_scrub()?;
        Ok(store)
    }

    fn note_all_unswept(&self) -> Result<()> {
        let roots = self.owners()?.into_iter().map(|owner| Ok((owner, self.rank(owner)?)));
        *self.unswept.lock() = roots.collect::<Result<_>>()?;
        Ok(())
    }

    /// Whether its calls wait for a disk.
    pub(crate) fn may_block(&self) -> bool {
        self.slots.may_block()
    }

    /// Commits a change of the tables. Needs the lock `writing`.
    fn write<T>(&self, work: impl FnOnce(&mut Tables) -> Outcome<T>) -> Result<T> {
        let mut freed = Vec::new();
        let mut in_use = 0;
        let outcome = self.database.write(|writing| {
            let mut tables = Tables::open(writing)?;
            let outcome = work(&mut tables)?;
            in_use = tables.slots_in_use()?;
            freed = tables.freed;
            Ok(outcome)
        })?;
        if !freed.is_empty() {
            self.slots.release(&freed, in_use).at(&self.folder)?;
        }
        Ok(outcome)
    }

    /// Whether a block with this row can be counted on, as far as is known without reading it.
    fn is_usable(&self, id: BlockId, row: &BlockRow) -> bool {
        row.is_sound && !self.scrub.lock().unrecorded.contains(&id) && !self.withheld.lock().contains(&id)
    }

    fn usable_row(&self, id: BlockId) -> Result<Option<BlockRow>> {
        let row = self.database.read(|reading| BlockRow::get(&reading.open_table(BLOCKS)?, id))?;
        Ok(row.filter(|row| self.is_usable(id, row)))
    }

    /// The block, and the index that it first came for. One that is found damaged is no longer held.
    pub(crate) fn block(&self, id: BlockId) -> Result<Option<(Block, PublicKey)>> {
        let Some(row) = self.usable_row(id)? else { return Ok(None) };
        let block = self.slots.read(row.slot, id);
        if block.is_none() && self.usable_row(id)? == Some(row) {
            self.scrub.lock().note_damaged(id);
        }
        Ok(block.map(|block| (block, row.first_owner)))
    }

    /// Whether each block is held. One of them is read to make sure, and all are if any damage has come to light.
    pub fn holds(&self, ids: &[BlockId]) -> Result<Vec<bool>> {
        self.check_files_are_there()?;
        let mut held: Vec<bool> = self.database.read(|reading| {
            let blocks = reading.open_table(BLOCKS)?;
            ids.iter().map(|&id| Ok(BlockRow::get(&blocks, id)?.is_some_and(|row| self.is_usable(id, &row)))).collect()
        })?;
        for (&id, held) in ids.iter().zip(&mut held).filter(|(_, held)| **held) {
            *held = self.block(id)?.is_some();
            if !self.scrub.lock().is_suspicious() {
                break;
            }
        }
        Ok(held)
    }

    /// Keeps for an index those of these blocks that are here already, and says which they are.
    pub(crate) fn claim(&self, deposit: Deposit, ids: &[BlockId]) -> Result<Vec<bool>> {
        let held = self.holds(ids)?;
        let held_ids: Vec<_> = ids.iter().zip(&held).filter(|(_, held)| **held).map(|(&id, _)| id).collect();
        if self.are_live(deposit.owner, &held_ids)? {
            return Ok(held);
        }
        let wanted: Vec<_> = ids.iter().map(|&id| (id, None)).collect();
        self.keep_all(deposit, &wanted)
    }

    /// Whether the newest root is known to list all of these blocks, so that claiming them changes nothing.
    fn are_live(&self, owner: PublicKey, ids: &[BlockId]) -> Result<bool> {
        let is_swept = !self.unswept.lock().contains_key(&owner);
        self.database.read(|reading| {
            let claims = reading.open_table(CLAIMS)?;
            for &id in ids {
                if !is_swept || ClaimRow::get(&claims, owner, id)?.is_none_or(|claim| claim.standing != Standing::Live)
                {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    /// Keeps blocks durably, as far as there is room, and says which are now held.
    pub(crate) fn put_blocks(&self, deposit: Deposit, blocks: &[Block]) -> Result<Vec<bool>> {
        self.check_files_are_there()?;
        let wanted: Vec<_> = blocks.iter().map(|block| (block.id(), Some(block))).collect();
        let kept = self.keep_all(deposit, &wanted)?;
        let mut scrub = self.scrub.lock();
        for (block, _) in blocks.iter().zip(&kept).filter(|(_, kept)| **kept) {
            scrub.unrecorded.remove(&block.id());
        }
        Ok(kept)
    }

    /// Claims each block, and stores those that come with their bytes.
    fn keep_all(&self, deposit: Deposit, wanted: &[(BlockId, Option<&Block>)]) -> Result<Vec<bool>> {
        let _turn = self.writing.lock();
        let mut room = self.room_for(deposit.owner, deposit.kind)?;
        let arriving = wanted.iter().filter(|(_, block)| block.is_some()).count() as u64;
        let needed = room.min(arriving.max(1));
        self.give_way(|usage| usage.room_blocks >= needed)?;
        // A failure of the slots' file is none of the database's, which would have to be opened again.
        let mut slots_failure = None;
        let kept = self.write(|tables| {
            let held_root = root_rank(&tables.roots, deposit.owner)?;
            let mut kept = Vec::new();
            for &(id, block) in wanted {
                let is_new = tables.claim(deposit.owner, id)?.is_none();
                let fits = !is_new || (room > 0 && self.usage_in(tables)?.room_blocks > 0);
                let is_kept = fits
                    && !tables.is_banned(deposit.owner)?
                    && match block {
                        Some(block) => self.store_bytes(tables, deposit.owner, block, &mut slots_failure)?,
                        None => tables.block(id)?.is_some_and(|row| self.is_usable(id, &row)),
                    };
                if is_kept {
                    room -= u64::from(is_new);
                    renew_claim(tables, deposit, held_root, id)?;
                }
                kept.push(is_kept);
            }
            if arriving > 0 {
                self.slots.sync()?;
            }
            Ok(kept)
        })?;
        slots_failure.map_or(Ok(kept), |cause| Err(cause).at(&self.folder))
    }

    /// Makes sure that a block's bytes are in a slot. Gives `false` once a write has failed.
    fn store_bytes(
        &self,
        tables: &mut Tables,
        owner: PublicKey,
        block: &Block,
        failure: &mut Option<std::io::Error>,
    ) -> Outcome<bool> {
        let id = block.id();
        self.withheld.lock().remove(&id);
        let before = tables.block(id)?;
        if failure.is_some() {
            return Ok(false);
        }
        let slot = before.map_or_else(|| tables.next_slot(), |row| Ok(row.slot))?;
        if before.is_none() || self.slots.read(slot, id).is_none() {
            *failure = self.slots.write(slot, block).err();
        }
        if failure.is_none() {
            let new = BlockRow { slot, claims: 0, is_sound: true, first_owner: owner };
            tables.set_block(id, BlockRow { is_sound: true, ..before.unwrap_or(new) })?;
        }
        Ok(failure.is_none())
    }

    /// The rank of the newest root that was put for an index, or the lowest.
    pub(crate) fn rank(&self, publisher: PublicKey) -> Result<Rank> {
        self.database.read(|reading| root_rank(&reading.open_table(ROOTS)?, publisher))
    }

    /// The newest root that was put for an index, if it ranks above `floor`.
    pub(crate) fn root_above(&self, publisher: PublicKey, floor: Rank) -> Result<Option<Root>> {
        let bytes = self.database.read(|reading| {
            let roots = reading.open_table(ROOTS)?;
            let Some(row) = roots.get(publisher.0)? else { return Ok(None) };
            let (edition, _, root) = row.value();
            Ok((Rank::of(Edition(edition), root) > floor).then(|| Bytes::copy_from_slice(root)))
        })?;
        bytes.map(Root::verified_before).transpose()
    }

    /// The newest root that was put for an index.
    pub fn root(&self, publisher: PublicKey) -> Result<Option<Root>> {
        self.root_above(publisher, Rank::default())
    }

    /// Keeps a root durably if it ranks above the one held. Says whether it is the one held now.
    pub(crate) fn put_root(&self, root: &Root, now: u64) -> Result<bool> {
        self.check_files_are_there()?;
        let _turn = self.writing.lock();
        let publisher = root.publisher();
        let held = self.rank(publisher)?;
        if held >= root.rank() {
            return Ok(held == root.rank());
        }
        let is_first = held == Rank::default();
        if is_first {
            self.give_way(Usage::has_room_for_a_root)?;
        }
        let is_taken = self.write(|tables| {
            if is_first && (tables.is_banned(publisher)? || !self.usage_in(tables)?.has_room_for_a_root()) {
                return Ok(false);
            }
            tables.roots.insert(publisher.0, (root.edition().0, now, &root.bytes()[..]))?;
            Ok(true)
        })?;
        if is_taken {
            self.unswept.lock().insert(publisher, root.rank());
        }
        Ok(is_taken)
    }

    /// Every index that has a block or a root here.
    pub(crate) fn owners(&self) -> Result<BTreeSet<PublicKey>> {
        self.database.read(|reading| {
            let claims = reading.open_table(CLAIMS)?;
            let roots = reading.open_table(ROOTS)?;
            let mut owners =
                roots.iter()?.map(|row| Ok(PublicKey(row?.0.value()))).collect::<Outcome<BTreeSet<_>>>()?;
            let mut after = Unbounded;
            while let Some(row) = claims.range((after, Unbounded))?.next() {
                let (owner, _) = row?.0.value();
                owners.insert(PublicKey(owner));
                after = Excluded(*claims_range(PublicKey(owner)).end());
            }
            Ok(owners)
        })
    }

    pub(crate) fn claims(&self, owner: PublicKey) -> Result<Vec<Claim>> {
        self.database.read(|reading| {
            let blocks = reading.open_table(BLOCKS)?;
            let awaited = reading.open_table(AWAITED)?;
            let mut claims = Vec::new();
            for row in reading.open_table(CLAIMS)?.range(claims_range(owner))? {
                let (key, value) = row?;
                let id = BlockId(key.value().1);
                claims.push(Claim {
                    id,
                    is_sound: BlockRow::get(&blocks, id)?.is_some_and(|row| self.is_usable(id, &row)),
                    row: ClaimRow::decode(value.value()),
                    awaited: awaited_root(&awaited, owner, id)?,
                });
            }
            Ok(claims)
        })
    }

    /// What is kept of each index.
    pub fn holdings(&self) -> Result<Vec<Holding>> {
        let holding = |publisher| {
            let claims = self.claims(publisher)?;
            let bytes = |standing| {
                let count = claims.iter().filter(|claim| claim.is_sound && claim.row.standing == standing).count();
                (count * BLOCK_BYTES) as u64
            };
            Ok(Holding {
                publisher,
                edition: self.rank(publisher)?.edition,
                live_bytes: bytes(Standing::Live),
                pending_bytes: bytes(Standing::Pending),
                superseded_bytes: bytes(Standing::Superseded),
            })
        };
        self.owners()?.into_iter().map(holding).collect()
    }

    /// Ends an index's claims on these blocks.
    pub(crate) fn release(&self, owner: PublicKey, ids: &[BlockId]) -> Result<()> {
        let _turn = self.writing.lock();
        self.write(|tables| ids.iter().try_for_each(|&id| tables.release(owner, id)))
    }

    /// Stops answering for these blocks until the guard is dropped. Of two nodes that each withhold a block before they
    /// ask the other to prove it, at most one is answered, so they never both free it.
    pub(crate) fn withhold(&self, ids: Vec<BlockId>) -> Withheld<'_> {
        self.withheld.lock().extend(&ids);
        Withheld { store: self, ids }
    }

    /// Ends an index's claims on those of these blocks that are still withheld. One that was put meanwhile is not.
    pub(crate) fn release_withheld(&self, owner: PublicKey, ids: &[BlockId]) -> Result<()> {
        let _turn = self.writing.lock();
        let withheld: Vec<_> = ids.iter().copied().filter(|id| self.withheld.lock().contains(id)).collect();
        self.write(|tables| withheld.iter().try_for_each(|&id| tables.release(owner, id)))
    }

    /// Frees everything.
    pub(crate) fn clear(&self) -> Result<()> {
        let _turn = self.writing.lock();
        for owner in self.owners()? {
            self.write(|tables| self.remove_index(tables, owner))?;
        }
        Ok(())
    }

    /// Frees all of an index, and refuses it from now on. Gives the bytes freed.
    pub(crate) fn evict(&self, owner: PublicKey) -> Result<u64> {
        let _turn = self.writing.lock();
        self.write(|tables| {
            let before = self.usage_in(tables)?.used_bytes;
            self.remove_index(tables, owner)?;
            tables.banned.insert(owner.0, ())?;
            Ok(before - self.usage_in(tables)?.used_bytes)
        })
    }

    fn remove_index(&self, tables: &mut Tables, owner: PublicKey) -> Outcome<()> {
        let rows = tables.claims.range(claims_range(owner))?;
        let ids = rows.map(|row| Ok(BlockId(row?.0.value().1))).collect::<Outcome<Vec<_>>>()?;
        for id in ids {
            tables.release(owner, id)?;
        }
        tables.roots.remove(owner.0)?;
        self.unswept.lock().remove(&owner);
        Ok(())
    }
}

/// Makes or renews a claim on a block that has a row. One that is not live starts its lease afresh.
fn renew_claim(tables: &mut Tables, deposit: Deposit, held_root: Rank, id: BlockId) -> Outcome<()> {
    let Deposit { owner, root, now, .. } = deposit;
    if tables.claim(owner, id)?.is_none_or(|claim| claim.standing != Standing::Live) {
        let standing = if root == Some(held_root) { Standing::Live } else { Standing::Pending };
        tables.set_claim(owner, id, ClaimRow { standing, since: now })?;
    }
    let awaited = awaited_root(&tables.awaited, owner, id)?.filter(|awaited| *awaited > held_root);
    tables.set_awaited(owner, id, awaited.max(root))
}

/// Blocks that a store [withholds](Store::withhold).
pub(crate) struct Withheld<'a> {
    store: &'a Store,
    ids: Vec<BlockId>,
}

impl Drop for Withheld<'_> {
    fn drop(&mut self) {
        let mut withheld = self.store.withheld.lock();
        for id in &self.ids {
            withheld.remove(id);
        }
    }
}

#[async_trait]
impl BlockSource for Store {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        slices.iter().map(|slice| Some(slice.cut(&self.block(slice.block()).ok()??.0))).collect()
    }
}
