//! JSON Lines and JSON arrays. Each record is read straight into its fields, with no tree in between.

use std::fmt;
use std::io::BufRead;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::input::Reader;
use super::split::{Boundary, Lines, Values, for_each_record};
use super::{Failure, Records};
use crate::Reason;
use crate::decode::decode;
use crate::fields::{Field, Record, Role, Value};
use crate::skip::excerpt;

#[derive(Debug, Clone, Copy)]
pub(super) enum Layout {
    Lines,
    /// An array, or objects that are indented over several lines.
    Values,
}

impl Layout {
    pub fn of(head: &[u8]) -> Self {
        let is_remark = |line: &[u8]| matches!(line, [] | [b'/' | b'#' | b'`', ..]);
        let mut lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !is_remark(line));
        match (lines.next().unwrap_or_default(), lines.next().unwrap_or_default()) {
            // A whole array with a record after it is only a bad first line.
            ([b'[', .., b']'], [b'{', ..]) => Self::Lines,
            ([b'[', ..], _) | ([b'{', ..], [b'"', ..]) => Self::Values,
            _ => Self::Lines,
        }
    }
}

/// Whether the input opens with an object that has a URL and a text, alone or in an array.
pub(super) fn starts_with_record(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    let text = text.trim_start().trim_start_matches('[');
    match serde_json::Deserializer::from_str(text).into_iter::<Record>().next() {
        Some(Ok(mut record)) => record.has_text_field && record.take_text(Role::Url).is_some(),
        // The first record may be longer than the sample.
        Some(Err(error)) => error.is_eof() && text.contains("\":"),
        None => false,
    }
}

pub(super) fn read(reader: Reader, layout: Layout, records: &mut Records<'_>) -> Result<(), Failure> {
    match layout {
        Layout::Lines => read_lines(reader, 1, records),
        Layout::Values => {
            for_each_record(reader, Values::default(), 1, |line, bytes| records.put(line, bytes.and_then(parse)))
        }
    }
    .map(drop)
}

/// Reads from the line with this number, and gives the number of the line at the reader's end.
pub(super) fn read_lines(reader: impl BufRead, line: u64, records: &mut Records<'_>) -> Result<u64, Failure> {
    for_each_record(reader, Lines, line, |line, bytes| records.put(line, bytes.and_then(parse)))
}

/// Whether a line without a line end is a whole record.
pub(super) fn is_whole(line: &[u8]) -> bool {
    let record = &line[line.iter().take_while(|&&byte| Lines.is_filler(byte)).count()..];
    matches!(record.trim_ascii_end().last(), Some(b'}' | b',')) && parse(record).is_ok()
}

fn parse(bytes: &[u8]) -> Result<Record, Reason> {
    serde_json::from_str(decode(bytes, None).trim_end().trim_end_matches(',')).map_err(|error| {
        // The error's own line number counts from the start of the record, which would mislead.
        let message = error.to_string();
        let problem = excerpt(message.rsplit_once(" at line ").map_or(&message, |(problem, _)| problem));
        if error.is_eof() {
            return Reason::CutShort;
        }
        Reason::BadRecord(format!("the JSON is not a valid record: {problem} (column {})", error.column()))
    })
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RecordVisitor)
    }
}

struct RecordVisitor;

impl<'de> Visitor<'de> for RecordVisitor {
    type Value = Record;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Record, A::Error> {
        let mut record = Record::default();
        while let Some(field) = map.next_key_seed(NameVisitor)? {
            match field {
                Some(field) => record.offer(field, map.next_value()?),
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(record)
    }
}

struct NameVisitor;

impl<'de> DeserializeSeed<'de> for NameVisitor {
    type Value = Option<Field>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for NameVisitor {
    type Value = Option<Field>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(Field::named(name))
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

/// Nesting is bounded by serde_json's limit of 128 levels.
struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number or a list")
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Text(number.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Text(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Text(number.to_string()))
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Text(truth.to_string()))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Text(String::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element::<Value>()? {
            items.push(item.into_text());
        }
        Ok(Value::List(items))
    }

    /// Exporters wrap values, as in `{"$oid": …}`, `{"rendered": …}` and `{"id": 3, "name": …}`. A name stands for
    /// the whole object; otherwise all that it holds does.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let (mut name, mut parts) = (None, Vec::new());
        while let Some((key, value)) = map.next_entry::<String, Value>()? {
            match key.as_str() {
                "name" | "rendered" => name = Some(value),
                _ => parts.push(value.into_text()),
            }
        }
        Ok(name.unwrap_or(Value::List(parts)))
    }
}
