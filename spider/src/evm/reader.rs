//! Reads a contract's logs in a range of blocks, and joins each to its block and its receipt.

use std::ops::Range;

use alloy_primitives::Address;

use super::abi::Abi;
use super::allowance::Allowance;
use super::config::ChainConfig;
use super::fault::Fault;
use super::node::Node;
use super::text::{Described, describe};

/// At a provider's fixed limit, one request in nine is then refused. A guess.
const PATIENCE: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gear {
    /// Batches of ranges, with blocks and receipts fetched concurrently.
    Concurrent,
    /// Batches of ranges, one request at a time.
    Sequential,
    /// Single ranges, one request at a time.
    Live,
}

pub(super) struct LogReader {
    pub node: Node,
    chain_id: u64,
    address: Address,
    abi: Abi,
    batch_amount: u64,
    backfill_width: Allowance,
    livefill_width: Allowance,
    threads: Allowance,
}

impl LogReader {
    pub fn new(chain: &ChainConfig, address: Address, abi: Abi) -> Self {
        Self {
            node: Node::new(chain),
            chain_id: chain.id,
            address,
            abi,
            batch_amount: chain.get_logs_batch_amount,
            backfill_width: Allowance::new(chain.get_logs_range, PATIENCE),
            livefill_width: Allowance::new(chain.livefill_range, PATIENCE),
            threads: Allowance::new(chain.store_concurrency, PATIENCE),
        }
    }

    /// The most blocks that one read covers when it is not live.
    pub fn backfill_span(&self) -> u64 {
        self.backfill_width.get() * self.batch_amount
    }

    /// Reads from the start of `blocks`, which is not empty. Gives the logs, and the first block that it left unread.
    pub fn read(&self, blocks: Range<u64>, gear: Gear) -> Result<(Vec<Described>, u64), Fault> {
        let (width, amount) = match gear {
            Gear::Live => (&self.livefill_width, 1),
            _ => (&self.backfill_width, self.batch_amount as usize),
        };
        let outcome =
            self.read_with(blocks, width, amount, if gear == Gear::Concurrent { self.threads.get() } else { 1 });
        match outcome {
            Ok(_) => self.threads.note_success(),
            // A failed read keeps nothing, so the next must be smaller to get through.
            Err(Fault::TimedOut | Fault::Throttled) => {
                width.note_refusal(width.get());
                self.threads.note_refusal(self.threads.get());
            }
            Err(_) => {}
        }
        outcome
    }

    fn read_with(
        &self,
        blocks: Range<u64>,
        width: &Allowance,
        amount: usize,
        threads: u64,
    ) -> Result<(Vec<Described>, u64), Fault> {
        let (logs, reached) = self.node.logs(self.address, blocks, width, amount)?;
        let (mut numbers, mut transactions): (Vec<_>, Vec<_>) =
            logs.iter().map(|log| (log.block_number, log.transaction_hash)).unzip();
        numbers.dedup();
        transactions.dedup();
        let blocks = self.node.blocks(&numbers, threads as usize)?;
        let receipts = self.node.receipts(&transactions, threads as usize)?;
        let described = logs.iter().map(|log| {
            let block = blocks.get(&log.block_number).filter(|block| block.hash == log.block_hash);
            match (block, receipts.get(&log.transaction_hash)) {
                (Some(block), Some(receipt)) if receipt.block_hash == block.hash => {
                    Ok(describe(self.chain_id, &self.abi, log, block, receipt))
                }
                (Some(_), None) => Err(Fault::NoReceipt(log.block_number)),
                _ => Err(Fault::Disagreement(log.block_number)),
            }
        });
        Ok((described.collect::<Result<_, _>>()?, reached))
    }
}
