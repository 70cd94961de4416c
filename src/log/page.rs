//! The log's pages: fragments of entries in one zstd frame, sealed by compressed size.

use std::cell::RefCell;
use std::ops::Range;

use zstd::bulk::{Compressor, Decompressor};

use super::{Offset, Piece};
use crate::codec::{ByteReader, put_varint};
use crate::error::{Error, Result, ensure};

/// A snippet costs one page. Halving this would save a search a third of its bytes, and add a tenth to the index.
const TARGET_BYTES: usize = 2048;
/// A page of several pieces is never larger.
const CAP_BYTES: usize = 4096;
/// However well a page compresses, it closes at this many plain bytes.
const MAX_FILL_BYTES: usize = 16 << 10;
/// What a reader will inflate a page to.
pub(super) const MAX_PLAIN_BYTES: usize = 64 << 10;
/// On pages this small, level 3 is a quarter slower and only 2% smaller.
const LEVEL: i32 = 1;
/// What a fragment's header may take.
const HEADER_BYTES: usize = 3;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(LEVEL).expect("the level is valid"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Compresses pieces into pages, and gives each page with the pieces that it holds.
pub(super) fn pack(pieces: &[Piece]) -> Vec<(Vec<u8>, Range<usize>)> {
    let (mut pages, mut plain) = (Vec::new(), Vec::new());
    // Each page's ratio predicts the next, so that nearly every byte is compressed once.
    let (mut start, mut fill) = (0, 2 * TARGET_BYTES);
    while start < pieces.len() {
        let held = start..start + count_fitting(&pieces[start..], fill);
        write_fragments(&pieces[held.clone()], &mut plain);
        let page = COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(&plain)).expect("the output has room");
        let ideal = (plain.len() * TARGET_BYTES / page.len()).min(MAX_FILL_BYTES);
        if page.len() > CAP_BYTES && held.len() > 1 {
            fill = ideal.min(fill / 2);
        } else {
            fill = fill.midpoint(ideal);
            start = held.end;
            pages.push((page, held));
        }
    }
    pages
}

/// How many pieces come closest to `fill` bytes. At least one.
fn count_fitting(pieces: &[Piece], fill: usize) -> usize {
    let mut filled = 0;
    let fits = |piece: &&Piece| {
        let size = piece.bytes.len() + HEADER_BYTES;
        filled += size;
        filled - size / 2 <= fill
    };
    pieces.iter().take_while(fits).count().max(1)
}

fn write_fragments(pieces: &[Piece], plain: &mut Vec<u8>) {
    plain.clear();
    let mut previous = 0;
    for fragment in pieces.chunk_by(|a, b| a.offset == b.offset) {
        put_varint(plain, fragment[0].offset.0 - previous);
        put_varint(plain, fragment.iter().map(|piece| piece.bytes.len() as u64).sum());
        fragment.iter().for_each(|piece| plain.extend_from_slice(piece.bytes));
        previous = fragment[0].offset.0;
    }
}

/// A decompressed page.
pub(super) struct OpenPage {
    plain: Vec<u8>,
    fragments: Vec<(Offset, Range<usize>)>,
}

impl OpenPage {
    pub fn new(page: &[u8]) -> Result<Self> {
        let size = zstd::zstd_safe::get_frame_content_size(page).ok().flatten();
        let size =
            size.filter(|&size| size <= MAX_PLAIN_BYTES as u64).ok_or(Error::Malformed("a page inflates too far"))?;
        let plain = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(page, size as usize));
        let plain = plain.map_err(|_| Error::Malformed("a page does not decompress"))?;
        let (mut reader, mut offset, mut fragments) = (ByteReader(&plain), Offset(0), Vec::new());
        while !reader.is_empty() {
            let next = offset.plus(reader.varint()?);
            ensure(next > offset || fragments.is_empty(), "a page repeats an offset")?;
            offset = next;
            let length = reader.prefixed()?.len();
            let end = plain.len() - reader.0.len();
            fragments.push((offset, end - length..end));
        }
        Ok(Self { plain, fragments })
    }

    pub fn len(&self) -> usize {
        self.plain.len()
    }

    pub fn fragments(&self) -> impl Iterator<Item = (Offset, &[u8])> {
        self.fragments.iter().map(|(offset, span)| (*offset, &self.plain[span.clone()]))
    }

    pub fn fragment(&self, offset: Offset) -> Option<&[u8]> {
        let place = self.fragments.binary_search_by_key(&offset, |(offset, _)| *offset).ok()?;
        Some(&self.plain[self.fragments[place].1.clone()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::random_bytes;

    #[test]
    fn pages_stay_under_the_cap_when_the_ratio_collapses() {
        let text = [vec![b'a'; 100_000], random_bytes(1, 100_000)].concat();
        let pieces: Vec<_> = text.chunks(500).map(|bytes| Piece { offset: Offset(5), passage: 0, bytes }).collect();
        let pages = pack(&pieces);
        assert!(pages.iter().all(|(page, _)| page.len() <= CAP_BYTES));
        let read: Vec<_> =
            pages.iter().map(|(page, _)| OpenPage::new(page).unwrap().fragment(Offset(5)).unwrap().to_vec()).collect();
        assert!(read.concat() == text);
    }

    #[test]
    fn a_decompression_bomb_is_refused() {
        let bomb = zstd::bulk::compress(&vec![0; 10 << 20], 1).unwrap();
        assert!(matches!(OpenPage::new(&bomb), Err(Error::Malformed("a page inflates too far"))));
    }

    #[test]
    fn an_offset_past_the_last_is_refused() {
        let plain = crate::codec::encode(&[(u64::MAX, "a"), (1, "b")]);
        crate::testing::assert_refused(OpenPage::new(&zstd::bulk::compress(&plain, 1).unwrap()), "repeats an offset");
    }
}
