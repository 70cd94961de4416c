//! The prefetcher: chooses the blocks that a subscriber keeps, so that a search needs one round for titles.

use std::sync::Arc;

use crate::block::{BLOCK_BYTES, BULK_READ_BLOCKS, BlockId, BlockSource, Keeper, MemoryBlocks};
use crate::error::Result;
use crate::index::{RunReader, Snapshot};
use crate::root::{Access, Root};
use crate::splitfile::Manifest;

/// Inner levels come to 3 or 4 MiB for each GB of text, so this covers several GB with their cards.
const BUDGET_BLOCKS: usize = (32 << 20) / BLOCK_BYTES;
/// A segment this small is held whole, so that small updates add nothing to a search.
const SMALL_SEGMENT_BLOCKS: usize = 8;

/// Fetches an edition's top layers: always the one below the root, and then what fits in the budget.
pub(super) async fn prefetch(
    root: &Root,
    access: &Access,
    source: Arc<dyn BlockSource>,
    progress: &(dyn Fn(u64, u64) + Sync),
) -> Result<(Snapshot, MemoryBlocks)> {
    let keeper = Arc::new(Keeper::new(source));
    let snapshot = Snapshot::open(root.clone(), access, keeper.clone()).await?;
    let fetch = async |ids: Vec<BlockId>, budget: usize| -> Result<()> {
        let mut ids = keeper.lacking(ids);
        ids.truncate(budget.saturating_sub(keeper.len()));
        let total = keeper.len() + ids.len();
        for batch in ids.chunks(BULK_READ_BLOCKS) {
            keeper.read_blocks(batch).await?;
            progress((keeper.len() * BLOCK_BYTES) as u64, (total * BLOCK_BYTES) as u64);
        }
        Ok(())
    };

    let trees: Vec<_> = snapshot.runs.iter().flat_map(RunReader::trees).collect();
    for depth in 0..trees.iter().map(|tree| tree.height()).max().unwrap_or(0) {
        let level: Vec<_> = trees.iter().filter(|tree| depth < tree.height()).map(|&tree| (tree, depth)).collect();
        // An honest top has a few children, so twice the budget only stops a hostile one.
        fetch(snapshot.blocks_at(&level).await?, if depth == 0 { 2 * BUDGET_BLOCKS } else { BUDGET_BLOCKS }).await?;
        if keeper.len() >= BUDGET_BLOCKS {
            return Ok((snapshot, keeper.kept()));
        }
    }

    // Searches work without the rest, so what is out of reach now is left for them to ask for.
    let listing_blocks: u64 = root.manifest().iter().map(|listing| listing.most_blocks_in_a_level()).sum();
    if keeper.len() as u64 + listing_blocks < BUDGET_BLOCKS as u64 {
        _ = Manifest::read(root.manifest(), &*keeper).await;
    }
    let tip = snapshot.runs.iter().filter(|reader| reader.run.stretch.offsets.start >= snapshot.next_offset());
    let mut leaves = snapshot
        .blocks_at(&tip.flat_map(RunReader::trees).map(|tree| (tree, tree.height())).collect::<Vec<_>>())
        .await?;
    for segment in snapshot.runs.iter().map(|reader| &reader.segment).filter(|segment| segment.height() == 0) {
        leaves.extend(
            Some(snapshot.blocks_at(&[(segment, 0)]).await?)
                .filter(|blocks| blocks.len() <= SMALL_SEGMENT_BLOCKS)
                .unwrap_or_default(),
        );
    }
    let cards: Vec<_> = snapshot.runs.iter().rev().map(|reader| (&reader.log.keys, reader.log.keys.height())).collect();
    leaves.extend(snapshot.blocks_at(&cards).await?);
    _ = fetch(leaves, BUDGET_BLOCKS).await;
    Ok((snapshot, keeper.kept()))
}
