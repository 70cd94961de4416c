//! A log on its own: appends, and the merges that pack many small appends into full blocks.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Key, LogReader, MAX_PIECE_BYTES, Offset, PackedEntries, Piece, Stretch, StretchBuilder, StretchReader, pack_values,
};
use crate::block::{BlockId, BlockSink, BlockSource, SealingKey};
use crate::error::Result;
use crate::tree::PageRef;

/// A reader consults every stretch, and a search every run, so each costs bytes.
const MAX_STRETCHES: usize = 8;
/// Entries are compressed in batches of about this size.
const BATCH_BYTES: usize = 256 << 10;

/// Of stretches with these sizes, oldest first, the place from which the rest should become one.
///
/// It is the oldest that the later ones outweigh, so that what is rewritten at least doubles.
pub(crate) fn first_to_merge(sizes: &[u64]) -> Option<usize> {
    let is_outweighed = |&first: &usize| sizes[first] <= sizes[first + 1..].iter().sum();
    (sizes.len() > MAX_STRETCHES).then(|| (0..sizes.len() - 2).find(is_outweighed).unwrap_or(sizes.len() - 2))
}

/// The top of a log: a few KiB, from which all its blocks are found and verified. Keep it as secret as the keys.
///
/// ```
#[doc = include_str!("../../examples/log.rs")]
/// ```
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Log<K: Key> {
    stretches: Vec<Stretch<K::Summary>>,
}

impl<K: Key> Default for Log<K> {
    fn default() -> Self {
        Self { stretches: Vec::new() }
    }
}

impl<K: Key> Log<K> {
    /// The offset that the next entry will get.
    pub fn next_offset(&self) -> Offset {
        self.stretches.last().map_or(Offset(0), |last| last.offsets.end)
    }

    /// Appends entries, and gives their offsets. It reads the log's blocks from `source`, and puts new ones in `sink`.
    ///
    /// Keys and summaries are sealed under `for_keys`, and values under `for_values`. On an error the log is unchanged.
    pub async fn append<V: Into<Vec<u8>>>(
        &mut self,
        entries: impl IntoIterator<Item = (K, V)>,
        for_keys: &SealingKey,
        for_values: &SealingKey,
        source: &dyn BlockSource,
        sink: &mut dyn BlockSink,
    ) -> Result<Range<Offset>> {
        let (start, mut entries) = (self.next_offset(), entries.into_iter().peekable());
        if entries.peek().is_none() {
            return Ok(start..start);
        }
        let sizes = self.stretches.iter().map(|stretch| stretch.offsets.end.0.saturating_sub(stretch.offsets.start.0));
        let kept = first_to_merge(&sizes.chain([entries.size_hint().0 as u64]).collect::<Vec<_>>())
            .unwrap_or(self.stretches.len());

        let mut writer = Writer {
            builder: StretchBuilder::new(for_keys, for_values),
            keys: Vec::new(),
            values: Vec::new(),
            bytes: 0,
            sink,
        };
        for stretch in &self.stretches[kept..] {
            StretchReader::new(stretch, for_keys)?
                .visit_entries(for_values, source, |offset, key, value| writer.push(offset, key, value))
                .await?;
        }
        entries.zip(start.0..).try_for_each(|((key, value), offset)| writer.push(Offset(offset), key, value.into()))?;
        writer.flush()?;
        self.stretches.splice(kept.., [writer.builder.finish(writer.sink)?]);
        Ok(start..self.next_offset())
    }

    /// Opens the log as it now stands. Without `for_values`, only keys can be read.
    pub fn reader(
        &self,
        for_keys: &SealingKey,
        for_values: Option<&SealingKey>,
        source: Arc<dyn BlockSource>,
    ) -> Result<LogReader<K>> {
        let stretches = self
            .stretches
            .iter()
            .map(|stretch| StretchReader::new(stretch, for_keys).map(Arc::new))
            .collect::<Result<_>>()?;
        Ok(LogReader { stretches, for_values: for_values.cloned(), source, is_hidden: Box::new(|_| false) })
    }

    /// The blocks that the log now needs. Any others that its appends wrote may be dropped.
    pub async fn blocks(&self, for_keys: &SealingKey, source: &dyn BlockSource) -> Result<HashSet<BlockId>> {
        let mut blocks = HashSet::new();
        for stretch in &self.stretches {
            let reader = StretchReader::<K>::new(stretch, for_keys)?;
            for (tree, depth) in [&reader.keys, &reader.values]
                .into_iter()
                .flat_map(|tree| (0..=tree.height()).map(move |depth| (tree, depth)))
            {
                blocks.extend(tree.level(depth, source).await?.iter().flat_map(PageRef::blocks));
            }
        }
        Ok(blocks)
    }
}

/// Gathers entries into batches for a stretch.
struct Writer<'a, K: Key> {
    builder: StretchBuilder<K::Summary>,
    keys: Vec<(Offset, K)>,
    values: Vec<Vec<u8>>,
    bytes: usize,
    sink: &'a mut dyn BlockSink,
}

impl<K: Key> Writer<'_, K> {
    fn push(&mut self, offset: Offset, key: K, value: Vec<u8>) -> Result<()> {
        self.bytes += size_of::<(Offset, K)>() + value.len();
        self.keys.push((offset, key));
        self.values.push(value);
        if self.bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let (keys, values) = (std::mem::take(&mut self.keys), std::mem::take(&mut self.values));
        self.bytes = 0;
        let pieces = keys.iter().zip(&values).flat_map(|(&(offset, _), value)| {
            value.chunks(MAX_PIECE_BYTES).map(move |bytes| Piece { offset, passage: 0, bytes })
        });
        self.builder.push(PackedEntries::new(&keys, pack_values(&pieces.collect::<Vec<_>>()))?, self.sink)
    }
}
