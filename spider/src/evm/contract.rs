//! One contract as a source: how far a step goes, and the proof that all of it comes from one version of the chain.
//!
//! A block's hash commits to all blocks before it. So a step notes the hashes at its ends before it reads, and reads
//! them again afterwards. Only then does anything reach the sink.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::abi::Abi;
use super::config::{ChainConfig, ContractConfig};
use super::fault::Fault;
use super::reader::{Gear, LogReader};
use super::text::{Described, LAYOUT};
use super::wire::Block;
use crate::source::CursorKind;
use crate::{Coverage, Cursor, Document, Item, Lag, Scanned, Sink, Skip, Source, SourceError, Stopped};

/// How often a step is begun, at most, while the chain changes under it. A guess.
const MAX_ATTEMPTS: u32 = 3;
/// A live step takes no further range once it has this many logs, and the tip keeps only this many. About 100 MB.
const MAX_LOGS: usize = 100_000;

/// A contract's cursor.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Position {
    /// A hash of the settings that decide which documents there are.
    recipe: u64,
    /// The first block that is not indexed as confirmed.
    next: u64,
    /// The hash of the block before it, once there is one.
    anchor: Option<[u8; 32]>,
}

/// The unconfirmed logs from a position up to a head.
struct Tip {
    from: Position,
    head: Block,
    logs: VecDeque<Described>,
}

struct Step {
    confirmed: Vec<Described>,
    position: Position,
    /// How many confirmed blocks are still unread.
    lag: u64,
}

pub(super) struct Contract {
    chain: ChainConfig,
    reader: LogReader,
    start: Position,
    /// As of the last step, if that reached the head.
    tip: Option<Tip>,
}

impl Source for Contract {
    fn scan(&mut self, cursor: &Cursor, sink: &mut dyn Sink) -> Result<Scanned, SourceError> {
        let known = cursor.decode::<Position>(CursorKind::Contract).filter(|known| known.recipe == self.start.recipe);
        let step = self.steady_step(known.unwrap_or(self.start)).map_err(|fault| fault.on(&self.chain))?;
        step.confirmed.into_iter().try_for_each(|log| emit(log, Item::Document, sink))?;
        self.tip.iter().flat_map(|tip| &tip.logs).try_for_each(|log| emit(log.clone(), Item::Unconfirmed, sink))?;
        let starts_again = known.is_none() && *cursor != Cursor::default();
        Ok(Scanned {
            cursor: Cursor::encode(CursorKind::Contract, &step.position),
            coverage: if starts_again { Coverage::Whole } else { Coverage::Additions },
            lag: Lag { amount: step.lag, unit: "blocks", is_far: step.lag > self.chain.livefill_threshold },
            tip_lifetime: Some(self.chain.livefill_flush_interval),
        })
    }

    fn follow(&mut self, _: Arc<dyn Fn() + Send + Sync>) -> Duration {
        self.chain.poll_interval
    }
}

fn emit(log: Described, as_item: fn(Document) -> Item, sink: &mut dyn Sink) -> Result<(), Stopped> {
    let reasons = match log.draft {
        Ok(draft) => sink.item(as_item(draft.document)).map(|()| draft.notes)?,
        Err(reason) => vec![reason],
    };
    reasons.into_iter().try_for_each(|reason| sink.item(Item::Skipped(Skip { place: log.url.clone(), reason })))
}

impl Contract {
    pub fn new(config: ContractConfig, abi: Abi) -> Self {
        let settings = (LAYOUT, config.chain.id, config.address.into_array(), config.start_block, abi.signatures());
        let recipe = xxh3_64(&postcard::to_stdvec(&settings).unwrap_or_default());
        Self {
            reader: LogReader::new(&config.chain, config.address, abi),
            chain: config.chain,
            start: Position { recipe, next: config.start_block, anchor: None },
            tip: None,
        }
    }

    fn steady_step(&mut self, from: Position) -> Result<Step, Fault> {
        for _ in 1..MAX_ATTEMPTS {
            match self.step(from) {
                Err(Fault::Disagreement(_) | Fault::NoReceipt(_)) => {}
                outcome => return outcome,
            }
        }
        self.step(from)
    }

    fn step(&mut self, from: Position) -> Result<Step, Fault> {
        let head = self.reader.node.head()?;
        if self.tip.as_ref().is_some_and(|tip| (tip.from, tip.head) == (from, head)) {
            return Ok(Step { confirmed: Vec::new(), position: from, lag: 0 });
        }
        if let Some(needed) = from.last_confirmed().filter(|&needed| head.number < needed) {
            return Err(Fault::Behind { height: head.number, needed });
        }
        let confirmed_end = (head.number + 1).saturating_sub(self.chain.confirmations).max(from.next);
        let gear = self.gear(confirmed_end - from.next);
        let end =
            if gear == Gear::Live { confirmed_end } else { confirmed_end.min(from.next + self.reader.backfill_span()) };

        let mut heights: Vec<u64> = from.last_confirmed().into_iter().collect();
        heights.extend((end > from.next).then(|| end - 1));
        if end == confirmed_end {
            heights.extend(self.tip.as_ref().map(|tip| tip.head.number).filter(|&old| old < head.number));
            heights.push(head.number);
        }
        heights.sort_unstable();
        heights.dedup();
        let landmarks = self.reader.node.landmarks(&heights)?;
        self.check_anchor(from, head, &landmarks)?;

        let (confirmed, position) = self.read_confirmed(from, end, gear, &landmarks)?;
        let tip = (position.next == confirmed_end).then(|| self.read_tip(position, head, &landmarks)).transpose()?;
        let afterwards = self.reader.node.landmarks(&heights)?;
        let has_changed = |block: &&Block| landmarks.get(&block.number).is_some_and(|before| before != *block);
        if let Some(changed) = afterwards.values().chain([&head]).find(has_changed) {
            return Err(Fault::Disagreement(changed.number));
        }
        self.tip = tip;
        Ok(Step { confirmed, position, lag: confirmed_end - position.next })
    }

    fn gear(&self, lag: u64) -> Gear {
        if lag <= self.chain.livefill_threshold {
            Gear::Live
        } else if lag <= self.chain.concurrency_threshold {
            Gear::Sequential
        } else {
            Gear::Concurrent
        }
    }

    /// Another block in the anchor's place counts only once it is confirmed too: a node that lags may be on a dead fork.
    fn check_anchor(&self, from: Position, head: Block, landmarks: &BTreeMap<u64, Block>) -> Result<(), Fault> {
        let Some(found) = from.last_confirmed().and_then(|number| landmarks.get(&number)) else { return Ok(()) };
        let needed = found.number + self.chain.confirmations;
        if from.anchor == Some(found.hash.0) {
            Ok(())
        } else if head.number < needed {
            Err(Fault::Behind { height: head.number, needed })
        } else {
            Err(Fault::Replaced(found.number))
        }
    }

    /// Logs that were in the tip are read afresh, so that a node's slip at its head does not last.
    fn read_confirmed(
        &self,
        from: Position,
        end: u64,
        gear: Gear,
        landmarks: &BTreeMap<u64, Block>,
    ) -> Result<(Vec<Described>, Position), Fault> {
        let (mut logs, mut next) = (Vec::new(), from.next);
        while next < end && logs.len() < MAX_LOGS && (gear == Gear::Live || next == from.next) {
            let (more, reached) = self.reader.read(next..end, gear)?;
            logs.extend(more);
            next = reached;
        }
        if next == from.next {
            return Ok((logs, from));
        }
        let anchor = match landmarks.get(&(next - 1)) {
            Some(&block) => Some(block),
            None => self.reader.node.landmarks(&[next - 1])?.into_values().next(),
        };
        Ok((logs, Position { next, anchor: anchor.map(|block| block.hash.0), ..from }))
    }

    /// If the chain has only grown since the last tip, only the new blocks are read.
    fn read_tip(&self, from: Position, head: Block, landmarks: &BTreeMap<u64, Block>) -> Result<Tip, Fault> {
        let still_holds = |tip: &&Tip| tip.from.next <= from.next && landmarks.get(&tip.head.number) == Some(&tip.head);
        let old = self.tip.as_ref().filter(still_holds);
        let kept = old.into_iter().flat_map(|old| &old.logs).filter(|log| log.block >= from.next);
        let mut logs: VecDeque<_> = kept.cloned().collect();
        let mut next = old.map_or(0, |old| old.head.number + 1).max(from.next);
        while next <= head.number {
            let (more, reached) = self.reader.read(next..head.number + 1, Gear::Live)?;
            logs.extend(more);
            logs.drain(..logs.len().saturating_sub(MAX_LOGS));
            next = reached;
        }
        Ok(Tip { from, head, logs })
    }
}

impl Position {
    fn last_confirmed(self) -> Option<u64> {
        self.anchor.and(self.next.checked_sub(1))
    }
}
