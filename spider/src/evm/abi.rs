//! A contract's ABI: which events it describes, and their arguments as text.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use alloy_dyn_abi::{DynSolEvent, DynSolValue, Specifier};
use alloy_json_abi::{Event, Param};
use alloy_primitives::{B256, hex};
use serde_json::Value;

use super::config::read_text;
use crate::skip::excerpt;

/// Room for an artifact with its syntax tree. A guess.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Bounds the nesting of arrays, which the decoder follows by recursion. A guess, far beyond real events.
const MAX_SIGNATURE_DIMENSIONS: usize = 64;

#[derive(Default)]
pub(super) struct Abi {
    /// By first topic. Events may share one and differ in what is indexed, as the two standard `Transfer`s do.
    events: BTreeMap<B256, Vec<(Event, DynSolEvent)>>,
}

/// A log as its ABI describes it.
pub(super) struct Decoded<'a> {
    pub name: &'a str,
    /// A line for each argument.
    pub arguments: String,
}

impl Abi {
    /// Reads a bare ABI, or an artifact that has one under `abi`. The error continues a sentence about the file.
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = read_text(path, MAX_FILE_BYTES).map_err(|error| format!("cannot be read: {error}"))?;
        let json: Value = serde_json::from_str(&text).map_err(|error| format!("is not JSON: {error}"))?;
        let items = json.get("abi").unwrap_or(&json).as_array().filter(|items| items.iter().all(Value::is_object));
        let items = items.ok_or("is neither a JSON ABI (a list of objects) nor an artifact with one under \"abi\"")?;
        let mut abi = Self::default();
        for item in items.iter().filter(|item| item["type"] == "event") {
            let name = excerpt(item["name"].as_str().unwrap_or_default());
            abi.add(item).map_err(|cause| format!("has a bad event {name:?}: {}", excerpt(&cause)))?;
        }
        Ok(abi)
    }

    fn add(&mut self, item: &Value) -> Result<(), String> {
        let event: Event = serde_json::from_str(&item.to_string()).map_err(|error| error.to_string())?;
        if event.signature().matches(['[', '(']).count() > MAX_SIGNATURE_DIMENSIONS {
            return Err(format!("it has over {MAX_SIGNATURE_DIMENSIONS} arrays and tuples"));
        }
        let decoder = event.resolve().map_err(|error| error.to_string())?;
        // Nothing in the log of an anonymous event says which event it is.
        if !event.anonymous {
            self.events.entry(event.selector()).or_default().push((event, decoder));
        }
        Ok(())
    }

    /// All that decides the text of a log, so that compiling a contract again changes nothing.
    pub fn signatures(&self) -> Vec<String> {
        self.events.values().flatten().map(|(event, _)| event.full_signature()).collect()
    }

    pub fn decode(&self, topics: &[B256], data: &[u8]) -> Option<Decoded<'_>> {
        self.events.get(topics.first()?)?.iter().find_map(|(event, decoder)| {
            let values = decoder.decode_log_parts(topics.iter().copied(), data).ok()?;
            // Crafted offsets can make many arguments of the same bytes, and so a huge text.
            if values.body.iter().map(DynSolValue::abi_packed_encoded_size).sum::<usize>() > data.len() {
                return None;
            }
            let (mut indexed, mut body) = (values.indexed.iter(), values.body.iter());
            let mut arguments = String::new();
            for input in &event.inputs {
                let value = if input.indexed { indexed.next() } else { body.next() }?;
                write_named(&mut arguments, &input.name, value, &input.components);
                arguments.push('\n');
            }
            Some(Decoded { name: &event.name, arguments })
        })
    }
}

fn write_named(text: &mut String, name: &str, value: &DynSolValue, components: &[Param]) {
    if !name.is_empty() {
        text.extend([name, ": "]);
    }
    write_value(text, value, components);
}

/// Hexadecimal is in lower case, since an index splits words where their case changes.
fn write_value(text: &mut String, value: &DynSolValue, components: &[Param]) {
    // Writing to a string cannot fail.
    let _ = match value {
        DynSolValue::Bool(truth) => write!(text, "{truth}"),
        DynSolValue::Int(number, _) => write!(text, "{number}"),
        DynSolValue::Uint(number, _) => write!(text, "{number}"),
        DynSolValue::Address(address) => write!(text, "{address:#x}"),
        DynSolValue::Function(function) => write!(text, "{function:#x}"),
        DynSolValue::FixedBytes(word, size) => text.write_str(&hex::encode_prefixed(word.get(..*size).unwrap_or(&[]))),
        DynSolValue::Bytes(bytes) => text.write_str(&hex::encode_prefixed(bytes)),
        // A line break would let a string pose as one of the lines after it.
        DynSolValue::String(string) => text.write_str(&string.replace(char::is_control, " ")),
        DynSolValue::Array(items) | DynSolValue::FixedArray(items) => {
            text.push('[');
            for (place, item) in items.iter().enumerate() {
                text.push_str(if place == 0 { "" } else { ", " });
                write_value(text, item, components);
            }
            text.write_char(']')
        }
        DynSolValue::Tuple(items) => {
            text.push('(');
            for (place, item) in items.iter().enumerate() {
                text.push_str(if place == 0 { "" } else { ", " });
                match components.get(place) {
                    Some(field) => write_named(text, &field.name, item, &field.components),
                    None => write_value(text, item, &[]),
                }
            }
            text.write_char(')')
        }
    };
}
