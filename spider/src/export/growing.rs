//! A plain JSON Lines file, of which a step reads only the lines that are new.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::input::{BUFFER_BYTES, Meter};
use super::line_ends::{finished_end, next_line_end};
use super::prefix::{Hashing, Position, Prefix, Snapshot};
use super::{EXPECTED_JSON, Failure, Records, json, rotation};
use crate::source::CursorKind;
use crate::spec::Rules;
use crate::stamp::Stamp;
use crate::{Coverage, Cursor, Lag, Scanned, Sink, SourceError};

/// About how much of a followed file's backlog one step takes. A guess at a fraction of a second of indexing.
const STEP_BYTES: u64 = 8 << 20;
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Default)]
pub(crate) struct GrowingFile {
    is_followed: bool,
    /// Where the last step started and ended. The next starts at the former if that step is thrown away.
    prefixes: Vec<Prefix>,
    /// The followed file of the last step, which can be drained through this wherever it has gone.
    held: Option<File>,
    /// The stamp of a followed file in which nothing after this position was finished.
    exhausted: Option<(Position, Stamp)>,
}

/// What every step needs.
struct Job<'a> {
    path: &'a Path,
    rules: &'a Rules,
    sink: &'a mut dyn Sink,
}

/// A file, the part of it that has been read, and the end of its finished lines.
struct Unread {
    file: Snapshot,
    prefix: Prefix,
    end: u64,
}

impl GrowingFile {
    pub fn follow(&mut self) {
        self.is_followed = true;
    }

    /// Goes on from `cursor`. Gives nothing if what is at `path` must be read from its start.
    pub fn resume(
        &mut self,
        path: &Path,
        rules: &Rules,
        cursor: &Cursor,
        sink: &mut dyn Sink,
    ) -> Result<Option<Scanned>, SourceError> {
        let Some(position) = cursor.decode::<Position>(CursorKind::Lines) else { return Ok(None) };
        let failed = |error| SourceError::at_path(path, error);
        let job = Job { path, rules, sink };
        // Opening a pipe would block.
        let current = match path.metadata() {
            Ok(metadata) if metadata.is_file() => Some(File::open(path).and_then(Snapshot::of).map_err(failed)?),
            Err(error) if self.is_followed && error.kind() == io::ErrorKind::NotFound => None,
            _ => return Ok(None),
        };
        let mut successor_bytes = 0;
        if let Some(file) = current {
            if !self.is_followed && position.whole == Some(Stamp::of(&file.metadata)) {
                return Ok(Some(Scanned::at_head(cursor.clone(), Coverage::Additions)));
            }
            if let Some(prefix) = self.prefix_in(&file, position).map_err(failed)? {
                let unread = self.unread(file, prefix).map_err(failed)?;
                return self.step(job, unread, Coverage::Additions, 0).map(Some);
            }
            successor_bytes = finished_end(&file, 0).map_err(failed)?;
        }
        if !self.is_followed {
            return Ok(None);
        }
        match self.rest_of_rotated(path, position).map_err(failed)? {
            Some(unread) => self.step(job, unread, Coverage::Additions, successor_bytes).map(Some),
            None if successor_bytes == 0 && !holds_other_export(path) => {
                Ok(Some(Scanned::at_head(cursor.clone(), Coverage::Additions)))
            }
            None => Ok(None),
        }
    }

    /// Reads the file from its start.
    pub fn start(
        &mut self,
        path: &Path,
        rules: &Rules,
        cursor: &Cursor,
        sink: &mut dyn Sink,
    ) -> Result<Scanned, SourceError> {
        let unread = File::open(path)
            .and_then(Snapshot::of)
            .and_then(|file| Ok(Unread { prefix: Prefix::empty(&file), end: finished_end(&file, 0)?, file }));
        let unread = unread.map_err(|error| SourceError::at_path(path, error))?;
        let coverage = match self.is_followed {
            true if unread.end == 0 => return Ok(Scanned::at_head(cursor.clone(), Coverage::Additions)),
            true if cursor.decode::<Position>(CursorKind::Lines).is_some() => Coverage::Restarted,
            true if *cursor == Cursor::default() && unread.end > STEP_BYTES => Coverage::Additions,
            _ => Coverage::Whole,
        };
        self.step(Job { path, rules, sink }, unread, coverage, 0)
    }

    fn prefix_in(&self, file: &Snapshot, position: Position) -> io::Result<Option<Prefix>> {
        let remembered = self.prefixes.iter().rfind(|prefix| prefix.position == position);
        match remembered.map(|prefix| prefix.trusted_in(file)).transpose()?.flatten() {
            Some(prefix) => Ok(Some(prefix)),
            None => Prefix::check(file, position),
        }
    }

    fn unread(&self, file: Snapshot, prefix: Prefix) -> io::Result<Unread> {
        let offset = prefix.position.offset;
        let is_exhausted = self.exhausted == Some((prefix.position, Stamp::of(&file.metadata)));
        Ok(Unread { end: if is_exhausted { offset } else { finished_end(&file, offset)? }, file, prefix })
    }

    /// The file that `position` was in, if it was rotated away and has lines that have not been read.
    fn rest_of_rotated(&self, path: &Path, position: Position) -> io::Result<Option<Unread>> {
        let held = self.held.as_ref().map(|file| file.try_clone().and_then(Snapshot::of)).transpose()?;
        for file in held.into_iter().chain(rotation::candidates(path, position)) {
            if file.len() > position.offset
                && finished_end(&file, position.offset)? > position.offset
                && let Some(prefix) = self.prefix_in(&file, position)?
            {
                return self.unread(file, prefix).map(Some);
            }
        }
        Ok(None)
    }

    /// `successor_bytes` wait in the file that has replaced this one.
    fn step(
        &mut self,
        job: Job<'_>,
        unread: Unread,
        coverage: Coverage,
        successor_bytes: u64,
    ) -> Result<Scanned, SourceError> {
        let Unread { file, prefix: before, end } = unread;
        let name = job.path.display().to_string();
        let offset = before.position.offset;
        let mut records = Records::new(&name, job.rules, job.sink, Meter::new(offset, Some(file.len())));
        let step_bytes = (self.is_followed && coverage == Coverage::Additions).then_some(STEP_BYTES);
        let after = read(&file, before.clone(), end, step_bytes, &mut records).map_err(|failure| failure.at(&name))?;
        let position = after.position;
        if !self.is_followed {
            report_unfinished(&file, position, &mut records).map_err(|failure| failure.at(&name))?;
        }
        // The caller removes nothing after a file that is cut short, so the next scan must speak for all of it again.
        let is_inconclusive = !self.is_followed && coverage == Coverage::Whole && records.is_cut_short;
        if coverage != Coverage::Additions {
            records.output.finish(&name, EXPECTED_JSON)?;
        }
        self.prefixes = vec![before, after];
        self.exhausted = (self.is_followed && position.offset == end).then_some((position, file.stamp));
        let whole = (!self.is_followed && position.offset == file.len()).then_some(file.stamp);
        self.held = self.is_followed.then_some(file.file);
        let cursor = match is_inconclusive || position.offset == 0 {
            true => Cursor::default(),
            false => Cursor::encode(CursorKind::Lines, &Position { whole, ..position }),
        };
        let amount = end - position.offset + successor_bytes;
        let lag = if amount == 0 { Lag::default() } else { Lag { amount, unit: "bytes", is_far: amount > STEP_BYTES } };
        Ok(Scanned { cursor, coverage, lag, tip_lifetime: None })
    }
}

/// Reads on from `prefix` to `end`, or to the first line end after `step_bytes`.
fn read(
    file: &Snapshot,
    mut prefix: Prefix,
    end: u64,
    step_bytes: Option<u64>,
    records: &mut Records<'_>,
) -> Result<Prefix, Failure> {
    let Position { offset, line, .. } = prefix.position;
    let end = step_bytes.map_or(Ok(end), |bytes| next_line_end(file, offset + bytes..end))?;
    let source = Hashing { source: records.meter.count(file.reader(offset..end)?), hasher: &mut prefix.hasher };
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, source);
    if offset == 0 && reader.fill_buf()?.starts_with(UTF8_BOM) {
        reader.consume(UTF8_BOM.len());
    }
    let line = json::read_lines(reader, line, records)?;
    if records.meter.bytes_read() < end {
        return Err(Failure::damaged("it was truncated while it was read".into()));
    }
    prefix.advance(file, end, line)?;
    Ok(prefix)
}

/// Says what is wrong with an unfinished last line, and leaves it for a later step.
fn report_unfinished(file: &Snapshot, position: Position, records: &mut Records<'_>) -> Result<(), Failure> {
    let reader = BufReader::new(records.meter.count(file.reader(position.offset..file.len())?));
    json::read_lines(reader, position.line, records)?;
    records.report_progress();
    Ok(())
}

/// Whether a file without a finished line is something else than JSON Lines in the making, such as a one-line array.
fn holds_other_export(path: &Path) -> bool {
    let input = File::open(path).and_then(|file| super::Input::open(file, "", None));
    input.is_ok_and(|input| input.is_export() && !input.is_blank && !input.is_plain_lines())
}
