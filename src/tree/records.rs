//! Leaf pages of sorted records, with each key written as its difference from the one before.

use super::{MAX_KEY_BYTES, Page};
use crate::codec::{ByteReader, common_prefix, put_prefixed};
use crate::error::{Result, ensure};

/// A page may close once it is this large. Smaller pages cost fan-out, and larger ones cost bytes in every search.
const PAGE_BYTES: usize = 4096;
/// It grows by this much for each further byte that closing it there would add to the next page's separator.
const BYTES_PER_SEPARATOR_BYTE: usize = 512;
const MAX_GROWTH_BYTES: usize = 3072;

/// Closing where keys differ early keeps separators short, and so the fan-out high, as in Bayer's prefix B-tree.
fn closes_before(page: &Page, key: &[u8]) -> bool {
    let Some(growth) = page.bytes.len().checked_sub(PAGE_BYTES) else { return false };
    let further_bytes = common_prefix(&page.last_key, key) - common_prefix(&page.first_key, key);
    growth >= (further_bytes * BYTES_PER_SEPARATOR_BYTE).min(MAX_GROWTH_BYTES)
}

/// Packs records, in key order, into pages.
#[derive(Default)]
pub(crate) struct RecordPacker {
    pages: Vec<Page>,
    open: Option<Page>,
}

impl RecordPacker {
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.pages.extend(self.open.take_if(|page| closes_before(page, key)));
        let page = self.open.get_or_insert_with(|| Page {
            bytes: Vec::with_capacity(2 * PAGE_BYTES),
            first_key: key.to_vec(),
            last_key: Vec::new(),
            summary: (),
        });
        let shared = common_prefix(&page.last_key, key);
        page.bytes.push(shared as u8);
        put_prefixed(&mut page.bytes, &key[shared..]);
        put_prefixed(&mut page.bytes, value);
        key.clone_into(&mut page.last_key);
    }

    /// Adds a page that holds something other than records.
    pub fn push_page(&mut self, page: Page) {
        self.pages.extend(self.open.take());
        self.pages.push(page);
    }

    pub fn finish(mut self) -> Vec<Page> {
        self.pages.extend(self.open);
        self.pages
    }
}

/// Walks the records of one page.
pub(crate) struct RecordReader<'a> {
    reader: ByteReader<'a>,
    page_bytes: usize,
    key: Vec<u8>,
}

impl<'a> RecordReader<'a> {
    pub fn new(page: &'a [u8]) -> Self {
        Self { reader: ByteReader(page), page_bytes: page.len(), key: Vec::with_capacity(MAX_KEY_BYTES) }
    }

    /// The next key and value.
    pub fn next(&mut self) -> Result<Option<(&[u8], &'a [u8])>> {
        if self.reader.is_empty() {
            return Ok(None);
        }
        // Each look-up walks its page from the start.
        ensure(self.page_bytes - self.reader.0.len() < PAGE_BYTES + MAX_GROWTH_BYTES, "a page has too many records")?;
        let (shared, suffix) = (usize::from(self.reader.byte()?), self.reader.prefixed()?);
        ensure(shared <= self.key.len() && shared + suffix.len() <= MAX_KEY_BYTES, "a record's key is too long")?;
        self.key.truncate(shared);
        self.key.extend_from_slice(suffix);
        Ok(Some((&self.key, self.reader.prefixed()?)))
    }

    pub fn find(mut self, wanted: &[u8]) -> Result<Option<&'a [u8]>> {
        while let Some((key, value)) = self.next()? {
            if key >= wanted {
                return Ok((key == wanted).then_some(value));
            }
        }
        Ok(None)
    }
}
