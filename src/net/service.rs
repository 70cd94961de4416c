//! Protocols of the layers above, whose messages the network carries without reading them.

use async_trait::async_trait;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::peers::Peers;
use super::transport::{NoAnswer, NodeId};
use super::wire::{Request, Response};
use crate::address::Address;
use crate::codec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Topic {
    /// Advertisements, and who provides what.
    Routing,
    /// Searches that a provider runs for a reader.
    Assist,
}

#[async_trait]
pub(crate) trait Service: Send + Sync {
    /// Anyone may ask. `None` declines, and an answer must not be over [`MAX_SLICE_BYTES`](super::MAX_SLICE_BYTES) by
    /// more than its proofs.
    async fn answer(&self, seen_at: &Address, question: Bytes) -> Option<Vec<u8>>;
}

impl Peers {
    /// Asks the service at an address. Gives who answered, and what.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        address: &Address,
        topic: Topic,
        question: &impl Serialize,
        round: u32,
    ) -> Result<(NodeId, T), NoAnswer> {
        let answer = self.ask_at(address, &Request::Service(topic, codec::encode(question).into()), round).await?;
        let Response::Service(Some(bytes)) = answer.response else { return Err(NoAnswer::Declined) };
        let value = codec::decode(&bytes, "").map_err(|_| NoAnswer::Malformed)?;
        Ok((answer.from, value))
    }
}
