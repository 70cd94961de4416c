//! Lays terms out as a segment's leaf pages, so that a search fetches little more than it needs.

use std::cmp::Reverse;

use super::sheets::Entry;
use crate::codec::ByteReader;
use crate::error::Result;
use crate::index::DocId;
use crate::index::bm25::Weights;
use crate::index::postings::{ListWriter, Lists, PositionChunk, Posting, PostingChunk};
use crate::index::record::{Contents, Forms, HEAD_POSTINGS, Record};
use crate::index::terms::Part;
use crate::tree::{Page, RecordPacker};

/// Lists of up to a page stay in their record. Parting them off would save little, and cost the parent a separator.
const MAX_INLINE_BYTES: usize = 4096;
/// A long list is cut into pages of about this size, so that a second round can pick among them.
const LIST_PAGE_BYTES: usize = 12 << 10;
/// Lists from several inversions are encoded afresh if their chunks would average fewer postings.
const MIN_POSTINGS_PER_PIECE: u32 = 24;

pub(super) fn pages_of(sheet: &[u8], weights: &Weights) -> Result<Vec<Page>> {
    let (mut reader, mut entries) = (ByteReader(sheet), Vec::new());
    while !reader.is_empty() {
        entries.push(Entry::read(&mut reader)?);
    }
    let mut layout = Layout { packer: RecordPacker::default(), value: Vec::new(), weights };
    let (mut writer, mut forms) = (ListWriter::default(), Vec::new());
    for pieces in entries.chunk_by(|a, b| a.term == b.term) {
        match pieces {
            [whole] => layout.push(whole)?,
            _ => layout.push(&join(pieces, &mut writer, &mut forms)?)?,
        }
    }
    Ok(layout.packer.finish())
}

/// Joins one term's entries from several inversions.
fn join<'a>(pieces: &[Entry<'a>], writer: &'a mut ListWriter, forms: &'a mut Vec<u8>) -> Result<Entry<'a>> {
    let (term, documents) = (pieces[0].term, pieces.iter().map(|piece| piece.documents).sum::<u32>());
    forms.clear();
    if pieces.iter().all(|piece| piece.forms.0 == pieces[0].forms.0) {
        forms.extend_from_slice(pieces[0].forms.0);
    } else {
        let mut spellings = pieces.iter().flat_map(|piece| piece.forms.decode(term)).collect::<Result<Vec<_>>>()?;
        spellings.sort_unstable();
        spellings.dedup();
        Forms::encode(term, &spellings, forms);
    }

    writer.clear();
    let lists = Lists {
        postings: pieces.iter().map(|piece| piece.postings).collect(),
        positions: pieces.iter().map(|piece| piece.positions).collect(),
    };
    if documents / pieces.len() as u32 >= MIN_POSTINGS_PER_PIECE {
        (writer.postings, writer.positions) = (lists.postings.concat(), lists.positions.concat());
    } else if pieces[0].positions.is_empty() {
        lists.postings(None)?.into_iter().for_each(|posting| writer.push(posting, []));
    } else {
        lists.occurrences(None, |posting, occurrences| writer.push(*posting, occurrences.iter().copied()))?;
    }
    writer.close_chunk();
    let repeats = pieces.iter().map(|piece| piece.repeats).sum();
    Ok(Entry {
        term,
        forms: Forms(forms),
        documents,
        repeats,
        postings: &writer.postings,
        positions: &writer.positions,
    })
}

struct Layout<'a> {
    packer: RecordPacker,
    value: Vec<u8>,
    weights: &'a Weights,
}

impl Layout<'_> {
    fn push(&mut self, entry: &Entry) -> Result<()> {
        let &Entry { term, postings, positions, .. } = entry;
        if postings.len() + positions.len() <= MAX_INLINE_BYTES {
            self.push_record(entry, Contents::Everything { postings, positions });
            return Ok(());
        }
        if postings.len() <= MAX_INLINE_BYTES {
            self.push_record(entry, Contents::Postings(postings));
        } else {
            let (best, bounds) = head_of(postings, self.weights)?;
            self.push_record(
                entry,
                Contents::Head { best: &ListWriter::encode(&best), bounds: &ListWriter::encode(&bounds) },
            );
            self.push_list(term, Part::Postings, postings, |list| Ok(PostingChunk::read(list)?.first))?;
        }
        self.push_list(term, Part::Positions, positions, |list| Ok(PositionChunk::read(list)?.first))
    }

    fn push_record(&mut self, entry: &Entry, contents: Contents) {
        self.value.clear();
        Record { documents: entry.documents, repeats: entry.repeats, forms: entry.forms, contents }
            .encode(&mut self.value);
        self.packer.push(entry.term, &self.value);
    }

    /// Cuts a list into pages of whole chunks. `skip` passes over one chunk and gives its first document.
    fn push_list(
        &mut self,
        term: &[u8],
        part: Part,
        list: &[u8],
        skip: fn(&mut ByteReader) -> Result<DocId>,
    ) -> Result<()> {
        let mut reader = ByteReader(list);
        while !reader.is_empty() {
            let start = reader.0;
            let first = skip(&mut reader)?;
            // A short remainder joins the page before it.
            while !reader.is_empty()
                && (start.len() - reader.0.len() < LIST_PAGE_BYTES || reader.0.len() < MAX_INLINE_BYTES)
            {
                skip(&mut reader)?;
            }
            // A page's keys reach up to the next page's, since chunks of positions do not tell their last document.
            let last = if reader.is_empty() { DocId::MAX } else { skip(&mut reader.clone())? - 1 };
            let bytes = start[..start.len() - reader.0.len()].to_vec();
            self.packer.push_page(Page {
                bytes,
                first_key: part.key(term, first),
                last_key: part.key(term, last),
                summary: (),
            });
        }
        Ok(())
    }
}

/// The best postings by today's statistics, and bounds on the rest that hold under any statistics.
///
/// The bounds are those of the rest that no other beats in both frequency and length, within each kind of posting.
fn head_of(list: &[u8], weights: &Weights) -> Result<(Vec<Posting>, Vec<Posting>)> {
    const KINDS: usize = 8;
    let mut most_frequent = vec![[Posting::default(); 256]; KINDS];
    let mut bound = |posting: Posting| {
        let held = &mut most_frequent[usize::from(posting.title * 2) + usize::from(posting.fragment)]
            [usize::from(posting.length)];
        if (posting.frequency, Reverse(posting.doc)) > (held.frequency, Reverse(held.doc)) {
            *held = posting;
        }
    };
    let (mut best, mut threshold) = (Vec::new(), 0.0);
    let cut = |best: &mut Vec<(f64, Posting)>, bound: &mut dyn FnMut(Posting)| {
        best.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.doc.cmp(&b.1.doc)));
        best.drain(HEAD_POSTINGS.min(best.len())..).for_each(|(_, posting)| bound(posting));
        best.last().map_or(0.0, |(weight, _)| *weight)
    };
    let (mut reader, mut chunk) = (ByteReader(list), Vec::new());
    while !reader.is_empty() {
        PostingChunk::read(&mut reader)?.decode(None, &mut chunk)?;
        for posting in chunk.drain(..) {
            let weight = weights.of(&posting);
            if weight > threshold { best.push((weight, posting)) } else { bound(posting) }
        }
        if best.len() >= 2 * HEAD_POSTINGS {
            threshold = cut(&mut best, &mut bound);
        }
    }
    cut(&mut best, &mut bound);

    let mut bounds = Vec::new();
    for by_length in &most_frequent {
        let mut beaten = 0;
        for posting in by_length {
            if posting.frequency > beaten {
                beaten = posting.frequency;
                bounds.push(*posting);
            }
        }
    }
    let mut best: Vec<_> = best.into_iter().map(|(_, posting)| posting).collect();
    [&mut best, &mut bounds]
        .into_iter()
        .for_each(|postings| postings.sort_unstable_by_key(|posting: &Posting| posting.doc));
    Ok((best, bounds))
}
