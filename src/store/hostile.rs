//! Hostile CAR files, as they are and as sections that get the right CIDs.

use std::fs;

use futures::executor::block_on;
use iroh_car::{CarHeader, CarWriter};

use super::car;
use crate::block::{BlockId, MemoryBlocks};
use crate::error::{AtPath, Result};
use crate::hostile::{Parser, join, scratch, split};
use crate::root::hostile::{sample_envelope, signed};

pub(crate) const CAR: Parser = Parser {
    name: "car",
    samples: || {
        let sections = join([&sample_envelope()[..], car::PUBLISHED]);
        vec![car_of(&sections), sections]
    },
    read: |bytes| read(bytes).or_else(|_| read(&car_of(bytes))),
};

/// The first section is the root's envelope.
fn car_of(sections: &[u8]) -> Vec<u8> {
    let sections = split(sections);
    let root = signed(sections.first().copied().unwrap_or_default());
    let mut writer = CarWriter::new(CarHeader::new_v1(vec![BlockId::of(&root).cid()]), Vec::new());
    for bytes in [&root[..]].into_iter().chain(sections.into_iter().skip(1)) {
        _ = block_on(writer.write(BlockId::of(bytes).cid(), bytes));
    }
    block_on(writer.finish()).unwrap_or_default()
}

fn read(bytes: &[u8]) -> Result<()> {
    let folder = scratch();
    let path = folder.path().join("a.car");
    fs::write(&path, bytes).at(&path)?;
    car::read(&path, &mut MemoryBlocks::default()).map(drop)
}
