//! Reading the manifest, and rebuilding a lost slice from the same slice of its siblings.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use tokio::sync::OnceCell;

use super::manifest::{ListedGroup, MAX_DEPTH, parse_level};
use super::{Group, Listing};
use crate::block::{BlockId, BlockSource, Slice, fill_gaps};
use crate::error::{Result, ensure};

/// Siblings asked for beyond those needed, so that a few more losses cost no further round. A guess.
const SPARE_SIBLINGS: usize = 3;

/// The groups of some runs, as far as they could be read.
#[derive(Default)]
pub(crate) struct Manifest {
    pub groups: Vec<Group>,
    /// How many more groups the runs have, whose listings are lost.
    pub unreachable_groups: u64,
    /// For each group, the slices of the level above that list it.
    listed_in: Vec<Vec<Slice>>,
    /// How many data blocks hold the listings themselves. In a lone run's groups they come first.
    pub(super) listing_blocks: usize,
    /// For each data block, the place of its group and its place in that group.
    places: HashMap<BlockId, (usize, usize)>,
}

impl Manifest {
    pub async fn read(listings: &[Listing], source: &dyn BlockSource) -> Result<Self> {
        let runs = join_all(listings.iter().map(|listing| Self::read_run(listing, source))).await;
        Ok(Self::joined(runs.into_iter().collect::<Result<_>>()?))
    }

    /// Leaves out the groups whose listings are lost, so that the others can still be mended.
    pub async fn read_reachable(listings: &[Listing], source: &dyn BlockSource) -> Self {
        let read_run = async |listing: &Listing| {
            let mut run = Self::default();
            if run.descend(listing, source).await.is_err() {
                run.unreachable_groups = listing.groups().saturating_sub(run.groups.len() as u64).max(1);
            }
            run
        };
        Self::joined(join_all(listings.iter().map(read_run).collect::<Vec<_>>()).await)
    }

    /// The slices that lead from the top of a listing to one of its groups, from the top down.
    pub fn slices_leading_to(&self, group: &Group) -> Vec<Slice> {
        let mut levels: Vec<Vec<Slice>> = Vec::new();
        let mut members = vec![group.ids()[0]];
        for _ in 0..MAX_DEPTH {
            let groups = members.iter().filter_map(|id| self.places.get(id));
            let mut slices: Vec<_> = groups.flat_map(|&(group, _)| &self.listed_in[group]).copied().collect();
            slices.dedup();
            members = slices.iter().map(Slice::block).collect();
            members.dedup_by_key(|id| self.places.get(id).map(|&(group, _)| group));
            levels.push(slices);
        }
        levels.into_iter().rev().flatten().collect()
    }

    /// The data and check blocks of every group.
    pub fn ids(&self) -> impl Iterator<Item = BlockId> {
        self.groups.iter().flat_map(Group::ids).copied()
    }

    fn joined(runs: Vec<Self>) -> Self {
        let mut whole = Self::default();
        for run in runs {
            whole.listing_blocks += run.listing_blocks;
            whole.unreachable_groups += run.unreachable_groups;
            whole.add(
                run.groups.into_iter().zip(run.listed_in).map(|(group, listed_in)| ListedGroup { group, listed_in }),
            );
        }
        whole
    }

    fn add(&mut self, groups: impl IntoIterator<Item = ListedGroup>) {
        for ListedGroup { group, listed_in } in groups {
            self.places.extend(group.data().iter().enumerate().map(|(place, &id)| (id, (self.groups.len(), place))));
            self.groups.push(group);
            self.listed_in.push(listed_in);
        }
    }

    pub(super) async fn read_run(listing: &Listing, source: &dyn BlockSource) -> Result<Self> {
        let mut run = Self::default();
        run.descend(listing, source).await.map(|()| run)
    }

    /// Adds a run's groups, level by level.
    async fn descend(&mut self, listing: &Listing, source: &dyn BlockSource) -> Result<()> {
        listing.check()?;
        let mut level = vec![ListedGroup { group: listing.top.clone(), listed_in: Vec::new() }];
        for _ in 0..listing.depth {
            let ids: Vec<_> = level.iter().flat_map(|listed| listed.group.data()).copied().collect();
            ensure(ids.len() as u64 <= listing.most_blocks_in_a_level(), "a manifest is larger than it says")?;
            // So the memory that a listing takes is no more than what its publisher has stored.
            ensure(ids.iter().collect::<HashSet<_>>().len() == ids.len(), "a manifest repeats a block")?;
            self.add(level);
            let blocks = Mending { source, manifest: self }.read_blocks(&ids).await?;
            level = parse_level(&blocks)?;
            ensure(!level.is_empty(), "a manifest is empty")?;
            self.listing_blocks += blocks.len();
        }
        self.add(level);
        Ok(())
    }

    /// Rebuilds slices of data blocks. Those of one group and range are rebuilt together.
    async fn rebuild(&self, lost: &[Slice], source: &dyn BlockSource) -> Vec<Option<Bytes>> {
        let job_of = |slice: &Slice| {
            let &(group, place) = self.places.get(&slice.block())?;
            Some(((group, slice.of(self.groups[group].ids()[0])), place))
        };
        let mut jobs: BTreeMap<(usize, Slice), Vec<usize>> = BTreeMap::new();
        lost.iter().filter_map(job_of).for_each(|(job, place)| jobs.entry(job).or_default().push(place));
        let mut rebuilds: Vec<_> =
            jobs.iter().map(|(&(group, slice), lost)| Rebuild::new(&self.groups[group], slice, lost)).collect();
        for spare in [SPARE_SIBLINGS, usize::MAX] {
            Rebuild::fetch(&mut rebuilds, spare, source).await;
        }
        let rebuilt: BTreeMap<_, _> =
            jobs.keys().zip(&rebuilds).map(|(job, it)| (*job, it.group.rebuild(&it.shards))).collect();
        let answer = |(job, place): (_, usize)| Some(rebuilt.get(&job)?.as_ref()?[place].clone());
        lost.iter().map(|slice| answer(job_of(slice)?)).collect()
    }
}

/// The siblings gathered so far for one range of one group.
struct Rebuild<'a> {
    group: &'a Group,
    slice: Slice,
    shards: Vec<Option<Bytes>>,
    untried: Vec<usize>,
}

impl<'a> Rebuild<'a> {
    fn new(group: &'a Group, slice: Slice, lost: &[usize]) -> Self {
        let untried = (0..group.ids().len()).filter(|place| !lost.contains(place)).collect();
        Self { group, slice, shards: vec![None; group.ids().len()], untried }
    }

    /// Asks, in one call, for the siblings that each rebuild still needs and up to `spare` more.
    async fn fetch(rebuilds: &mut [Self], spare: usize, source: &dyn BlockSource) {
        let mut asked = Vec::new();
        for (job, rebuild) in rebuilds.iter_mut().enumerate() {
            let needed = rebuild.group.data().len().saturating_sub(rebuild.shards.iter().flatten().count());
            if (1..=rebuild.untried.len()).contains(&needed) {
                let count = needed.saturating_add(spare).min(rebuild.untried.len());
                asked.extend(rebuild.untried.drain(..count).map(|place| (job, place)));
            }
        }
        if asked.is_empty() {
            return;
        }
        let slices: Vec<_> =
            asked.iter().map(|&(job, place)| rebuilds[job].slice.of(rebuilds[job].group.ids()[place])).collect();
        for ((job, place), shard) in asked.into_iter().zip(source.read(&slices).await) {
            rebuilds[job].shards[place] = shard;
        }
    }
}

/// Recovery with a manifest that is already at hand.
struct Mending<'a> {
    source: &'a dyn BlockSource,
    manifest: &'a Manifest,
}

#[async_trait]
impl BlockSource for Mending<'_> {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let mut answers = self.source.read(slices).await;
        fill_gaps(slices, &mut answers, |lost| async move { self.manifest.rebuild(&lost, self.source).await }).await;
        answers
    }
}

/// A source that rebuilds what its inner source lacks. It reads the manifest only when a block is first lost.
///
/// Rebuilt bytes need no proof: they follow from verified siblings, which the signed manifest names.
pub(crate) struct Recovering {
    source: Arc<dyn BlockSource>,
    listings: Vec<Listing>,
    manifest: OnceCell<Manifest>,
}

impl Recovering {
    pub fn new(source: Arc<dyn BlockSource>, listings: &[Listing]) -> Self {
        Self { source, listings: listings.to_vec(), manifest: OnceCell::new() }
    }

    async fn rebuild(&self, lost: Vec<Slice>) -> Vec<Option<Bytes>> {
        let source = &*self.source;
        match self.manifest.get_or_try_init(|| Manifest::read(&self.listings, source)).await {
            Ok(manifest) => manifest.rebuild(&lost, source).await,
            Err(_) if self.listings.len() > 1 => {
                Manifest::read_reachable(&self.listings, source).await.rebuild(&lost, source).await
            }
            Err(_) => vec![None; lost.len()],
        }
    }
}

#[async_trait]
impl BlockSource for Recovering {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let mut answers = self.source.read(slices).await;
        fill_gaps(slices, &mut answers, |lost| self.rebuild(lost)).await;
        answers
    }

    fn rounds_are_free(&self) -> bool {
        self.source.rounds_are_free()
    }
}

#[cfg(test)]
mod tests {
    use crate::block::BlockSink;
    use crate::splitfile::RunWriter;
    use futures::executor::block_on;

    use super::*;
    use crate::Error;
    use crate::block::MemoryBlocks;
    use crate::testing::random_block;

    fn run_of(count: u64) -> (Listing, MemoryBlocks, Manifest) {
        let mut writer = RunWriter::new(MemoryBlocks::default());
        (0..count).for_each(|seed| writer.put(random_block(seed)).unwrap());
        let (listing, blocks) = writer.finish().unwrap();
        let manifest = block_on(Manifest::read(std::slice::from_ref(&listing), &blocks)).unwrap();
        (listing, blocks, manifest)
    }

    #[test]
    fn the_manifest_lists_every_block_of_the_run() {
        let (listing, blocks, manifest) = run_of(40);
        assert_eq!((listing.depth, listing.groups(), listing.data_bytes() >> 15), (1, 4, 42));
        let mut listed: Vec<_> = manifest.groups.iter().flat_map(Group::ids).collect();
        let mut stored: Vec<_> = blocks.0.keys().collect();
        listed.sort();
        stored.sort();
        assert_eq!(listed, stored);
    }

    #[test]
    fn slices_are_rebuilt_even_when_the_manifest_is_damaged_too() {
        let (listing, mut blocks, manifest) = run_of(40);
        blocks.0.retain(|id, _| !manifest.groups.iter().any(|group| group.ids()[..16].contains(id)));
        let wanted = [3, 4, 39].map(|seed| (Slice::covering(random_block(seed).id(), 5000..9000), random_block(seed)));
        let source = Recovering::new(Arc::new(blocks), &[listing]);
        let found = block_on(source.read_all(&wanted.each_ref().map(|(slice, _)| *slice))).unwrap();
        assert_eq!(found, wanted.map(|(slice, block)| slice.cut(&block)));
    }

    #[test]
    fn seventeen_lost_blocks_are_reported() {
        let (listing, mut blocks, manifest) = run_of(16);
        let ids = manifest.groups[0].ids();
        blocks.0.retain(|id, _| !ids[..17].contains(id));
        let outcome = block_on(Recovering::new(Arc::new(blocks), &[listing]).read_blocks(&ids[..1]));
        assert!(matches!(outcome, Err(Error::Missing(lost)) if lost == ids[..1]));
    }
}
