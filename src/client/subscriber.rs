//! Starting, following and ending subscriptions.

use serde::Serialize;

use super::Client;
use super::prefetch::prefetch;
use super::remote::{MIN_POLL_INTERVAL, Remote};
use crate::error::{Error, Result};
use crate::home::{Name, Subscription};
use crate::net::Meter;
use crate::root::{Access, Edition, Link, PublicKey};

/// A subscription whose top layers are held.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Subscribed {
    /// Its name in this home.
    pub name: String,
    /// The edition that is held.
    pub edition: Edition,
    /// How many documents that has.
    pub documents: u64,
    /// The size of the root and the layers below it.
    pub prefetched_bytes: u64,
    /// Two homes have published that edition, and this is the one that everyone settles on.
    pub forked: bool,
}

impl Client {
    /// Takes up an index and prefetches its top layers. Without a name it gets its publisher's.
    ///
    /// `progress` hears how many bytes are held so far, and how many are known to be wanted.
    pub async fn subscribe(
        &self,
        link: &Link,
        name: Option<&Name>,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Subscribed> {
        let (link, meter) = (&self.with_keys_held(link)?, Meter::default());
        link.access.index_key_to_search()?;
        let remote = match Remote::find(self, link, &meter).await {
            Err(error) if error.is_out_of_reach() => Remote::mirrored(self, link).await?.ok_or(error)?,
            found => found?,
        };
        if !remote.held.is_whole {
            remote.resolve_providers().await;
        }
        let (snapshot, layers) =
            prefetch(&remote.held.root, &link.access, remote.source(&meter, None), progress).await?;
        let subscription = self.subscription_for(link, name, Some(snapshot.name()))?;
        if subscription.is_mirror() && !remote.held.is_whole {
            self.mirror(link, Some(&subscription.name), progress).await?;
        }
        subscription.hold(link, snapshot.root(), &layers)?;
        remote.save_roster_in(&subscription);
        let prefetched_bytes =
            snapshot.root().bytes().len() + layers.0.values().map(|block| block.bytes().len()).sum::<usize>();
        let (name, edition, documents) = (subscription.name.to_string(), snapshot.edition(), snapshot.documents());
        Ok(Subscribed { name, edition, documents, prefetched_bytes: prefetched_bytes as u64, forked: remote.has_rival })
    }

    pub(super) fn subscriptions_to(&self, publisher: PublicKey) -> Result<Vec<Subscription>> {
        Ok(self.home.subscriptions()?.into_iter().filter(|subscription| subscription.is_to(publisher)).collect())
    }

    /// A weaker link to the same index brings its addresses, and takes no key away.
    pub(super) fn with_keys_held(&self, link: &Link) -> Result<Link> {
        let held =
            self.subscriptions_to(link.publisher)?.into_iter().filter_map(|same| Some(same.state().ok()?.link.access));
        Ok(link.with_access(held.chain([link.access.clone()]).max_by_key(Access::strength).unwrap_or(Access::Verify)))
    }

    /// A reader never goes back, even when it comes by a link to an index that it subscribes to.
    pub(super) fn lowest_edition(&self, link: &Link) -> Result<Edition> {
        let states = self.subscriptions_to(link.publisher)?.into_iter().filter_map(|same| same.state().ok());
        let published = states.filter(|state| state.mirror.is_none_or(|mirror| mirror.is_published));
        Ok(published.map(|state| state.root.edition()).fold(link.min_edition, Ord::max))
    }

    pub(super) fn subscription_for(
        &self,
        link: &Link,
        name: Option<&Name>,
        publishers_name: Option<&str>,
    ) -> Result<Subscription> {
        let existing = self.subscriptions_to(link.publisher)?;
        let taken_by = |name: &Name| match self.home.subscription(name) {
            _ if self.home.index(name).exists() => Some("an index of your own"),
            other if other.exists() && !other.is_damaged() && existing.iter().all(|same| same.name != other.name) => {
                Some("another subscription or mirror")
            }
            _ => None,
        };
        let key = &link.publisher.to_string()[..8];
        let defaults = publishers_name
            .into_iter()
            .flat_map(|own| [own.to_owned(), format!("{own}-{key}")])
            .filter_map(|name| name.parse().ok());
        let mut defaults =
            existing.iter().map(|same| same.name.clone()).chain(defaults).filter(|name| taken_by(name).is_none());
        let name = name.cloned().or_else(|| defaults.next()).map_or_else(|| key.parse(), Ok)?;
        taken_by(&name).map_or_else(
            || Ok(self.home.subscription(&name)),
            |by| Err(Error::NameTaken { name: name.to_string(), by }),
        )
    }

    /// Ends a subscription, and frees what it held.
    pub fn unsubscribe(&self, name: &Name) -> Result<()> {
        if self.home.subscription(name).is_mirror() {
            return Err(Error::IsAMirror(name.to_string()));
        }
        self.home.subscription(name).remove()?;
        // Slices do not say whose they are, and they tell what was searched for.
        crate::store::files::remove(&self.home.cache_folder())
    }

    /// Keeps a subscription or a mirror on its newest edition, and its connections warm, until it is ended.
    pub(crate) async fn follow(&self, subscription: Subscription, on_mirrored_edition: impl Fn()) {
        while subscription.exists() {
            let turn = async {
                // An imported mirror has no addresses, and looks in the home's own network.
                let is_imported = subscription.state()?.link.addresses.is_empty();
                let members = if is_imported { self.home.network().members() } else { Vec::new() };
                let seeds = members.into_iter().map(|member| member.address);
                let seeds = crate::Address::for_strangers(seeds, crate::root::MAX_ADDRESSES);
                let client = self.clone().with_peers([&self.extra_peers[..], &seeds].concat());
                let mut remote = Remote::resume(&client, &subscription).await?;
                while remote.follow().await? {
                    if remote.held.is_whole {
                        on_mirrored_edition();
                    }
                    if remote.is_outdated() {
                        break;
                    }
                }
                Ok::<_, Error>(())
            };
            // Each turn starts from the disk, where a search may have got further.
            if let Err(error) = turn.await {
                tracing::warn!("subscription {}: {error}", subscription.name);
                tokio::time::sleep(5 * MIN_POLL_INTERVAL).await;
            }
        }
    }
}
