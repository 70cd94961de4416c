//! Descends a tree for many keys at once, a level a round, and reads the pages that it finds.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;

use super::node::{Extent, Node, PageRef};
use super::{MAX_HEIGHT, MAX_READ_BYTES, Tree};
use crate::block::{BlockId, BlockSource, SealingKey, Slice};
use crate::error::{Error, Result, ensure};

/// Decoded nodes kept for each tree. They cover 4 GiB of leaves in about 30 MiB.
const CACHED_NODES: NonZeroUsize = NonZeroUsize::new(256).expect("it is not zero");
/// One descent may decode this many nodes of a level, and the largest run has about 20,000.
const MAX_LEVEL_NODES: usize = 1 << 17;
/// One descent may locate this many pages, which is 32 GiB of text.
const MAX_LOCATED_PAGES: usize = 1 << 24;

/// The keys from `start` up to, and without, `end`.
pub(crate) type KeyRange = Range<Vec<u8>>;

/// The places of the pages that may hold keys in `range`, among `count` pages with ascending separators.
fn covering<'a>(count: usize, separator: impl Fn(usize) -> &'a [u8], range: &KeyRange) -> Range<usize> {
    let first_where = |holds: &dyn Fn(&[u8]) -> bool| {
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            if holds(separator(middle)) { high = middle } else { low = middle + 1 }
        }
        low
    };
    let start = first_where(&|separator| separator > &range.start[..]).saturating_sub(1);
    start..first_where(&|separator| separator >= &range.end[..]).max(start)
}

/// Leaf pages that a descent located, in key order.
#[derive(Default)]
pub(crate) struct Pages(pub Vec<PageRef>);

impl Pages {
    /// The pages that may hold keys in `range`, which must be within one that was asked for.
    pub fn covering(&self, range: &KeyRange) -> &[PageRef] {
        &self.0[self.places(range)]
    }

    /// The places of the pages that [`Self::covering`] gives.
    pub fn places(&self, range: &KeyRange) -> Range<usize> {
        covering(self.0.len(), |place| self.0[place].separator(), range)
    }
}

/// One level of a tree's nodes.
#[derive(Clone, Debug)]
pub struct LevelShape {
    /// For each node, how many blocks its children lie in.
    pub fan_outs: Vec<usize>,
}

pub(crate) struct TreeReader {
    height: u8,
    top: Arc<Node>,
    node_key: SealingKey,
    nodes: Mutex<LruCache<(BlockId, usize, usize), Arc<Node>>>,
}

impl TreeReader {
    pub fn new(tree: &Tree, node_key: &SealingKey) -> Result<Self> {
        Self::with_inline(tree, None, node_key)
    }

    /// With `leaves`, which [`Tree::inline_leaves`] gave, it reads no block.
    pub fn with_inline(tree: &Tree, leaves: Option<&Bytes>, node_key: &SealingKey) -> Result<Self> {
        ensure(tree.height <= MAX_HEIGHT && (leaves.is_none() || tree.height == 0), "a tree is too deep")?;
        let top = Node::decode(&tree.top)?;
        let top = Arc::new(match leaves {
            Some(leaves) => top.with_inline(leaves.clone())?,
            None => top,
        });
        let mut nodes = LruCache::unbounded();
        nodes.resize(CACHED_NODES);
        Ok(Self { height: tree.height, top, node_key: node_key.clone(), nodes: Mutex::new(nodes) })
    }

    /// How many levels of nodes lie between the top and the leaves.
    pub fn height(&self) -> u8 {
        self.height
    }

    /// Locates the leaf pages that may hold keys in any of the ranges.
    pub async fn find(&self, ranges: &[KeyRange], source: &dyn BlockSource) -> Result<Pages> {
        let choose = |nodes: &[Arc<Node>]| {
            let mut places = Vec::new();
            for range in ranges {
                let first = |node: usize| if nodes[node].len() == 0 { &[] } else { nodes[node].separator(0) };
                for node in covering(nodes.len(), first, range) {
                    let children = covering(nodes[node].len(), |child| nodes[node].separator(child), range);
                    places.extend(children.map(|child| (node, child)));
                }
                ensure(places.len() <= MAX_LOCATED_PAGES, "a key spans too many pages")?;
            }
            places.sort_unstable();
            places.dedup();
            Ok(places.into_iter().map(|(node, index)| PageRef { parent: nodes[node].clone(), index }).collect())
        };
        self.descend(self.height, choose, source).await.map(Pages)
    }

    /// Locates the leaf pages that `keep` accepts, and skips everything below a node that it refuses.
    pub async fn select(
        &self,
        keep: impl Fn(&PageRef) -> Result<bool>,
        source: &dyn BlockSource,
    ) -> Result<Vec<PageRef>> {
        self.descend(self.height, |nodes| children_where(nodes, &keep), source).await
    }

    /// All the pages that lie `depth` levels below the top's children. At the tree's height they are leaves.
    pub async fn level(&self, depth: u8, source: &dyn BlockSource) -> Result<Vec<PageRef>> {
        self.descend(depth.min(self.height), |nodes| children_where(nodes, &|_| Ok(true)), source).await
    }

    /// The fan-out of every node, from the top down.
    pub async fn shape(&self, source: &dyn BlockSource) -> Result<Vec<LevelShape>> {
        let mut levels = vec![LevelShape { fan_outs: vec![self.top.ids().len()] }];
        for depth in 0..self.height {
            let nodes = self.load_nodes(&self.level(depth, source).await?, source).await?;
            levels.push(LevelShape { fan_outs: nodes.iter().map(|node| node.ids().len()).collect() });
        }
        Ok(levels)
    }

    async fn descend(
        &self,
        levels: u8,
        choose: impl Fn(&[Arc<Node>]) -> Result<Vec<PageRef>>,
        source: &dyn BlockSource,
    ) -> Result<Vec<PageRef>> {
        let mut pages = choose(std::slice::from_ref(&self.top))?;
        for _ in 0..levels {
            pages = choose(&self.load_nodes(&pages, source).await?)?;
        }
        Ok(pages)
    }

    async fn load_nodes(&self, pages: &[PageRef], source: &dyn BlockSource) -> Result<Vec<Arc<Node>>> {
        ensure(pages.len() <= MAX_LEVEL_NODES, "a level has too many nodes")?;
        let identities = pages.iter().map(PageRef::identity).collect::<Result<Vec<_>>>()?;
        let cached: Vec<_> = identities.iter().map(|identity| self.nodes.lock().get(identity).cloned()).collect();
        let absent = pages.iter().zip(&cached).filter(|(_, node)| node.is_none()).map(|(page, _)| page.clone());
        let mut fetched = read_pages(&absent.collect::<Vec<_>>(), &self.node_key, source).await?.into_iter();
        let (mut nodes, mut memory) = (Vec::<Arc<Node>>::with_capacity(pages.len()), 0);
        for (identity, node) in identities.into_iter().zip(cached) {
            let decode = || {
                let node = Arc::new(Node::decode(&fetched.next().unwrap_or_default())?);
                source.reserve(node.memory())?;
                self.nodes.lock().put(identity, node.clone());
                Ok::<_, Error>(node)
            };
            let node = node.map_or_else(decode, Ok)?;
            // Otherwise a few nodes could be each other's children, and stand for billions.
            ensure(node.len() > 0 && nodes.last().is_none_or(|last| last.precedes(&node)), "nodes are out of order")?;
            memory += node.memory();
            ensure(memory <= MAX_READ_BYTES, "a level's nodes are too large")?;
            nodes.push(node);
        }
        Ok(nodes)
    }
}

fn children_where(nodes: &[Arc<Node>], keep: &impl Fn(&PageRef) -> Result<bool>) -> Result<Vec<PageRef>> {
    let mut kept = Vec::new();
    for page in nodes.iter().flat_map(|node| (0..node.len()).map(|index| PageRef { parent: node.clone(), index })) {
        if keep(&page)? {
            kept.push(page);
            ensure(kept.len() <= MAX_LOCATED_PAGES, "a level has too many pages")?;
        }
    }
    Ok(kept)
}

/// Fetches and decrypts pages, in one round.
pub(crate) async fn read_pages(pages: &[PageRef], key: &SealingKey, source: &dyn BlockSource) -> Result<Vec<Vec<u8>>> {
    if pages.is_empty() {
        return Ok(Vec::new());
    }
    let bytes = pages.iter().fold(0usize, |sum, page| sum.saturating_add(page.len()));
    if bytes > MAX_READ_BYTES {
        return Err(Error::over_limit("one read from the index", "256 MiB"));
    }
    source.reserve(bytes)?;
    let extents = pages.iter().flat_map(PageRef::extents).filter(|extent| extent.inline.is_none());
    let slices = Slice::coalesce(extents.map(|extent| Slice::covering(extent.block, extent.within_block)).collect());
    let answers = if slices.is_empty() { Vec::new() } else { source.read_all(&slices).await? };
    let fetched = |extent: &Extent| {
        let place = Slice::covering(extent.block, extent.within_block.clone()).place_in(&slices);
        let skip = extent.within_block.start - slices[place].range().start;
        &answers[place][skip..][..extent.within_block.len()]
    };
    let decrypt = |page: &PageRef| {
        let mut bytes = Vec::with_capacity(page.len());
        for extent in page.extents() {
            let filled = bytes.len();
            bytes.extend_from_slice(match extent.inline {
                Some(inline) => &inline[extent.within_block.clone()],
                None => fetched(&extent),
            });
            key.apply(extent.salt, extent.offset_in_batch, &mut bytes[filled..]);
        }
        bytes
    };
    Ok(pages.iter().map(decrypt).collect())
}
