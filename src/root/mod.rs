//! The signed root, from which every block of an edition is verified, and the keys and links that lead to it.
//!
//! Its envelope is clear, so that nodes without keys can order editions and find every block. Its body is opaque here.

#[cfg(feature = "internals")]
pub(crate) mod hostile;
mod keys;
mod link;

use std::fmt;

use bytes::Bytes;
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
pub(crate) use keys::IndexKey;
pub use keys::{Access, PublicKey, PublisherKeys, Seed};
pub use link::Link;
pub(crate) use link::MAX_ADDRESSES;
use serde::{Deserialize, Serialize};

use crate::block::BLOCK_BYTES;
use crate::codec::{self, ByteReader};
use crate::error::{Error, Result, ensure};
use crate::splitfile::Listing;

/// The version of the envelope, which is all that a node reads. From 2 on, the catalog states a version of its own.
const ENVELOPE_VERSION: u8 = 2;
const DOMAIN: &[u8] = b"spinney root\0";
/// What a root takes besides its manifest and body.
const OVERHEAD_BYTES: usize = 256;

/// Counts an index's roots from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edition(pub u64);

impl Edition {
    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Edition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The hash of a whole root, with its signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RootHash([u8; 32]);

impl RootHash {
    fn of(root: &[u8]) -> Self {
        Self(*blake3::hash(root).as_bytes())
    }

    fn first_bits(&self) -> u64 {
        u64::from_be_bytes(codec::zero_padded(&self.0))
    }
}

/// Orders an index's roots, so that everyone takes the same one for the newest: the higher edition, and within one
/// edition the higher hash. The default is below every root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub edition: Edition,
    #[serde(with = "postcard::fixint::be")]
    pub hash_bits: u64,
}

impl Rank {
    /// The rank of a root with these bytes and this edition.
    pub fn of(edition: Edition, root: &[u8]) -> Self {
        Self { edition, hash_bits: RootHash::of(root).first_bits() }
    }
}

/// A root's place in its index's history.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lineage {
    pub edition: Edition,
    previous: Option<RootHash>,
}

impl Lineage {
    pub const FIRST: Self = Self { edition: Edition(1), previous: None };

    /// The place of a root that has this edition and follows no known root.
    pub fn at(edition: Edition) -> Self {
        Self { edition, previous: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Envelope {
    lineage: Lineage,
    manifest: Vec<Listing>,
    nonce: [u8; 24],
    body: Bytes,
}

/// A root whose signature has been checked.
#[derive(Clone, Debug)]
pub struct Root {
    bytes: Bytes,
    hash: RootHash,
    version: u8,
    publisher: PublicKey,
    envelope: Envelope,
}

/// A root's bytes, taken apart.
struct Parts<'a> {
    signed: &'a [u8],
    signature: &'a [u8; 64],
    version: u8,
    publisher: PublicKey,
    envelope: &'a [u8],
}

impl<'a> Parts<'a> {
    fn of(bytes: &'a [u8]) -> Result<Self> {
        ensure(bytes.len() <= BLOCK_BYTES, "a root is too large")?;
        let (signed, signature) = bytes.split_last_chunk().ok_or(Error::BadSignature)?;
        let mut reader = ByteReader(signed.strip_prefix(DOMAIN).ok_or(Error::BadSignature)?);
        let version = reader.byte()?;
        let (&publisher, envelope) = reader.0.split_first_chunk().ok_or(Error::BadSignature)?;
        Ok(Self { signed, signature, version, publisher: PublicKey(publisher), envelope })
    }
}

impl Root {
    /// How large a body may be beside this manifest.
    pub(crate) fn room_beside(manifest: &[Listing]) -> usize {
        BLOCK_BYTES.saturating_sub(OVERHEAD_BYTES + codec::encode(manifest).len())
    }

    /// The nonce must be random.
    pub(crate) fn sign(
        keys: &PublisherKeys,
        lineage: Lineage,
        manifest: Vec<Listing>,
        body: &[u8],
        nonce: [u8; 24],
    ) -> Result<Self> {
        let cipher = XChaCha20Poly1305::new(&keys.index_key().for_root().into());
        let envelope = Envelope {
            lineage,
            manifest,
            nonce,
            body: cipher.encrypt(&nonce.into(), body).map_err(|_| Error::Malformed("a root is too large"))?.into(),
        };
        Self::verify(Self::sign_envelope(keys, &codec::encode(&envelope)))
    }

    fn sign_envelope(keys: &PublisherKeys, envelope: &[u8]) -> Bytes {
        let mut bytes = [DOMAIN, &[ENVELOPE_VERSION], &keys.public().0, envelope].concat();
        bytes.extend(keys.sign(&bytes));
        bytes.into()
    }

    /// Checks a root against the key that it names. The caller must check that this is the key it wants.
    pub fn verify(bytes: Bytes) -> Result<Self> {
        let parts = Parts::of(&bytes)?;
        let is_signed = parts.publisher.has_signed(parts.signed, parts.signature);
        if is_signed { Self::verified_before(bytes) } else { Err(Error::BadSignature) }
    }

    /// Reads a root that this machine verified before it stored it.
    pub(crate) fn verified_before(bytes: Bytes) -> Result<Self> {
        let Parts { version, publisher, envelope, .. } = Parts::of(&bytes)?;
        if version > ENVELOPE_VERSION {
            return Err(Error::newer_format("the index", version, ENVELOPE_VERSION));
        }
        let envelope: Envelope = codec::decode(envelope, "a root's envelope")?;
        Listing::check_all(&envelope.manifest)?;
        Ok(Self { hash: RootHash::of(&bytes), version, publisher, envelope, bytes })
    }

    /// Checks a root that must be this publisher's. Nobody else can then claim that the format is too new.
    pub(crate) fn verify_from(publisher: PublicKey, bytes: Bytes) -> Result<Self> {
        let named = bytes.get(DOMAIN.len() + 1..).and_then(<[u8]>::first_chunk);
        if named == Some(&publisher.0) { Self::verify(bytes) } else { Err(Error::BadSignature) }
    }

    pub(crate) fn body(&self, key: &IndexKey) -> Result<Vec<u8>> {
        let cipher = XChaCha20Poly1305::new(&key.for_root().into());
        cipher.decrypt(&self.envelope.nonce.into(), &self.envelope.body[..]).map_err(|_| Error::WrongKey)
    }

    /// The root as it is stored and sent.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// What the next edition calls this one.
    pub fn hash(&self) -> RootHash {
        self.hash
    }

    pub(crate) fn rank(&self) -> Rank {
        Rank { edition: self.edition(), hash_bits: self.hash.first_bits() }
    }

    /// Whether the body holds format 1's catalog, which states no version.
    pub(crate) fn has_unversioned_catalog(&self) -> bool {
        self.version == 1
    }

    pub(crate) fn previous(&self) -> Option<RootHash> {
        self.envelope.lineage.previous
    }

    pub(crate) fn lineage(&self) -> Lineage {
        self.envelope.lineage
    }

    /// The place of the edition after this one.
    pub(crate) fn next(&self) -> Lineage {
        Lineage { edition: self.edition().next(), previous: Some(self.hash()) }
    }

    /// Who signed it.
    pub fn publisher(&self) -> PublicKey {
        self.publisher
    }

    /// Its place in the index's history.
    pub fn edition(&self) -> Edition {
        self.envelope.lineage.edition
    }

    /// The listing of each run.
    pub fn manifest(&self) -> &[Listing] {
        &self.envelope.manifest
    }
}

impl Serialize for Root {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.bytes.serialize(serializer)
    }
}

/// Only the home's own checksummed files hold a root in this form. Peers send bytes, which are [verified](Root::verify).
impl<'de> Deserialize<'de> for Root {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::verified_before(Bytes::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn signed(name: &str, body: &[u8]) -> (PublisherKeys, Root) {
        let keys = Seed([9; 32]).keys_for(name);
        let root = Root::sign(&keys, crate::root::Lineage::FIRST, Vec::new(), body, [1; 24]).unwrap();
        (keys, root)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(8))]

        #[test]
        fn any_changed_byte_of_a_root_is_refused(body in prop::collection::vec(any::<u8>(), 0..60), flip in 1u8..) {
            let (keys, root) = signed("docs", &body);
            let honest = Root::verify_from(keys.public(), root.bytes().clone()).unwrap();
            prop_assert_eq!(honest.body(&keys.index_key()).unwrap(), body);
            for place in 0..root.bytes().len() {
                let mut changed = root.bytes().to_vec();
                changed[place] ^= flip;
                prop_assert!(matches!(Root::verify(changed.into()), Err(Error::BadSignature)));
            }
        }
    }

    #[test]
    fn another_indexs_root_and_key_are_refused() {
        let ((keys, _), (_, other)) = (signed("docs", b"a"), signed("notes", b"a"));
        assert!(matches!(Root::verify_from(keys.public(), other.bytes().clone()), Err(Error::BadSignature)));
        assert!(matches!(other.body(&keys.index_key()), Err(Error::WrongKey)));
    }

    #[test]
    fn a_newer_format_asks_for_an_upgrade() {
        let (keys, _) = signed("docs", b"");
        let mut bytes = [DOMAIN, &[ENVELOPE_VERSION + 1], &keys.public().0, b"anything"].concat();
        bytes.extend(keys.sign(&bytes));
        assert!(Root::verify(bytes.into()).unwrap_err().to_string().ends_with("upgrade spinney"));
    }

    #[test]
    fn the_largest_body_fits_in_a_block() {
        let (keys, first) = signed("docs", b"");
        let second = Root::sign(&keys, first.next(), Vec::new(), &vec![0; Root::room_beside(&[])], [2; 24]).unwrap();
        assert_eq!((second.edition(), second.lineage().previous), (Edition(2), Some(first.hash())));
    }
}
