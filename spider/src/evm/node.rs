//! The questions that are put to a node, and the checks on each answer.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use alloy_primitives::{Address, B256, U64};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::allowance::Allowance;
use super::config::ChainConfig;
use super::fault::Fault;
use super::rpc::{Answer, Call, Rpc};
use super::wire::{Block, Log, Receipt};
use crate::parallel;

/// The calls for the chain id and the height, which go with each batch of ranges.
const GUARDS: usize = 2;

pub(super) struct Node {
    rpc: Rpc,
    chain_id: u64,
}

impl Node {
    pub fn new(chain: &ChainConfig) -> Self {
        Self { rpc: Rpc::new(chain), chain_id: chain.id }
    }

    pub fn head(&self) -> Result<Block, Fault> {
        let latest = Call { method: "eth_getBlockByNumber", params: json!(["latest", false]) };
        let answers = self.rpc.call(&[chain_id_call(), latest])?;
        self.check_chain(&answers[0])?;
        self.rpc.require(&answers[1])
    }

    fn check_chain(&self, answer: &Answer) -> Result<(), Fault> {
        let found = self.rpc.require::<U64>(answer)?.to();
        if found == self.chain_id { Ok(()) } else { Err(Fault::WrongChain(found)) }
    }

    /// The blocks that the node has at these heights now, after a check of its chain id.
    pub fn landmarks(&self, numbers: &[u64]) -> Result<BTreeMap<u64, Block>, Fault> {
        let calls: Vec<_> = std::iter::once(chain_id_call()).chain(numbers.iter().map(block_call)).collect();
        let answers = self.rpc.call(&calls)?;
        self.check_chain(&answers[0])?;
        numbers.iter().zip(&answers[1..]).map(|(&number, answer)| block_at(number, self.rpc.parse(answer)?)).collect()
    }

    pub fn blocks(&self, numbers: &[u64], threads: usize) -> Result<BTreeMap<u64, Block>, Fault> {
        let blocks = self.fetch_all(numbers, block_call, threads)?;
        numbers.iter().zip(blocks).map(|(&number, block)| block_at(number, block)).collect()
    }

    /// Those of the transactions' receipts that the node has.
    pub fn receipts(&self, transactions: &[B256], threads: usize) -> Result<HashMap<B256, Receipt>, Fault> {
        let call = |hash: &B256| Call { method: "eth_getTransactionReceipt", params: json!([hash]) };
        let receipts = self.fetch_all::<_, Receipt>(transactions, call, threads)?;
        Ok(receipts.into_iter().flatten().map(|receipt| (receipt.transaction_hash, receipt)).collect())
    }

    fn fetch_all<K: Sync, T: DeserializeOwned + Send>(
        &self,
        keys: &[K],
        call: fn(&K) -> Call,
        threads: usize,
    ) -> Result<Vec<Option<T>>, Fault> {
        let mut results = Vec::with_capacity(keys.len());
        let batches = keys.chunks(self.rpc.batch_size()).map(|batch| (batch, 0));
        let fetch = |batch: &[K]| self.fetch(&batch.iter().map(call).collect::<Vec<_>>());
        parallel::map_in_order(threads, batches, fetch, |more| more.map(|more| results.extend(more)))?;
        Ok(results)
    }

    fn fetch<T: DeserializeOwned>(&self, calls: &[Call]) -> Result<Vec<Option<T>>, Fault> {
        match self.rpc.call(calls).and_then(|answers| answers.iter().map(|answer| self.rpc.parse(answer)).collect()) {
            Err(Fault::TooLarge) if calls.len() > 1 => {
                let (first, second) = calls.split_at(calls.len() / 2);
                Ok(self.fetch(first)?.into_iter().chain(self.fetch(second)?).collect())
            }
            outcome => outcome,
        }
    }

    /// The logs of up to `amount` ranges from the start of `blocks`, in order, and the first block after those ranges.
    ///
    /// Providers word their limits in many ways, so any refusal halves the range, until a single block is refused.
    pub fn logs(
        &self,
        address: Address,
        blocks: Range<u64>,
        width: &Allowance,
        mut amount: usize,
    ) -> Result<(Vec<Log>, u64), Fault> {
        let first_width = width.get();
        loop {
            amount = amount.min(self.rpc.batch_size().saturating_sub(GUARDS)).max(1);
            let ranges = split(blocks.clone(), width.get(), amount);
            let tried = width.get().min(blocks.end - blocks.start);
            match self.logs_in(address, &ranges, width) {
                Err(Fault::TooLarge | Fault::Refused { method: "eth_getLogs", .. }) if tried > 1 => {
                    width.note_refusal(tried);
                }
                Err(Fault::TooLarge) if ranges.len() > 1 => amount = 1,
                Err(fault @ Fault::Refused { .. }) => {
                    width.restore(first_width);
                    return Err(fault);
                }
                outcome => return outcome,
            }
        }
    }

    /// Keeps the ranges before the first that is refused.
    fn logs_in(&self, address: Address, ranges: &[Range<u64>], width: &Allowance) -> Result<(Vec<Log>, u64), Fault> {
        // The height is asked for first: a node may answer a range past its head with only the logs that it has.
        let guards: [_; GUARDS] = [chain_id_call(), Call { method: "eth_blockNumber", params: json!([]) }];
        let calls: Vec<_> = guards.into_iter().chain(ranges.iter().map(|range| logs_call(address, range))).collect();
        let answers = self.rpc.call(&calls)?;
        self.check_chain(&answers[0])?;
        let height = self.rpc.require::<U64>(&answers[1])?.to();
        if let Some(needed) = ranges.last().map(|range| range.end - 1).filter(|&needed| height < needed) {
            return Err(Fault::Behind { height, needed });
        }
        let (mut logs, mut reached) = (Vec::new(), 0);
        for (range, answer) in ranges.iter().zip(&answers[GUARDS..]) {
            match self.rpc.require(answer) {
                Ok(found) => logs.extend(in_order(found, address, range)?),
                Err(Fault::TooLarge | Fault::Refused { .. }) if reached > 0 => {
                    width.note_refusal(width.get());
                    return Ok((logs, reached));
                }
                Err(fault) => return Err(fault),
            }
            reached = range.end;
        }
        width.note_success();
        Ok((logs, reached))
    }
}

fn chain_id_call() -> Call {
    Call { method: "eth_chainId", params: json!([]) }
}

fn block_call(number: &u64) -> Call {
    Call { method: "eth_getBlockByNumber", params: json!([format!("{number:#x}"), false]) }
}

fn logs_call(address: Address, blocks: &Range<u64>) -> Call {
    let [from, to] = [blocks.start, blocks.end - 1].map(|number| format!("{number:#x}"));
    Call { method: "eth_getLogs", params: json!([{"address": address, "fromBlock": from, "toBlock": to}]) }
}

fn block_at(number: u64, block: Option<Block>) -> Result<(u64, Block), Fault> {
    let block = block.filter(|block| block.number == number);
    Ok((number, block.ok_or_else(|| Fault::Other(format!("it does not have block {number}")))?))
}

fn split(blocks: Range<u64>, width: u64, amount: usize) -> Vec<Range<u64>> {
    blocks.clone().step_by(width as usize).take(amount).map(|start| start..blocks.end.min(start + width)).collect()
}

fn in_order(mut logs: Vec<Log>, address: Address, blocks: &Range<u64>) -> Result<Vec<Log>, Fault> {
    if logs.iter().any(|log| log.address != address || !blocks.contains(&log.block_number)) {
        return Err(Fault::Other("it gave logs that were not asked for".into()));
    }
    logs.retain(|log| log.removed != Some(true));
    let place = |log: &Log| (log.block_number, log.transaction_index, log.log_index, log.transaction_hash);
    logs.sort_by_key(place);
    logs.dedup_by_key(|log| (place(log), log.block_hash));
    Ok(logs)
}
