//! Reads one stretch of the log: keys by offset or by summary, and values by passage.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use super::page::OpenPage;
use super::writer::MAX_KEY_BYTES;
use super::{Filter, Key, Offset, Predicate, Stretch, Verdict};
use crate::block::{BlockSource, SealingKey};
use crate::codec::{self, zero_padded};
use crate::error::{Error, Result, ensure};
use crate::tree::{KeyRange, PageRef, Pages, TreeReader, read_pages};

/// What one call may inflate and copy. It is above the largest value, and far above any page of results.
const MAX_INFLATED_BYTES: usize = 512 << 20;

pub(crate) struct StretchReader<K: Key> {
    pub offsets: Range<Offset>,
    summary: K::Summary,
    pub keys: TreeReader,
    pub values: TreeReader,
    for_keys: SealingKey,
}

impl<K: Key> StretchReader<K> {
    pub fn new(stretch: &Stretch<K::Summary>, for_keys: &SealingKey) -> Result<Self> {
        let keys = TreeReader::new(&stretch.keys, for_keys)?;
        let values = TreeReader::new(&stretch.values, for_keys)?;
        Ok(Self::over(stretch, keys, values, for_keys))
    }

    /// For a stretch whose trees are open already.
    pub fn over(stretch: &Stretch<K::Summary>, keys: TreeReader, values: TreeReader, for_keys: &SealingKey) -> Self {
        Self {
            offsets: stretch.offsets.clone(),
            summary: stretch.summary.clone(),
            keys,
            values,
            for_keys: for_keys.clone(),
        }
    }

    /// The key at each offset, unless that is a gap.
    pub async fn keys_at(&self, offsets: &[Offset], source: &dyn BlockSource) -> Result<Vec<Option<K>>> {
        let ranges: Vec<_> = offsets.iter().map(|&offset| (offset, offset.key()..offset.plus(1).key())).collect();
        let keys = gather(&self.keys, &ranges, &self.for_keys, source).await?;
        keys.iter().map(|bytes| bytes.as_deref().map(decode_key).transpose()).collect()
    }

    /// For each entry, the bytes that share a page with these passages of its value.
    pub async fn passages(
        &self,
        wanted: &[(Offset, RangeInclusive<u32>)],
        for_values: &SealingKey,
        source: &dyn BlockSource,
    ) -> Result<Vec<Vec<u8>>> {
        let range = |(offset, passages): &(Offset, RangeInclusive<u32>)| {
            let end = passages.end().checked_add(1).map_or_else(|| offset.plus(1).key(), |end| offset.passage_key(end));
            (*offset, offset.passage_key(*passages.start())..end)
        };
        let values = gather(&self.values, &wanted.iter().map(range).collect::<Vec<_>>(), for_values, source).await?;
        Ok(values.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// The pages of keys that may pass a filter. Whole subtrees are skipped unread.
    ///
    /// A page comes with its offsets if those are known and all its keys pass.
    pub async fn key_pages<P: Predicate<K>>(
        &self,
        filter: &Filter<P>,
        source: &dyn BlockSource,
    ) -> Result<Vec<(PageRef, Option<Range<Offset>>)>> {
        if filter.judge::<K>(&self.offsets, &self.summary) == Verdict::None {
            return Ok(Vec::new());
        }
        let offset = |separator: &[u8]| Offset(u64::from_be_bytes(zero_padded(separator))).max(self.offsets.start);
        let offsets = |page: &PageRef| offset(page.separator())..page.next_separator().map_or(self.offsets.end, offset);
        let judge = |page: &PageRef| Ok::<_, Error>(filter.judge::<K>(&offsets(page), &page.summary()?));
        let pages = self.keys.select(|page| Ok(judge(page)? != Verdict::None), source).await?;
        let with_offsets = |page: PageRef| {
            let certain = (judge(&page)? == Verdict::All && page.next_separator().is_some()).then(|| offsets(&page));
            Ok((page, certain))
        };
        pages.into_iter().map(with_offsets).collect()
    }

    /// Reads pages of keys in one round, and shows each key to `visit`.
    pub async fn visit_keys(
        &self,
        pages: &[PageRef],
        source: &dyn BlockSource,
        mut visit: impl FnMut(Offset, K),
    ) -> Result<()> {
        for page in read_pages(pages, &self.for_keys, source).await? {
            for (offset, bytes) in OpenPage::new(&page)?.fragments() {
                visit(offset, decode_key(bytes)?);
            }
        }
        Ok(())
    }

    /// Shows `visit` every entry in order, with a bounded number of pages in memory.
    pub async fn visit_entries(
        &self,
        for_values: &SealingKey,
        source: &dyn BlockSource,
        mut visit: impl FnMut(Offset, K, Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        const PAGES_AT_ONCE: usize = 256;
        let value_pages = self.values.level(self.values.height(), source).await?;
        let (mut unread, mut fragments) = (value_pages.chunks(PAGES_AT_ONCE), VecDeque::<(Offset, Vec<u8>)>::new());
        for pages in self.keys.level(self.keys.height(), source).await?.chunks(PAGES_AT_ONCE) {
            let mut keys = Vec::new();
            self.visit_keys(pages, source, |offset, key| keys.push((offset, key))).await?;
            for (offset, key) in keys {
                let mut value = Vec::new();
                loop {
                    while let Some((_, bytes)) = fragments.pop_front_if(|(own, _)| *own == offset) {
                        value.extend(bytes);
                    }
                    let Some(pages) = fragments.is_empty().then(|| unread.next()).flatten() else { break };
                    for page in read_pages(pages, for_values, source).await? {
                        fragments.extend(OpenPage::new(&page)?.fragments().map(|(own, bytes)| (own, bytes.to_vec())));
                    }
                }
                visit(offset, key, value)?;
            }
        }
        ensure(fragments.is_empty(), "a value of the log has no key")
    }
}

fn decode_key<K: Key>(bytes: &[u8]) -> Result<K> {
    ensure(bytes.len() <= MAX_KEY_BYTES, "a key of the log is too large")?;
    codec::decode(bytes, "a key of the log")
}

/// For each offset, joins its fragments in the pages that cover a range. Each page is read and inflated once.
async fn gather(
    tree: &TreeReader,
    wanted: &[(Offset, KeyRange)],
    key: &SealingKey,
    source: &dyn BlockSource,
) -> Result<Vec<Option<Vec<u8>>>> {
    let ranges: Vec<_> = wanted.iter().map(|(_, range)| range.clone()).collect();
    let located: Pages = tree.find(&ranges, source).await?;
    let mut users = vec![Vec::new(); located.0.len()];
    for (user, range) in ranges.iter().enumerate() {
        located.places(range).for_each(|place| users[place].push(user));
    }
    let (mut gathered, mut inflated) = (vec![None; wanted.len()], 0);
    for (page, users) in read_pages(&located.0, key, source).await?.iter().zip(users) {
        let page = OpenPage::new(page)?;
        inflated += page.len();
        for user in users {
            let Some(fragment) = page.fragment(wanted[user].0) else { continue };
            inflated += fragment.len();
            check_inflated(inflated)?;
            gathered[user].get_or_insert_with(Vec::new).extend_from_slice(fragment);
        }
        check_inflated(inflated)?;
    }
    source.reserve(inflated).map(|()| gathered)
}

fn check_inflated(bytes: usize) -> Result<()> {
    if bytes > MAX_INFLATED_BYTES { Err(Error::over_limit("the text of one read", "512 MiB")) } else { Ok(()) }
}
