//! Builds one run from documents, on all cores and in bounded memory.
//!
//! Workers turn batches of documents into word numbers and compressed pages, while the caller's thread seals the log.
//! When the word numbers fill the budget they are inverted into sorted sheets, which spill to disk. At the end the
//! sheets are merged and laid out as the segment's pages.

mod batch;
mod dictionary;
mod invert;
mod layout;
mod pipeline;
mod sheets;
mod sort;
mod vocabulary;
mod word_table;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringBitmap;
use spinney_spider::Document;

use self::batch::{AnalysedBatch, DocumentBatch, TokenBatch};
use self::pipeline::Pipeline;
use self::sheets::Spills;
use self::vocabulary::{FormList, Vocabulary};
use super::bm25::Weights;
use super::terms::StopWord;
use super::{CardSummary, DocId, Run};
use crate::block::{BlockSink, SealingKey};
use crate::error::{Error, Result};
use crate::log::{Offset, StretchBuilder};
use crate::root::PublisherKeys;
use crate::splitfile::{Listing, RunWriter};
use crate::text::Analyser;
use crate::tree::{Page, TreeBuilder};

/// A batch and its word numbers stay within a core's own cache.
const BATCH_BYTES: usize = 256 << 10;

/// A pass of the inversion gives about this many at once.
const QUEUED_SHEETS: usize = 64;

/// A document's text, and an allowance for the rest, which also bounds the documents in a batch.
pub(crate) fn size_of_document(document: &Document) -> u32 {
    const OVERHEAD: usize = 64;
    (document.body.len() + document.title.len() + OVERHEAD) as u32
}

#[derive(Clone)]
pub(crate) struct BuildOptions {
    pub analyser: Analyser,
    /// A folder for spills. They hold terms in the clear, and have no names.
    pub scratch: PathBuf,
    /// What words and their inversion may take before they spill.
    pub memory_budget: usize,
    /// A word that occurs less often is no stop word: its positions cost a search less than half a page.
    pub min_stop_count: usize,
}

impl BuildOptions {
    pub fn new(analyser: Analyser, scratch: PathBuf) -> Self {
        Self { analyser, scratch, memory_budget: 160 << 20, min_stop_count: 1024 }
    }
}

pub(crate) struct RunBuilder<S> {
    options: BuildOptions,
    index_key: SealingKey,
    sink: RunWriter<S>,
    log: StretchBuilder<CardSummary>,
    /// The first offset, and the one after the last.
    offsets: Option<(Offset, Offset)>,
    gaps: RoaringBitmap,
    batch: DocumentBatch,
    batch_bytes: usize,
    analysing: Pipeline<Result<AnalysedBatch>>,
    /// One for each worker.
    vocabularies: Arc<[Mutex<Vocabulary>]>,
    held: Held,
    stop_words: Option<Vec<StopWord>>,
    spills: Spills,
    documents: u32,
    words: u64,
    size: u64,
}

/// Word numbers that are not inverted yet.
#[derive(Default)]
struct Held {
    batches: Vec<TokenBatch>,
    bytes: usize,
    documents: usize,
}

fn push_pages(tree: &mut TreeBuilder, pages: Vec<Page>, sink: &mut dyn BlockSink) -> Result<()> {
    pages.into_iter().try_for_each(|page| tree.push(page, sink))
}

impl<S: BlockSink> RunBuilder<S> {
    pub fn new(keys: &PublisherKeys, options: BuildOptions, sink: S) -> Self {
        let index_key = keys.index_key().for_blocks();
        Self {
            log: StretchBuilder::new(&index_key, &keys.text_key()),
            index_key,
            sink: RunWriter::new(sink),
            offsets: None,
            gaps: RoaringBitmap::new(),
            batch: DocumentBatch::default(),
            batch_bytes: 0,
            analysing: Pipeline::default(),
            vocabularies: (0..rayon::current_num_threads().min(dictionary::MAX_WORKERS))
                .map(|_| Mutex::new(Vocabulary::new(options.analyser)))
                .collect(),
            held: Held::default(),
            stop_words: None,
            spills: Spills::new(options.scratch.clone()),
            documents: 0,
            words: 0,
            size: 0,
            options,
        }
    }

    /// Adds a document at an offset above all before.
    pub fn add(&mut self, offset: Offset, document: Document) -> Result<()> {
        batch::check_size(&document)?;
        let (first, next) = self.offsets.unwrap_or((offset, offset));
        let doc = DocId::try_from(offset.0 - first.0).ok().filter(|&doc| doc < DocId::MAX - 1);
        let doc = doc.ok_or_else(|| Error::over_limit("one run of the index", "4 billion offsets"))?;
        if next < offset {
            self.gaps.insert_range((next.0 - first.0) as DocId..doc);
        }
        self.offsets = Some((first, offset.plus(1)));
        self.size += u64::from(size_of_document(&document));
        self.batch_bytes += size_of_document(&document) as usize;
        self.batch.push(doc, document);
        if self.batch_bytes >= BATCH_BYTES {
            self.submit_batch();
            while let Some(analysed) = self.analysing.next_if_due() {
                self.absorb(analysed?)?;
            }
            if self.is_full() {
                self.spill()?;
            }
        }
        Ok(())
    }

    fn submit_batch(&mut self) {
        let Some((first, _)) = self.offsets.filter(|_| !self.batch.is_empty()) else { return };
        let next = DocumentBatch::after(&self.batch);
        let (batch, vocabularies) = (std::mem::replace(&mut self.batch, next), self.vocabularies.clone());
        self.analysing.submit(std::mem::take(&mut self.batch_bytes), move || {
            let worker = rayon::current_thread_index().unwrap_or(0) % vocabularies.len();
            batch::analyse(first, batch, worker, &mut vocabularies[worker].lock())
        });
    }

    fn absorb(&mut self, AnalysedBatch { tokens, entries, vocabulary_growth }: AnalysedBatch) -> Result<()> {
        self.documents += tokens.documents.len() as u32;
        self.words += tokens.documents.iter().map(|sizes| u64::from(sizes.body + sizes.title)).sum::<u64>();
        self.held.bytes += tokens.bytes_to_invert() + vocabulary_growth;
        self.held.documents += tokens.documents.len();
        self.held.batches.push(tokens);
        self.log.push(entries, &mut self.sink)
    }

    fn is_full(&self) -> bool {
        // The batches still under way are inverted too, so half the room for documents is left to them.
        self.held.bytes >= self.options.memory_budget || self.held.documents >= sort::MAX_DOCUMENTS / 2
    }

    /// Waits for the workers, and takes all that is held with their forms.
    fn take_held(&mut self) -> Result<(Vec<TokenBatch>, Vec<FormList>)> {
        while let Some(analysed) = self.analysing.next() {
            self.absorb(analysed?)?;
        }
        let fresh = || Vocabulary::new(self.options.analyser);
        let forms =
            self.vocabularies.iter().map(|vocabulary| std::mem::replace(&mut *vocabulary.lock(), fresh()).into_forms());
        Ok((std::mem::take(&mut self.held).batches, forms.collect()))
    }

    fn spill(&mut self) -> Result<()> {
        let ((batches, forms), spills) = (self.take_held()?, &mut self.spills);
        spills.start_inversion();
        invert::invert(batches, &forms, &mut self.stop_words, self.options.min_stop_count, |sheets| spills.push(sheets))
    }

    /// Writes the segment and the listing. Gives `None` if no document was added.
    pub fn finish(mut self) -> Result<Option<(Run, Listing, S)>> {
        if self.offsets.is_none() {
            return Ok(None);
        }
        self.submit_batch();
        let last = if self.spills.is_empty() { Some(self.take_held()?) } else { self.spill().map(|()| None)? };
        let Self {
            index_key, mut sink, log, mut gaps, mut stop_words, spills, documents, words, size, options, ..
        } = self;
        let weights = Arc::new(Weights::new(words, documents.into()));
        let (mut tree, mut laying_out) = (TreeBuilder::new(&index_key, &index_key), Pipeline::default());
        // Sheets are made on another thread, so that the workers go on while this one seals.
        let stretch = std::thread::scope(|scope| {
            let ((sender, sheets), stop_words) = (std::sync::mpsc::sync_channel(QUEUED_SHEETS), &mut stop_words);
            let making = scope.spawn(move || {
                let mut emit = |sheet| sender.send(sheet).map_err(|_| Error::Malformed("the build has failed"));
                match last {
                    Some((batches, forms)) => {
                        invert::invert(batches, &forms, stop_words, options.min_stop_count, |sheets| {
                            sheets.into_iter().try_for_each(&mut emit)
                        })
                    }
                    None => spills.merge(emit),
                }
            });
            let stretch = log.finish(&mut sink)?;
            for sheet in sheets {
                let weights = weights.clone();
                laying_out.submit(sheet.len(), move || layout::pages_of(&sheet, &weights));
                std::iter::from_fn(|| laying_out.next_if_due())
                    .try_for_each(|pages| push_pages(&mut tree, pages?, &mut sink))?;
            }
            making.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| stretch)
        })?;
        laying_out.try_for_each(|pages| push_pages(&mut tree, pages?, &mut sink))?;

        let (segment, ()) = tree.finish(&mut sink)?;
        let stop_words = stop_words.unwrap_or_default();
        gaps.optimize();
        let (listing, sink) = sink.finish()?;
        Ok(Some((
            Run {
                stretch,
                segment,
                stop_words,
                documents,
                words,
                size,
                deleted: RoaringBitmap::new(),
                gaps,
                inline: None,
            },
            listing,
            sink,
        )))
    }
}
