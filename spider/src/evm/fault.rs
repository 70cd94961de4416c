//! Why a step against a node failed. Any outside text in a fault has been scrubbed of the RPC address.

use super::config::ChainConfig;
use crate::SourceError;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("it did not answer in time; if it is only slow, raise request_timeout")]
    TimedOut,
    #[error("it limits the rate of requests; lower store_concurrency or raise poll_interval")]
    Throttled,
    #[error("an answer is too large")]
    TooLarge,
    #[error("it is at block {height}, behind block {needed}")]
    Behind { height: u64, needed: u64 },
    #[error("its answers about block {0} disagree, as they do during a reorganisation")]
    Disagreement(u64),
    #[error("it lacks a receipt of block {0}; it may lag, or keep no index of old transactions")]
    NoReceipt(u64),
    #[error("it serves chain {0}")]
    WrongChain(u64),
    #[error("it has replaced block {0}")]
    Replaced(u64),
    /// An error in JSON-RPC's own terms, to one call.
    #[error("it refused {method}: {message}")]
    Refused { method: &'static str, message: String },
    #[error("{0}")]
    Other(String),
}

impl Fault {
    pub fn on(self, chain: &ChainConfig) -> SourceError {
        match self {
            Self::WrongChain(found) => SourceError::WrongChain { expected: chain.id, found },
            Self::Replaced(block) => {
                SourceError::DeepReorganisation { chain_id: chain.id, block, confirmations: chain.confirmations }
            }
            passing => SourceError::Node { chain_id: chain.id, cause: passing.to_string() },
        }
    }
}
