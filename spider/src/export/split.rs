//! Cuts a JSON stream into records without parsing them, so that a bad one costs only itself and memory is bounded.

use std::io::BufRead;

use super::Failure;
use crate::decode::TOO_LARGE;
use crate::{MAX_INPUT_BYTES, Reason, Stopped};

/// Finds where records end.
pub(super) trait Boundary {
    /// Whether the byte, met between records, is no part of one.
    fn is_filler(&mut self, byte: u8) -> bool;
    /// How many of these bytes complete the current record, if they do.
    fn find_end(&mut self, bytes: &[u8]) -> Option<usize>;
    /// Whether the input may end here.
    fn may_end(&self) -> bool;
}

/// Calls `each` with every record and the number of its first line. Most records are never copied.
///
/// `line` is the number of the line at the reader's start. It gives that of the line at its end.
pub(super) fn for_each_record(
    mut reader: impl BufRead,
    mut boundary: impl Boundary,
    mut line: u64,
    mut each: impl FnMut(u64, Result<&[u8], Reason>) -> Result<(), Stopped>,
) -> Result<u64, Failure> {
    let mut first_line = line;
    let mut partial = Vec::new();
    let mut deliver =
        |line, record: &[u8]| each(line, if record.len() > MAX_INPUT_BYTES { Err(TOO_LARGE) } else { Ok(record) });
    while let buffer @ [first, ..] = reader.fill_buf()? {
        if partial.is_empty() && boundary.is_filler(*first) {
            line += u64::from(*first == b'\n');
            reader.consume(1);
            continue;
        }
        let end = boundary.find_end(buffer);
        let piece = &buffer[..end.unwrap_or(buffer.len())];
        if partial.is_empty() {
            first_line = line;
        }
        line += memchr::memchr_iter(b'\n', piece).count() as u64;
        if (end.is_none() || !partial.is_empty()) && partial.len() <= MAX_INPUT_BYTES {
            partial.extend_from_slice(piece);
        }
        if end.is_some() {
            deliver(first_line, if partial.is_empty() { piece } else { &partial })?;
            partial.clear();
        }
        let length = piece.len();
        reader.consume(length);
    }
    if !boundary.may_end() {
        return Err(Failure::damaged(format!(
            "a bracket or quote is still open at the end; see from line {first_line}"
        )));
    }
    if !partial.is_empty() {
        deliver(first_line, &partial)?;
    }
    Ok(line)
}

/// One record a line.
pub(super) struct Lines;

impl Boundary for Lines {
    /// 0x1e opens each record of a JSON text sequence (RFC 7464), and 0x1a ends a DOS file.
    fn is_filler(&mut self, byte: u8) -> bool {
        byte.is_ascii_whitespace() || matches!(byte, 0x1e | 0x1a)
    }

    fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        memchr::memchr2(b'\n', b'\r', bytes)
    }

    fn may_end(&self) -> bool {
        true
    }
}

/// Values over any number of lines, one after another or within an array.
#[derive(Default)]
pub(super) struct Values {
    in_array: bool,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Boundary for Values {
    fn is_filler(&mut self, byte: u8) -> bool {
        match byte {
            b'[' if !self.in_array => self.in_array = true,
            b']' => self.in_array = false,
            _ => return byte == b',' || Lines.is_filler(byte),
        }
        true
    }

    fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < bytes.len() {
            if std::mem::take(&mut self.is_escaped) {
                at += 1;
            } else if self.in_string {
                at += memchr::memchr2(b'"', b'\\', &bytes[at..])? + 1;
                self.is_escaped = bytes[at - 1] == b'\\';
                self.in_string = self.is_escaped;
            } else {
                match bytes[at] {
                    b',' | b']' | b'\n' if self.depth == 0 => return Some(at),
                    b'}' | b']' if self.depth <= 1 => {
                        self.depth = 0;
                        return Some(at + 1);
                    }
                    b'}' | b']' => self.depth -= 1,
                    b'{' | b'[' => self.depth += 1,
                    b'"' => self.in_string = true,
                    _ => {}
                }
                at += 1;
            }
        }
        None
    }

    fn may_end(&self) -> bool {
        !self.in_array && !self.in_string && self.depth == 0
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    fn records(text: &str, capacity: usize, boundary: impl Boundary) -> Vec<String> {
        let mut found = Vec::new();
        let outcome =
            for_each_record(BufReader::with_capacity(capacity, text.as_bytes()), boundary, 1, |line, record| {
                found.push(format!("{line} {}", String::from_utf8_lossy(record.unwrap())));
                Ok(())
            });
        assert!(outcome.is_ok());
        found
    }

    #[test]
    fn records_are_the_same_wherever_the_buffer_ends() {
        for capacity in 1..40 {
            assert_eq!(records("a b\r\n\n  c\nd", capacity, Lines), ["1 a b", "3 c", "4 d"]);
            let array = "[{\"a\":\"}\\\"\\\\\"},\n{\"b\":\n[{}]}, 7,\n\"x,\"]";
            let expected = ["1 {\"a\":\"}\\\"\\\\\"}", "2 {\"b\":\n[{}]}", "3 7", "4 \"x,\""];
            assert_eq!(records(array, capacity, Values::default()), expected);
        }
    }
}
