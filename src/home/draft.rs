//! The edition that is being made from the one before: its runs, its tip, and the commit.
//!
//! A merge indexes the runs' live documents again from the log, at their old offsets. So there is no second way to
//! write a segment, each merged run gets stop words of its own, and deleted text is gone afterwards.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use futures::executor::block_on;
use roaring::RoaringBitmap;
use spinney_spider::Document;

use super::intake::Intake;
use super::ledger::{Ledger, NOTES_VERSION, SourceId};
use super::local::Head;
use super::merging::{Rewrite, first_to_merge, inline_to_merge, is_wasteful};
use super::register::UrlHash;
use super::runs::{Storage, is_pack_damage};
use super::{LocalIndex, UpdateReport};
use crate::error::{Error, Result};
use crate::index::{Blob, BuildOptions, Catalog, ListedRun, Run, RunBuilder, RunReader, RunStore};
use crate::log::Offset;
use crate::root::{Edition, Lineage, PublisherKeys, Root};
use crate::splitfile::Listing;
use crate::store::PackWriter;
use crate::text::Analyser;

/// Larger notes go into a run of their own, which readers never fetch.
const MAX_INLINE_NOTES: usize = 512;

#[derive(Clone)]
pub(crate) struct Draft {
    pub index: LocalIndex,
    pub ledger: Ledger,
    pub next_offset: Offset,
    /// Readers would see a difference from the edition before.
    pub has_changes: bool,
    pub retired: bool,
    /// How a new last run is kept. A watcher's is soon replaced, and so is not worth blocks of its own.
    pub last_run_storage: Storage,
    /// The edition before.
    pub previous: Option<Head>,
    pub(super) rewrite: Rewrite,
    /// It takes the place of the edition before, which must never have left the home.
    pub(super) amends: bool,
    /// It gets this number if the usual one would be lower.
    pub(super) lowest_edition: Edition,
    pub(super) unconfirmed: BTreeMap<SourceId, Arc<[Document]>>,
    keys: PublisherKeys,
    options: BuildOptions,
    runs: Vec<ListedRun>,
    /// How many of the runs were there before the last append.
    old_runs: usize,
}

impl Draft {
    /// Starts from the index's newest edition, if it has one. Another analyser rewrites everything.
    pub fn new(index: &LocalIndex, analyser: Option<Analyser>) -> Result<Self> {
        let Some(head) = index.head()? else { return Self::empty(index, analyser) };
        let ledger = index.ledger_with_register(&head)?;
        // Without its catalog, nothing of an edition can be found.
        Self::after(index, head, ledger, analyser).map_err(|error| match error {
            Error::Missing(_) => index.lost(&error),
            other => other,
        })
    }

    fn empty(index: &LocalIndex, analyser: Option<Analyser>) -> Result<Self> {
        Ok(Self {
            index: index.clone(),
            ledger: Ledger::default(),
            next_offset: Offset(0),
            has_changes: false,
            retired: false,
            last_run_storage: Storage::Blocks,
            previous: None,
            rewrite: Rewrite::Nothing,
            amends: false,
            lowest_edition: Edition(1),
            unconfirmed: BTreeMap::new(),
            keys: index.keys()?,
            options: BuildOptions::new(analyser.unwrap_or_default(), index.runs().0),
            runs: Vec::new(),
            old_runs: 0,
        })
    }

    /// Starts from an edition whose runs are in the home, and its ledger.
    pub(super) fn after(index: &LocalIndex, head: Head, ledger: Ledger, analyser: Option<Analyser>) -> Result<Self> {
        let mut draft = Self { previous: Some(head.clone()), ledger, ..Self::empty(index, analyser)? };
        let catalog = block_on(Catalog::read(
            &head.root,
            &draft.keys.index_key(),
            &*index.runs().blocks_at_hand(head.root.manifest()),
        ))?;
        draft.options.analyser = analyser.map_or_else(|| Analyser::from_id(&catalog.analyser), Ok)?;
        if draft.options.analyser.id() != catalog.analyser {
            (draft.rewrite, draft.has_changes) = (Rewrite::Everything, true);
        }
        // The ledger covers the tip's fresh documents, so they join the log where they stand.
        draft.has_changes |= catalog.next_offset < catalog.first_unconfirmed;
        draft.next_offset = catalog.first_unconfirmed;
        draft.retired = catalog.retired;
        draft.runs = catalog.listed_runs(&head.root);
        draft.lift_unconfirmed()?;
        draft.old_runs = draft.runs.len();
        Ok(draft)
    }

    /// They have no place in the log, so each edition indexes them afresh.
    fn lift_unconfirmed(&mut self) -> Result<()> {
        let mut documents = Vec::new();
        if let Some(run) = self.runs.pop_if(|listed| listed.run.stretch.offsets.start >= self.next_offset) {
            let read = self.visit(&run, |_, document| {
                documents.push(document);
                Ok(())
            });
            match read {
                // Their sources give them again at every step.
                Err(error) if is_pack_damage(&error) => self.has_changes = true,
                other => other?,
            }
        }
        let mut documents = documents.into_iter();
        self.unconfirmed = self
            .ledger
            .unconfirmed
            .iter()
            .map(|&(source, count)| (source, documents.by_ref().take(count).collect()))
            .collect();
        self.has_changes |= documents.next().is_some();
        Ok(())
    }

    fn visit(&self, listed: &ListedRun, visit: impl FnMut(Offset, Document) -> Result<()>) -> Result<()> {
        let blocks = self.index.runs().blocks(listed.listing.as_slice())?;
        let reader = RunReader::new(listed.run.clone(), &self.keys.index_key().for_blocks())?;
        block_on(reader.visit_documents(&self.keys.text_key(), &*blocks, visit))
    }

    /// Replaces a source's unconfirmed documents. One that was removed, or that the index has, stays out.
    pub fn set_unconfirmed(&mut self, source: SourceId, mut documents: Vec<Document>) {
        let others = self
            .unconfirmed
            .iter()
            .filter(|(other, _)| **other != source && !documents.is_empty())
            .flat_map(|(_, others)| others.iter());
        let mut taken: hashbrown::HashSet<_> = others.map(|document| UrlHash::of(&document.url)).collect();
        documents.retain(|document| {
            let url = UrlHash::of(&document.url);
            self.ledger.source(source).is_some()
                && self.ledger.register.get(url).is_none()
                && !self.ledger.removed.contains_key(&url)
                && taken.insert(url)
        });
        self.has_changes |= self.unconfirmed.remove(&source).as_deref().unwrap_or_default() != documents;
        self.unconfirmed.extend((!documents.is_empty()).then(|| (source, documents.into())));
    }

    /// Removes the documents of the sources that were dropped.
    pub fn drop_orphans(&mut self) -> Result<UpdateReport> {
        let mut index = |_, _| Ok(());
        let mut intake = Intake::new(self, None, &(), &mut index)?;
        intake.remove_orphans(false);
        intake.rewind();
        Ok(intake.finish())
    }

    pub fn builder(&self) -> Result<RunBuilder<PackWriter>> {
        Ok(RunBuilder::new(&self.keys, self.options.clone(), self.index.runs().start_run()?))
    }

    pub fn manifest(&self) -> Vec<Listing> {
        self.runs.iter().filter_map(|listed| listed.listing.clone()).collect()
    }

    /// Takes out the runs that have these listings.
    pub(super) fn take_runs(&mut self, listings: &[Listing]) -> Vec<Run> {
        let is_listed = |listed: &mut ListedRun| listed.listing.as_ref().is_some_and(|own| listings.contains(own));
        let taken = self.runs.extract_if(.., is_listed).map(|listed| listed.run).collect();
        self.old_runs = self.runs.len();
        taken
    }

    /// Shows `visit` every document of the log that can still be read from its blocks, deleted or not.
    pub(super) fn visit_stored(&self, mut visit: impl FnMut(Offset, Document) -> Result<()>) -> Result<()> {
        for mut listed in self.runs.iter().cloned() {
            listed.run.deleted.clear();
            self.visit(&listed, &mut visit)?;
        }
        Ok(())
    }

    /// How the run that takes these places is kept. Only a last run that follows others may be inline.
    fn storage_at(&self, places: &Range<usize>) -> Storage {
        let was_inline = self.runs[places.clone()].iter().any(|listed| listed.run.inline.is_some());
        if places.start == 0 || places.end < self.runs.len() {
            Storage::Blocks
        } else if was_inline {
            Storage::InlineIfSmall
        } else {
            self.last_run_storage
        }
    }

    fn storage_at_end(&self) -> Storage {
        self.storage_at(&(self.runs.len()..self.runs.len()))
    }

    /// Adds the run of the documents that an intake has given offsets, unless they change nothing.
    pub fn append(&mut self, added: RunBuilder<PackWriter>) -> Result<()> {
        let storage = self.storage_at_end();
        let (runs, register, has_changes) = (self.index.runs(), &mut self.ledger.register, self.has_changes);
        // A base counts for nothing until a head leads to it, so it is written while the run is finished.
        let (built, saved) = std::thread::scope(|scope| {
            let saving = scope.spawn(|| register.save_base(&runs.0));
            (
                if has_changes { runs.keep(added, storage) } else { Ok(None) },
                saving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        });
        self.old_runs = self.runs.len();
        self.runs.extend(saved.and(built)?);
        Ok(())
    }

    /// Marks what the register does not list as deleted, and gives the size of what is live in each run.
    pub fn mark_deleted(&mut self) -> Vec<u64> {
        let span = |run: &Run| (run.stretch.offsets.end.0 - run.stretch.offsets.start.0) as usize;
        let mut live: Vec<_> = self.runs.iter().map(|listed| (vec![0u8; span(&listed.run).div_ceil(8)], 0)).collect();
        for (_, entry) in self.ledger.register.iter() {
            let place = self.runs.partition_point(|listed| listed.run.stretch.offsets.end <= entry.offset);
            if let Some(doc) = self.runs.get(place).and_then(|listed| listed.run.doc_at(entry.offset)) {
                live[place].0[doc as usize / 8] |= 1 << (doc % 8);
                live[place].1 += u64::from(entry.size);
            }
        }
        for (ListedRun { run, .. }, (bits, _)) in self.runs.iter_mut().zip(&live) {
            run.deleted = run.docs() - RoaringBitmap::from_lsb0_bytes(0, bits);
            run.deleted.optimize();
        }
        live.into_iter().map(|(_, size)| size).collect()
    }

    /// Marks deletions, and merges runs that are wasteful, too many, or to be rewritten.
    pub fn tidy(&mut self) -> Result<()> {
        let mut sizes = self.mark_deleted();
        self.has_changes |= self.runs.iter().any(|listed| self.rewrite.covers(listed));
        if !self.has_changes {
            return Ok(());
        }
        for place in (0..self.runs.len()).rev() {
            let listed = &self.runs[place];
            let is_to_be_rewritten = place < self.old_runs && self.rewrite.covers(listed);
            let has_dead_text_in_root = listed.run.inline.is_some() && !listed.run.deleted.is_empty();
            if is_to_be_rewritten || has_dead_text_in_root || is_wasteful(&listed.run, sizes[place]) {
                self.merge(place..place + 1)?;
            }
        }
        sizes.retain(|&size| size > 0);
        self.rewrite = Rewrite::Nothing;
        while let Some(places) = inline_to_merge(&self.runs) {
            let merged_size = sizes[places.clone()].iter().sum();
            sizes.splice(places.clone(), [merged_size]);
            self.merge(places)?;
        }
        first_to_merge(&sizes).map_or(Ok(()), |first| self.merge(first..sizes.len()))
    }

    fn merge(&mut self, places: Range<usize>) -> Result<()> {
        let mut builder = self.builder()?;
        for listed in self.runs[places.clone()].iter().filter(|listed| listed.run.live_documents() > 0) {
            self.visit(listed, |offset, document| builder.add(offset, document))?;
        }
        let merged = self.index.runs().keep(builder, self.storage_at(&places))?;
        self.runs.splice(places, merged);
        Ok(())
    }

    /// Tidies, and commits with all its documents in the log.
    pub fn finish(&mut self, report: UpdateReport) -> Result<UpdateReport> {
        self.tidy()?;
        self.commit(self.next_offset, report)
    }

    /// Makes it the newest edition, whose log ends at `log_end`. Documents after that are fresh ones of the tip. If
    /// readers would see no change, only the ledger is saved.
    pub fn commit(&mut self, log_end: Offset, report: UpdateReport) -> Result<UpdateReport> {
        for (source, documents) in self.unconfirmed.clone() {
            self.set_unconfirmed(source, documents.to_vec());
        }
        let root = match &self.previous {
            Some(head) if !self.has_changes => head.root.clone(),
            _ => self.sign(log_end)?,
        };
        self.ledger.unconfirmed =
            self.unconfirmed.iter().map(|(&source, documents)| (source, documents.len())).collect();
        let (head, report) =
            (self.index.save(root.clone(), &mut self.ledger)?, self.describe_root(Some(&root), report));
        (self.previous, self.has_changes, self.amends) = (Some(head), false, false);
        Ok(report)
    }

    fn sign(&self, log_end: Offset) -> Result<Root> {
        let (store, mut tip) = (self.index.runs(), None);
        if !self.unconfirmed.is_empty() {
            let (mut builder, documents) =
                (self.builder()?, self.unconfirmed.values().flat_map(|documents| documents.iter().cloned()));
            documents.zip(0..).try_for_each(|(document, place)| builder.add(self.next_offset.plus(place), document))?;
            tip = store.keep(builder, self.storage_at_end())?;
        }
        let listed = self.runs.iter().chain(&tip);
        let runs = listed.clone().map(|listed| listed.run.clone()).collect();
        let mut manifest: Vec<_> = listed.filter_map(|listed| listed.listing.clone()).collect();
        let (notes, stored) = Blob::new(
            self.ledger.sealed_notes(&self.keys),
            MAX_INLINE_NOTES,
            &self.keys.index_key().for_blocks(),
            &store,
        )?;
        manifest.extend(stored);
        let (name, analyser, time) =
            (self.index.name.to_string(), self.options.analyser.id(), SystemTime::now().into());
        let catalog = Catalog {
            name,
            analyser,
            time,
            next_offset: log_end,
            first_unconfirmed: self.next_offset,
            runs,
            retired: self.retired,
            notes,
            notes_version: NOTES_VERSION,
        };
        let lineage = self
            .previous
            .as_ref()
            .map_or(Lineage::FIRST, |head| if self.amends { head.root.lineage() } else { head.root.next() });
        let lineage = if lineage.edition < self.lowest_edition { Lineage::at(self.lowest_edition) } else { lineage };
        catalog.sign(&self.keys, lineage, manifest, rand::random(), &store)
    }

    /// Fills in a report's sizes as if nothing were to change.
    pub fn describe(&self, report: UpdateReport) -> UpdateReport {
        self.describe_root(self.previous.as_ref().map(|head| &head.root), report)
    }

    fn describe_root(&self, root: Option<&Root>, mut report: UpdateReport) -> UpdateReport {
        report.unconfirmed = self.unconfirmed.values().map(|documents| documents.len() as u64).sum();
        (report.edition, report.documents) =
            (root.map(Root::edition).unwrap_or_default(), self.ledger.register.len() + report.unconfirmed);
        for listing in root.map(Root::manifest).unwrap_or_default() {
            let is_old = self.previous.as_ref().is_some_and(|head| head.root.manifest().contains(listing));
            report.data_bytes += listing.data_bytes();
            report.new_data_bytes += if is_old { 0 } else { listing.data_bytes() };
            report.check_bytes += listing.check_bytes();
        }
        report
    }
}
