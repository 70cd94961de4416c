//! One edition of an index, opened for reading through any source of blocks.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::try_join_all;
use roaring::RoaringBitmap;

use spinney_spider::Document;

use super::{Card, CardPredicate, Catalog, Run, Timestamp};
use crate::block::{BLOCK_BYTES, BlockId, BlockSource, SealingKey};
use crate::error::Result;
use crate::log::{Direction, Filter, LogReader, Offset, StretchReader};
use crate::root::{Access, Edition, Root};
use crate::text::{Analyser, printable_line, printable_url};
use crate::tree::{LevelShape, PageRef, TreeReader};

/// Pages of cards that a scan reads in one round: about 2 MiB.
const SCAN_PAGES: usize = 1024;

/// A run, with its trees opened.
pub(crate) struct RunReader {
    pub run: Run,
    pub segment: TreeReader,
    pub log: Arc<StretchReader<Card>>,
}

impl RunReader {
    pub fn new(run: Run, index_key: &SealingKey) -> Result<Self> {
        let inline = run.inline.as_ref();
        let segment = TreeReader::with_inline(&run.segment, inline.map(|it| &it.terms), index_key)?;
        let cards = TreeReader::with_inline(&run.stretch.keys, inline.map(|it| &it.cards), index_key)?;
        let text = TreeReader::with_inline(&run.stretch.values, inline.map(|it| &it.text), index_key)?;
        let log = Arc::new(StretchReader::over(&run.stretch, cards, text, index_key));
        Ok(Self { run, segment, log })
    }

    pub fn trees(&self) -> [&TreeReader; 3] {
        [&self.segment, &self.log.keys, &self.log.values]
    }

    /// The documents whose cards satisfy a predicate. Only the pages that their summaries leave open are read.
    pub async fn documents_where(&self, predicate: &CardPredicate, source: &dyn BlockSource) -> Result<RoaringBitmap> {
        let (mut within, mut straddling) = (RoaringBitmap::new(), Vec::new());
        let filter = Filter::Key(predicate.clone());
        for (page, certain) in self.log.key_pages(&filter, source).await? {
            match certain {
                Some(offsets) => _ = within.insert_range(self.run.docs_between(offsets)),
                None => straddling.push(page),
            }
        }
        for pages in straddling.chunks(SCAN_PAGES) {
            let check = |offset, card| within.extend(self.run.doc_at(offset).filter(|_| filter.matches(offset, &card)));
            self.log.visit_keys(pages, source, check).await?;
        }
        Ok(within)
    }

    /// Shows `visit` every live document in order, in bounded memory.
    pub async fn visit_documents(
        &self,
        text_key: &SealingKey,
        source: &dyn BlockSource,
        mut visit: impl FnMut(Offset, Document) -> Result<()>,
    ) -> Result<()> {
        let live = |offset, card: Card, text| {
            if self.run.is_deleted(offset) { Ok(()) } else { visit(offset, card.with_text(text)?) }
        };
        self.log.visit_entries(text_key, source, live).await
    }
}

/// A document as the index holds it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StoredDocument {
    /// Its place in the log.
    pub offset: Offset,
    /// Its URL, title, time and tags.
    pub card: Card,
    /// The text that was indexed.
    pub text: String,
}

/// Where in an edition a document is. The tip is an overlay that each edition replaces whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// In the log, at an offset that never changes.
    Logged,
    /// In the tip, until the publisher has time to put it in the log.
    Fresh,
    /// In the tip, and its source may yet undo it.
    Unconfirmed,
}

/// The shape of each run's segment, from the top down.
pub type Shape = Vec<Vec<LevelShape>>;

/// One edition of an index. It never changes, and is cheap to clone.
#[derive(Clone)]
pub struct Snapshot {
    root: Root,
    name: String,
    analyser: Analyser,
    time: Timestamp,
    retired: bool,
    next_offset: Offset,
    first_unconfirmed: Offset,
    pub(crate) runs: Arc<[RunReader]>,
    pub(crate) index_key: SealingKey,
    pub(crate) text_key: Option<SealingKey>,
    pub(crate) source: Arc<dyn BlockSource>,
}

impl Snapshot {
    /// Opens the edition that `root` signs.
    #[doc(hidden)]
    pub async fn open(root: Root, access: &Access, source: Arc<dyn BlockSource>) -> Result<Self> {
        let key = access.index_key_to_search()?;
        let Catalog { name, analyser, time, runs, retired, next_offset, first_unconfirmed, .. } =
            Catalog::read(&root, &key, &*source).await?;
        let index_key = key.for_blocks();
        let runs = runs.into_iter().map(|run| RunReader::new(run, &index_key)).collect::<Result<_>>()?;
        Ok(Self {
            root,
            name: printable_line(&name),
            analyser: Analyser::from_id(&analyser)?,
            time,
            retired,
            next_offset,
            first_unconfirmed,
            runs,
            index_key,
            text_key: access.text_key(),
            source,
        })
    }

    /// The same edition, and the nodes decoded so far, over another source.
    #[doc(hidden)]
    pub fn with_source(&self, source: Arc<dyn BlockSource>) -> Self {
        Self { source, ..self.clone() }
    }

    /// Where its blocks come from.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn source(&self) -> Arc<dyn BlockSource> {
        self.source.clone()
    }

    /// The signed root.
    #[doc(hidden)]
    pub fn root(&self) -> &Root {
        &self.root
    }

    /// What the publisher calls the index.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The edition's number.
    pub fn edition(&self) -> Edition {
        self.root.edition()
    }

    /// When the publisher made the edition.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// How its text was turned into terms.
    pub fn analyser(&self) -> Analyser {
        self.analyser
    }

    /// How many documents a search can find.
    pub fn documents(&self) -> u64 {
        self.runs.iter().map(|reader| reader.run.live_documents()).sum()
    }

    /// Reads every node of the segments, and reports their fan-out.
    #[doc(hidden)]
    pub async fn shape(&self) -> Result<Shape> {
        try_join_all(self.runs.iter().map(|reader| reader.segment.shape(&*self.source))).await
    }

    /// Whether the publisher has ended the index.
    pub fn is_retired(&self) -> bool {
        self.retired
    }

    /// The offset that the next document will get.
    pub fn next_offset(&self) -> Offset {
        self.next_offset
    }

    /// Whether the document at an offset is in the log or in the tip.
    pub fn standing(&self, offset: Offset) -> Standing {
        match offset {
            _ if offset < self.next_offset => Standing::Logged,
            _ if offset < self.first_unconfirmed => Standing::Fresh,
            _ => Standing::Unconfirmed,
        }
    }

    /// The live documents as a log of cards and text, without the tip.
    pub fn log(&self) -> LogReader<Card> {
        let mut log = self.log_with_tip();
        log.stretches.retain(|stretch| stretch.offsets.start < self.next_offset);
        log
    }

    pub(crate) fn log_with_tip(&self) -> LogReader<Card> {
        let runs = self.runs.clone();
        LogReader {
            stretches: runs.iter().map(|reader| reader.log.clone()).collect(),
            for_values: self.text_key.clone(),
            source: self.source.clone(),
            is_hidden: Box::new(move |offset| runs.iter().any(|reader| reader.run.is_deleted(offset))),
        }
    }

    /// The offset of the document with this URL, as it is stored or as results print it.
    pub async fn find(&self, url: &str) -> Result<Option<Offset>> {
        let (log, everything) = (self.log_with_tip(), Filter::<CardPredicate>::All(Vec::new()));
        let is_it = |card: &Card| card.url == url || (url.contains('%') && printable_url(&card.url) == url);
        let found = log.keys(&everything, Direction::Backward).try_filter(|(_, card)| std::future::ready(is_it(card)));
        Ok(std::pin::pin!(found).try_next().await?.map(|(offset, _)| offset))
    }

    /// The live document at an offset.
    pub async fn document(&self, offset: Offset) -> Result<Option<StoredDocument>> {
        let document = |(card, text): (Card, Vec<u8>)| StoredDocument {
            offset,
            card,
            text: String::from_utf8_lossy(&text).into_owned(),
        };
        Ok(self.log_with_tip().entry(offset).await?.map(document))
    }

    /// The blocks of the pages `depth` levels below the tops of the chosen trees, without repeats.
    pub(crate) async fn blocks_at(&self, levels: &[(&TreeReader, u8)]) -> Result<Vec<BlockId>> {
        let pages = try_join_all(levels.iter().map(|&(tree, depth)| tree.level(depth, &*self.source))).await?;
        let mut seen = HashSet::new();
        Ok(pages.iter().flatten().flat_map(PageRef::blocks).filter(|&id| seen.insert(id)).collect())
    }

    /// Loads the nodes below the root in one round, if they are few. A search from a bare link then finds its cards
    /// and text without a further descent.
    pub(crate) async fn load_small_top(&self) -> Result<()> {
        /// About what a Pagefind client fetches before its first search of a large site, and a guess otherwise.
        const MAX_BYTES: usize = 8 * BLOCK_BYTES;
        let trees: Vec<_> = self.runs.iter().flat_map(RunReader::trees).filter(|tree| tree.height() > 0).collect();
        let nodes = try_join_all(trees.iter().map(|tree| tree.level(0, &*self.source))).await?;
        if nodes.iter().flatten().map(PageRef::len).sum::<usize>() <= MAX_BYTES {
            try_join_all(trees.iter().map(|tree| tree.level(1, &*self.source))).await?;
        }
        Ok(())
    }
}
