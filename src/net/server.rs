//! A node's answers. Anyone may read, and only members may store or be listed.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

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
use super::wire::{Directory, Listening, Reach, Request, Response, WATCH_TIME};
use crate::address::Address;
use crate::block::{Block, BlockId, ProvenSlice, Slice};
use crate::codec;
use crate::error::{Error, Result};
use crate::root::{Edition, PublicKey, Root};
use crate::store::{Shelf, Shelved, Store};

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
    sampled: Mutex<BTreeMap<BlockId, PublicKey>>,
}

impl Server {
    pub fn new(store: Arc<Store>, traffic: Arc<Traffic>, greeter: Greeter) -> Self {
        Self {
            store,
            shelf: Arc::default(),
            traffic,
            services: RwLock::default(),
            greeter: RwLock::new(greeter),
            epoch: (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(), Instant::now()),
            callbacks: Semaphore::new(MAX_CALLBACKS),
            failed_callbacks: Mutex::new(LruCache::new(REMEMBERED_FAILURES)),
            new_roots: broadcast::Sender::new(64),
            peers_answers: Allowances::new(ANSWER_BYTES_PER_PEER),
            all_answers: Allowances::new(ANSWER_BYTES),
            bulk_answers: Semaphore::new(BULK_ANSWERS),
            reads: AtomicU64::new(0),
            sampled: Mutex::default(),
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

    /// Some blocks that were read since the last call, with their indexes.
    pub(super) fn take_sampled(&self) -> BTreeMap<BlockId, PublicKey> {
        std::mem::take(&mut self.sampled.lock())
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
        tokio::task::spawn_blocking(move || work(&store)).await.unwrap_or(Err(Error::NoNode))
    }

    /// For the reads that anyone may ask for. Only one that finds a damaged block waits for the writers.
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

    /// A new edition may lie on new members, so its root always comes with them.
    fn root_response(&self, publisher: PublicKey, root: Option<Bytes>, asker: NodeId, with_members: bool) -> Response {
        let members = (with_members || root.is_some()).then(|| directory(&self.greeter(), asker, true)).flatten();
        Response::Root { members, root, runs: self.shelf.runs_of(publisher) }
    }

    /// The newest root that is stored or provided, if it is newer than `held`.
    async fn root(&self, publisher: PublicKey, held: Edition) -> Result<Option<Bytes>> {
        let shelved = self.shelf.get(publisher).filter(|shelved| shelved.root.edition() > held);
        // Of two roots of one edition the stored one is given, since a publisher looks here for forks.
        let floor = shelved.as_ref().map_or(held, |shelved| Edition(shelved.root.edition().0 - 1));
        let stored = self.read_store(move |store| store.root(publisher, floor)).await?;
        Ok(stored.or_else(|| Some(shelved?.root.bytes().clone())))
    }

    async fn wait_for_root(&self, publisher: PublicKey, held: Edition) -> Result<Bytes> {
        let mut changes = self.new_roots.subscribe();
        loop {
            if let Some(root) = self.root(publisher, held).await? {
                return Ok(root);
            }
            // A watcher that has missed some changes looks again too.
            while changes.recv().await.is_ok_and(|changed| changed != publisher) {}
        }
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

    async fn prove(&self, slices: Vec<Slice>, is_search: bool) -> Result<Vec<Option<ProvenSlice>>> {
        let shelf = self.shelf.clone();
        let prove = move |store: &Store, slice: &Slice| {
            Ok(block_in(&shelf, store, slice.block())?.map(|(block, owner)| (slice.prove(&block), block.id(), owner)))
        };
        let proven: Vec<_> =
            self.read_store(move |store| slices.iter().map(|slice| prove(store, slice)).collect()).await?;
        for &(_, id, owner) in proven.iter().flatten().filter(|_| is_search) {
            if self.reads.fetch_add(1, Ordering::Relaxed) % READS_PER_SAMPLE == READS_PER_SAMPLE - 1 {
                let mut sampled = self.sampled.lock();
                let has_room = sampled.len() < MAX_SAMPLES;
                sampled.extend(has_room.then_some((id, owner)));
            }
        }
        Ok(proven.into_iter().map(|proven| Some(proven?.0)).collect())
    }

    /// Gives `None` for a request that breaks the protocol.
    async fn respond(&self, from: NodeId, seen_at: &Address, request: Request) -> Option<Result<Response>> {
        let (greeter, now, is_search) = (self.greeter(), self.now(), request.purpose() == Purpose::Search);
        if request.proof().is_some_and(|proof| !greeter.secret.admits(from, proof)) {
            return Some(Ok(Response::NotAMember));
        }
        let stores = greeter.listening.as_ref()?.stores;
        Some(match request {
            Request::Hello { listening, known, .. } => {
                let listed = match listening {
                    Some(listening) => self.call_back(&greeter, from, seen_at, listening).await,
                    None => false,
                };
                let differs = known.is_some_and(|known| known != greeter.peers.roster.digest(greeter.own_id()));
                Ok(Response::Hello { proof: greeter.proof(), members: directory(&greeter, from, differs)?, listed })
            }
            Request::Root { publisher, held, with_members } => {
                self.root(publisher, held).await.map(|root| self.root_response(publisher, root, from, with_members))
            }
            Request::Watch { publisher, held } => timeout(WATCH_TIME, self.wait_for_root(publisher, held))
                .await
                .ok()
                .transpose()
                .map(|root| self.root_response(publisher, root, from, false)),
            Request::Service(topic, question) => {
                Ok(Response::Service(self.ask_service(topic, seen_at, question).await))
            }
            Request::Edition(publisher) => {
                self.read_store(move |store| store.edition(publisher)).await.map(Response::Edition)
            }
            Request::Slices(slices) => self.prove(slices, is_search).await.map(Response::Slices),
            Request::Holds(ids) => self.read_store(move |store| store.holds(&ids)).await.map(Response::Held),
            Request::Room => self.read_store(Store::usage).await.map(|usage| Response::Room(usage.room_blocks)),
            Request::Claim { .. } | Request::PutBlocks { .. } | Request::PutRoot { .. } if !stores => {
                Ok(Response::Failed)
            }
            Request::Claim { owner, ids, .. } => {
                self.with_store(move |store| store.claim(owner, &ids, now)).await.map(Response::Held)
            }
            Request::PutBlocks { owner, blocks, .. } => {
                let blocks: Vec<_> = blocks.into_iter().map(Block::new).collect::<Option<_>>()?;
                self.with_store(move |store| store.put_blocks(owner, &blocks, now)).await.map(Response::Held)
            }
            Request::PutRoot { root, .. } => match Root::verify(root) {
                Ok(root) => self.put_root(root).await.map(|held| Response::Held(vec![held])),
                Err(Error::NewerFormat { .. }) => Ok(Response::Held(vec![false])),
                Err(_) => return None,
            },
        })
    }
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
