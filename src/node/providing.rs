//! Keeps what a node provides in line with its home: its mirrors, and the editions that it has published.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use ureq::tls::{RootCerts, TlsConfig};

use super::Shared;
use crate::address::Address;
use crate::home::{Home, RunFolder};
use crate::net::Transport;
use crate::providers::Provider;
use crate::root::{Access, MAX_ADDRESSES, Root};
use crate::store::blocking;

const HTTP_TIMEOUT: Duration = Duration::from_secs(10);
/// How soon an announcement is sent over HTTP again, after a failure and after a success.
const HTTP_RETRY: Duration = Duration::from_secs(30);
const HTTP_REPEAT: Duration = Duration::from_secs(600);

/// The oldest first. An edition that was never published is not among them.
fn published_editions(home: &Home) -> Vec<(Root, Access, RunFolder)> {
    let mirrors = home.mirrors().unwrap_or_default().into_iter().filter_map(|mirror| {
        let state = mirror.state().ok().filter(|state| state.mirror.is_some_and(|mirror| mirror.is_published))?;
        Some((state.root, state.link.access, mirror.runs()))
    });
    let own = home.indexes().unwrap_or_default().into_iter();
    let own = own.filter_map(|index| Some((index.sent().ok()?.placed?, index.keys().ok()?.access(), index.runs())));
    let mut editions: Vec<_> = mirrors.chain(own).collect();
    editions.sort_by_key(|(root, access, _)| (root.edition(), access.strength()));
    editions
}

impl Shared {
    pub(super) fn provide(&self) {
        let (_turn, server) = (self.providing.lock(), &self.participant.server);
        let (mut editions, mut has_news) = (BTreeMap::new(), false);
        let newest: BTreeMap<_, _> =
            published_editions(&self.home).into_iter().map(|edition| (edition.0.publisher(), edition)).collect();
        for (publisher, (root, access, runs)) in newest {
            let same = server
                .shelf
                .get(publisher)
                .filter(|held| held.root.hash() == root.hash() && !held.packs.are_replaced());
            has_news |= same.is_none();
            // One that is being replaced just now is there the next time.
            editions.extend(
                same.or_else(|| runs.shelve(root).ok().map(Arc::new)).map(|shelved| (publisher, (shelved, access))),
            );
        }
        if has_news || editions.len() != server.shelf.editions().len() {
            server.provide(editions.iter().map(|(&publisher, (shelved, _))| (publisher, shelved.clone())).collect());
        }
        self.assistant.offer(editions.into_values());
        let addresses = Address::for_strangers(self.p2p.addresses(), MAX_ADDRESSES);
        self.router.advertise(Provider { id: self.p2p.local_id(), addresses, gateway: self.gateway.clone() });
    }
}

/// Puts each announcement to an indexer's gateway. It never returns while the node runs.
pub(super) async fn announce_over_http(gateway: url::Url, mut announcements: watch::Receiver<Option<bytes::Bytes>>) {
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .proxy(None)
        .max_redirects(0)
        .timeout_global(Some(HTTP_TIMEOUT))
        .build()
        .into();
    let url = format!("{}/announce", gateway.as_str().trim_end_matches('/'));
    loop {
        let (announcement, agent, url) = (announcements.borrow_and_update().clone(), agent.clone(), url.clone());
        let outcome = blocking(move || announcement.map(|bytes| agent.put(url).send(&bytes[..])).transpose()).await;
        let outcome = outcome.inspect_err(|error| {
            tracing::warn!("cannot announce to {}: {error}", gateway.origin().ascii_serialization())
        });
        if let Ok(Err(_)) =
            tokio::time::timeout(if outcome.is_ok() { HTTP_REPEAT } else { HTTP_RETRY }, announcements.changed()).await
        {
            return;
        }
    }
}
