//! A log's document.

use alloy_primitives::{Address, B256, hex};

use super::abi::Abi;
use super::wire::{Block, Log, Receipt};
use crate::document::Draft;
use crate::{Document, Reason};

/// Raise it when the text changes: every contract then starts again.
pub(super) const LAYOUT: u8 = 1;

/// A log's document, or why it has none.
#[derive(Clone)]
pub(super) struct Described {
    pub block: u64,
    pub url: String,
    pub draft: Result<Draft, Reason>,
}

pub(super) fn describe(chain_id: u64, abi: &Abi, log: &Log, block: &Block, receipt: &Receipt) -> Described {
    let (number, contract, transaction) = (log.block_number, log.address, log.transaction_hash);
    // Some chains count logs within each transaction, and some repeat the hashes of system transactions.
    let url = format!("evm://{chain_id}/{number}/{transaction:#x}/{}", log.log_index);
    let (name, arguments) = match abi.decode(&log.topics, &log.data) {
        Some(decoded) => (Some(decoded.name), decoded.arguments),
        None => (None, raw_arguments(log)),
    };
    let status = match receipt.status.map(|status| status.is_zero()) {
        Some(false) => "success",
        Some(true) => "failure",
        None => "unknown",
    };
    let document = Document {
        url: url.clone(),
        title: format!("{} in block {number}", name.unwrap_or("Log")),
        body: format!(
            "{arguments}contract: {contract:#x}\ntransaction: {transaction:#x}\nsender: {:#x}\nstatus: {status}",
            receipt.from
        ),
        time: block.time(),
        modified: None,
        tags: [format!("chain-{chain_id}"), format!("{contract:#x}")].into_iter().chain(name.map(Into::into)).collect(),
    };
    Described { block: number, url, draft: Draft { document, notes: Vec::new() }.finish() }
}

fn raw_arguments(log: &Log) -> String {
    let topics = log.topics.iter().map(|topic| format!("topic: {}\n", raw_word(topic.as_slice())));
    let data = log.data.chunks(B256::len_bytes()).map(|word| format!("data: {}\n", raw_word(word)));
    topics.chain(data).collect()
}

/// A word that may be a padded address is given as that address too, so that a search for it finds the log.
fn raw_word(bytes: &[u8]) -> String {
    /// Amounts seldom need more than 96 bits, and addresses seldom start with 64 zero bits.
    const ZERO_BYTES_BEFORE_ADDRESS: std::ops::Range<usize> = 12..20;
    let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
    match B256::try_from(bytes) {
        Ok(word) if ZERO_BYTES_BEFORE_ADDRESS.contains(&zeros) => {
            format!("{word:#x} ({:#x})", Address::from_word(word))
        }
        _ => hex::encode_prefixed(bytes),
    }
}
