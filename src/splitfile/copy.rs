//! Copies a whole run, of which only the data blocks need to be fetched.

use futures::{StreamExt, TryStreamExt};

use super::{Group, Listing, Manifest, RunWriter};
use crate::block::{BLOCK_BYTES, BULK_READ_BLOCKS, BlockSink, BlockSource};
use crate::error::{Result, ensure};

/// Fetches a run's data blocks, and makes its check blocks and its listing again. `progress` hears the bytes so far.
pub(crate) async fn copy_run<S: BlockSink>(
    listing: &Listing,
    source: &dyn BlockSource,
    sink: S,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<S> {
    let manifest = Manifest::read_run(listing, source).await?;
    // So a copy takes no more disk than the listing said that it would.
    ensure(manifest.ids().count() as u64 == listing.blocks(), "a manifest is not of the size that it says")?;
    let ids: Vec<_> = manifest.groups.iter().flat_map(Group::data).skip(manifest.listing_blocks).copied().collect();
    ensure(!ids.is_empty(), "a run is empty")?;
    let reads: Vec<_> = ids.chunks(BULK_READ_BLOCKS).map(|ids| source.read_blocks(ids)).collect();
    // The next read is on its way while one is written.
    let (mut batches, mut run, mut bytes) = (futures::stream::iter(reads).buffered(2), RunWriter::new(sink), 0);
    while let Some(blocks) = batches.try_next().await? {
        bytes += (blocks.len() * BLOCK_BYTES) as u64;
        blocks.into_iter().try_for_each(|block| run.put(block))?;
        progress(bytes);
    }
    let (copied, sink) = run.finish()?;
    ensure(copied == *listing, "a run's check blocks are not those of its data").map(|()| sink)
}
