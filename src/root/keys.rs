//! A publisher's seed, and the keys that each index derives from it.

use std::fmt;
use std::str::FromStr;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::block::SealingKey;
use crate::error::Error;

/// The one secret from which all of a publisher's keys follow.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seed(pub(crate) [u8; 32]);

impl Seed {
    /// A new seed from the system's randomness.
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// The keys of the index with this name.
    pub fn keys_for(&self, name: &str) -> PublisherKeys {
        let material = [&self.0[..], name.as_bytes()].concat();
        PublisherKeys {
            signing: SigningKey::from_bytes(&blake3::derive_key("spinney 1 signing key", &material)),
            text: blake3::derive_key("spinney 1 text key", &material),
            notes: blake3::derive_key("spinney 1 notes key", &material),
        }
    }
}

/// What it takes to write one index.
#[derive(Clone)]
pub struct PublisherKeys {
    signing: SigningKey,
    text: [u8; 32],
    notes: [u8; 32],
}

impl PublisherKeys {
    /// The index's identity.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.signing.verifying_key().to_bytes())
    }

    /// The message must start with a domain of its own, so that it can pass for nothing else that this key signs.
    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.signing.sign(message).to_bytes()
    }

    /// Full access for readers.
    pub fn access(&self) -> Access {
        Access::Read(self.text)
    }

    pub(crate) fn index_key(&self) -> IndexKey {
        IndexKey::from_text_key(&self.text)
    }

    /// Encrypts what only the publisher may read. The same notes give the same bytes, and so no new blocks.
    pub(crate) fn seal_notes(&self, notes: &[u8]) -> Vec<u8> {
        let (salt, mut sealed) = (SealingKey::new(&self.notes).salt(notes), notes.to_vec());
        SealingKey::new(&self.notes).apply(&salt, 0, &mut sealed);
        [&salt[..], &sealed].concat()
    }

    pub(crate) fn open_notes(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (salt, mut notes) = sealed.split_first_chunk().map(|(salt, rest)| (salt, rest.to_vec()))?;
        SealingKey::new(&self.notes).apply(salt, 0, &mut notes);
        Some(notes)
    }

    pub(crate) fn text_key(&self) -> SealingKey {
        SealingKey::new(&self.text)
    }
}

/// An index's identity: the Ed25519 key that signs its roots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PublicKey(pub(crate) [u8; 32]);

impl PublicKey {
    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let verify = || VerifyingKey::from_bytes(&self.0)?.verify_strict(message, &Signature::from_slice(signature)?);
        verify().is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&data_encoding::HEXLOWER.encode(&self.0))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(text.trim().as_bytes()).ok();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or_else(|| Error::BadPublicKey(text.to_owned()))
    }
}

/// The secret for a root's body, cards, postings and all nodes.
#[derive(Clone)]
pub(crate) struct IndexKey([u8; 32]);

impl IndexKey {
    fn from_text_key(text: &[u8; 32]) -> Self {
        Self(blake3::derive_key("spinney 1 index key", text))
    }

    pub fn for_blocks(&self) -> SealingKey {
        SealingKey::new(&self.0)
    }

    fn for_queries(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&blake3::derive_key("spinney 1 query", &self.0).into())
    }

    /// Encrypts a query for whoever else has this key. The nonce must be random.
    pub fn seal_query(&self, query: &[u8], nonce: [u8; 24]) -> Vec<u8> {
        [&nonce[..], &self.for_queries().encrypt(&nonce.into(), query).unwrap_or_default()].concat()
    }

    pub fn open_query(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (&nonce, query) = sealed.split_first_chunk::<24>()?;
        self.for_queries().decrypt(&nonce.into(), query).ok()
    }

    pub(super) fn for_root(&self) -> [u8; 32] {
        blake3::derive_key("spinney 1 root body", &self.0)
    }
}

/// What the holder of a link may decrypt.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// Nothing. It suffices to mirror, check and repair.
    Verify,
    /// Titles, URLs and postings, under the index key.
    Search([u8; 32]),
    /// Everything, under the text key, from which the index key follows.
    Read([u8; 32]),
}

impl Access {
    /// `read`, `search` or `verify`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Verify => "verify",
            Self::Search(_) => "search",
            Self::Read(_) => "read",
        }
    }

    /// This access without the text.
    pub fn without_text(&self) -> Self {
        self.index_key().map_or(Self::Verify, |key| Self::Search(key.0))
    }

    pub(crate) fn index_key(&self) -> Option<IndexKey> {
        match self {
            Self::Verify => None,
            Self::Search(key) => Some(IndexKey(*key)),
            Self::Read(text) => Some(IndexKey::from_text_key(text)),
        }
    }

    pub(crate) fn index_key_to_search(&self) -> Result<IndexKey, Error> {
        self.index_key().ok_or(Error::LinkTooWeak { held: "verify", needed: "read or search", action: "search" })
    }

    /// Greater for more access.
    pub(crate) fn strength(&self) -> u8 {
        match self {
            Self::Verify => 0,
            Self::Search(_) => 1,
            Self::Read(_) => 2,
        }
    }

    pub(crate) fn text_key(&self) -> Option<SealingKey> {
        if let Self::Read(text) = self { Some(SealingKey::new(text)) } else { None }
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind())
    }
}
