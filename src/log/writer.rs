//! Writes a stretch of the log. Packing is the costly step, so it stands apart and may run on any thread.

use std::ops::Range;

use super::page::{self, MAX_PLAIN_BYTES};
use super::{Key, Offset, Stretch};
use crate::block::{BlockSink, SealingKey};
use crate::codec;
use crate::error::{Error, Result};
use crate::tree::{Page, Summary, TreeBuilder};

/// A piece of a value is at most this long, so that any page can be cut down to the cap.
pub(crate) const MAX_PIECE_BYTES: usize = 2048;
pub(super) const MAX_KEY_BYTES: usize = MAX_PLAIN_BYTES / 2;

/// Bytes of an entry that no page edge will part. Readers ask for a value by passage, which is one or more pieces.
pub(crate) struct Piece<'a> {
    pub offset: Offset,
    pub passage: u32,
    pub bytes: &'a [u8],
}

/// Consecutive entries, compressed into pages.
pub(crate) struct PackedEntries<S> {
    offsets: Option<Range<Offset>>,
    keys: Vec<Page<S>>,
    values: Vec<Page>,
}

impl<S: Summary> PackedEntries<S> {
    /// The keys must ascend, and `values` must be the [packed](pack_values) pieces of all their values.
    pub fn new<K: Key<Summary = S>>(keys: &[(Offset, K)], values: Vec<Page>) -> Result<Self> {
        let offsets = keys.first().zip(keys.last()).map(|(first, last)| first.0..last.0.plus(1));
        Ok(Self { offsets, keys: pack_keys(keys)?, values })
    }
}

fn pack_keys<K: Key>(keys: &[(Offset, K)]) -> Result<Vec<Page<K::Summary>>> {
    let (mut bytes, mut spans) = (Vec::new(), Vec::with_capacity(keys.len()));
    for (offset, key) in keys {
        let start = bytes.len();
        bytes = codec::encode_onto(key, bytes);
        if bytes.len() - start > MAX_KEY_BYTES {
            return Err(Error::over_limit(format!("the key at offset {offset}"), "32 KiB"));
        }
        spans.push((*offset, start..bytes.len()));
    }
    let pieces: Vec<_> =
        spans.into_iter().map(|(offset, span)| Piece { offset, passage: 0, bytes: &bytes[span] }).collect();
    let page = |(bytes, held): (Vec<u8>, Range<usize>)| {
        let mut summary = K::Summary::default();
        keys[held.clone()].iter().for_each(|(_, key)| summary.merge(&key.summary()));
        Page { bytes, first_key: keys[held.start].0.key(), last_key: keys[held.end - 1].0.key(), summary }
    };
    Ok(page::pack(&pieces).into_iter().map(page).collect())
}

/// Compresses the pieces of consecutive values, in order.
pub(crate) fn pack_values(pieces: &[Piece]) -> Vec<Page> {
    let key = |place: usize| {
        let Piece { offset, passage, .. } = pieces[place];
        let earlier = place - pieces.partition_point(|piece| (piece.offset, piece.passage) < (offset, passage));
        let mut key = offset.passage_key(passage);
        // A passage's first piece has the passage's own key, so that finding it does not reach into the page before.
        if earlier > 0 {
            key.extend((earlier as u32).to_be_bytes());
        }
        key
    };
    let page = |(bytes, held): (Vec<u8>, Range<usize>)| Page {
        bytes,
        first_key: key(held.start),
        last_key: key(held.end - 1),
        summary: (),
    };
    page::pack(pieces).into_iter().map(page).collect()
}

pub(crate) struct StretchBuilder<S> {
    offsets: Option<Range<Offset>>,
    keys: TreeBuilder<S>,
    values: TreeBuilder,
}

impl<S: Summary> StretchBuilder<S> {
    /// Only the values' own pages are sealed under `for_values`.
    pub fn new(for_keys: &SealingKey, for_values: &SealingKey) -> Self {
        Self {
            offsets: None,
            keys: TreeBuilder::new(for_keys, for_keys),
            values: TreeBuilder::new(for_values, for_keys),
        }
    }

    pub fn push(&mut self, entries: PackedEntries<S>, sink: &mut dyn BlockSink) -> Result<()> {
        if let Some(added) = entries.offsets {
            self.offsets.get_or_insert(added.clone()).end = added.end;
        }
        entries.keys.into_iter().try_for_each(|page| self.keys.push(page, sink))?;
        entries.values.into_iter().try_for_each(|page| self.values.push(page, sink))
    }

    pub fn finish(self, sink: &mut dyn BlockSink) -> Result<Stretch<S>> {
        let ((keys, summary), (values, ())) = (self.keys.finish(sink)?, self.values.finish(sink)?);
        Ok(Stretch { offsets: self.offsets.unwrap_or_default(), summary, keys, values })
    }
}
