//! Where a read of a growing file may stop.

use std::io;
use std::ops::Range;

use super::input::BUFFER_BYTES;
use super::json;
use super::prefix::Snapshot;
use crate::MAX_INPUT_BYTES;

/// The end of the last finished line from `offset` on. A last line needs no line end if it is a whole object.
///
/// A line that is over the limit already counts as finished, since it will be skipped however it goes on.
pub(super) fn finished_end(file: &Snapshot, offset: u64) -> io::Result<u64> {
    let floor = offset.max(file.len().saturating_sub(MAX_INPUT_BYTES as u64 + 1));
    let last_line = last_line_end(file, floor..file.len())?.unwrap_or(floor);
    let is_finished =
        file.len() - last_line > MAX_INPUT_BYTES as u64 || json::is_whole(&file.bytes(last_line..file.len())?);
    Ok(if is_finished { file.len() } else { last_line })
}

/// The first line end in `range`, or else the range's end.
pub(super) fn next_line_end(file: &Snapshot, range: Range<u64>) -> io::Result<u64> {
    for start in range.clone().step_by(BUFFER_BYTES) {
        let bytes = file.bytes(start..range.end.min(start + BUFFER_BYTES as u64))?;
        if let Some(at) = memchr::memchr2(b'\n', b'\r', &bytes) {
            return Ok(start + at as u64 + 1);
        }
    }
    Ok(range.end)
}

fn last_line_end(file: &Snapshot, mut range: Range<u64>) -> io::Result<Option<u64>> {
    while !range.is_empty() {
        let start = range.start.max(range.end.saturating_sub(BUFFER_BYTES as u64));
        if let Some(at) = memchr::memrchr2(b'\n', b'\r', &file.bytes(start..range.end)?) {
            return Ok(Some(start + at as u64 + 1));
        }
        range.end = start;
    }
    Ok(None)
}
