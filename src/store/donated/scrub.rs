//! Finds the blocks whose bytes are gone or damaged, so that the store answers only for what it has.
//!
//! The scrub goes round all the ids once in its interval. Damage seldom comes alone, so any that is found starts a
//! quick round too, during which the store reads each block before it says that it holds it.

use std::collections::{BTreeSet, HashSet};

use redb::ReadableTable;

use super::Store;
use super::tables::{BLOCKS, BlockRow, SCRUB};
use crate::block::BlockId;
use crate::codec::zero_padded;
use crate::error::Result;
use crate::root::PublicKey;

/// One step of a quick round verifies this many blocks: 64 MiB.
const QUICK_STEP_BLOCKS: usize = 2048;
/// The blocks that are verified when the store opens, spread over all ids.
const OPENING_SAMPLE: u64 = 16;
/// The scrub's place is saved this often in a round. In a weekly round, a restart loses at most 10 minutes of it.
const SAVES_PER_ROUND: u64 = 1024;

#[derive(Default)]
pub(super) struct Scrub {
    /// How far the round has come, and how far the database says. Both are the first 64 bits of an id.
    position: u64,
    saved_position: Option<u64>,
    /// Where a quick round goes on, while one is under way.
    quick_position: Option<u64>,
    /// Damaged blocks whose rows do not say so yet. A reader that finds one need not wait for the writers.
    pub(super) unrecorded: HashSet<BlockId>,
    /// The indexes that have lost blocks, until someone takes note.
    damaged_owners: BTreeSet<PublicKey>,
}

impl Scrub {
    pub fn is_suspicious(&self) -> bool {
        self.quick_position.is_some()
    }

    pub fn suspect_all(&mut self) {
        self.quick_position = Some(0);
    }

    pub fn note_damaged(&mut self, id: BlockId) {
        self.unrecorded.insert(id);
        self.quick_position.get_or_insert(0);
    }
}

fn position_of(id: &BlockId) -> u64 {
    u64::from_be_bytes(zero_padded(&id.0))
}

impl Store {
    /// Takes up the scrub where it was, and verifies a sample, which shows at once if the slots are lost.
    pub(super) fn resume_scrub(&self) -> Result<()> {
        let saved = self.database.read(|reading| Ok(reading.open_table(SCRUB)?.get(())?.map(|row| row.value())))?;
        self.scrub.lock().position = saved.unwrap_or(0);
        for part in 0..OPENING_SAMPLE {
            self.verify_between(part * (u64::MAX / OPENING_SAMPLE), u64::MAX, 1)?;
        }
        Ok(())
    }

    /// Verifies up to `most` blocks from `start` to `end`, with both, and gives their ids.
    fn verify_between(&self, start: u64, end: u64, most: usize) -> Result<Vec<BlockId>> {
        let ids = self.database.read(|reading| {
            let mut ids = Vec::new();
            for row in reading.open_table(BLOCKS)?.range(zero_padded::<32>(&start.to_be_bytes())..)?.take(most) {
                let id = BlockId(row?.0.value());
                if position_of(&id) > end {
                    break;
                }
                ids.push(id);
            }
            Ok(ids)
        })?;
        for &id in &ids {
            self.block(id)?;
        }
        Ok(ids)
    }

    /// Verifies the next `share` of all the ids, takes a step of any quick round, and records the damage found.
    pub(crate) fn scrub(&self, share: f64) -> Result<()> {
        self.check_files_are_there()?;
        let start = self.scrub.lock().position;
        let end = start.saturating_add((share * u64::MAX as f64) as u64);
        self.verify_between(start, end, usize::MAX)?;
        self.advance_scrub(end.wrapping_add(1))?;

        let quick_position = self.scrub.lock().quick_position;
        if let Some(start) = quick_position {
            let ids = self.verify_between(start, u64::MAX, QUICK_STEP_BLOCKS)?;
            self.scrub.lock().quick_position = ids.get(QUICK_STEP_BLOCKS - 1).map(position_of);
        }
        self.record_damage()
    }

    /// Goes on with the files that are at the store's paths now, as it would after a restart.
    pub(super) fn check_files_are_there(&self) -> Result<()> {
        if self.database.close_if_replaced() {
            self.note_all_unswept()?;
            self.scrub.lock().suspect_all();
        }
        if self.slots.reopen_if_replaced()? {
            self.scrub.lock().suspect_all();
        }
        Ok(())
    }

    fn advance_scrub(&self, position: u64) -> Result<()> {
        let saved = {
            let mut scrub = self.scrub.lock();
            scrub.position = position;
            scrub.saved_position
        };
        if saved.is_none_or(|saved| position.wrapping_sub(saved) >= u64::MAX / SAVES_PER_ROUND) {
            self.database.write(|writing| {
                writing.open_table(SCRUB)?.insert((), position)?;
                Ok(())
            })?;
            self.scrub.lock().saved_position = Some(position);
        }
        Ok(())
    }

    fn record_damage(&self) -> Result<()> {
        let _turn = self.writing.lock();
        let ids = self.scrub.lock().unrecorded.clone();
        if ids.is_empty() {
            return Ok(());
        }
        let owners = self.write(|tables| {
            let mut owners = Vec::new();
            for &id in &ids {
                // Its slot may have been freed while it was being read, and not damaged.
                if let Some(row) = tables.block(id)?.filter(|row| self.slots.read(row.slot, id).is_none()) {
                    tables.set_block(id, BlockRow { is_sound: false, ..row })?;
                    owners.push(row.first_owner);
                }
            }
            Ok(owners)
        })?;
        if !owners.is_empty() {
            tracing::warn!(
                "blocks that are damaged or gone from the disk, and will be fetched again: {}",
                owners.len()
            );
        }
        let mut scrub = self.scrub.lock();
        scrub.unrecorded.retain(|id| !ids.contains(id));
        scrub.damaged_owners.extend(owners);
        Ok(())
    }

    /// The indexes that were found to have lost blocks since the last call.
    pub(crate) fn take_damaged(&self) -> BTreeSet<PublicKey> {
        std::mem::take(&mut self.scrub.lock().damaged_owners)
    }
}
