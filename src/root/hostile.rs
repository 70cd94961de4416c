//! Hostile links and roots.

use bytes::Bytes;

use super::{Access, Edition, Lineage, Link, Root};
use crate::address::Address;
use crate::block::BlockId;
use crate::codec::{self, ticket};
use crate::error::Result;
use crate::hostile::Parser;
use crate::net::{Invitation, NodeId};
use crate::testing::{keys, sample_listing};

pub(crate) const LINKS: Parser = Parser {
    name: "links",
    samples: || {
        let addresses = ["192.0.2.1:7467", "[::1]:1", "example.org:9"].into_iter().flat_map(str::parse).collect();
        let link = Link { publisher: keys().public(), access: keys().access(), min_edition: Edition(3), addresses };
        vec![codec::encode(&link), codec::encode(&link.with_access(Access::Verify)), link.to_string().into()]
    },
    read: |bytes| {
        let text = String::from_utf8_lossy(bytes);
        _ = (text.parse::<Address>(), text.parse::<BlockId>(), text.parse::<NodeId>(), text.parse::<Invitation>());
        _ = ticket::wrap("invite", bytes).parse::<Invitation>();
        let link: Link = text.parse().or_else(|_| ticket::wrap("read", bytes).parse())?;
        assert_eq!(link.to_string().parse::<Link>()?, link);
        assert!(!link.addresses.iter().any(|address| address.to_string().contains(char::is_control)));
        Ok(())
    },
};

pub(crate) fn sample_root() -> Root {
    Root::sign(&keys(), Lineage::FIRST, vec![sample_listing()], b"body", [0; 24]).expect("it is small")
}

pub(crate) fn sample_envelope() -> Vec<u8> {
    codec::encode(&sample_root().envelope)
}

pub(crate) fn signed(envelope: &[u8]) -> Bytes {
    Root::sign_envelope(&keys(), envelope)
}

pub(crate) const ROOTS: Parser =
    Parser { name: "roots", samples: || vec![sample_envelope(), sample_root().bytes().to_vec()], read: read_root };

fn read_root(bytes: &[u8]) -> Result<()> {
    let root =
        Root::verify_from(keys().public(), Bytes::copy_from_slice(bytes)).or_else(|_| Root::verify(signed(bytes)))?;
    assert!(root.next().edition >= root.edition());
    root.manifest().iter().for_each(|listing| _ = (listing.id(), listing.first_block(), listing.blocks()));
    root.body(&keys().index_key()).map(drop)
}
