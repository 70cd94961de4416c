//! Inverts documents' words into sheets of each term's lists, a range of terms at a time.

use std::ops::Range;

use rayon::prelude::*;

use super::batch::TokenBatch;
use super::dictionary::{Dictionary, PAIR_TERMS};
use super::sheets::Entry;
use super::sort::{Packed, Sorter};
use super::vocabulary::FormList;
use crate::error::Result;
use crate::index::postings::{Context, ListWriter, Posting};
use crate::index::record::Forms;
use crate::index::terms::{self, StopWord};
use crate::index::{DocId, PASSAGE_WORDS, bm25};

/// A sheet is then about 150 KB.
const SHEET_OCCURRENCES: u32 = 64 << 10;
/// Each pass reads all the words again, and holds 8 bytes for each of its own. This many stay in the last cache.
const PASS_OCCURRENCES: u32 = 1 << 21;
const MAX_PASSES: u32 = 4;

/// What every posting of a document repeats. It is read at random, so it is kept small.
struct Documents {
    length_and_title: Vec<[u8; 2]>,
    first: DocId,
    /// Only if there are gaps between them.
    docs: Option<Vec<DocId>>,
}

impl Documents {
    fn of(batches: &[TokenBatch]) -> Self {
        let all = || batches.iter().flat_map(|batch| &batch.documents);
        let length_and_title =
            all().map(|sizes| [bm25::length_code(sizes.body + sizes.title), bm25::title_code(sizes.title)]).collect();
        let first = all().next().map_or(0, |sizes| sizes.doc);
        let has_gaps = all().zip(first..).any(|(sizes, doc)| sizes.doc != doc);
        Self { length_and_title, first, docs: has_gaps.then(|| all().map(|sizes| sizes.doc).collect()) }
    }
}

/// Writes one term's lists, and returns how many documents hold it.
fn write_lists(occurrences: &[Packed], documents: &Documents, with_positions: bool, writer: &mut ListWriter) -> u32 {
    writer.clear();
    let mut count = 0;
    for own in occurrences.chunk_by(|a, b| a.document() == b.document()) {
        let (place, first, last) = (own[0].document(), own[0].occurrence(), own[own.len() - 1].occurrence());
        let [length, title] = documents.length_and_title[place];
        let posting = Posting {
            doc: documents.docs.as_ref().map_or(documents.first + place as DocId, |docs| docs[place]),
            frequency: own.len() as u32,
            passage: if first.context.has(Context::TITLE) { 0 } else { first.position / PASSAGE_WORDS },
            length,
            title: if last.context.has(Context::TITLE) { title } else { 0 },
            fragment: own.iter().fold(true, |all, packed| all & packed.is_fragment()),
        };
        let kept = if with_positions { own } else { &[] };
        writer.push(posting, kept.iter().map(|packed| packed.occurrence()));
        count += 1;
    }
    writer.close_chunk();
    count
}

struct SheetWriter<'a> {
    dictionary: &'a Dictionary<'a>,
    documents: &'a Documents,
    bounds: &'a [u32],
    stop_numbers: &'a [Option<usize>],
    has_extras: &'a [bool],
}

impl SheetWriter<'_> {
    /// Gives the sheet of some terms, and for each stop word among them its place and how many documents hold it.
    fn write(&self, numbers: Range<usize>, mut occurrences: &mut [Packed]) -> (Vec<u8>, Vec<(usize, u32)>) {
        let (mut sheet, mut stop_counts) = (Vec::with_capacity(3 * occurrences.len()), Vec::new());
        let (mut writer, mut spellings, mut forms) = (ListWriter::default(), Vec::new(), Vec::new());
        let stops: Vec<_> = self
            .stop_numbers
            .iter()
            .enumerate()
            .filter(|(_, number)| number.is_some_and(|it| numbers.contains(&it)))
            .collect();
        self.dictionary.warm(numbers.clone());
        for number in numbers.filter(|&number| self.bounds[number] < self.bounds[number + 1]) {
            let own = occurrences
                .split_off_mut(..(self.bounds[number + 1] - self.bounds[number]) as usize)
                .unwrap_or_default();
            // The parts of names come after their batch's words.
            if self.has_extras[number] {
                own.sort();
            }
            let (term, stop) = (self.dictionary.term(number), stops.iter().find(|(_, stop)| **stop == Some(number)));
            let documents = write_lists(own, self.documents, stop.is_none() && !terms::is_label(term), &mut writer);
            stop_counts.extend(stop.map(|&(place, _)| (place, documents)));
            self.dictionary.spell(number, &mut spellings);
            forms.clear();
            Forms::encode(term, &spellings, &mut forms);
            let (repeats, ListWriter { postings, positions, .. }) = (own.len() as u64 - u64::from(documents), &writer);
            Entry { term, forms: Forms(&forms), documents, repeats, postings, positions }.write(&mut sheet);
        }
        (sheet, stop_counts)
    }
}

/// Gives `emit` the sheets of every term's lists, in order. A run's first inversion chooses its stop words, and each
/// one adds to their counts.
pub(super) fn invert(
    mut batches: Vec<TokenBatch>,
    lists: &[FormList],
    stop_words: &mut Option<Vec<StopWord>>,
    min_stop_count: usize,
    mut emit: impl FnMut(Vec<Vec<u8>>) -> Result<()>,
) -> Result<()> {
    let mut dictionary = Dictionary::new(lists)?;
    let stop_words = stop_words.get_or_insert_with(|| dictionary.choose_stop_words(&batches, min_stop_count));
    let stop_numbers = dictionary.mark(stop_words);
    let documents = Documents::of(&batches);
    let mut sorter = Sorter::new(&mut batches, &dictionary);
    let has_extras = sorter.terms_of_extras();
    let total = sorter.bounds[dictionary.len()];
    let mut passes =
        sorter.ranges(PAIR_TERMS..dictionary.len(), total / total.div_ceil(PASS_OCCURRENCES).clamp(1, MAX_PASSES) + 1);
    passes[0].start = 0;
    let largest = passes.iter().map(|terms| sorter.bounds[terms.end] - sorter.bounds[terms.start]).max();
    let mut occurrences = Vec::with_capacity(largest.unwrap_or(0) as usize);
    for terms in passes {
        occurrences = sorter.sort(&terms, occurrences);
        let (bounds, mut rest) = (&sorter.bounds[..], &mut occurrences[..]);
        let mut take = |terms: Range<usize>| {
            (rest.split_off_mut(..(bounds[terms.end] - bounds[terms.start]) as usize).unwrap_or_default(), terms)
        };
        let jobs: Vec<_> = sorter.ranges(terms, SHEET_OCCURRENCES).into_iter().map(&mut take).collect();
        let writer = SheetWriter {
            dictionary: &dictionary,
            documents: &documents,
            bounds,
            stop_numbers: &stop_numbers,
            has_extras: &has_extras,
        };
        let (sheets, counts): (Vec<_>, Vec<_>) =
            jobs.into_par_iter().with_max_len(1).map(|(own, terms)| writer.write(terms, own)).unzip();
        counts.into_iter().flatten().for_each(|(place, documents)| stop_words[place].documents += documents);
        emit(sheets)?;
    }
    Ok(())
}
