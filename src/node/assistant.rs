//! Runs searches for readers who ask for it, within bounds on the work.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::address::Address;
use crate::client::assist::{Assistable, Plea};
use crate::codec;
use crate::net::Service;
use crate::root::{Access, PublicKey};
use crate::store::{Shelved, blocking};

/// Searches run one at a time, so others get at most one core. Past this many waiting, readers are left to themselves.
const MAX_WAITING: usize = 12;
const MAX_WAITING_PER_HOST: usize = 4;

#[derive(Default)]
pub(super) struct Assistant {
    editions: Mutex<BTreeMap<PublicKey, Arc<Assistable>>>,
    waiting: Mutex<Vec<Address>>,
    turn: tokio::sync::Mutex<()>,
}

/// A place in the queue, which is given up when this is dropped.
struct Place<'a>(&'a Assistant, Address);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.lock();
        waiting.iter().position(|host| *host == self.1).map(|place| waiting.swap_remove(place));
    }
}

impl Assistant {
    /// Assists with these editions from now on.
    pub fn offer(&self, editions: impl Iterator<Item = (Arc<Shelved>, Access)>) {
        let mut held = self.editions.lock();
        let assistable = |(shelved, access): (Arc<Shelved>, Access)| {
            let publisher = shelved.root.publisher();
            let same =
                held.get(&publisher).filter(|held| Arc::ptr_eq(&held.shelved, &shelved) && held.access == access);
            (publisher, same.cloned().unwrap_or_else(|| Arc::new(Assistable::new(shelved, access))))
        };
        *held = editions.filter(|(_, access)| *access != Access::Verify).map(assistable).collect();
    }

    fn queue(&self, seen_at: &Address) -> Option<Place<'_>> {
        let (mut waiting, host) = (self.waiting.lock(), seen_at.with_port(0));
        let has_room = waiting.len() < MAX_WAITING
            && waiting.iter().filter(|other| **other == host).count() < MAX_WAITING_PER_HOST;
        has_room.then(|| {
            waiting.push(host.clone());
            Place(self, host)
        })
    }
}

#[async_trait]
impl Service for Assistant {
    async fn answer(&self, seen_at: &Address, question: Bytes) -> Option<Vec<u8>> {
        let plea: Plea = codec::decode(&question, "").ok()?;
        let edition = self.editions.lock().get(&plea.publisher).cloned()?;
        let (_place, _turn) = (self.queue(seen_at)?, self.turn.lock().await);
        blocking(move || futures::executor::block_on(edition.answer(&plea))).await
    }
}
