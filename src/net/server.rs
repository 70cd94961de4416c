//! A node's answers. Anyone may read, and only members may store or be listed.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, broadcast, oneshot};
use tokio::time::{Instant, timeout};

use super::allowance::Allowances;
use super::membership::Greeter;
use super::service::{Service, Topic};
use super::traffic::{Purpose, Traffic};
use super::transport::{Handler, NodeId};
use super::warrant::{Warrant, lists_all};
use super::wire::{Directory, Listening, MAX_WATCHED_ROOTS, NewerRoot, Reach, Request, Response, WATCH_TIME};
use crate::address::Address;
use crate::block::{Block, BlockId, ProvenSlice, Slice};
use crate::codec;
use crate::error::{Error, Result};
use crate::root::{PublicKey, Rank, Root};
use crate::store::{Deposit, Shelf, Shelved, Store, UploadKind, blocking};

/// Newcomers that are being greeted back at once. Further ones are found by a later greeting.
const MAX_CALLBACKS: usize = 64;
/// The newcomer waits for this within its own, longer time-out.
const CALLBACK_TIMEOUT: Duration = Duration::from_millis(3500);
/// An address that could not be dialled is not tried again for this long.
const CALLBACK_PAUSE: Duration = Duration::from_secs(60);
const REMEMBERED_FAILURES: NonZeroUsize = NonZeroUsize::new(256).expect("it is not zero");
/// The answers that may be in memory for one peer, and for all together. Further requests wait their turn.
const ANSWER_BYTES_PER_PEER: usize = 6 << 20;
const ANSWER_BYTES: usize = 48 << 20;
/// Answers of whole blocks that are being made or wait for the upload rate.
const BULK_ANSWERS: usize = 16;
/// Threads that read the store. Each keeps memory of its own, and under load tokio would start one for every client.
const READ_THREADS: usize = 4;
/// One slice in this many that are served has its group looked at, so popular blocks heal first.
const READS_PER_SAMPLE: u64 = 64;
const MAX_SAMPLES: usize = 16;
/// The blocks that members may flag for an audit between two ticks.
const MAX_FLAGGED: usize = 4096;

static READERS: LazyLock<rayon::ThreadPool> = LazyLock::new(|| {
    rayon::ThreadPoolBuilder::new()
        .num_threads(READ_THREADS)
        .panic_handler(drop)
        .build()
        .expect("threads can be started")
});

pub(crate) struct Server {
    pub store: Arc<Store>,
    pub shelf: Arc<Shelf>,
    pub traffic: Arc<Traffic>,
    services: RwLock<Vec<(Topic, Weak<dyn Service>)>>,
    /// It changes when a node joins or leaves a network.
    greeter: RwLock<Greeter>,
    /// The Unix time at an instant of the runtime's clock, which in a simulation is virtual.
    epoch: (Duration, Instant),
    callbacks: Semaphore,
    failed_callbacks: Mutex<LruCache<Address, Instant>>,
    /// Tells the watchers whose root has changed.
    new_roots: broadcast::Sender<PublicKey>,
    peers_answers: Allowances<NodeId>,
    all_answers: Allowances<()>,
    bulk_answers: Semaphore,
    reads: AtomicU64,
    /// Blocks whose groups are to be audited, with their indexes.
    flagged: Mutex<BTreeMap<BlockId, PublicKey>>,
    /// By peer and session. Dropping one ends its watch.
    watches: Mutex<HashMap<(NodeId, u64), oneshot::Sender<()>>>,
}

impl Server {
    pub fn new(store: Arc<Store>, traffic: Arc<Traffic>, greeter: Greeter) -> Self {
        Self {
            store,
            shelf: Arc::default(),
            traffic,
            services: RwLock::default(),
            greeter: RwLock::new(greeter),
            // In whole seconds, so that a simulation repeats exactly.
            epoch: (Duration::from_secs(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()), Instant::now()),
            callbacks: Semaphore::new(MAX_CALLBACKS),
            failed_callbacks: Mutex::new(LruCache::new(REMEMBERED_FAILURES)),
            new_roots: broadcast::Sender::new(64),
            peers_answers: Allowances::new(ANSWER_BYTES_PER_PEER),
            all_answers: Allowances::new(ANSWER_BYTES),
            bulk_answers: Semaphore::new(BULK_ANSWERS),
            reads: AtomicU64::new(0),
            flagged: Mutex::default(),
            watches: Mutex::default(),
        }
    }

    pub fn greeter(&self) -> Greeter {
        self.greeter.read().clone()
    }

    pub fn change_greeter(&self, change: impl FnOnce(&mut Greeter)) {
        change(&mut self.greeter.write());
    }

    /// Passes a topic's questions to a service, for as long as that lives.
    pub fn offer(&self, topic: Topic, service: Weak<dyn Service>) {
        self.services.write().push((topic, service));
    }

    /// Provides these editions from now on, and no others.
    pub fn provide(&self, editions: BTreeMap<PublicKey, Arc<Shelved>>) {
        let publishers: Vec<_> = editions.keys().copied().collect();
        self.shelf.replace(editions);
        publishers.into_iter().for_each(|publisher| _ = self.new_roots.send(publisher));
    }

    /// In Unix seconds.
    pub fn now(&self) -> u64 {
        self.epoch.0.as_secs() + self.epoch.1.elapsed().as_secs()
    }

    /// The blocks that were flagged for an audit since the last call, with their indexes.
    pub(super) fn take_flagged(&self) -> BTreeMap<BlockId, PublicKey> {
        std::mem::take(&mut self.flagged.lock())
    }

    fn flag(&self, owner: PublicKey, ids: &[BlockId], most: usize) {
        let mut flagged = self.flagged.lock();
        let room = most.saturating_sub(flagged.len());
        flagged.extend(ids.iter().take(room).map(|&id| (id, owner)));
    }

    /// Tells of each index whose root may have changed.
    pub(super) fn new_roots(&self) -> broadcast::Receiver<PublicKey> {
        self.new_roots.subscribe()
    }

    /// Runs work on the store, off the network's threads if it may block.
    pub async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.store.may_block() {
            return work(&self.store);
        }
        let store = self.store.clone();
        blocking(move || work(&store)).await
    }

    /// For the reads that anyone may ask for. They never wait for the writers.
    async fn read_store<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.store.may_block() {
            return read(&self.store);
        }
        let (store, (sender, outcome)) = (self.store.clone(), oneshot::channel());
        READERS.spawn_fifo(move || _ = sender.send(read(&store)));
        outcome.await.unwrap_or(Err(Error::NoNode))
    }

    pub(super) async fn put_root(&self, root: Root) -> Result<bool> {
        let (publisher, now) = (root.publisher(), self.now());
        self.with_store(move |store| store.put_root(&root, now)).await.inspect(|_| _ = self.new_roots.send(publisher))
    }

    /// A node is listed only once a stranger could reach it, and it has answered, at the address that it claims.
    async fn call_back(&self, greeter: &Greeter, from: NodeId, seen_at: &Address, listening: Listening) -> bool {
        let address = match listening.reach {
            Reach::Port(port) => seen_at.with_port(port),
            Reach::Advertised(address) => address,
        };
        let known = greeter
            .peers
            .roster
            .member(from)
            .filter(|known| known.proven && (known.address == address || known.was_just_heard()));
        if known.as_ref().is_some_and(|known| {
            known.is_trusted() && (known.stores, known.indexes) == (listening.stores, listening.indexes)
        }) {
            return true;
        }
        let has_just_failed =
            self.failed_callbacks.lock().get(&address).is_some_and(|time| time.elapsed() < CALLBACK_PAUSE);
        let Some(_turn) = self.callbacks.try_acquire().ok().filter(|_| !has_just_failed) else { return false };
        let reach = async {
            (known.is_some() || greeter.peers.transport.is_open_to_strangers(&address).await)
                && greeter.greet_back(&address).await == Some(from)
        };
        let is_listed = timeout(CALLBACK_TIMEOUT, reach).await.unwrap_or(false);
        if !is_listed {
            self.failed_callbacks.lock().put(address, Instant::now());
        }
        is_listed
    }

    /// The newest root that is stored or provided, if it ranks above `held`.
    async fn newer_root(&self, publisher: PublicKey, held: Rank) -> Result<Option<NewerRoot>> {
        let shelf = self.shelf.clone();
        self.read_store(move |store| newer_root_in(&shelf, store, publisher, held)).await
    }

    /// Waits until any of these indexes has a newer root.
    async fn wait_for_roots(&self, held: Vec<(PublicKey, Rank)>) -> Result<Vec<NewerRoot>> {
        let mut changes = self.new_roots.subscribe();
        let mut suspects = held.clone();
        loop {
            let shelf = self.shelf.clone();
            let look = move |store: &Store| {
                let newer = |(publisher, held)| newer_root_in(&shelf, store, publisher, held).transpose();
                suspects.into_iter().filter_map(newer).take(MAX_WATCHED_ROOTS).collect()
            };
            let roots: Vec<_> = self.read_store(look).await?;
            if !roots.is_empty() {
                return Ok(roots);
            }
            suspects = Vec::new();
            while suspects.is_empty() {
                // A watch that has missed some changes looks at all its indexes again.
                let changed = changes.recv().await.ok();
                suspects.extend(held.iter().filter(|(publisher, _)| changed.is_none_or(|it| it == *publisher)));
            }
        }
    }

    async fn watch(&self, from: NodeId, session: u64, held: Vec<(PublicKey, Rank)>) -> Result<Response> {
        let (ender, replaced) = oneshot::channel();
        {
            let mut watches = self.watches.lock();
            if watches.len() == watches.capacity() {
                watches.retain(|_, ender| !ender.is_closed());
            }
            watches.insert((from, session), ender);
        }
        let roots = tokio::select! {
            biased;
            roots = self.wait_for_roots(held) => roots?,
            _ = timeout(WATCH_TIME, replaced) => Vec::new(),
        };
        // A new edition may lie on new members, so its root always comes with them.
        let members = if roots.is_empty() { None } else { directory(&self.greeter(), from, true) };
        Ok(Response::Watched { roots, members })
    }

    /// What a put or a claim of these blocks is for. `None` if the warrant does not cover them.
    async fn deposit_for(&self, from: NodeId, warrant: Warrant, ids: Vec<BlockId>) -> Result<Option<Deposit>> {
        let now = self.now();
        match warrant {
            Warrant::Granted(grant) => Ok(grant.is_for(from).then_some(Deposit {
                owner: grant.owner,
                root: grant.root,
                kind: grant.kind,
                now,
            })),
            Warrant::Listed { owner, evidence } => {
                let check = move |store: &Store| {
                    let root = store.root(owner)?.filter(|root| lists_all(root, &evidence, &ids));
                    Ok(root.map(|root| Deposit { owner, root: Some(root.rank()), kind: UploadKind::Bulk, now }))
                };
                self.read_store(check).await
            }
        }
    }

    async fn claim(&self, from: NodeId, warrant: Warrant, ids: Vec<BlockId>) -> Result<Response> {
        let Some(deposit) = self.deposit_for(from, warrant, ids.clone()).await? else { return Ok(Response::Unlisted) };
        self.with_store(move |store| store.claim(deposit, &ids)).await.map(Response::Held)
    }

    async fn put_blocks(&self, from: NodeId, warrant: Warrant, blocks: Vec<Block>) -> Result<Response> {
        let ids = blocks.iter().map(Block::id).collect();
        let Some(deposit) = self.deposit_for(from, warrant, ids).await? else { return Ok(Response::Unlisted) };
        self.with_store(move |store| store.put_blocks(deposit, &blocks)).await.map(Response::Held)
    }

    /// A block that is stored or provided, within the upload rate.
    pub async fn give_block(&self, id: BlockId) -> Result<Option<Block>> {
        let (_turn, shelf) = (self.bulk_answers.acquire().await, self.shelf.clone());
        let block = self.read_store(move |store| block_in(&shelf, store, id)).await?.map(|(block, _)| block);
        self.traffic.send(Purpose::Bulk, block.as_ref().map_or(0, |block| block.bytes().len())).await;
        Ok(block)
    }

    async fn ask_service(&self, topic: Topic, seen_at: &Address, question: Bytes) -> Option<Bytes> {
        let service = self.services.read().iter().find(|(own, _)| *own == topic)?.1.upgrade()?;
        service.answer(seen_at, question).await.map(Bytes::from)
    }

    async fn slices(&self, slices: Vec<Slice>, is_search: bool) -> Result<Vec<Option<ProvenSlice>>> {
        let shelf = self.shelf.clone();
        let prove = move |store: &Store, slice: &Slice| {
            Ok(block_in(&shelf, store, slice.block())?.map(|(block, owner)| (slice.prove(&block), block.id(), owner)))
        };
        let proven: Vec<_> =
            self.read_store(move |store| slices.iter().map(|slice| prove(store, slice)).collect()).await?;
        for &(_, id, owner) in proven.iter().flatten().filter(|_| is_search) {
            if self.reads.fetch_add(1, Ordering::Relaxed) % READS_PER_SAMPLE == READS_PER_SAMPLE - 1 {
                self.flag(owner, &[id], MAX_SAMPLES);
            }
        }
        Ok(proven.into_iter().map(|proven| Some(proven?.0)).collect())
    }

    /// Gives `None` for a request that breaks the protocol.
    async fn respond(&self, from: NodeId, seen_at: &Address, request: Request) -> Option<Result<Response>> {
        let greeter = self.greeter();
        let is_search = request.purpose() == Purpose::Search;
        if request.proof().is_some_and(|proof| !greeter.secret.admits(from, proof)) {
            return Some(Ok(Response::NotAMember));
        }
        if request.needs_store() && !greeter.listening.as_ref()?.stores {
            return Some(Ok(Response::Failed));
        }
        Some(match request {
            Request::Hello { listening, known, .. } => {
                let listed = match listening {
                    Some(listening) => self.call_back(&greeter, from, seen_at, listening).await,
                    None => false,
                };
                let differs = known.is_some_and(|known| known != greeter.peers.roster.digest(greeter.own_id()));
                Ok(Response::Hello { proof: greeter.proof(), members: directory(&greeter, from, differs)?, listed })
            }
            Request::Root { publisher, held, with_members } => self.newer_root(publisher, held).await.map(|newer| {
                // A new edition may lie on new members, so its root always comes with them.
                let members = (with_members || newer.is_some()).then(|| directory(&greeter, from, true)).flatten();
                Response::Root { root: newer.map(|newer| newer.root), members, runs: self.shelf.runs_of(publisher) }
            }),
            Request::Watch { session, held } => self.watch(from, session, held).await,
            Request::Service(topic, question) => {
                Ok(Response::Service(self.ask_service(topic, seen_at, question).await))
            }
            Request::StoredRoot { publisher, held } => {
                let look = move |store: &Store| {
                    let root = store.root_above(publisher, held)?;
                    let rank = root.as_ref().map_or_else(|| store.rank(publisher), |root| Ok(root.rank()))?;
                    Ok(Response::StoredRoot { rank, root: root.map(|root| root.bytes().clone()) })
                };
                self.read_store(look).await
            }
            Request::Slices(slices) => self.slices(slices, is_search).await.map(Response::Slices),
            Request::Prove(slices) => {
                let prove = |store: &Store, slice: &Slice| Ok(store.block(slice.block())?.map(|it| slice.prove(&it.0)));
                let proven = self.read_store(move |store| slices.iter().map(|slice| prove(store, slice)).collect());
                proven.await.map(Response::Slices)
            }
            Request::Holds(ids) => self.read_store(move |store| store.holds(&ids)).await.map(Response::Held),
            Request::Room { owner, kind } => {
                let look = move |store: &Store| {
                    let may_grow = !store.unswept().is_empty();
                    let is_evicted = store.is_evicted(owner)?;
                    Ok(Response::Room { blocks: store.room_for(owner, kind)?, may_grow, is_evicted })
                };
                self.read_store(look).await
            }
            Request::Claim { warrant, ids, .. } => self.claim(from, warrant, ids).await,
            Request::PutBlocks { warrant, blocks, .. } => {
                let blocks = blocks.into_iter().map(Block::new).collect::<Option<_>>()?;
                self.put_blocks(from, warrant, blocks).await
            }
            Request::Release { grant, .. } if !grant.is_for(from) => Ok(Response::Unlisted),
            Request::Release { grant, ids, .. } => self
                .with_store(move |store| store.release(grant.owner, &ids))
                .await
                .map(|()| Response::Held(Vec::new())),
            Request::Flag { owner, ids, .. } => self.read_store(move |store| store.rank(owner)).await.map(|rank| {
                if rank != Rank::default() {
                    self.flag(owner, &ids, MAX_FLAGGED);
                }
                Response::Held(Vec::new())
            }),
            Request::PutRoot { root, .. } => match Root::verify(root) {
                Ok(root) => self.put_root(root).await.map(|held| Response::Held(vec![held])),
                Err(Error::NewerFormat { .. }) => Ok(Response::Held(vec![false])),
                Err(_) => return None,
            },
        })
    }
}

fn newer_root_in(shelf: &Shelf, store: &Store, publisher: PublicKey, held: Rank) -> Result<Option<NewerRoot>> {
    let shelved = shelf.get(publisher).map(|shelved| shelved.root.clone()).filter(|root| root.rank() > held);
    let stored = store.root_above(publisher, shelved.as_ref().map_or(held, Root::rank))?;
    let newer = |root: Root| NewerRoot { publisher, root: root.bytes().clone(), runs: shelf.runs_of(publisher) };
    Ok(stored.or(shelved).map(newer))
}

fn block_in(shelf: &Shelf, store: &Store, id: BlockId) -> Result<Option<(Block, PublicKey)>> {
    shelf.block(id).map_or_else(|| store.block(id), |found| Ok(Some(found)))
}

fn directory(greeter: &Greeter, asker: NodeId, with_others: bool) -> Option<Directory> {
    Some(Directory {
        own: greeter.listening.clone()?,
        others: if with_others { greeter.peers.roster.contacts_for(asker) } else { Vec::new() },
    })
}

/// An answer that holds its share of the memory for answers until it has been sent.
struct Outgoing<P>(Vec<u8>, P);

impl<P> AsRef<[u8]> for Outgoing<P> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[async_trait]
impl Handler for Server {
    async fn handle(&self, from: NodeId, seen_at: Address, message: Bytes) -> Option<Bytes> {
        let request = codec::decode(&message, "a request").ok().filter(Request::is_within_limits);
        let request = request.or_else(|| {
            tracing::info!("cutting off {seen_at} for a malformed, oversized or slow request");
            None
        })?;
        let (purpose, expected) = (request.purpose(), request.answer_bytes());
        self.traffic.receive(purpose, message.len()).await;
        // Whole blocks may wait long for the upload rate, so they must not take the memory that searches need.
        let shared = if purpose == Purpose::Search { expected } else { 0 };
        let permits = (self.peers_answers.take(from, expected).await, self.all_answers.take((), shared).await);
        let _bulk_turn =
            if purpose != Purpose::Search && expected > 0 { self.bulk_answers.acquire().await.ok() } else { None };
        let response = self.respond(from, &seen_at, request).await?;
        let response =
            codec::encode(&response.inspect_err(|error| tracing::error!("{error}")).unwrap_or(Response::Failed));
        self.traffic.send(purpose, response.len()).await;
        Some(Bytes::from_owner(Outgoing(response, permits)))
    }
}
