//! Statements that a node signs with its key, and the reasons for refusing one.

use std::ops::Deref;

use bytes::Bytes;
use ed25519_dalek::{Signature, VerifyingKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::net::{NodeId, NodeKey};

const STATEMENT_VERSION: u8 = 1;

/// Why an advertisement, an announcement or a whole chain was not taken.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Refusal {
    #[error("it is oversized: {0} is over the limit of {1}")]
    Oversized(&'static str, u64),
    #[error("it is malformed, or of another format version")]
    Malformed,
    #[error("it is forged: the signature is not its publisher's")]
    Forged,
    #[error("it speaks for another provider, whose delegation is missing or has run out")]
    NotDelegated,
    #[error("it is replayed: its number {found} is not above {known}")]
    Replayed { found: u64, known: u64 },
    #[error("its chain is cyclic or broken: it does not lead back to a snapshot or to what is known")]
    BrokenChain,
    #[error("its publisher is not a member of this network")]
    NotAMember,
    #[error("this indexer's allow or deny list rules it out")]
    Denied,
    #[error("its publisher does not answer ({0})")]
    Unreachable(String),
    #[error("{0}")]
    Failed(String),
}

impl From<crate::Error> for Refusal {
    fn from(error: crate::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) trait Statement: Serialize + DeserializeOwned {
    /// Keeps one kind's signature from passing for another's.
    const DOMAIN: &[u8];
    const MAX_BYTES: usize;
}

/// A statement whose signature has been checked.
#[derive(Clone, Debug)]
pub(super) struct Signed<T> {
    pub signer: NodeId,
    pub bytes: Bytes,
    statement: T,
}

/// The hash of a signed statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Digest([u8; 32]);

impl<T: Statement> Signed<T> {
    pub fn new(key: &NodeKey, statement: T) -> Self {
        let mut bytes = codec::encode_onto(&statement, [T::DOMAIN, &[STATEMENT_VERSION], &key.id().0].concat());
        bytes.extend(key.sign(&bytes));
        Self { signer: key.id(), bytes: bytes.into(), statement }
    }

    pub fn verify(bytes: Bytes) -> Result<Self, Refusal> {
        if bytes.len() > T::MAX_BYTES {
            return Err(Refusal::Oversized("its size in bytes", T::MAX_BYTES as u64));
        }
        let (signed, signature) = bytes.split_last_chunk().ok_or(Refusal::Malformed)?;
        let rest = signed.strip_prefix(T::DOMAIN).and_then(|rest| rest.strip_prefix(&[STATEMENT_VERSION]));
        let (&signer, body) = rest.and_then(<[u8]>::split_first_chunk).ok_or(Refusal::Malformed)?;
        VerifyingKey::from_bytes(&signer)
            .and_then(|key| key.verify_strict(signed, &Signature::from_bytes(signature)))
            .map_err(|_| Refusal::Forged)?;
        let statement = codec::decode(body, "").map_err(|_| Refusal::Malformed)?;
        Ok(Self { signer: NodeId(signer), statement, bytes })
    }

    pub fn digest(&self) -> Digest {
        Digest(*blake3::hash(&self.bytes).as_bytes())
    }
}

impl<T> Deref for Signed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.statement
    }
}
