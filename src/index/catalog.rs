//! The catalog, which is a root's body: the runs of an edition, their statistics and their deletions.

use std::ops::Range;

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::terms::{MAX_STOP_WORDS, StopWord};
use super::{Blob, CardSummary, DocId, RunStore, Timestamp};
use crate::block::{Block, BlockId, BlockSource};
use crate::codec;
use crate::error::{Result, ensure};
use crate::log::{Offset, Stretch};
use crate::root::{IndexKey, Lineage, PublisherKeys, Root};
use crate::splitfile::Listing;
use crate::tree::Tree;

/// What a reader accepts. Publishers keep far fewer.
pub(crate) const MAX_RUNS: usize = 32;
/// A stored run costs the network 1.2 MiB however small it is, but every reader fetches the root. A guess.
const MAX_INLINE_BYTES: usize = 8 << 10;

/// Documents that were indexed together: a segment of their terms, and their stretch of the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub stretch: Stretch<CardSummary>,
    pub segment: Tree,
    /// By rank, from 1.
    pub stop_words: Vec<StopWord>,
    /// With the deleted ones, as are `words` and each term's count.
    pub documents: u32,
    pub words: u64,
    /// The sum of the documents' [sizes](super::size_of_document).
    pub size: u64,
    pub deleted: RoaringBitmap,
    /// The offsets that merges have left without a document.
    pub gaps: RoaringBitmap,
    /// A small run rides in the root, and has no listing. The catalog stores this beside the run.
    #[serde(skip)]
    pub inline: Option<InlineLeaves>,
}

/// The leaves of a run's three trees, as ciphertext.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InlineLeaves {
    pub terms: Bytes,
    pub cards: Bytes,
    pub text: Bytes,
}

impl Run {
    /// The run's leaves, if they are few enough to ride in the root.
    pub fn inline_leaves(&self, block: impl Fn(BlockId) -> Option<Block>) -> Option<InlineLeaves> {
        let terms = self.segment.inline_leaves(&block)?;
        let cards = self.stretch.keys.inline_leaves(&block)?;
        let text = self.stretch.values.inline_leaves(&block)?;
        let fits = terms.len() + cards.len() + text.len() <= MAX_INLINE_BYTES;
        fits.then_some(InlineLeaves { terms, cards, text })
    }

    pub fn live_documents(&self) -> u64 {
        u64::from(self.documents).saturating_sub(self.deleted.len())
    }

    /// All its documents, deleted or not.
    pub fn docs(&self) -> RoaringBitmap {
        let mut docs = RoaringBitmap::new();
        docs.insert_range(self.docs_between(self.stretch.offsets.clone()));
        docs - &self.gaps
    }

    pub fn offset_of(&self, doc: DocId) -> Offset {
        self.stretch.offsets.start.plus(doc.into())
    }

    pub fn doc_at(&self, offset: Offset) -> Option<DocId> {
        let offsets = &self.stretch.offsets;
        offsets.contains(&offset).then(|| (offset.0 - offsets.start.0) as DocId)
    }

    pub fn is_deleted(&self, offset: Offset) -> bool {
        self.doc_at(offset).is_some_and(|doc| self.deleted.contains(doc))
    }

    /// The documents at those of some offsets that lie in this run.
    pub fn docs_between(&self, offsets: Range<Offset>) -> Range<DocId> {
        let own = &self.stretch.offsets;
        let doc = |offset: Offset| (offset.clamp(own.start, own.end).0 - own.start.0) as DocId;
        doc(offsets.start)..doc(offsets.end)
    }

    /// The rank of a stop word.
    pub fn stop_rank(&self, term: &[u8]) -> Option<u8> {
        self.stop_words.iter().position(|stop| stop.term.as_bytes() == term).map(|place| place as u8 + 1)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Catalog {
    /// What the publisher calls the index, which subscribers take as a default.
    pub name: String,
    pub analyser: String,
    pub time: Timestamp,
    /// The offset that the next document of the log will get. Runs from here on are the tip, whose offsets are only
    /// good for this edition.
    pub next_offset: Offset,
    /// Before this, the tip's documents are fresh ones that wait for the log. From here on they may be undone.
    pub first_unconfirmed: Offset,
    /// By ascending offsets. Those that are not inline have the manifest's first listings, in order.
    pub runs: Vec<Run>,
    /// The publisher has ended the index.
    pub retired: bool,
    /// Only the publisher can read them. If they are stored, their listing follows those of the runs.
    pub notes: Blob,
    pub notes_version: u8,
}

/// A run, and the listing of its blocks unless it is inline.
#[derive(Clone)]
pub(crate) struct ListedRun {
    pub run: Run,
    pub listing: Option<Listing>,
}

impl Catalog {
    /// The runs with their listings, which `root` must be the catalog's own to give.
    pub fn listed_runs(&self, root: &Root) -> Vec<ListedRun> {
        let mut listings = root.manifest().iter();
        let list = |run: &Run| {
            let listing = if run.inline.is_some() { None } else { listings.next().cloned() };
            ListedRun { run: run.clone(), listing }
        };
        self.runs.iter().map(list).collect()
    }

    /// Signs the next edition. A catalog that is too large for the root goes into a last run.
    pub fn sign(
        &self,
        keys: &PublisherKeys,
        lineage: Lineage,
        mut manifest: Vec<Listing>,
        nonce: [u8; 24],
        store: &impl RunStore,
    ) -> Result<Root> {
        let (body, spilled) =
            Blob::new(self.encode(), Root::room_beside(&manifest), &keys.index_key().for_blocks(), store)?;
        manifest.extend(spilled);
        Root::sign(keys, lineage, manifest, &codec::encode(&body), nonce)
    }

    pub async fn read(root: &Root, key: &IndexKey, source: &dyn BlockSource) -> Result<Self> {
        let body: Blob = codec::decode(&root.body(key)?, "a root's body")?;
        let bytes = body.read(&key.for_blocks(), source).await?;
        let catalog = if root.has_unversioned_catalog() { Self::decode_v1(&bytes)? } else { Self::decode(&bytes)? };
        catalog.check(root.manifest().len())?;
        Ok(catalog)
    }

    fn check(&self, listings: usize) -> Result<()> {
        let stored = self.runs.iter().filter(|run| run.inline.is_none()).count();
        ensure(stored <= listings && listings.max(self.runs.len()) <= MAX_RUNS, "an index has too many runs")?;
        let mut floor = Offset(0);
        for Run { stretch: Stretch { offsets, .. }, stop_words, .. } in &self.runs {
            let ascends = floor <= offsets.start && offsets.start <= offsets.end;
            ensure(
                ascends && offsets.end.0 - offsets.start.0 <= DocId::MAX.into(),
                "a run's offsets are out of order",
            )?;
            ensure(stop_words.len() <= MAX_STOP_WORDS, "a run has too many stop words")?;
            floor = offsets.end;
        }
        Ok(())
    }
}
