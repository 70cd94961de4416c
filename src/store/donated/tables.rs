//! The donated store's database: which slot each block is in, which indexes claim it, and their roots.
//!
//! A block stays while any index claims it. So nobody can make a node drop a block by claiming it first.

use std::ops::RangeInclusive;

use redb::{ReadableTable, ReadableTableMetadata, Table, TableDefinition, WriteTransaction};

use crate::block::BlockId;
use crate::root::{Edition, PublicKey, Rank};
use crate::store::database::Outcome;

/// Version 2 added the tables `awaited`, `superseded` and `scrub`.
pub(super) const VERSION: u8 = 2;

type Hash = [u8; 32];
type BlockTuple = (u32, u32, bool, Hash);
/// An index, and a block.
type ClaimKey = (Hash, Hash);
/// An edition, when its root came, and that root.
type RootTuple = (u64, u64, &'static [u8]);

pub(super) const BLOCKS: TableDefinition<Hash, BlockTuple> = TableDefinition::new("blocks");
/// A [`Standing`], and since when in Unix seconds.
pub(super) const CLAIMS: TableDefinition<ClaimKey, (u8, u64)> = TableDefinition::new("claims");
/// The [`Rank`] of the root that a claim was made for, until a sweep has seen that root or a later one.
pub(super) const AWAITED: TableDefinition<ClaimKey, (u64, u64)> = TableDefinition::new("awaited");
/// The superseded claims by their age, which is the order in which they give way.
pub(super) const SUPERSEDED: TableDefinition<(u64, Hash, Hash), ()> = TableDefinition::new("superseded");
pub(super) const ROOTS: TableDefinition<Hash, RootTuple> = TableDefinition::new("roots");
const FREE: TableDefinition<u32, ()> = TableDefinition::new("free");
/// The indexes that the operator has evicted.
pub(super) const BANNED: TableDefinition<Hash, ()> = TableDefinition::new("banned");
/// How far the scrub has come, as the first 64 bits of a block's id.
pub(super) const SCRUB: TableDefinition<(), u64> = TableDefinition::new("scrub");

/// Why an index's block is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It was put for a root that has not come.
    Pending = 0,
    /// The newest known root lists it.
    Live = 1,
    /// It was put for an earlier root.
    Superseded = 2,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct BlockRow {
    pub slot: u32,
    pub claims: u32,
    pub is_sound: bool,
    /// The index that it first came for.
    pub first_owner: PublicKey,
}

impl BlockRow {
    pub fn get(blocks: &impl ReadableTable<Hash, BlockTuple>, id: BlockId) -> Outcome<Option<Self>> {
        let row = blocks.get(id.0)?.map(|row| row.value());
        Ok(row.map(|(slot, claims, is_sound, owner)| Self { slot, claims, is_sound, first_owner: PublicKey(owner) }))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct ClaimRow {
    pub standing: Standing,
    /// In Unix seconds.
    pub since: u64,
}

impl ClaimRow {
    /// A standing that is unknown counts as live, and so is kept.
    pub fn decode((code, since): (u8, u64)) -> Self {
        let standing = [Standing::Pending, Standing::Superseded].into_iter().find(|standing| *standing as u8 == code);
        Self { standing: standing.unwrap_or(Standing::Live), since }
    }

    pub fn get(
        claims: &impl ReadableTable<ClaimKey, (u8, u64)>,
        owner: PublicKey,
        id: BlockId,
    ) -> Outcome<Option<Self>> {
        Ok(claims.get((owner.0, id.0))?.map(|row| Self::decode(row.value())))
    }
}

pub(super) fn awaited_root(
    awaited: &impl ReadableTable<ClaimKey, (u64, u64)>,
    owner: PublicKey,
    id: BlockId,
) -> Outcome<Option<Rank>> {
    let row = awaited.get((owner.0, id.0))?.map(|row| row.value());
    Ok(row.map(|(edition, hash_bits)| Rank { edition: Edition(edition), hash_bits }))
}

/// The rank of the root that is held, or the lowest.
pub(super) fn root_rank(roots: &impl ReadableTable<Hash, RootTuple>, owner: PublicKey) -> Outcome<Rank> {
    let Some(row) = roots.get(owner.0)? else { return Ok(Rank::default()) };
    let (edition, _, root) = row.value();
    Ok(Rank::of(Edition(edition), root))
}

pub(super) fn claims_range(owner: PublicKey) -> RangeInclusive<ClaimKey> {
    (owner.0, [0; 32])..=(owner.0, [u8::MAX; 32])
}

/// Makes the tables, and fills those that `version` lacks.
pub(super) fn upgrade(writing: &WriteTransaction, version: u8) -> Outcome<()> {
    writing.open_table(SCRUB)?;
    let mut tables = Tables::open(writing)?;
    if version == 1 {
        for row in tables.claims.iter()? {
            let (key, value) = row?;
            let (owner, id) = key.value();
            if let ClaimRow { standing: Standing::Superseded, since } = ClaimRow::decode(value.value()) {
                tables.superseded.insert((since, owner, id), ())?;
            }
        }
    }
    Ok(())
}

/// The tables, open for writing.
pub(super) struct Tables<'a> {
    pub blocks: Table<'a, Hash, BlockTuple>,
    pub claims: Table<'a, ClaimKey, (u8, u64)>,
    pub awaited: Table<'a, ClaimKey, (u64, u64)>,
    pub superseded: Table<'a, (u64, Hash, Hash), ()>,
    pub roots: Table<'a, Hash, RootTuple>,
    pub banned: Table<'a, Hash, ()>,
    free: Table<'a, u32, ()>,
    /// The slots that this transaction has freed.
    pub freed: Vec<u32>,
}

impl<'a> Tables<'a> {
    pub fn open(transaction: &'a WriteTransaction) -> Outcome<Self> {
        Ok(Self {
            blocks: transaction.open_table(BLOCKS)?,
            claims: transaction.open_table(CLAIMS)?,
            awaited: transaction.open_table(AWAITED)?,
            superseded: transaction.open_table(SUPERSEDED)?,
            roots: transaction.open_table(ROOTS)?,
            banned: transaction.open_table(BANNED)?,
            free: transaction.open_table(FREE)?,
            freed: Vec::new(),
        })
    }

    pub fn is_banned(&self, owner: PublicKey) -> Outcome<bool> {
        Ok(self.banned.get(owner.0)?.is_some())
    }

    pub fn block(&self, id: BlockId) -> Outcome<Option<BlockRow>> {
        BlockRow::get(&self.blocks, id)
    }

    pub fn set_block(&mut self, id: BlockId, row: BlockRow) -> Outcome<()> {
        self.blocks.insert(id.0, (row.slot, row.claims, row.is_sound, row.first_owner.0))?;
        self.free.remove(row.slot)?;
        Ok(())
    }

    pub fn claim(&self, owner: PublicKey, id: BlockId) -> Outcome<Option<ClaimRow>> {
        ClaimRow::get(&self.claims, owner, id)
    }

    /// One more than the highest slot in use. Free slots above it are forgotten.
    pub fn slots_in_use(&mut self) -> Outcome<u32> {
        let mut count = (self.blocks.len()? + self.free.len()?) as u32;
        while count > 0 && self.free.remove(count - 1)?.is_some() {
            count -= 1;
        }
        Ok(count)
    }

    /// The lowest free slot, which is taken when a block's row names it.
    pub fn next_slot(&self) -> Outcome<u32> {
        let reused = self.free.first()?.map(|(slot, _)| slot.value());
        Ok(reused.unwrap_or(self.blocks.len()? as u32))
    }

    /// Makes or changes a claim on a block that has a row.
    pub fn set_claim(&mut self, owner: PublicKey, id: BlockId, claim: ClaimRow) -> Outcome<()> {
        if self.remove_claim(owner, id)?.is_none()
            && let Some(block) = self.block(id)?
        {
            self.set_block(id, BlockRow { claims: block.claims + 1, ..block })?;
        }
        self.claims.insert((owner.0, id.0), (claim.standing as u8, claim.since))?;
        if claim.standing == Standing::Superseded {
            self.superseded.insert((claim.since, owner.0, id.0), ())?;
        }
        Ok(())
    }

    fn remove_claim(&mut self, owner: PublicKey, id: BlockId) -> Outcome<Option<ClaimRow>> {
        let before = self.claims.remove((owner.0, id.0))?.map(|row| ClaimRow::decode(row.value()));
        if let Some(ClaimRow { standing: Standing::Superseded, since }) = before {
            self.superseded.remove((since, owner.0, id.0))?;
        }
        Ok(before)
    }

    pub fn set_awaited(&mut self, owner: PublicKey, id: BlockId, root: Option<Rank>) -> Outcome<()> {
        match root {
            Some(root) => self.awaited.insert((owner.0, id.0), (root.edition.0, root.hash_bits))?,
            None => self.awaited.remove((owner.0, id.0))?,
        };
        Ok(())
    }

    /// Ends a claim if there is one, and frees the block if that was its last.
    pub fn release(&mut self, owner: PublicKey, id: BlockId) -> Outcome<()> {
        if self.remove_claim(owner, id)?.is_none() {
            return Ok(());
        }
        self.set_awaited(owner, id, None)?;
        match self.block(id)? {
            Some(block) if block.claims > 1 => self.set_block(id, BlockRow { claims: block.claims - 1, ..block })?,
            Some(block) => {
                self.blocks.remove(id.0)?;
                self.free.insert(block.slot, ())?;
                self.freed.push(block.slot);
            }
            None => {}
        }
        Ok(())
    }
}
