//! The logs of contracts on EVM chains, over plain JSON-RPC. `docs/evm.md` describes the behaviour.
//!
//! From the top down: `contract` plans a step and follows block hashes, `reader` joins logs to their blocks and
//! receipts, `node` asks and checks, `rpc` batches and retries, and `endpoint` speaks HTTP.

mod abi;
mod allowance;
mod config;
mod contract;
mod endpoint;
mod fault;
mod node;
mod reader;
mod rpc;
mod secret;
mod section;
mod text;
mod tree;
mod wire;

use std::fmt;
use std::path::Path;

use alloy_primitives::Address;
use serde::{Deserialize, Serialize};

use self::config::ContractConfig;
use self::contract::Contract;
use crate::{Source, SourceError};

/// Tells one contract of a config from the others.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct ContractId {
    chain_id: u64,
    address: [u8; 20],
}

impl ContractId {
    fn of(contract: &ContractConfig) -> Self {
        Self { chain_id: contract.chain.id, address: contract.address.into_array() }
    }
}

impl fmt::Display for ContractId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:#x}", self.chain_id, Address::from(self.address))
    }
}

/// Checks a config with all its ABI files, and lists its contracts.
pub(crate) fn contracts(path: &Path) -> Result<Vec<ContractId>, SourceError> {
    config::read(path)?.iter().map(|contract| contract.read_abi(path).map(|_| ContractId::of(contract))).collect()
}

/// Opens one contract of a config, which need not be named if it is the only one.
pub(crate) fn open(path: &Path, wanted: Option<ContractId>) -> Result<Box<dyn Source>, SourceError> {
    let mut contracts = config::read(path)?;
    contracts.retain(|contract| wanted.is_none_or(|wanted| wanted == ContractId::of(contract)));
    let Ok([contract]) = <[_; 1]>::try_from(contracts) else {
        let problem = match wanted {
            Some(wanted) => format!("it no longer lists the contract {wanted}"),
            None => "it lists several contracts, and each is opened as a part of its own".into(),
        };
        return Err(SourceError::BadConfig { path: path.to_owned(), line: None, problem });
    };
    let abi = contract.read_abi(path)?;
    Ok(Box::new(Contract::new(contract, abi)))
}

/// Whether a file looks like a config, or a backup of one, and so may hold an RPC address.
pub(crate) fn looks_like_config(name: &str, text: &str) -> bool {
    let name = name.to_ascii_lowercase();
    [".yaml", ".yml", ".toml", ".json"].iter().any(|extension| name.contains(extension))
        && ["rpc_url", "chain_id"].iter().all(|key| text.contains(key))
}
