//! Sheets: terms in order with their encoded lists, as an inversion gives them. They spill to disk and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::codec::{ByteReader, put_prefixed, put_varint};
use crate::error::{AtPath, Result};
use crate::index::record::Forms;

/// A merged sheet closes at the first new term past this size.
const SHEET_BYTES: usize = 256 << 10;

/// One term's lists from one inversion.
pub(super) struct Entry<'a> {
    pub term: &'a [u8],
    pub forms: Forms<'a>,
    pub documents: u32,
    pub repeats: u64,
    pub postings: &'a [u8],
    pub positions: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn write(&self, sheet: &mut Vec<u8>) {
        put_prefixed(sheet, self.term);
        put_prefixed(sheet, self.forms.0);
        put_varint(sheet, self.documents.into());
        put_varint(sheet, self.repeats);
        put_prefixed(sheet, self.postings);
        put_prefixed(sheet, self.positions);
    }

    pub fn read(sheet: &mut ByteReader<'a>) -> Result<Self> {
        Ok(Self {
            term: sheet.prefixed()?,
            forms: Forms(sheet.prefixed()?),
            documents: sheet.varint()?,
            repeats: sheet.varint()?,
            postings: sheet.prefixed()?,
            positions: sheet.prefixed()?,
        })
    }
}

/// The sheets of earlier inversions, in one unnamed file.
pub(super) struct Spills {
    folder: PathBuf,
    file: Option<File>,
    length: u64,
    /// For each inversion, where its sheets lie.
    inversions: Vec<Vec<Range<u64>>>,
}

impl Spills {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, length: 0, inversions: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.inversions.is_empty()
    }

    pub fn start_inversion(&mut self) {
        self.inversions.push(Vec::new());
    }

    /// Adds to the last inversion.
    pub fn push(&mut self, sheets: Vec<Vec<u8>>) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder).at(&self.folder)?),
        };
        let mut places = Vec::new();
        for sheet in sheets.iter().filter(|sheet| !sheet.is_empty()) {
            file.write_all(sheet).at(&self.folder)?;
            places.push(self.length..self.length + sheet.len() as u64);
            self.length += sheet.len() as u64;
        }
        self.inversions.last_mut().into_iter().for_each(|last| last.append(&mut places));
        Ok(())
    }

    /// Gives `emit` sheets in which all the entries of a term stand together, in document order.
    pub fn merge(self, mut emit: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let mut cursors: Vec<_> =
            self.inversions.iter().map(|places| Cursor { places, sheet: Vec::new(), entry: 0..0 }).collect();
        let mut next_terms = BinaryHeap::new();
        for (place, cursor) in cursors.iter_mut().enumerate() {
            next_terms.extend(cursor.advance(&self, Vec::new())?.map(|term| Reverse((term, place))));
        }
        let mut merged = Vec::new();
        while let Some(Reverse((term, place))) = next_terms.pop() {
            let cursor = &mut cursors[place];
            merged.extend_from_slice(&cursor.sheet[cursor.entry.clone()]);
            if merged.len() >= SHEET_BYTES && next_terms.peek().is_none_or(|Reverse((next, _))| *next != term) {
                emit(std::mem::take(&mut merged))?;
            }
            next_terms.extend(cursor.advance(&self, term)?.map(|term| Reverse((term, place))));
        }
        emit(merged)
    }
}

/// A place in one inversion's sheets.
struct Cursor<'a> {
    places: &'a [Range<u64>],
    sheet: Vec<u8>,
    entry: Range<usize>,
}

impl Cursor<'_> {
    /// Moves to the next entry, and gives its term in the buffer that it was lent.
    fn advance(&mut self, spills: &Spills, mut term: Vec<u8>) -> Result<Option<Vec<u8>>> {
        if self.entry.end == self.sheet.len() {
            let (Some(place), Some(file)) = (self.places.split_off_first(), &spills.file) else { return Ok(None) };
            self.sheet.resize((place.end - place.start) as usize, 0);
            file.read_exact_at(&mut self.sheet, place.start).at(&spills.folder)?;
            self.entry = 0..0;
        }
        let mut rest = ByteReader(&self.sheet[self.entry.end..]);
        Entry::read(&mut rest)?.term.clone_into(&mut term);
        self.entry = self.entry.end..self.sheet.len() - rest.0.len();
        Ok(Some(term))
    }
}
