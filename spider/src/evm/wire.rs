//! The parts of a node's answers that are used, as the Ethereum execution API spells them.

use alloy_primitives::{Address, B256, Bytes, U64};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::config::MAX_BLOCK;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Log {
    pub address: Address,
    pub topics: Vec<B256>,
    pub data: Bytes,
    #[serde(deserialize_with = "height")]
    pub block_number: u64,
    pub block_hash: B256,
    pub transaction_hash: B256,
    pub transaction_index: U64,
    pub log_index: U64,
    pub removed: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) struct Block {
    #[serde(deserialize_with = "height")]
    pub number: u64,
    pub hash: B256,
    timestamp: U64,
}

impl Block {
    /// Unix seconds, if they are a possible date.
    pub fn time(&self) -> Option<i64> {
        i64::try_from(self.timestamp).ok().filter(|&time| jiff::Timestamp::from_second(time).is_ok())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Receipt {
    pub transaction_hash: B256,
    pub block_hash: B256,
    pub from: Address,
    /// Receipts from before the Byzantium fork have none (EIP-658).
    pub status: Option<U64>,
}

fn height<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let number = U64::deserialize(deserializer)?.to();
    if number <= MAX_BLOCK { Ok(number) } else { Err(D::Error::custom("an impossible block number")) }
}
