//! The part of a growing file that has been read, and the check that a file still starts with it.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::input::BUFFER_BYTES;
use crate::stamp::{Stamp, inode};

/// What each byte adds to the time between two checks of a growing file's whole prefix. Hashing a byte from the page
/// cache takes about 0.1 ns, so the checks take 0.1% of a core.
const REST_NANOS_PER_BYTE: u64 = 100;
/// How much of a prefix's end is compared at every step. A file that was cut and has grown back differs there.
const SEAM_BYTES: u64 = 4096;

/// A growing file's cursor.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub offset: u64,
    /// The number of the line at the offset.
    pub line: u64,
    /// Of all bytes before the offset.
    pub hash: u64,
    /// A hash of the last of them, which rules out most other files at little cost.
    pub seam: u64,
    pub inode: Option<u64>,
    /// The file's stamp, if a single scan read it to its end. While that holds, the next need not hash it.
    pub whole: Option<Stamp>,
}

/// An open file, as it was when it was opened.
pub(super) struct Snapshot {
    pub file: File,
    pub metadata: Metadata,
    pub stamp: Stamp,
}

impl Snapshot {
    pub fn of(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self { file, stamp: Stamp::as_read(&metadata, SystemTime::now()), metadata })
    }

    pub fn len(&self) -> u64 {
        self.metadata.len()
    }

    pub fn reader(&self, range: Range<u64>) -> io::Result<io::Take<&File>> {
        (&self.file).seek(SeekFrom::Start(range.start))?;
        Ok((&self.file).take(range.end.saturating_sub(range.start)))
    }

    pub fn bytes(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader(range)?.read_to_end(&mut bytes).map(|_| bytes)
    }

    fn seam(&self, offset: u64) -> io::Result<u64> {
        self.bytes(offset.saturating_sub(SEAM_BYTES)..offset).map(|bytes| xxh3_64(&bytes))
    }
}

/// A position, with what it takes to go on from it without reading the bytes before it.
#[derive(Clone)]
pub(super) struct Prefix {
    pub position: Position,
    pub hasher: Xxh3Default,
    /// The file's length and stamp at the last look.
    seen: (u64, Stamp),
    /// When all of it was last hashed, and the file's stamp then.
    checked: (Instant, Stamp),
}

impl Prefix {
    pub fn empty(file: &Snapshot) -> Self {
        let hasher = Xxh3Default::new();
        Self {
            position: Position {
                offset: 0,
                line: 1,
                hash: hasher.digest(),
                seam: hasher.digest(),
                inode: inode(&file.metadata),
                whole: None,
            },
            hasher,
            seen: (file.len(), Stamp::of(&file.metadata)),
            checked: (Instant::now(), file.stamp),
        }
    }

    /// Hashes the start of the file. Gives nothing if that is not what `position` describes.
    pub fn check(file: &Snapshot, position: Position) -> io::Result<Option<Self>> {
        if file.len() < position.offset || file.seam(position.offset)? != position.seam {
            return Ok(None);
        }
        let mut prefix = Self::empty(file);
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, file.reader(0..position.offset)?);
        while let bytes @ [_, ..] = reader.fill_buf()? {
            prefix.hasher.update(bytes);
            let length = bytes.len();
            reader.consume(length);
        }
        prefix.advance(file, position.offset, position.line)?;
        Ok((prefix.position.hash == position.hash).then_some(prefix))
    }

    /// The prefix again, if the file is untouched, or seems only to have grown and no check is due.
    pub fn trusted_in(&self, file: &Snapshot) -> io::Result<Option<Self>> {
        let seen = (file.len(), Stamp::of(&file.metadata));
        let rest = Duration::from_nanos(self.position.offset.saturating_mul(REST_NANOS_PER_BYTE));
        let may_wait = (seen.0 > self.seen.0 || seen == self.seen) && self.checked.0.elapsed() < rest;
        let is_trusted = inode(&file.metadata) == self.position.inode
            && (seen.1 == self.checked.1 || (may_wait && file.seam(self.position.offset)? == self.position.seam));
        Ok(is_trusted.then(|| Self { seen, ..self.clone() }))
    }

    /// Moves to `offset`, up to which the hasher has been fed.
    pub fn advance(&mut self, file: &Snapshot, offset: u64, line: u64) -> io::Result<()> {
        self.position =
            Position { offset, line, hash: self.hasher.digest(), seam: file.seam(offset)?, ..self.position };
        Ok(())
    }
}

/// Feeds a hasher with what is read.
pub(super) struct Hashing<'a, R> {
    pub source: R,
    pub hasher: &'a mut Xxh3Default,
}

impl<R: Read> Read for Hashing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source.read(buffer).inspect(|&count| self.hasher.update(&buffer[..count]))
    }
}
