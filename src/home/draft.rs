//! The edition that is being made from the one before: deletions, merges, and the commit.
//!
//! A merge indexes the runs' live documents again from the log, at their old offsets. So there is no second way to
//! write a segment, each merged run gets stop words of its own, and deleted text is gone afterwards.

use std::ops::Range;
use std::time::SystemTime;

use futures::executor::block_on;
use roaring::RoaringBitmap;

use super::ledger::Ledger;
use super::local::Head;
use super::{LocalIndex, UpdateReport};
use crate::error::Result;
use crate::index::{Blob, BuildOptions, Catalog, Run, RunBuilder, RunReader, RunStore};
use crate::log::{Offset, first_to_merge};
use crate::root::{Lineage, PublisherKeys, Root};
use crate::splitfile::Listing;
use crate::store::PackWriter;
use crate::text::Analyser;

/// A run is compacted when more than one part in this many is dead, so an index is at most a third too large.
const WASTE_RATIO: u64 = 4;
/// Larger notes go into a run of their own, which readers never fetch.
const MAX_INLINE_NOTES: usize = 512;

/// Which of the runs that an edition takes over are written again, besides those that are due.
pub(super) enum Rewrite {
    Nothing,
    /// Every run that holds a deleted document, and is not one of these.
    DeletedOutside(Vec<Listing>),
    Everything,
}

impl Rewrite {
    pub fn covers(&self, run: &Run, listing: &Listing) -> bool {
        match self {
            Self::Nothing => false,
            Self::DeletedOutside(spared) => !run.deleted.is_empty() && !spared.contains(listing),
            Self::Everything => true,
        }
    }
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

pub(super) struct Draft<'a> {
    pub index: &'a LocalIndex,
    pub ledger: Ledger,
    pub next_offset: Offset,
    pub rewrite: Rewrite,
    pub retired: bool,
    /// It takes the place of the edition before, which must never have left the home.
    pub amends: bool,
    keys: PublisherKeys,
    previous: Option<Head>,
    options: BuildOptions,
    runs: Vec<(Run, Listing)>,
}

impl<'a> Draft<'a> {
    /// Starts from the index's newest edition, if it has one. Another analyser rewrites everything.
    pub fn new(index: &'a LocalIndex, analyser: Option<Analyser>) -> Result<Self> {
        let options = BuildOptions::new(analyser.unwrap_or_default(), index.runs().0);
        let (keys, previous, ledger) = (index.keys()?, index.head()?, Ledger::default());
        let mut draft = Self {
            index,
            ledger,
            next_offset: Offset(0),
            rewrite: Rewrite::Nothing,
            retired: false,
            amends: false,
            keys,
            previous,
            options,
            runs: Vec::new(),
        };
        if let Some(head) = &draft.previous {
            let catalog = block_on(Catalog::read(
                &head.root,
                &draft.keys.index_key(),
                &*index.runs().blocks(head.root.manifest())?,
            ))?;
            draft.options.analyser = analyser.map_or_else(|| Analyser::from_id(&catalog.analyser), Ok)?;
            if draft.options.analyser.id() != catalog.analyser {
                draft.rewrite = Rewrite::Everything;
            }
            (draft.next_offset, draft.retired, draft.ledger) =
                (catalog.next_offset, catalog.retired, index.ledger(head)?);
            draft.runs = catalog.runs.into_iter().zip(head.root.manifest().iter().cloned()).collect();
        }
        Ok(draft)
    }

    pub fn builder(&self) -> Result<RunBuilder<PackWriter>> {
        Ok(RunBuilder::new(&self.keys, self.options.clone(), self.index.runs().start_run()?))
    }

    /// Fills in a report's sizes as if nothing were to change.
    pub fn describe(&self, report: UpdateReport) -> UpdateReport {
        self.describe_root(self.previous.as_ref().map(|head| &head.root), report)
    }

    fn describe_root(&self, root: Option<&Root>, mut report: UpdateReport) -> UpdateReport {
        (report.edition, report.documents) =
            (root.map(Root::edition).unwrap_or_default(), self.ledger.entries().count() as u64);
        for listing in root.map(Root::manifest).unwrap_or_default() {
            let data_bytes = listing.data_bytes();
            let is_old = self.previous.as_ref().is_some_and(|head| head.root.manifest().contains(listing));
            report.data_bytes += data_bytes;
            report.new_data_bytes += if is_old { 0 } else { data_bytes };
            report.check_bytes += listing.check_bytes();
        }
        report
    }

    /// Makes the ledger's documents the new edition, of which `added` holds those that no run has yet. If the report
    /// counts no change and nothing is to be rewritten, only the ledger is saved.
    pub fn finish(
        mut self,
        added: Option<RunBuilder<PackWriter>>,
        report: UpdateReport,
        force: bool,
    ) -> Result<UpdateReport> {
        let has_changes = force
            || report.added + report.updated + report.removed > 0
            || self.runs.iter().any(|(run, listing)| self.rewrite.covers(run, listing));
        if let Some(head) = self.previous.as_ref().filter(|_| !has_changes) {
            return self.index.save_ledger(head.ledger, &self.ledger).map(|()| self.describe(report));
        }
        let (ledger, old_runs) = (rand::random(), self.runs.len());
        // A ledger counts for nothing until a head names it, so it is written while the run is finished.
        let (built, saved) = std::thread::scope(|scope| {
            let saving = scope.spawn(|| self.index.save_ledger(ledger, &self.ledger));
            (
                added.map_or(Ok(None), |builder| self.keep(builder)),
                saving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        });
        saved?;
        self.runs.extend(built?);
        self.tidy(old_runs)?;
        let head = Head { root: self.sign()?, ledger };
        self.index.save_head(&head)?;
        Ok(self.describe_root(Some(&head.root), report))
    }

    fn keep(&self, builder: RunBuilder<PackWriter>) -> Result<Option<(Run, Listing)>> {
        let Some((run, listing, pack)) = builder.finish()? else { return Ok(None) };
        self.index.runs().keep_run(&listing, pack)?;
        Ok(Some((run, listing)))
    }

    /// Marks what the ledger does not list as deleted, and merges runs that are wasteful or too many.
    fn tidy(&mut self, old_runs: usize) -> Result<()> {
        let mut live: Vec<_> = self.ledger.entries().map(|(_, entry)| (entry.offset, entry.size)).collect();
        live.sort_unstable();
        let live_in = |run: &Run| {
            let [start, end] = [run.stretch.offsets.start, run.stretch.offsets.end]
                .map(|edge| live.partition_point(|(offset, _)| *offset < edge));
            &live[start..end]
        };
        let live_size = |run: &Run| live_in(run).iter().map(|&(_, size)| u64::from(size)).sum::<u64>();
        for (run, _) in &mut self.runs {
            run.deleted = run.docs()
                - live_in(run).iter().filter_map(|&(offset, _)| run.doc_at(offset)).collect::<RoaringBitmap>();
            run.deleted.optimize();
        }
        for place in (0..self.runs.len()).rev() {
            let (run, listing) = &self.runs[place];
            if (place < old_runs && self.rewrite.covers(run, listing))
                || run.size.saturating_sub(live_size(run)) * WASTE_RATIO > run.size
            {
                self.merge(place..place + 1)?;
            }
        }
        let sizes: Vec<_> = self.runs.iter().map(|(run, _)| live_size(run)).collect();
        first_to_merge(&sizes)
            .into_iter()
            .chain(first_large_to_merge(&sizes))
            .min()
            .map_or(Ok(()), |first| self.merge(first..sizes.len()))
    }

    fn merge(&mut self, places: Range<usize>) -> Result<()> {
        let mut builder = self.builder()?;
        for (run, listing) in self.runs[places.clone()].iter().filter(|(run, _)| run.live_documents() > 0) {
            let (blocks, reader) = (
                self.index.runs().blocks(std::slice::from_ref(listing))?,
                RunReader::new(run.clone(), &self.keys.index_key().for_blocks())?,
            );
            block_on(
                reader
                    .visit_documents(&self.keys.text_key(), &*blocks, |offset, document| builder.add(offset, document)),
            )?;
        }
        let merged = self.keep(builder)?;
        self.runs.splice(places, merged);
        Ok(())
    }

    fn sign(&mut self) -> Result<Root> {
        let (runs, mut manifest): (_, Vec<_>) = std::mem::take(&mut self.runs).into_iter().unzip();
        let sealed = self.ledger.sealed_notes(&self.keys);
        let (notes, stored) =
            Blob::new(sealed, MAX_INLINE_NOTES, &self.keys.index_key().for_blocks(), &self.index.runs())?;
        manifest.extend(stored);
        let (name, analyser, time) =
            (self.index.name.to_string(), self.options.analyser.id(), SystemTime::now().into());
        let catalog =
            Catalog { name, analyser, time, next_offset: self.next_offset, runs, retired: self.retired, notes };
        let lineage = self
            .previous
            .as_ref()
            .map_or(Lineage::FIRST, |head| if self.amends { head.root.lineage() } else { head.root.next() });
        catalog.sign(&self.keys, lineage, manifest, rand::random(), &self.index.runs())
    }
}
