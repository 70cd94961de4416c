//! The quota: what is taken, and who may have the rest.
//!
//! Superseded pieces count as room, since they give way. The last of the room is held back in two reserves: one for
//! small updates of any index, and below that one for indexes that hold little.

use redb::{ReadableTable, ReadableTableMetadata};
use serde::{Deserialize, Serialize};

use super::Store;
use super::tables::{BANNED, BLOCKS, CLAIMS, ClaimRow, ROOTS, SUPERSEDED, Standing, Tables, claims_range};
use crate::block::{BLOCK_BYTES, BlockId};
use crate::error::Result;
use crate::root::PublicKey;
use crate::store::database::Outcome;

/// A row of 73 bytes in half-full pages, in a file that grows by doubling.
const ROW_COST: u64 = 300;
const BLOCK_COST: u64 = BLOCK_BYTES as u64 + ROW_COST;
/// A block with one claim.
const PIECE_COST: u64 = BLOCK_COST + ROW_COST;
/// The database rounds a large value up to a power of two.
const ROOT_COST: u64 = 2 * BLOCK_BYTES as u64;
/// Set aside for the empty database, and for the root that will list the last blocks.
const OVERHEAD_BYTES: u64 = (1 << 20) + ROOT_COST;

/// One full group.
const LEAST_FOR_UPDATES: u64 = 32;
/// A newcomer's first editions are a group each.
const LEAST_FOR_NEWCOMERS: u64 = 96;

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

impl Usage {
    fn new(quota_bytes: u64, blocks: u64, claims: u64, roots: u64) -> Self {
        let used_bytes = blocks * BLOCK_COST + claims * ROW_COST + roots * ROOT_COST;
        let room_blocks = quota_bytes.saturating_sub(used_bytes + OVERHEAD_BYTES) / PIECE_COST;
        Self { quota_bytes, used_bytes, blocks, room_blocks, roots }
    }

    pub(super) fn has_room_for_a_root(&self) -> bool {
        self.used_bytes + OVERHEAD_BYTES <= self.quota_bytes
    }

    /// The size of a reserve in blocks: a 32nd of the store, between `least` and 32 MiB, and at most an eighth.
    fn reserve(&self, least: u64) -> u64 {
        let capacity = self.quota_bytes.saturating_sub(OVERHEAD_BYTES) / PIECE_COST;
        (capacity / 32).clamp(least, 1024).min(capacity / 8)
    }
}

/// Whether an upload may use the reserve for updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum UploadKind {
    /// It may: it is a few groups, or a rewrite that frees about as much as it takes.
    Update,
    Bulk,
}

impl Store {
    /// What is taken.
    pub fn usage(&self) -> Result<Usage> {
        self.database.read(|reading| {
            let blocks = reading.open_table(BLOCKS)?.len()?;
            let claims = reading.open_table(CLAIMS)?.len()?;
            let roots = reading.open_table(ROOTS)?.len()?;
            Ok(Usage::new(self.quota_bytes, blocks, claims, roots))
        })
    }

    pub(super) fn usage_in(&self, tables: &Tables) -> Outcome<Usage> {
        Ok(Usage::new(self.quota_bytes, tables.blocks.len()?, tables.claims.len()?, tables.roots.len()?))
    }

    pub(crate) fn is_evicted(&self, owner: PublicKey) -> Result<bool> {
        self.database.read(|reading| Ok(reading.open_table(BANNED)?.get(owner.0)?.is_some()))
    }

    /// How many more blocks an index may put.
    pub(crate) fn room_for(&self, owner: PublicKey, kind: UploadKind) -> Result<u64> {
        if self.is_evicted(owner)? {
            return Ok(0);
        }
        let usage = self.usage()?;
        let for_updates = if kind == UploadKind::Update { 0 } else { usage.reserve(LEAST_FOR_UPDATES) };
        let for_newcomers = usage.reserve(LEAST_FOR_NEWCOMERS);
        self.database.read(|reading| {
            let superseded_bytes = reading.open_table(SUPERSEDED)?.len()? * PIECE_COST;
            let kept_bytes = usage.used_bytes.saturating_sub(superseded_bytes);
            let available = usage.quota_bytes.saturating_sub(kept_bytes + OVERHEAD_BYTES) / PIECE_COST;
            let shared = available.saturating_sub(for_updates + for_newcomers);
            if shared >= for_newcomers {
                return Ok(shared);
            }
            let mut allowed_as_newcomer = for_newcomers;
            for row in reading.open_table(CLAIMS)?.range(claims_range(owner))? {
                if allowed_as_newcomer == 0 {
                    break;
                } else if ClaimRow::decode(row?.1.value()).standing != Standing::Superseded {
                    allowed_as_newcomer -= 1;
                }
            }
            Ok(shared.max(allowed_as_newcomer.min(available)))
        })
    }

    /// Frees superseded pieces, the oldest first, until `is_enough` or none is left.
    ///
    /// It commits before anything is written to their slots, so that a crash finds each row's block in place.
    pub(super) fn give_way(&self, is_enough: impl Fn(&Usage) -> bool) -> Result<()> {
        if is_enough(&self.usage()?)
            || self.database.read(|reading| Ok(reading.open_table(SUPERSEDED)?.is_empty()?))?
        {
            return Ok(());
        }
        self.write(|tables| {
            while !is_enough(&self.usage_in(tables)?) {
                let Some((_, owner, id)) = tables.superseded.pop_first()?.map(|(key, _)| key.value()) else { break };
                tables.release(PublicKey(owner), BlockId(id))?;
            }
            Ok(())
        })
    }
}
