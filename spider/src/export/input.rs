//! Opens a stream: undoes gzip and UTF-16, and recognises the kind of export from its start and its name.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::rc::Rc;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::json::{self, Layout};
use super::table::Dialect;
use crate::MAX_INPUT_BYTES;
use crate::decode::{GZIP_MAGIC, detect};
use crate::extract::extension;
use crate::skip::excerpt;

/// The size of the sample that tells the kind, and of each read. A guess that fits a processor's second cache.
pub(super) const BUFFER_BYTES: usize = 128 << 10;
/// How many times gzip may expand, past the first [`MAX_INPUT_BYTES`]. Text gives under 20, and a bomb about 1,000.
const MAX_EXPANSION: u64 = 200;

type Stream = Box<dyn Read>;
pub(super) type Reader = BufReader<Stream>;

#[derive(Debug, Clone)]
pub(super) enum Kind {
    Json(Layout),
    /// `None` if the name promises a table and no header is found.
    Table(Option<Dialect>),
    Warc,
}

pub(crate) struct Input {
    pub(super) reader: Reader,
    pub(super) kind: Option<Kind>,
    pub(super) meter: Meter,
    pub(super) is_blank: bool,
    pub(super) first_line: String,
    is_compressed: bool,
    is_utf16: bool,
}

impl Input {
    pub fn open(source: impl Read + 'static, name: &str, size: Option<u64>) -> io::Result<Self> {
        let meter = Meter::new(0, size);
        let (mut head, mut stream) = peek(meter.count(source))?;
        let is_compressed = head.starts_with(GZIP_MAGIC);
        if is_compressed {
            (head, stream) = peek(Expanding { source: MultiGzDecoder::new(stream), meter: meter.clone(), written: 0 })?;
        }
        let marked = Encoding::for_bom(&head).map(|(encoding, _)| encoding);
        if marked.is_some() {
            (head, stream) = peek(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream))?;
        }
        let kind = recognise(&head, &extension(name.to_ascii_lowercase().trim_end_matches(".gz")));
        // A table's cells are too short to show their encoding one by one.
        if let Some(Kind::Table(_)) = kind
            && let encoding = detect(&head)
            && encoding != UTF_8
        {
            stream = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(stream));
        }
        let text = head.trim_ascii();
        let is_blank = text.is_empty() && head.len() < BUFFER_BYTES;
        let first_line = excerpt(String::from_utf8_lossy(text).lines().next().unwrap_or_default());
        Ok(Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, stream),
            kind,
            meter,
            is_blank,
            first_line,
            is_compressed,
            is_utf16: marked.is_some_and(|encoding| encoding != UTF_8),
        })
    }

    /// Whether it is JSON Lines that can be read from the start of any line.
    pub fn is_plain_lines(&self) -> bool {
        matches!(self.kind, Some(Kind::Json(Layout::Lines))) && !self.is_compressed && !self.is_utf16
    }

    /// Whether it can only be meant as a set of records, and not as one document.
    pub fn is_export(&self) -> bool {
        self.kind.is_some() || self.is_compressed
    }
}

/// The start of a stream, and the whole stream again.
fn peek(mut stream: impl Read + 'static) -> io::Result<(Vec<u8>, Stream)> {
    let mut head = Vec::with_capacity(BUFFER_BYTES);
    (&mut stream).take(BUFFER_BYTES as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(io::Cursor::new(head).chain(stream))))
}

/// The content decides where it is clear, so that a misnamed file is still read.
fn recognise(head: &[u8], extension: &str) -> Option<Kind> {
    let json = || Kind::Json(Layout::of(head));
    if head.trim_ascii_start().starts_with(b"WARC/") {
        return Some(Kind::Warc);
    }
    if json::starts_with_record(head) {
        return Some(json());
    }
    match (extension, Dialect::find(head)) {
        ("csv" | "tsv" | "tab", dialect) => Some(Kind::Table(dialect)),
        // In a file of another name, a header further down is more likely an example in prose.
        (_, Some(dialect)) if dialect.is_first_row() || extension.is_empty() => Some(Kind::Table(Some(dialect))),
        ("json" | "jsonl" | "ndjson" | "jsonlines", _) => Some(json()),
        ("warc" | "wet", _) => Some(Kind::Warc),
        ("", _) if head.trim_ascii_start().starts_with(b"{") => Some(json()),
        _ => None,
    }
}

/// How much of the raw input has been read.
#[derive(Clone)]
pub(super) struct Meter {
    read: Rc<Cell<u64>>,
    pub total: Option<u64>,
}

impl Meter {
    pub fn new(read: u64, total: Option<u64>) -> Self {
        Self { read: Rc::new(Cell::new(read)), total }
    }

    pub fn count<R: Read>(&self, source: R) -> impl Read + use<R> {
        Metered { source, meter: self.clone() }
    }

    pub fn bytes_read(&self) -> u64 {
        self.read.get()
    }
}

struct Metered<R> {
    source: R,
    meter: Meter,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source.read(buffer).inspect(|&count| self.meter.read.update(|read| read + count as u64))
    }
}

/// Refuses a decompression bomb.
struct Expanding<R> {
    source: R,
    meter: Meter,
    written: u64,
}

impl<R: Read> Read for Expanding<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer).map_err(|error| io::Error::new(error.kind(), format!("gzip: {error}")))?;
        self.written += count as u64;
        if self.written > (MAX_INPUT_BYTES as u64).max(MAX_EXPANSION * self.meter.bytes_read()) {
            return Err(io::Error::other(format!(
                "it expands over {MAX_EXPANSION} times; if that is right, unpack it first"
            )));
        }
        Ok(count)
    }
}
