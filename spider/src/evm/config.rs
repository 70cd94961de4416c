//! The config file: chains, how to ask their nodes, and their contracts. The keys are those of Scribe.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use alloy_primitives::Address;

use super::abi::Abi;
use super::secret::RpcUrl;
use super::section::Section;
use super::tree::{Mistake, Tree};
use crate::SourceError;
use crate::decode::decode;
use crate::extract::extension;

/// Room for the most contracts, with comments.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Each contract polls its node by itself. A guess at more than any provider would bear.
const MAX_CONTRACTS: usize = 1000;
/// Far above any chain's height, and far enough below `u64::MAX` that sums of heights and ranges cannot overflow.
pub(super) const MAX_BLOCK: u64 = 1 << 53;

/// A key that may be left out.
struct Setting {
    key: &'static str,
    default: u64,
    min: u64,
    max: u64,
}

/// Two epochs of Ethereum, which is about when its blocks become final.
const CONFIRMATIONS: Setting = Setting { key: "confirmations", default: 64, min: 0, max: 100_000 };
// These four defaults are the values in Scribe's example.
const GET_LOGS_RANGE: Setting = Setting { key: "get_logs_range", default: 500, min: 1, max: 10_000_000 };
const LIVEFILL_THRESHOLD: Setting = Setting { key: "livefill_threshold", default: 300, min: 0, max: 1_000_000 };
const LIVEFILL_RANGE: Setting = Setting { key: "livefill_range", default: 200, min: 1, max: 10_000_000 };
const FLUSH_INTERVAL: Setting = Setting { key: "livefill_flush_interval", default: 10_000, min: 1, max: 31_536_000 };
/// Scribe gives up concurrency near the head to keep order. Here order is kept anyway.
const CONCURRENCY_THRESHOLD: Setting = Setting { key: "concurrency_threshold", default: 0, min: 0, max: MAX_BLOCK };
// Guesses at what a shared provider bears.
const BATCH_AMOUNT: Setting = Setting { key: "get_logs_batch_amount", default: 4, min: 1, max: 1000 };
const STORE_CONCURRENCY: Setting = Setting { key: "store_concurrency", default: 4, min: 1, max: 256 };
const POLL_INTERVAL: Setting = Setting { key: "poll_interval", default: 1, min: 1, max: 86_400 };
const REQUEST_TIMEOUT: Setting = Setting { key: "request_timeout", default: 20, min: 1, max: 600 };
/// Scribe's example has it, so it is accepted. It has no effect: batches of blocks find their own size.
const BLOCK_BATCH_AMOUNT: Setting = Setting { key: "get_block_batch_amount", default: 1, min: 0, max: 1_000_000 };

const CHAIN_KEYS: [&str; 14] = [
    "chain_id",
    "rpc_url",
    "contracts",
    CONFIRMATIONS.key,
    GET_LOGS_RANGE.key,
    BATCH_AMOUNT.key,
    STORE_CONCURRENCY.key,
    CONCURRENCY_THRESHOLD.key,
    LIVEFILL_THRESHOLD.key,
    LIVEFILL_RANGE.key,
    FLUSH_INTERVAL.key,
    POLL_INTERVAL.key,
    REQUEST_TIMEOUT.key,
    BLOCK_BATCH_AMOUNT.key,
];

#[derive(Clone)]
pub(super) struct ChainConfig {
    pub id: u64,
    pub rpc_url: RpcUrl,
    pub confirmations: u64,
    pub get_logs_range: u64,
    pub get_logs_batch_amount: u64,
    pub store_concurrency: u64,
    pub concurrency_threshold: u64,
    pub livefill_threshold: u64,
    pub livefill_range: u64,
    pub livefill_flush_interval: Duration,
    pub poll_interval: Duration,
    pub request_timeout: Duration,
}

pub(super) struct ContractConfig {
    pub chain: ChainConfig,
    pub address: Address,
    pub start_block: u64,
    /// As written, with its line.
    abi_file: Option<(PathBuf, usize)>,
}

impl ContractConfig {
    /// Reads the ABI file, which is relative to the config at `path`.
    pub fn read_abi(&self, path: &Path) -> Result<Abi, SourceError> {
        let Some((name, line)) = &self.abi_file else { return Ok(Abi::default()) };
        let file = path.with_file_name(name);
        Abi::read(&file).map_err(|cause| Mistake::new(*line, format!("abi: {} {cause}", file.display())).in_file(path))
    }
}

impl Mistake {
    fn in_file(self, path: &Path) -> SourceError {
        SourceError::BadConfig { path: path.to_owned(), line: Some(self.line), problem: self.problem }
    }
}

/// Every contract of every chain, in the file's order.
pub(super) fn read(path: &Path) -> Result<Vec<ContractConfig>, SourceError> {
    let text = read_text(path, MAX_FILE_BYTES).map_err(|error| SourceError::at_path(path, error))?;
    // Text that is pasted from a web page has no-break spaces.
    let text = text.replace('\u{a0}', " ");
    let is_toml = extension(&path.to_string_lossy()) == "toml";
    let tree = if is_toml { Tree::from_toml(&text) } else { Tree::from_yaml(&text) };
    tree.and_then(|tree| read_chains(&tree)).map_err(|mistake| mistake.in_file(path))
}

pub(super) fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", max_bytes >> 20)));
    }
    Ok(decode(&bytes, None).into_owned())
}

fn read_chains(tree: &Tree) -> Result<Vec<ContractConfig>, Mistake> {
    let top = Section::new(tree, "the config", &["chains", "rpc_url"])?;
    let shared_url = read_rpc_url(&top)?;
    let mut contracts: Vec<ContractConfig> = Vec::new();
    for tree in top.list("chains")? {
        let section = Section::new(tree, "a chain", &CHAIN_KEYS)?;
        let chain = read_chain(&section, shared_url.as_ref())?;
        if contracts.iter().any(|known| known.chain.id == chain.id) {
            return Err(Mistake::new(section.line_of("chain_id"), format!("chain_id {} is listed twice", chain.id)));
        }
        for tree in section.list("contracts")? {
            if contracts.len() == MAX_CONTRACTS {
                return Err(Mistake::new(tree.line, format!("contracts: the limit is {MAX_CONTRACTS} in a file")));
            }
            contracts.push(read_contract(tree, &chain, &contracts)?);
        }
    }
    Ok(contracts)
}

fn read_rpc_url(section: &Section<'_>) -> Result<Option<RpcUrl>, Mistake> {
    section.value("rpc_url", "an http:// or https:// address", RpcUrl::parse)
}

fn read_chain(section: &Section<'_>, shared_url: Option<&RpcUrl>) -> Result<ChainConfig, Mistake> {
    let setting = |Setting { key, default, min, max }| Ok(section.number(key, min..=max)?.unwrap_or(default));
    setting(BLOCK_BATCH_AMOUNT)?;
    Ok(ChainConfig {
        id: section.number("chain_id", 1..=u64::MAX)?.ok_or_else(|| section.missing("chain_id"))?,
        rpc_url: read_rpc_url(section)?.or(shared_url.cloned()).ok_or_else(|| section.missing("rpc_url"))?,
        confirmations: setting(CONFIRMATIONS)?,
        get_logs_range: setting(GET_LOGS_RANGE)?,
        get_logs_batch_amount: setting(BATCH_AMOUNT)?,
        store_concurrency: setting(STORE_CONCURRENCY)?,
        concurrency_threshold: setting(CONCURRENCY_THRESHOLD)?,
        livefill_threshold: setting(LIVEFILL_THRESHOLD)?,
        livefill_range: setting(LIVEFILL_RANGE)?,
        livefill_flush_interval: Duration::from_secs(setting(FLUSH_INTERVAL)?),
        poll_interval: Duration::from_secs(setting(POLL_INTERVAL)?),
        request_timeout: Duration::from_secs(setting(REQUEST_TIMEOUT)?),
    })
}

fn read_contract(tree: &Tree, chain: &ChainConfig, earlier: &[ContractConfig]) -> Result<ContractConfig, Mistake> {
    let section = Section::new(tree, "a contract", &["address", "start_block", "abi"])?;
    let address = section.value("address", "0x and 40 hexadecimal digits", |text| text.parse().ok())?;
    let address: Address = address.ok_or_else(|| section.missing("address"))?;
    if earlier.iter().any(|known| (known.chain.id, known.address) == (chain.id, address)) {
        return Err(Mistake::new(section.line_of("address"), "address is listed twice for this chain"));
    }
    let is_path = |text: &str| !text.is_empty() && !text.contains("://");
    let abi_file = section.value("abi", "the path of a JSON file", |text| is_path(text).then(|| text.into()))?;
    Ok(ContractConfig {
        chain: chain.clone(),
        address,
        start_block: section.number("start_block", 0..=MAX_BLOCK)?.ok_or_else(|| section.missing("start_block"))?,
        abi_file: abi_file.map(|file| (file, section.line_of("abi"))),
    })
}
