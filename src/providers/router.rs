//! A node's part in content routing: it advertises its shelf, passes announcements on, and may be an indexer.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{OptionFuture, join_all};
use lru::LruCache;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::advertisement::{Announcement, Provider, Question};
use super::indexer::{Indexer, IndexerUsage};
use super::lookup::{MAX_FOUND, MAX_INDEXERS, MAX_SOUGHT};
use super::signed::{Refusal, Signed};
use super::{Chain, IndexerPolicy, Table};
use crate::address::Address;
use crate::block::BlockId;
use crate::codec;
use crate::error::Result;
use crate::net::{Health, Member, NodeId, Peers, Server, Service, Topic, Transport};
use crate::root::MAX_ADDRESSES;
use crate::store::blocking;

/// How soon a new indexer is noticed.
const TICK: Duration = Duration::from_secs(1);
/// How often an indexer is told again what it was told before, and asked what it knows.
const REPEAT_INTERVAL: Duration = Duration::from_secs(600);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The members that are asked to pass on an announcement that an indexer did not get.
const RELAYS: usize = 2;
const REMEMBERED_RELAYS: NonZeroUsize = NonZeroUsize::new(1024).expect("it is not zero");

pub(crate) struct Router {
    server: Arc<Server>,
    transport: Arc<dyn Transport>,
    chain: Mutex<Chain>,
    /// This node as it was last advertised.
    own: Mutex<Option<Provider>>,
    announcement: watch::Sender<Option<Bytes>>,
    indexer: Option<Arc<Indexer>>,
    /// The number last passed on for each publisher.
    relayed: Mutex<LruCache<NodeId, u64>>,
}

impl Router {
    pub fn new(
        server: Arc<Server>,
        transport: Arc<dyn Transport>,
        chain: Chain,
        indexer: Option<(Table, IndexerPolicy)>,
    ) -> Result<Arc<Self>> {
        let indexer =
            indexer.map(|(table, policy)| Indexer::new(table, policy, server.clone())).transpose()?.map(Arc::new);
        let (own, announcement, relayed) =
            (Mutex::default(), watch::Sender::new(None), LruCache::new(REMEMBERED_RELAYS).into());
        let router = Arc::new(Self { server, transport, chain: chain.into(), own, announcement, indexer, relayed });
        router.server.offer(Topic::Routing, Arc::downgrade(&router) as _);
        Ok(router)
    }

    /// Brings the chain in line with the shelf, and with where this node is.
    pub fn advertise(&self, own: Provider) {
        let (runs, mut chain) =
            (self.server.shelf.editions().into_iter().flat_map(|shelved| shelved.runs.clone()), self.chain.lock());
        chain.update(&own, runs, self.server.now());
        let (addresses, proof) = (own.addresses.clone(), self.server.greeter().proof());
        let announcement =
            chain.head().map(|number| Signed::new(&chain.key, Announcement { number, addresses, proof }).bytes);
        self.announcement.send_if_modified(|held| std::mem::replace(held, announcement) != *held);
        *self.own.lock() = Some(own);
    }

    /// This node's newest announcement, and each one after it.
    pub fn announcements(&self) -> watch::Receiver<Option<Bytes>> {
        self.announcement.subscribe()
    }

    pub fn is_indexer(&self) -> bool {
        self.indexer.is_some()
    }

    pub async fn usage(&self) -> Result<Option<IndexerUsage>> {
        let indexer = self.indexer.clone();
        blocking(move || indexer.map(|indexer| indexer.usage()).transpose()).await
    }

    /// Up to `limit` providers of each block: this node itself, and those that it has indexed.
    pub async fn find(&self, ids: Vec<BlockId>, limit: usize) -> Result<Vec<Vec<Provider>>> {
        let (indexer, shelf, own, now) =
            (self.indexer.clone(), self.server.shelf.clone(), self.own.lock().clone(), self.server.now());
        let find = move |id| {
            let mut found = indexer.as_ref().map_or(Ok(Vec::new()), |indexer| indexer.table.find(id, limit, now))?;
            let is_lacking = |own: &Provider| found.len() < limit && found.iter().all(|other| other.id != own.id);
            found.extend(own.clone().filter(|own| is_lacking(own) && shelf.find(id).is_some()));
            Ok(found)
        };
        blocking(move || ids.into_iter().map(find).collect()).await
    }

    /// Takes an announcement, however it came. A refusal is logged.
    pub fn hear(&self, bytes: Bytes, from: &dyn std::fmt::Display) -> Result<(NodeId, u64), Refusal> {
        let attempt = || {
            let announcement = Signed::<Announcement>::verify(bytes)?;
            let heard = (announcement.signer, announcement.number);
            if !self.server.greeter().secret.admits(announcement.signer, &announcement.proof) {
                return Err(Refusal::NotAMember);
            } else if announcement.addresses.len() > MAX_ADDRESSES {
                return Err(Refusal::Oversized("its number of addresses", MAX_ADDRESSES as u64));
            }
            self.indexer.as_ref().map_or(Ok(()), |indexer| indexer.hear(announcement)).map(|()| heard)
        };
        attempt().inspect_err(|refusal| tracing::info!("refused an announcement from {from}: {refusal}"))
    }

    fn peers(&self) -> Peers {
        Peers { transport: self.transport.clone(), ..self.server.greeter().peers }
    }

    fn indexers(&self) -> Vec<Member> {
        self.peers().roster.indexers(MAX_INDEXERS)
    }

    async fn ask<T: DeserializeOwned>(&self, member: &Member, question: &Question) -> Option<T> {
        Some(
            timeout(ANSWER_TIMEOUT, self.peers().call(&member.address, Topic::Routing, question, 1))
                .await
                .ok()?
                .ok()?
                .1,
        )
    }

    async fn tell(&self, members: &[Member], announcement: &Bytes, may_relay: bool) -> Vec<Option<()>> {
        let question = Question::Announce { announcement: announcement.clone(), may_relay };
        join_all(members.iter().map(|member| self.ask(member, &question)).collect::<Vec<_>>()).await
    }

    /// It never returns.
    pub async fn run(&self) {
        let indexing = self
            .indexer
            .clone()
            .map(|indexer| async { futures::join!(indexer.run(self.peers()), self.learn_from_indexers()) });
        futures::join!(self.announce(), OptionFuture::from(indexing));
    }

    async fn announce(&self) {
        let (mut announcements, mut told) = (self.announcements(), Contacted::default());
        announcements.mark_changed();
        loop {
            let is_new = timeout(TICK, announcements.changed()).await.is_ok();
            let Some(announcement) = announcements.borrow_and_update().clone() else { continue };
            if is_new {
                told = Contacted::default();
                _ = self.hear(announcement.clone(), &"this node");
            }
            let indexers = told.due(self.indexers());
            let (answers, members) = (self.tell(&indexers, &announcement, false).await, self.peers().roster.members());
            if answers.contains(&None) {
                let relays = members.into_iter().filter(|member| member.health == Health::Alive && !member.indexes);
                self.tell(&relays.take(RELAYS).collect::<Vec<_>>(), &announcement, true).await;
            }
        }
    }

    async fn learn_from_indexers(&self) {
        let mut asked = Contacted::default();
        loop {
            for indexer in asked.due(self.indexers()) {
                let announcements: Vec<Bytes> = self.ask(&indexer, &Question::Chains).await.unwrap_or_default();
                announcements.into_iter().for_each(|announcement| _ = self.hear(announcement, &indexer.address));
            }
            tokio::time::sleep(TICK).await;
        }
    }

    async fn relay(&self, announcement: &Bytes, (publisher, number): (NodeId, u64)) {
        let is_new = {
            let mut relayed = self.relayed.lock();
            relayed.get(&publisher) < Some(&number) && relayed.put(publisher, number) != Some(number)
        };
        if is_new {
            self.tell(&self.indexers(), announcement, false).await;
        }
    }
}

/// When each member was last contacted, and whether it was thought alive then.
#[derive(Default)]
struct Contacted(BTreeMap<NodeId, (Instant, bool)>);

impl Contacted {
    /// Those that have not been contacted for a while, or have come back since. They count as contacted now.
    fn due(&mut self, mut members: Vec<Member>) -> Vec<Member> {
        self.0.retain(|_, (time, _)| time.elapsed() < REPEAT_INTERVAL);
        members.retain(|member| {
            let is_new = !self.0.contains_key(&member.id);
            let (_, was_trusted) = self.0.entry(member.id).or_insert((Instant::now(), true));
            !std::mem::replace(was_trusted, member.is_trusted()) && member.is_trusted() || is_new
        });
        members
    }
}

#[async_trait]
impl Service for Router {
    async fn answer(&self, seen_at: &Address, question: Bytes) -> Option<Vec<u8>> {
        Some(match codec::decode(&question, "").ok()? {
            Question::Announce { announcement, may_relay } => {
                if let (Ok(heard), true) = (self.hear(announcement.clone(), seen_at), may_relay) {
                    self.relay(&announcement, heard).await;
                }
                Vec::new()
            }
            Question::Advertisements { after, before } => codec::encode(&self.chain.lock().page(after, before)),
            Question::Find(ids) if ids.len() <= MAX_SOUGHT => codec::encode(&self.find(ids, MAX_FOUND).await.ok()?),
            Question::Find(_) => return None,
            Question::Chains => codec::encode(&self.indexer.as_ref()?.announcements()),
        })
    }
}
