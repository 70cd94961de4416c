//! Which runs are written again.

use std::ops::Range;

use crate::index::{ListedRun, Run};
use crate::splitfile::Listing;

/// Which of the runs that an edition takes over are written again, besides those that are due.
#[derive(Clone)]
pub(super) enum Rewrite {
    Nothing,
    /// Every run that holds a deleted document, and is not one of these.
    DeletedOutside(Vec<Listing>),
    Everything,
}

impl Rewrite {
    pub fn covers(&self, ListedRun { run, listing }: &ListedRun) -> bool {
        match self {
            Self::Nothing => false,
            Self::DeletedOutside(spared) => {
                !run.deleted.is_empty() && !listing.as_ref().is_some_and(|listing| spared.contains(listing))
            }
            Self::Everything => true,
        }
    }
}

pub(super) fn is_wasteful(run: &Run, live_size: u64) -> bool {
    /// A run is compacted when more than one part in this many is dead, so an index is at most a third too large.
    const WASTE_RATIO: u64 = 4;
    run.size.saturating_sub(live_size) * WASTE_RATIO > run.size
}

/// The runs to write again so that only the last is inline, which keeps the root small. An inline run takes in those
/// after it, unless they are so large that it is cheaper to store it alone.
pub(super) fn inline_to_merge(runs: &[ListedRun]) -> Option<Range<usize>> {
    const CHEAP_BYTES: u64 = 512 << 10;
    let (_, earlier) = runs.split_last()?;
    let first = earlier.iter().position(|listed| listed.run.inline.is_some())?;
    let after: u64 = runs[first + 1..].iter().map(|listed| listed.run.size).sum();
    Some(first..if after <= CHEAP_BYTES { runs.len() } else { first + 1 })
}

/// Of runs with these live sizes, oldest first, the place from which the rest should become one.
pub(super) fn first_to_merge(sizes: &[u64]) -> Option<usize> {
    crate::log::first_to_merge(sizes).into_iter().chain(first_large_to_merge(sizes)).min()
}

/// Subscribers hold small segments whole, and fetch a page for each word from every other. So past two large runs,
/// each must far outweigh all that came after it.
fn first_large_to_merge(sizes: &[u64]) -> Option<usize> {
    const LARGE_BYTES: u64 = 512 << 10;
    const RATIO: u64 = 8;
    let large: Vec<_> = (0..sizes.len()).filter(|&place| sizes[place] > LARGE_BYTES).collect();
    let is_outgrown = |&first: &usize| sizes[first] < RATIO * sizes[first + 1..].iter().sum::<u64>();
    large.split_last().filter(|_| large.len() > 2)?.1.iter().copied().find(is_outgrown)
}
