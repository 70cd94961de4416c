//! Hostile listings, and the levels of lists below them.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::executor::block_on;

use super::{Listing, Manifest, Recovering, copy_run};
use crate::block::{BLOCK_BYTES, BlockId, BlockSource, MemoryBlocks, Slice};
use crate::codec;
use crate::error::{Error, Result};
use crate::hostile::{Parser, join};
use crate::testing::sample_listing;

/// Every block has the same bytes. Those whose id starts with this are lost.
struct Uniform(Bytes);
const LOST: u8 = 1;

#[async_trait]
impl BlockSource for Uniform {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        slices.iter().map(|slice| (slice.block().0[0] != LOST).then(|| self.0.slice(slice.range()))).collect()
    }
}

pub(crate) const MANIFESTS: Parser = Parser {
    name: "manifests",
    samples: || {
        let top = sample_listing();
        let level = join([codec::encode(&[&top.top][..])]);
        vec![codec::encode(&top), [codec::encode(&Listing { depth: 1, groups: 2, ..top }), level].concat()]
    },
    read,
};

fn read(bytes: &[u8]) -> Result<()> {
    let (listing, block) = postcard::take_from_bytes::<Listing>(bytes).map_err(|_| Error::Malformed("a listing"))?;
    let source = Arc::new(Uniform(codec::zero_padded::<BLOCK_BYTES>(block).to_vec().into()));
    let listings = [listing];
    let manifest = block_on(Manifest::read(&listings, &*source))?;
    let recovering = Recovering::new(source, &listings);
    let slices: Vec<_> = manifest.ids().chain([BlockId([LOST; 32])]).map(|id| Slice::covering(id, 0..1)).collect();
    assert_eq!(block_on(recovering.read(&slices)).len(), slices.len());
    _ = block_on(copy_run(&listings[0], &recovering, MemoryBlocks::default(), &|_| {}));
    Ok(())
}
