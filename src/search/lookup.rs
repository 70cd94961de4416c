//! What one search has read of one run's segment, and which pages it reads in which round.
//!
//! The nodes tell how long each list is before any of it is read. So one round fetches everything, unless a list is so
//! long that it pays to learn the candidates first and then fetch only their pages.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use crate::codec::zero_padded;
use crate::error::Result;
use crate::index::postings::Lists;
use crate::index::record::{Contents, Record};
use crate::index::terms::Part;
use crate::index::{DocId, RunReader, Snapshot};
use crate::tree::{KeyRange, PageRef, Pages, RecordReader, read_pages};

/// A longer list may wait for a second round. At 20 Mbit/s this much takes about as long as a round trip does.
const ONE_ROUND_BYTES: usize = 192 << 10;
/// Where rounds are free, any list of more than a page may wait.
const ONE_LOCAL_ROUND_BYTES: usize = 16 << 10;
/// A list waits only for one that is this many times shorter, or most of its pages would be needed anyway. A guess.
const SELECTIVITY: usize = 16;
/// In each run, a prefix reads this much of its words' records: about 10,000 rare words.
const MAX_PREFIX_RECORD_BYTES: usize = 256 << 10;
/// And this much of its common words' long lists: about a million postings.
const MAX_PREFIX_LIST_BYTES: usize = 2 << 20;

/// What a search wants from a segment.
#[derive(Default)]
pub(super) struct Needs {
    /// Each term, and the last of its parts that is needed.
    terms: BTreeMap<Vec<u8>, Part>,
    /// The terms that every match holds.
    pub required: Vec<Vec<u8>>,
    /// All the terms that start with each of these, up to a part.
    pub prefixes: Vec<(Vec<u8>, Part)>,
}

impl Needs {
    pub fn add(&mut self, term: &[u8], part: Part) {
        let needed = self.terms.entry(term.to_vec()).or_insert(part);
        *needed = part.max(*needed);
    }
}

/// How often a term occurs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Counts {
    pub documents: u64,
    /// How many more occurrences there are than documents.
    pub repeats: u64,
}

fn starting_with(prefix: &[u8]) -> KeyRange {
    // No byte of UTF-8 is this high.
    prefix.to_vec()..[prefix, &[u8::MAX]].concat()
}

fn size(pages: &[PageRef]) -> usize {
    pages.iter().map(PageRef::len).sum()
}

/// The pages that hold one part of a term.
fn pages_of<'a>(located: &'a Pages, term: &[u8], part: Part) -> &'a [PageRef] {
    let range = part.of(term);
    let is_other = |page: &PageRef| match part {
        Part::Record => Part::of_page(page.separator()).0 != Part::Record,
        _ => !page.separator().starts_with(&range.start),
    };
    match located.covering(&range) {
        [first, rest @ ..] if is_other(first) => rest,
        pages => pages,
    }
}

/// The first document that a page of a list may hold.
fn first_doc(page: &PageRef) -> DocId {
    DocId::from_be_bytes(zero_padded(Part::of_page(page.separator()).1))
}

pub(super) struct Lookup<'a> {
    pub snapshot: &'a Snapshot,
    pub reader: &'a RunReader,
    /// By separator.
    pages: BTreeMap<Vec<u8>, Vec<u8>>,
    /// If set, every match is among these, and the long lists are at hand only for them.
    pub candidates: Option<Vec<DocId>>,
    pub prefix_capped: bool,
}

impl<'a> Lookup<'a> {
    pub fn new(snapshot: &'a Snapshot, reader: &'a RunReader) -> Self {
        Self { snapshot, reader, pages: BTreeMap::new(), candidates: None, prefix_capped: false }
    }

    /// Reads what is needed and not yet at hand.
    pub async fn load(&mut self, needs: &Needs) -> Result<()> {
        let ranges = needs.terms.iter().map(|(term, part)| part.through(term));
        let ranges: Vec<_> = ranges.chain(needs.prefixes.iter().map(|(prefix, _)| starting_with(prefix))).collect();
        let located = self.reader.segment.find(&ranges, &*self.snapshot.source).await?;

        let limit = if self.snapshot.source.rounds_are_free() { ONE_LOCAL_ROUND_BYTES } else { ONE_ROUND_BYTES };
        let postings_size = |term: &[u8]| size(pages_of(&located, term, Part::Postings));
        let mut filters: Vec<_> = needs
            .required
            .iter()
            .map(|term| (postings_size(term), &term[..]))
            .filter(|(size, _)| *size <= limit)
            .collect();
        filters.sort_unstable();
        let (mut now, mut later) = (Vec::new(), Vec::new());
        for (term, &last) in &needs.terms {
            for part in [Part::Record, Part::Postings, Part::Positions].into_iter().filter(|&part| part <= last) {
                let pages = pages_of(&located, term, part);
                let narrows =
                    |&(filter_size, filter): &(usize, &[u8])| filter != term && filter_size * SELECTIVITY < size(pages);
                let waits = part != Part::Record && size(pages) > limit && filters.iter().any(narrows);
                if waits { later.push(pages) } else { now.extend(pages) }
            }
        }
        for (prefix, last) in &needs.prefixes {
            now.extend(self.prefix_pages(located.covering(&starting_with(prefix)), *last));
        }
        self.read(now).await?;
        if later.is_empty() {
            return Ok(());
        }
        let candidates = self.holding_all(filters.iter().map(|(_, term)| *term), None)?.unwrap_or_default();
        self.read(later.into_iter().flat_map(|pages| pages_holding(pages, &candidates)).collect()).await?;
        self.candidates = Some(candidates);
        Ok(())
    }

    /// The pages of a prefix up to the cap, which falls between terms.
    fn prefix_pages<'p>(&mut self, pages: &'p [PageRef], last: Part) -> Vec<&'p PageRef> {
        let (mut taken, mut record_bytes, mut list_bytes) = (Vec::new(), 0, 0);
        for page in pages {
            let part = Part::of_page(page.separator()).0;
            if part == Part::Record && (record_bytes >= MAX_PREFIX_RECORD_BYTES || list_bytes >= MAX_PREFIX_LIST_BYTES)
            {
                self.prefix_capped = true;
                break;
            } else if part == Part::Record || (part <= last && !taken.is_empty()) {
                *(if part == Part::Record { &mut record_bytes } else { &mut list_bytes }) += page.len();
                taken.push(page);
            }
        }
        taken
    }

    async fn read(&mut self, mut pages: Vec<&PageRef>) -> Result<()> {
        pages.retain(|page| !self.pages.contains_key(page.separator()));
        pages.sort_unstable_by_key(|page| page.separator());
        pages.dedup_by_key(|page| page.separator());
        let pages: Vec<_> = pages.into_iter().cloned().collect();
        let contents = read_pages(&pages, &self.snapshot.index_key, &*self.snapshot.source).await?;
        self.pages.extend(pages.iter().map(|page| page.separator().to_vec()).zip(contents));
        Ok(())
    }

    /// The record of a term that was loaded, if the segment has one.
    pub fn record(&self, term: &[u8]) -> Result<Option<Record<'_>>> {
        let page = self.pages.range::<[u8], _>((Unbounded, Included(term))).next_back();
        let Some((_, page)) = page.filter(|(separator, _)| Part::of_page(separator).0 == Part::Record) else {
            return Ok(None);
        };
        RecordReader::new(page).find(term)?.map(Record::decode).transpose()
    }

    /// Shows `visit` every record in the pages at hand.
    pub fn for_each_record(&self, mut visit: impl FnMut(&[u8], Record) -> Result<()>) -> Result<()> {
        for (_, page) in self.pages.iter().filter(|(separator, _)| Part::of_page(separator).0 == Part::Record) {
            let mut records = RecordReader::new(page);
            while let Some((term, value)) = records.next()? {
                visit(term, Record::decode(value)?)?;
            }
        }
        Ok(())
    }

    /// The counts of a term that was loaded. Of a stop word that was not, only the documents are known.
    pub fn counts(&self, term: &[u8]) -> Result<Counts> {
        let run = &self.reader.run;
        let listed = || run.stop_rank(term).map_or(0, |rank| run.stop_words[usize::from(rank) - 1].documents);
        let (documents, repeats) =
            self.record(term)?.map_or_else(|| (listed(), 0), |record| (record.documents, record.repeats));
        Ok(Counts { documents: documents.into(), repeats })
    }

    pub fn lists(&self, term: &[u8]) -> Result<Lists<'_>> {
        let paged = |part: Part| self.pages.range(part.of(term)).map(|(_, page)| &page[..]).collect();
        Ok(match self.record(term)?.map(|record| record.contents) {
            None => Lists::default(),
            Some(Contents::Everything { postings, positions }) => {
                Lists { postings: vec![postings], positions: vec![positions] }
            }
            Some(Contents::Postings(postings)) => Lists { postings: vec![postings], positions: paged(Part::Positions) },
            Some(Contents::Head { .. }) => Lists { postings: paged(Part::Postings), positions: paged(Part::Positions) },
        })
    }

    /// Narrows `among` to the documents that hold all these terms. The rarest should come first.
    pub fn holding_all<'t>(
        &self,
        terms: impl Iterator<Item = &'t [u8]>,
        mut among: Option<Vec<DocId>>,
    ) -> Result<Option<Vec<DocId>>> {
        for term in terms {
            among = Some(self.lists(term)?.docs(among.as_deref())?);
        }
        Ok(among)
    }
}

/// The pages of a list that any of these ascending documents would be in.
fn pages_holding<'p>(pages: &'p [PageRef], docs: &[DocId]) -> Vec<&'p PageRef> {
    let holds = |&(place, page): &(usize, &PageRef)| {
        let first = docs.get(docs.partition_point(|&doc| doc < first_doc(page)));
        first.is_some_and(|&doc| pages.get(place + 1).is_none_or(|next| doc < first_doc(next)))
    };
    pages.iter().enumerate().filter(holds).map(|(_, page)| page).collect()
}
