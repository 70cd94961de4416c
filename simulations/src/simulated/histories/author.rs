//! A home that holds the index's key, and what the model expects it to have.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use spinney::internals::{Root, SimulatedNetwork};
use spinney::publishing::{Event, LocalIndex, Selection, UpdateReport};
use spinney::{Client, Error, Home, Invitation, Link, Name, Target, Update};
use tokio::task::JoinHandle;

use super::source::{Contents, Source, read_all};

/// An edition of which a publisher was told that it is safe.
pub struct Acknowledged {
    pub link: Link,
    /// The home's root, and what it holds. `None` for a watcher's edition, which may be of any moment.
    pub exactly: Option<(Root, Contents)>,
}

struct Watcher {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<UpdateReport, Error>>,
}

pub struct Author {
    pub client: Client,
    pub host: usize,
    /// The network that it is in, or last tried to join.
    pub cluster: usize,
    name: Name,
    /// What its newest edition holds, unless a watcher has been at work.
    contents: Option<Contents>,
    watcher: Option<Watcher>,
    news: Arc<Mutex<Vec<Acknowledged>>>,
}

impl Author {
    pub fn new(network: &SimulatedNetwork, home: &Path, news: Arc<Mutex<Vec<Acknowledged>>>) -> Result<Self> {
        let host = network.add_host();
        let client = Client::new(Home::open(home)?).with_transport(network.transport(host));
        Ok(Self { client, host, cluster: 0, name: "docs".parse()?, contents: None, watcher: None, news })
    }

    fn local(&self) -> LocalIndex {
        self.client.home().index(&self.name)
    }

    pub async fn join(&mut self, cluster: usize, invitation: &Invitation) -> Result<()> {
        self.cluster = cluster;
        self.client.join(invitation).await?;
        Ok(())
    }

    pub fn index(&mut self, source: &Source) -> Result<()> {
        self.local().update(&update_from(source), &())?;
        self.contents = Some(source.contents().clone());
        Ok(())
    }

    pub async fn publish(&self, is_forced: bool) -> Result<Link, Error> {
        let published = match is_forced {
            true => self.client.force_publish(&self.name, &|_, _| {}).await?,
            false => self.client.publish(&self.name, &|_, _| {}).await?,
        };
        let root = self.local().snapshot().await?.root().clone();
        let exactly = self.contents.clone().map(|contents| (root, contents));
        self.news.lock().push(Acknowledged { link: published.link.clone(), exactly });
        Ok(published.link)
    }

    /// Purges one of its documents, which is also deleted from the source.
    pub fn purge(&mut self, source: &mut Source, rng: &mut StdRng) -> Result<()> {
        if self.contents.is_none() {
            self.index(source)?;
        }
        let Some(url) = self.contents.iter().flat_map(Contents::keys).choose(rng).cloned() else { return Ok(()) };
        source.add(rng)?;
        source.delete(&url)?;
        self.local().remove(&Selection { urls: [url.clone()].into(), filter: None }, true)?;
        self.contents.iter_mut().for_each(|contents| _ = contents.remove(&url));
        Ok(())
    }

    /// The inner error is the command's. The outer one is a broken promise.
    pub async fn recover(&mut self) -> Result<Result<(), Error>> {
        if let Err(error) = self.client.recover(&self.name, &|_, _| {}).await {
            return Ok(Err(error));
        }
        let (_, contents) = read_all(&self.client, Target::Name(self.name.clone())).await?;
        self.contents = Some(contents);
        Ok(Ok(()))
    }

    pub fn start_watching(&mut self, source: &Source) {
        if self.watcher.is_some() {
            return;
        }
        let (client, name, news) = (self.client.clone(), self.name.clone(), self.news.clone());
        let update = update_from(source);
        let listener = move |event: Event<'_>| {
            if let Event::Published(Ok(published)) = event {
                news.lock().push(Acknowledged { link: published.link.clone(), exactly: None });
            }
        };
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move { client.watch(&name, update, listener, stopped.map(drop)).await });
        self.watcher = Some(Watcher { stop, task });
        self.contents = None;
    }

    pub async fn stop_watching(&mut self) -> Result<()> {
        if let Some(Watcher { stop, task }) = self.watcher.take() {
            drop(stop);
            task.await??;
        }
        Ok(())
    }
}

/// Most of a recovered edition's pages may have been deleted since, which has to be confirmed.
fn update_from(source: &Source) -> Update {
    Update { sources: vec![source.folder.display().to_string()], allow_empty: true, ..Update::default() }
}
