//! Editions for a network that lacks the room for the home's newest. They keep the runs that the network has.
//!
//! Offsets never change, so the newest edition says which documents of those runs are still live, however it has merged
//! or purged its own.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use futures::TryStreamExt;
use futures::executor::block_on;
use parking_lot::Mutex;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::LocalIndex;
use super::register::UrlHash;
use crate::block::{BlockSource, Fallback, MemoryBlocks};
use crate::error::Result;
use crate::index::{
    Blob, BuildOptions, CardPredicate, Catalog, ListedRun, MAX_RUNS, RunBuilder, RunReader, RunStore, Snapshot,
};
use crate::log::{Direction, Filter, Offset};
use crate::root::{Lineage, PublisherKeys, Root};
use crate::splitfile::Listing;
use crate::text::Analyser;

/// New documents of up to this size together are indexed again for an interim edition, in memory.
const MAX_ADDED_BYTES: u64 = 8 << 20;

/// An edition, opened with the publisher's keys.
struct Opened {
    root: Root,
    catalog: Catalog,
    source: Arc<dyn BlockSource>,
}

/// Makes interim editions from the network's edition and the home's.
pub(crate) struct Interim {
    index: LocalIndex,
    keys: PublisherKeys,
    published: Opened,
    newest: Opened,
    /// The blocks of the runs that are made here.
    made: Mutex<MemoryBlocks>,
}

impl Opened {
    async fn new(root: Root, source: Arc<dyn BlockSource>, keys: &PublisherKeys) -> Result<Self> {
        Ok(Self { catalog: Catalog::read(&root, &keys.index_key(), &*source).await?, root, source })
    }

    /// The listing of the notes, if they are not inline.
    fn notes_listing(&self) -> Option<Listing> {
        let stored_runs = self.catalog.runs.iter().filter(|run| run.inline.is_none()).count();
        self.root.manifest().get(stored_runs).filter(|_| matches!(self.catalog.notes, Blob::Stored(_))).cloned()
    }

    /// Each live document's offset and URL.
    async fn urls(&self, keys: &PublisherKeys) -> Result<Vec<(Offset, UrlHash)>> {
        let log = Snapshot::open(self.root.clone(), &keys.access(), self.source.clone()).await?.log_with_tip();
        let everything = Filter::<CardPredicate>::All(Vec::new());
        log.keys(&everything, Direction::Forward)
            .map_ok(|(offset, card)| (offset, UrlHash::of(&card.url)))
            .try_collect()
            .await
    }
}

impl Interim {
    /// The newest edition must descend from the `published` one.
    pub async fn new(index: &LocalIndex, published: Root, source: Arc<dyn BlockSource>) -> Result<Self> {
        let keys = index.keys()?;
        let (root, blocks) = index.edition()?;
        Ok(Self {
            index: index.clone(),
            published: Opened::new(published, source, &keys).await?,
            newest: Opened::new(root, blocks, &keys).await?,
            keys,
            made: Mutex::default(),
        })
    }

    /// The blocks of the editions that have been made.
    pub fn blocks(&self) -> Arc<dyn BlockSource> {
        let made = Arc::new(self.made.lock().clone());
        Arc::new(Fallback(vec![made, self.newest.source.clone(), self.published.source.clone()]))
    }

    /// An edition with the same documents as the newest. `None` if too many of them are new. It blocks.
    pub fn with_all_changes(&self) -> Result<Option<Root>> {
        let (published, newest) = (&self.published.catalog, &self.newest.catalog);
        let mut live = RoaringTreemap::new();
        for run in newest.runs.iter() {
            live.extend((run.docs() - &run.deleted).iter().map(|doc| run.offset_of(doc).0));
        }
        // The tip's offsets held for that edition only, and an inline run is cheaper to make again than to add to.
        let is_kept = |it: &ListedRun| it.listing.is_some() && it.run.stretch.offsets.end <= published.next_offset;
        let mut runs: Vec<_> = published.listed_runs(&self.published.root).into_iter().take_while(is_kept).collect();
        let end = runs.last().map_or(Offset(0), |last| last.run.stretch.offsets.end);
        for ListedRun { run, .. } in &mut runs {
            run.deleted = run.docs().iter().filter(|&doc| !live.contains(run.offset_of(doc).0)).collect();
            run.deleted.optimize();
        }
        runs.retain(|listed| listed.run.live_documents() > 0);

        let bounds = [end, newest.next_offset, newest.first_unconfirmed, Offset(u64::MAX)];
        for offsets in bounds.windows(2).map(|pair| pair[0]..pair[1]) {
            match self.index_again(offsets)? {
                Reindexed::Run(run) => runs.push(*run),
                Reindexed::Nothing => {}
                Reindexed::TooLarge => return Ok(None),
            }
        }
        // The notes and the catalog may need a listing each.
        if runs.len() + 2 > MAX_RUNS {
            return Ok(None);
        }
        let catalog = Catalog { analyser: published.analyser.clone(), ..newest.clone() };
        self.sign(catalog, runs, self.newest.notes_listing()).map(Some)
    }

    /// A run of the newest edition's documents at these offsets.
    fn index_again(&self, offsets: Range<Offset>) -> Result<Reindexed> {
        let options = BuildOptions::new(Analyser::from_id(&self.published.catalog.analyser)?, self.index.runs().0);
        let mut builder = RunBuilder::new(&self.keys, options, self.made.start_run()?);
        let mut bytes = 0;
        for run in self.newest.catalog.runs.iter().filter(|run| !run.docs_between(offsets.clone()).is_empty()) {
            let add = |offset, document| {
                if offsets.contains(&offset) {
                    bytes += u64::from(crate::index::size_of_document(&document));
                    if bytes <= MAX_ADDED_BYTES {
                        builder.add(offset, document)?;
                    }
                }
                Ok(())
            };
            let reader = RunReader::new(run.clone(), &self.keys.index_key().for_blocks())?;
            block_on(reader.visit_documents(&self.keys.text_key(), &*self.newest.source, add))?;
        }
        if bytes > MAX_ADDED_BYTES {
            return Ok(Reindexed::TooLarge);
        }
        let Some((mut run, listing, blocks)) = builder.finish()? else { return Ok(Reindexed::Nothing) };
        run.inline = run.inline_leaves(|id| blocks.0.get(&id).cloned());
        self.made.keep_run(&listing, blocks)?;
        let listing = run.inline.is_none().then_some(listing);
        Ok(Reindexed::Run(Box::new(ListedRun { run, listing })))
    }

    /// The published edition without the URLs that the newest lacks. `None` if there are none.
    pub async fn with_removals_only(&self) -> Result<Option<Root>> {
        let wanted: HashSet<_> = self.newest.urls(&self.keys).await?.into_iter().map(|(_, url)| url).collect();
        let mut gone = self.published.urls(&self.keys).await?;
        gone.retain(|(_, url)| !wanted.contains(url));
        if gone.is_empty() {
            return Ok(None);
        }
        let mut runs = self.published.catalog.listed_runs(&self.published.root);
        for ListedRun { run, .. } in &mut runs {
            run.deleted |= gone.iter().filter_map(|&(offset, _)| run.doc_at(offset)).collect::<RoaringBitmap>();
            run.deleted.optimize();
        }
        // Notes in a run of their own would need room.
        let notes_from = if self.newest.notes_listing().is_none() { &self.newest } else { &self.published };
        let Catalog { notes, notes_version, .. } = notes_from.catalog.clone();
        let catalog = Catalog { notes, notes_version, ..self.published.catalog.clone() };
        self.sign(catalog, runs, notes_from.notes_listing()).map(Some)
    }

    /// Gives the published root itself if it says the same.
    fn sign(&self, catalog: Catalog, runs: Vec<ListedRun>, notes: Option<Listing>) -> Result<Root> {
        let manifest = runs.iter().filter_map(|listed| listed.listing.clone()).chain(notes).collect();
        let runs = runs.into_iter().map(|listed| listed.run).collect();
        let catalog = Catalog { runs, time: self.published.catalog.time, ..catalog };
        if catalog == self.published.catalog {
            return Ok(self.published.root.clone());
        }
        let offered = self.index.sent()?.placed.map(|placed| placed.edition()).unwrap_or_default();
        let edition = self.newest.root.edition().max(self.published.root.edition().max(offered).next());
        let catalog = Catalog { time: SystemTime::now().into(), ..catalog };
        catalog.sign(&self.keys, Lineage::at(edition), manifest, rand::random(), &self.made)
    }
}

enum Reindexed {
    Run(Box<ListedRun>),
    Nothing,
    TooLarge,
}
