//! Assisted search: a provider runs the query, and sends every slice that it touched.
//!
//! The reader takes those as it would any slices, with their proofs, and searches for itself. So a provider can only
//! leave slices out, which are then fetched in the usual way.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use super::prefetch::prefetch;
use crate::address::Address;
use crate::block::{BlockId, BlockSource, ProvenSlice, Slice};
use crate::codec;
use crate::index::Snapshot;
use crate::net::{MAX_ITEMS, MAX_SLICE_BYTES, Peers, Topic};
use crate::root::{Access, Link, PublicKey};
use crate::search::{NamedIndex, Query, search};
use crate::store::Shelved;

/// A provider finds this many hits at most. The text of more would not fit in its answer.
const MAX_HITS: usize = 200;
/// A question is padded to a multiple of this, so that its length says little.
const PADDING_BYTES: usize = 128;
/// The size of answer that a reader allows time for. One from a bare link is about half of it.
const USUAL_BYTES: usize = 256 << 10;

/// The search that a provider is asked to run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Errand {
    pub query: Query,
    pub limit: usize,
}

/// It is sealed, so a node without the link cannot read it, and someone without the link cannot ask.
#[derive(Serialize, Deserialize)]
pub(crate) struct Plea {
    pub publisher: PublicKey,
    sealed: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Wish {
    query: String,
    any_word: bool,
    limit: usize,
    with_text: bool,
    /// The reader holds what a subscription prefetches.
    has_layers: bool,
}

type Answer = Vec<(Slice, ProvenSlice)>;

/// The verified slices that a provider sent, in order.
pub(super) struct Gift(Vec<(Slice, Bytes)>);

impl Gift {
    fn verify(answer: Answer) -> Option<Self> {
        let mut slices: Vec<_> =
            answer.iter().map(|(slice, proven)| Some((*slice, slice.verify(proven)?))).collect::<Option<_>>()?;
        slices.sort_unstable_by_key(|(slice, _)| *slice);
        Some(Self(slices))
    }

    fn cut(&self, slice: &Slice) -> Option<Bytes> {
        let (wanted, first) = (slice.range(), self.0.partition_point(|(own, _)| own.block() < slice.block()));
        let mut same_block = self.0[first..].iter().take_while(|(own, _)| own.block() == slice.block());
        let (own, bytes) =
            same_block.find(|(own, _)| own.range().start <= wanted.start && wanted.end <= own.range().end)?;
        Some(bytes.slice(wanted.start - own.range().start..wanted.end - own.range().start))
    }
}

#[async_trait]
impl BlockSource for Gift {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        slices.iter().map(|slice| self.cut(slice)).collect()
    }
}

/// Requests for assistance that are under way. Their answers count towards the cost whether or not they are used.
pub(super) struct Pleading {
    pending: FuturesUnordered<JoinHandle<Option<Gift>>>,
    round: u32,
}

impl Pleading {
    pub fn start(
        peers: &Peers,
        link: &Link,
        addresses: Vec<Address>,
        Errand { query, limit }: &Errand,
        has_layers: bool,
    ) -> Self {
        let (with_text, round) = (link.access.text_key().is_some(), peers.meter.next_round());
        let mut wish = codec::encode(&Wish {
            query: query.text().to_owned(),
            any_word: query.is_any_word(),
            limit: *limit,
            with_text,
            has_layers,
        });
        wish.resize(wish.len().next_multiple_of(PADDING_BYTES), 0);
        let plea = link
            .access
            .index_key()
            .map(|key| Arc::new(Plea { publisher: link.publisher, sealed: key.seal_query(&wish, rand::random()) }));
        let ask = |address: Address| {
            let (peers, plea) = (peers.clone(), plea.clone());
            tokio::spawn(async move { Gift::verify(peers.call(&address, Topic::Assist, &*plea?, round).await.ok()?.1) })
        };
        Self { pending: addresses.into_iter().map(ask).collect(), round }
    }

    /// The first sound answer, unless all decline or are late.
    pub async fn gift(self, peers: &Peers) -> Option<Gift> {
        let round = if self.pending.is_empty() { 0 } else { self.round };
        let mut gifts = self.pending.filter_map(|outcome| std::future::ready(outcome.ok().flatten()));
        let gift = tokio::time::timeout(peers.patience(None, USUAL_BYTES), gifts.next()).await;
        peers.meter.reach(round);
        gift.ok().flatten()
    }
}

/// An edition that this node can search for others.
pub(crate) struct Assistable {
    pub shelved: Arc<Shelved>,
    pub access: Access,
    /// The blocks that subscribers hold.
    layers: OnceCell<HashSet<BlockId>>,
}

/// Notes what a search reads, and gives it no more than fits in one answer.
struct Recorder {
    shelved: Arc<Shelved>,
    held: HashSet<BlockId>,
    touched: Mutex<Vec<Slice>>,
}

#[async_trait]
impl BlockSource for Recorder {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let fits = {
            let mut touched = self.touched.lock();
            let all = Slice::coalesce(
                slices.iter().filter(|slice| !self.held.contains(&slice.block())).chain(&*touched).copied().collect(),
            );
            let fits =
                all.len() <= MAX_ITEMS && all.iter().map(|slice| slice.range().len()).sum::<usize>() <= MAX_SLICE_BYTES;
            if fits {
                *touched = all;
            }
            fits
        };
        if fits { self.shelved.packs.read(slices).await } else { vec![None; slices.len()] }
    }
}

impl Assistable {
    pub fn new(shelved: Arc<Shelved>, access: Access) -> Self {
        Self { shelved, access, layers: OnceCell::new() }
    }

    async fn layers(&self) -> HashSet<BlockId> {
        let find = async || {
            let prefetched = prefetch(&self.shelved.root, &self.access, self.shelved.packs.clone(), &|_, _| {}).await;
            prefetched.map(|(_, layers)| layers.0.into_keys().collect()).unwrap_or_default()
        };
        self.layers.get_or_init(find).await.clone()
    }

    /// Runs the search as the reader will, from a snapshot that has read nothing yet. It keeps a thread busy.
    pub async fn answer(&self, plea: &Plea) -> Option<Vec<u8>> {
        let wish: Wish = postcard::from_bytes(&self.access.index_key()?.open_query(&plea.sealed)?).ok()?;
        let query = Query::parse(&wish.query).ok().map(|query| if wish.any_word { query.any_word() } else { query })?;
        let held = if wish.has_layers { self.layers().await } else { HashSet::new() };
        let recorder = Arc::new(Recorder { shelved: self.shelved.clone(), held, touched: Mutex::default() });
        let access = if wish.with_text { self.access.clone() } else { self.access.without_text() };
        let snapshot = Snapshot::open(self.shelved.root.clone(), &access, recorder.clone()).await.ok()?;
        search(&[NamedIndex { name: String::new(), snapshot }], &query, wish.limit.clamp(1, MAX_HITS)).await;
        let prove = |slice: &Slice| Some((*slice, slice.prove(&self.shelved.packs.block(slice.block())?)));
        Some(codec::encode(&recorder.touched.lock().iter().filter_map(prove).collect::<Answer>()))
    }
}
