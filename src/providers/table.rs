//! An indexer's database: hash → record keys → provider record, and how far each chain has been applied.
//!
//! A hash's row is one integer: 40 bits of the hash, and 24 of a key. So a removal only drops a record, and the rows
//! that name it are swept away later. A prefix can match the wrong block, which costs a reader one request.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use bytes::Bytes;
use parking_lot::Mutex;
use redb::{Durability, ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::advertisement::{Position, Provider};
use crate::block::BlockId;
use crate::codec;
use crate::error::Result;
use crate::net::NodeId;
use crate::splitfile::RunId;
use crate::store::database::{Database, Outcome, file_opener};

const VERSION: u8 = 1;

type Context = ([u8; 32], [u8; 16]);

const HASHES: TableDefinition<u64, ()> = TableDefinition::new("hashes");
const RECORDS: TableDefinition<u32, &[u8]> = TableDefinition::new("records");
/// A publisher's context, and its record's key.
const CONTEXTS: TableDefinition<Context, u32> = TableDefinition::new("contexts");
/// Keys that have no record and may have rows, with how many.
const DEAD: TableDefinition<u32, u64> = TableDefinition::new("dead");
const CHAINS: TableDefinition<[u8; 32], &[u8]> = TableDefinition::new("chains");

const KEY_BITS: u32 = 24;
const KEY_MASK: u64 = (1 << KEY_BITS) - 1;
/// A transaction copies each page that it touches, and sorted rows touch few. This bounds how far the file swells.
const ROWS_PER_TRANSACTION: usize = 1 << 16;
/// Rows are swept when one in this many is dead, or when this many keys are.
const WASTE_RATIO: u64 = 4;
const MAX_DEAD_KEYS: u64 = 1 << 16;
/// It holds the inner pages of a billion rows.
const CACHE_BYTES: usize = 128 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub provider: Provider,
    /// When its delegation runs out, in Unix seconds.
    pub until: Option<u64>,
    /// The listings whose entries it has.
    pub listings: Vec<RunId>,
    pub hashes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ChainState {
    pub announcement: Bytes,
    pub(super) applied: Option<Position>,
    /// When its publisher last answered, in Unix seconds.
    pub heard: u64,
}

/// What some consecutive advertisements come to. The removals are applied first.
#[derive(Default)]
pub(crate) struct Changes {
    pub removed: Vec<RunId>,
    /// Each context's record, and the entries that it gains.
    pub put: BTreeMap<RunId, (Record, Vec<BlockId>)>,
}

pub(crate) struct Table {
    database: Database,
    /// The next key to try. It is held while changes are applied, whose keys are dead until the last transaction.
    next_key: Mutex<u32>,
}

fn prefix_of(id: &BlockId) -> u64 {
    u64::from_be_bytes(codec::zero_padded(&id.0)) & !KEY_MASK
}

fn decoded<T: DeserializeOwned>(bytes: &[u8]) -> Outcome<T> {
    codec::decode(bytes, "a record").map_err(|error| redb::Error::Corrupted(error.to_string()))
}

fn contexts_of(publisher: NodeId) -> std::ops::RangeInclusive<Context> {
    (publisher.0, [0; 16])..=(publisher.0, [u8::MAX; 16])
}

fn remove_context(writing: &WriteTransaction, context: Context) -> Outcome<()> {
    let Some(key) = writing.open_table(CONTEXTS)?.remove(context)?.map(|key| key.value()) else { return Ok(()) };
    let record = writing.open_table(RECORDS)?.remove(key)?.map(|row| decoded::<Record>(row.value())).transpose()?;
    writing.open_table(DEAD)?.insert(key, record.map_or(0, |record| record.hashes))?;
    Ok(())
}

impl Table {
    pub fn open(folder: &Path) -> Result<Self> {
        // Opening the tables makes them.
        let make_tables = |writing: &WriteTransaction, _| {
            writing.open_table(HASHES)?;
            writing.open_table(RECORDS)?;
            writing.open_table(CONTEXTS)?;
            writing.open_table(DEAD)?;
            writing.open_table(CHAINS)?;
            Ok(())
        };
        let opener = file_opener(folder, "providers.redb");
        let database = Database::open(folder, opener, CACHE_BYTES, VERSION, make_tables)?;
        Ok(Self { database, next_key: Mutex::new(0) })
    }

    fn write<T>(&self, durability: Durability, work: impl FnOnce(&WriteTransaction) -> Outcome<T>) -> Result<T> {
        self.database.write(|writing| {
            writing.set_durability(durability)?;
            work(writing)
        })
    }

    /// Up to `limit` providers of a block.
    pub fn find(&self, id: BlockId, limit: usize, now: u64) -> Result<Vec<Provider>> {
        self.database.read(|reading| {
            let (hashes, records, mut found) =
                (reading.open_table(HASHES)?, reading.open_table(RECORDS)?, Vec::<Provider>::new());
            for row in hashes.range(prefix_of(&id)..=prefix_of(&id) | KEY_MASK)? {
                let Some(record) = records.get((row?.0.value() & KEY_MASK) as u32)? else { continue };
                let Record { provider, until, .. } = decoded(record.value())?;
                if until.is_none_or(|until| now < until) && found.iter().all(|other| other.id != provider.id) {
                    found.push(provider);
                }
                if found.len() == limit {
                    break;
                }
            }
            Ok(found)
        })
    }

    pub(super) fn records(&self, publisher: NodeId) -> Result<BTreeMap<RunId, Record>> {
        self.database.read(|reading| {
            let (contexts, records, mut all) =
                (reading.open_table(CONTEXTS)?, reading.open_table(RECORDS)?, BTreeMap::new());
            for row in contexts.range(contexts_of(publisher))? {
                let (context, key) = row?;
                let record = records.get(key.value())?.map(|row| decoded(row.value())).transpose()?;
                all.extend(record.map(|record| (RunId(context.value().1), record)));
            }
            Ok(all)
        })
    }

    pub(super) fn chains(&self) -> Result<Vec<(NodeId, ChainState)>> {
        self.database.read(|reading| {
            let chains = reading.open_table(CHAINS)?;
            chains
                .iter()?
                .map(|row| {
                    row.map_err(Into::into).and_then(|(id, state)| Ok((NodeId(id.value()), decoded(state.value())?)))
                })
                .collect()
        })
    }

    /// How many live hashes there are, and how many contexts.
    pub fn counts(&self) -> Result<(u64, u64)> {
        self.database.read(|reading| {
            let dead = reading.open_table(DEAD)?.iter()?.map(|row| Ok(row?.1.value())).sum::<Outcome<u64>>()?;
            Ok((reading.open_table(HASHES)?.len()?.saturating_sub(dead), reading.open_table(RECORDS)?.len()?))
        })
    }

    /// Makes the changes and the chain's new state visible at once. A crash loses both or neither.
    pub fn apply(&self, publisher: NodeId, changes: &Changes, state: &ChainState) -> Result<()> {
        let mut next_key = self.next_key.lock();
        let keys = self.keys_for(publisher, changes, &mut next_key)?;
        let rows = changes
            .put
            .values()
            .zip(&keys)
            .flat_map(|((_, ids), &key)| ids.iter().map(move |id| prefix_of(id) | u64::from(key)));
        let mut rows: Vec<_> = rows.collect();
        rows.sort_unstable();
        for rows in rows.chunks(ROWS_PER_TRANSACTION) {
            self.write(Durability::Immediate, |writing| {
                let mut hashes = writing.open_table(HASHES)?;
                rows.iter().try_for_each(|row| Ok(hashes.insert(row, ()).map(drop)?))
            })?;
        }
        // What is lost here is fetched again, so it waits for the next sync.
        self.write(Durability::None, |writing| {
            changes.removed.iter().try_for_each(|context| remove_context(writing, (publisher.0, context.0)))?;
            for ((context, (record, _)), key) in changes.put.iter().zip(keys) {
                writing.open_table(RECORDS)?.insert(key, &codec::encode(record)[..])?;
                writing.open_table(CONTEXTS)?.insert((publisher.0, context.0), key)?;
                writing.open_table(DEAD)?.remove(key)?;
            }
            writing.open_table(CHAINS)?.insert(publisher.0, &codec::encode(state)[..])?;
            Ok(())
        })
    }

    /// The key of each context that is put. A new one starts out dead, so that a crash leaves its rows to be swept.
    fn keys_for(&self, publisher: NodeId, changes: &Changes, next_key: &mut u32) -> Result<Vec<u32>> {
        if changes.put.is_empty() {
            return Ok(Vec::new());
        }
        let removed: HashSet<_> = changes.removed.iter().collect();
        self.write(Durability::None, |writing| {
            let (contexts, records, mut dead) =
                (writing.open_table(CONTEXTS)?, writing.open_table(RECORDS)?, writing.open_table(DEAD)?);
            let mut key_for = |context: &RunId, hashes: u64| -> Outcome<u32> {
                if let Some(key) = contexts.get((publisher.0, context.0))?.filter(|_| !removed.contains(context)) {
                    return Ok(key.value());
                } else if records.len()? + dead.len()? > KEY_MASK {
                    return Err(std::io::Error::other("the indexer has no room for more contexts").into());
                }
                while records.get(*next_key)?.is_some() || dead.get(*next_key)?.is_some() {
                    *next_key = (*next_key + 1) & KEY_MASK as u32;
                }
                dead.insert(*next_key, hashes)?;
                Ok(*next_key)
            };
            changes.put.iter().map(|(context, (_, ids))| key_for(context, ids.len() as u64)).collect()
        })
    }

    /// Forgets a chain and all that it advertised.
    pub(super) fn forget(&self, publisher: NodeId) -> Result<()> {
        let (_turn, contexts) = (self.next_key.lock(), self.records(publisher)?);
        self.write(Durability::Immediate, |writing| {
            contexts.keys().try_for_each(|context| remove_context(writing, (publisher.0, context.0)))?;
            writing.open_table(CHAINS)?.remove(publisher.0)?;
            Ok(())
        })
    }

    /// Puts all on disk, and sweeps if that is due. Other calls go on meanwhile.
    pub fn tidy(&self) -> Result<()> {
        let turn = self.next_key.lock();
        let (dead, rows): (BTreeMap<u32, u64>, _) = self.write(Durability::Immediate, |writing| {
            let dead = writing
                .open_table(DEAD)?
                .iter()?
                .map(|row| Ok(row.map(|(key, rows)| (key.value(), rows.value()))?))
                .collect::<Outcome<_>>()?;
            Ok((dead, writing.open_table(HASHES)?.len()?))
        })?;
        drop(turn);
        if dead.values().sum::<u64>() * WASTE_RATIO <= rows && (dead.len() as u64) < MAX_DEAD_KEYS {
            return Ok(());
        }
        // Hashes are even, so equal ranges have about equal numbers of rows.
        let span = u64::MAX / (1 + rows / ROWS_PER_TRANSACTION as u64);
        for start in std::iter::successors(Some(0), |start: &u64| start.checked_add(span)) {
            let is_live = |row: u64, ()| !dead.contains_key(&((row & KEY_MASK) as u32));
            self.write(Durability::Immediate, |writing| {
                Ok(writing.open_table(HASHES)?.retain_in(start..=start.saturating_add(span), is_live)?)
            })?;
        }
        self.write(Durability::Immediate, |writing| {
            Ok(writing.open_table(DEAD)?.retain(|key, _| !dead.contains_key(&key))?)
        })
    }
}
