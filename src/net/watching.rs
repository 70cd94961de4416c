//! Waits for newer roots, with requests that the nodes hold open.
//!
//! However many indexes a process follows, it has at most [`SESSIONS`] such requests at each node. Each names a share
//! of the indexes, and is replaced when that share changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::peers::{Answer, Peers};
use super::wire::{MAX_ITEMS, NewerRoot, Request, Response};
use crate::address::Address;
use crate::root::{PublicKey, Rank, Root};

/// With 256 indexes in each, one node is watched for up to about 4,000. Any more are only polled.
const SESSIONS: u8 = 16;
/// Changes that follow each other more closely than this share a request.
const MIN_PAUSE: Duration = Duration::from_millis(20);

struct Waiter {
    publisher: PublicKey,
    held: Rank,
    answer: oneshot::Sender<Answer>,
}

#[derive(Default)]
struct Session {
    waiters: Vec<Waiter>,
    has_new_waiter: Arc<Notify>,
}

/// A node, and the number of one of the sessions with it.
type SessionKey = (Address, u8);

/// All that one process is waiting for. Clones are the same.
#[derive(Clone)]
pub(crate) struct Watches {
    /// Tells this process's sessions from those of others that share its node.
    id: u32,
    /// Each has a task, which removes it when nobody is left waiting.
    sessions: Arc<Mutex<BTreeMap<SessionKey, Session>>>,
}

impl Default for Watches {
    fn default() -> Self {
        Self { id: rand::random(), sessions: Arc::default() }
    }
}

impl Watches {
    /// How many waits there are.
    pub(super) fn len(&self) -> usize {
        self.sessions.lock().values().map(|session| session.waiters.len()).sum()
    }

    /// Waits until the node tells of a root above this one. Gives `None` if the node fails.
    pub(super) async fn wait(&self, peers: &Peers, node: &Address, root: &Root) -> Option<Answer> {
        let key = (node.clone(), root.publisher().0[0] % SESSIONS);
        let (answer, answered) = oneshot::channel();
        {
            let mut sessions = self.sessions.lock();
            if !sessions.contains_key(&key) {
                tokio::spawn(self.clone().keep_asking(peers.clone(), key.clone()));
            }
            let session = sessions.entry(key).or_default();
            session.waiters.push(Waiter { publisher: root.publisher(), held: root.rank(), answer });
            session.has_new_waiter.notify_one();
        }
        answered.await.ok()
    }

    /// The session's next request, and what tells that it is out of date. Ends the session if nobody is waiting.
    fn next_request(&self, key: &SessionKey) -> Option<(Request, Arc<Notify>)> {
        let mut sessions = self.sessions.lock();
        let session = sessions.get_mut(key)?;
        session.waiters.retain(|waiter| !waiter.answer.is_closed());
        if session.waiters.is_empty() {
            sessions.remove(key);
            return None;
        }
        session.has_new_waiter = Arc::default();
        let held = session.waiters.iter().take(MAX_ITEMS).map(|waiter| (waiter.publisher, waiter.held)).collect();
        let number = u64::from(self.id) << 8 | u64::from(key.1);
        Some((Request::Watch { session: number, held }, session.has_new_waiter.clone()))
    }

    async fn keep_asking(self, peers: Peers, key: SessionKey) {
        while let Some((request, is_outdated)) = self.next_request(&key) {
            let pause = tokio::time::sleep(MIN_PAUSE);
            tokio::select! {
                biased;
                outcome = peers.ask_at(&key.0, &request, 1) => self.pass_on(&key, outcome.ok()),
                () = is_outdated.notified() => {}
            }
            pause.await;
        }
    }

    /// Gives each waiter its root, as if it had asked alone. Without an answer, all stop waiting.
    fn pass_on(&self, key: &SessionKey, answer: Option<Answer>) {
        let mut sessions = self.sessions.lock();
        let Some(session) = sessions.get_mut(key) else { return };
        let Some(Answer { from, response: Response::Watched { roots, members }, took }) = answer else {
            return session.waiters.clear();
        };
        for NewerRoot { publisher, root, runs } in roots {
            for waiter in session.waiters.extract_if(.., |waiter| waiter.publisher == publisher) {
                let response =
                    Response::Root { root: Some(root.clone()), members: members.clone(), runs: runs.clone() };
                _ = waiter.answer.send(Answer { from, response, took });
            }
        }
    }
}
