//! Publishing an index's newest edition, or as much of it as the network has room for, and retiring an index.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Client, NodeInfo};
use crate::address::Address;
use crate::block::BlockSource;
use crate::error::{Error, Result};
use crate::home::{Interim, LocalIndex, Name, Scrutiny, Sent};
use crate::index::Timestamp;
use crate::net::{Greeter, NetworkId, NetworkRoot, Outgoing, Placed, Roster, Upload, newest_root};
use crate::providers;
use crate::root::{Edition, Link, MAX_ADDRESSES, Root, RootHash};
use crate::splitfile::Listing;
use crate::store::blocking;

/// An edition that is on the network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Published {
    /// The read link. Its `min_edition` is the edition.
    pub link: Link,
    /// Where it is, and how safe.
    pub placed: Placed,
    /// The nodes lacked the room for runs that this home has merged or purged. So readers have all the changes, but
    /// removed text is only hidden. A later publish finishes the job if there is room then.
    pub is_rewrite_pending: bool,
    /// The home's edition that it stands for.
    pub(crate) own_root: RootHash,
}

/// A link has room for this many providers, and for enough storing nodes beside them.
const LINKED_PROVIDERS: usize = 3;

#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    Usual,
    /// Goes above whatever the network holds.
    Force,
    /// A watcher's edition, just after this one. It goes out as it is.
    After(&'a Placed),
}

type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// A publisher's way into its network.
struct Contact {
    greeter: Greeter,
    /// The addresses to start from.
    seeds: Vec<Address>,
    node: Option<NodeInfo>,
}

/// What every attempt to place an edition in one publish shares.
struct Attempt<'a> {
    index: &'a LocalIndex,
    upload: &'a Upload<'a>,
    network: Option<NetworkId>,
    previous: Option<&'a Root>,
    mode: Mode<'a>,
    progress: Progress<'a>,
}

impl Attempt<'_> {
    async fn place(&self, root: &Root, source: &dyn BlockSource) -> Result<Placed> {
        self.index.note_offered(root)?;
        let last = if let Mode::After(last) = self.mode { Some(last) } else { None };
        let outgoing = Outgoing { root, source, previous: self.previous, last, progress: self.progress };
        let placed = self.upload.publish(outgoing).await?;
        self.index.note_placed(root, self.network)?;
        Ok(placed)
    }

    /// After the home's edition was refused for lack of room, places one that keeps the runs of `published`.
    async fn place_interim(&self, published: &Root, why: String) -> Result<(Root, Placed)> {
        let interim = Arc::new(Interim::new(self.index, published.clone(), self.upload.source_of(published)).await?);
        let own = interim.clone();
        if let Some(root) = blocking(move || own.with_all_changes()).await? {
            match self.place(&root, &*interim.blocks()).await {
                Err(Error::NoRoom(_)) => {}
                outcome => return outcome.map(|placed| (root, placed)),
            }
        }
        let Some(root) = interim.with_removals_only().await? else { return Err(Error::NoRoom(why)) };
        self.place(&root, &*interim.blocks()).await?;
        Err(Error::NoRoom(format!("{why}; only its removals went out, as edition {}", root.edition())))
    }
}

impl Client {
    /// Puts an index's newest edition on the network, and returns when it is safe to go offline.
    ///
    /// `progress` hears how many bytes are placed, and how many there are.
    pub async fn publish(&self, name: &Name, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Published> {
        self.send(&self.home.index(name), Mode::Usual, progress).await
    }

    /// As [`Self::publish`], but above whatever edition the network holds, under the same links. What another home has
    /// published and this one lacks is given up.
    pub async fn force_publish(&self, name: &Name, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Published> {
        self.send(&self.home.index(name), Mode::Force, progress).await
    }

    /// Puts runs on the network that the next edition will list.
    pub(crate) async fn send_ahead(&self, index: &LocalIndex, runs: &[Listing]) -> Result<()> {
        let contact = self.contact().await?;
        let keys = index.keys()?;
        let upload = Upload::prepare(&contact.greeter, &contact.seeds, &keys).await?;
        upload.send_ahead(runs, &*index.runs().blocks(runs)?).await
    }

    async fn contact(&self) -> Result<Contact> {
        let network = self.home.network();
        let node = self.node_info().await.ok();
        let invitation = network.invitation()?;
        let greeter = self.greeter(&invitation, Roster::new(network.members())).await;
        if let Some(address) = node.as_ref().and_then(|node| Address::for_strangers(node.addresses.clone(), 1).pop()) {
            // A node answers itself at once, and knows best who is alive.
            _ = greeter.greet(&address, true).await;
        }
        Ok(Contact { greeter, seeds: [&self.extra_peers[..], &invitation.addresses].concat(), node })
    }

    pub(crate) async fn send(&self, index: &LocalIndex, mode: Mode<'_>, progress: Progress<'_>) -> Result<Published> {
        index.newest_root()?;
        self.home.network().invitation()?;
        let own = index.clone();
        let _lock = blocking(move || own.lock_for("publish")).await?;
        if !matches!(mode, Mode::After(_)) {
            // What cannot be mended may be on the nodes already.
            _ = self.mend_runs(index, Scrutiny::Suspect).await;
            let own = index.clone();
            blocking(move || own.edition_to_send().and_then(|_| own.refuse_unreviewed_secrets())).await?;
        }
        let contact = self.contact().await?;
        let keys = index.keys()?;
        let upload = Upload::prepare(&contact.greeter, &contact.seeds, &keys).await;
        if contact.node.is_none() {
            self.home.network().save_members(&contact.greeter.peers.roster.members());
        }
        let upload = &upload?;

        let sent = index.sent()?;
        let network = Some(contact.greeter.secret.network_id());
        let on_network = upload.network_root(sent.placed_in(network)).await;
        let previous = on_network.newest();
        let (root, blocks) = self.edition_above(index, &contact, &sent, &on_network, mode).await?;
        let attempt = Attempt { index, upload, network, previous, mode, progress };
        // Mirrors are known by the edition before, and are about to follow.
        let find_mirrors = async {
            if let Some(previous) = previous.filter(|_| !matches!(mode, Mode::After(_))) {
                providers::resolve(&contact.greeter.peers, root.publisher(), previous.manifest()).await
            }
        };
        let ancestor = previous.filter(|it| it.hash() != root.hash() && sent.roots.contains(&it.hash()));
        let (placed_root, mut placed) = match (futures::join!(attempt.place(&root, &*blocks), find_mirrors).0, ancestor)
        {
            (Err(Error::NoRoom(why)), Some(published)) => match attempt.place_interim(published, why.clone()).await {
                // The runs that it would keep are lost, so only more room leads out.
                Err(Error::Missing(_)) => return Err(Error::NoRoom(why)),
                outcome => outcome?,
            },
            (outcome, _) => (root.clone(), outcome.map_err(|error| index.explain_damage(error))?),
        };
        self.tell_node_to_provide().await;

        let addresses = addresses_for_link(&contact, &placed);
        let holders = addresses.iter().filter(|address| placed.addresses.contains(address)).count();
        placed.losses_survived = placed.losses_survived.min(holders.saturating_sub(1));
        let link =
            Link { publisher: keys.public(), access: keys.access(), min_edition: placed_root.edition(), addresses };
        Ok(Published { link, placed, is_rewrite_pending: placed_root.hash() != root.hash(), own_root: root.hash() })
    }

    /// The home's newest edition, signed again if it would not come after those that readers may have.
    ///
    /// Unless it is forced, it fails if the network's newest edition is another home's.
    async fn edition_above(
        &self,
        index: &LocalIndex,
        contact: &Contact,
        sent: &Sent,
        on_network: &NetworkRoot,
        mode: Mode<'_>,
    ) -> Result<(Root, Arc<dyn BlockSource>)> {
        let (own, blocks) = index.edition()?;
        let is_other = |root: &&Root| root.hash() != own.hash();
        let previous = on_network.newest().filter(is_other);
        let mut floor = previous.into_iter().chain(sent.placed.iter().filter(is_other)).map(Root::edition).max();
        if matches!(mode, Mode::Force) {
            floor = floor.max(self.highest_edition_elsewhere(contact, &own, sent).await?);
        } else if let Some(foreign) = previous.filter(|root| !sent.roots.contains(&root.hash())) {
            return Err(Error::Fork(foreign.edition()));
        }
        let Some(floor) = floor.filter(|floor| *floor >= own.edition()) else { return Ok((own, blocks)) };
        let index = index.clone();
        blocking(move || index.sign_again_above(floor).and_then(|()| index.edition())).await
    }

    /// The highest edition other than `own` that a provider or one of this home's subscriptions has.
    ///
    /// If the network has lost every root of an index that may have been published, nobody can tell which editions its
    /// links and subscribers name. The Unix time in seconds is above any of them.
    async fn highest_edition_elsewhere(&self, contact: &Contact, own: &Root, sent: &Sent) -> Result<Option<Edition>> {
        let peers = &contact.greeter.peers;
        let alive = peers.roster.members().into_iter().filter(|member| member.is_trusted());
        let addresses = Address::for_strangers(alive.map(|member| member.address), MAX_ADDRESSES);
        let found = newest_root(peers, own.publisher(), Edition(u64::MAX), &addresses).await;
        let on_network = match found {
            Err(Error::Stale { found, .. }) if sent.placed.as_ref().is_none_or(|it| it.hash() != own.hash()) => found,
            Err(Error::Stale { found, .. }) if found > own.edition() => found,
            Err(Error::NotHeld) if sent.placed.is_some() || self.home.is_seed_imported() => {
                Edition(Timestamp::from(SystemTime::now()).0.unsigned_abs())
            }
            _ => Edition(0),
        };
        let held = self.subscriptions_to(own.publisher())?.into_iter().filter_map(|same| same.state().ok());
        let others = held.map(|state| state.root).filter(|root| root.hash() != own.hash());
        Ok(others.map(|root| root.edition()).chain([on_network]).max())
    }

    /// Publishes a last edition with nothing in it, so that subscribers are told and nodes can free the index.
    pub async fn retire(&self, name: &Name) -> Result<Published> {
        let index = self.home.index(name);
        // Nothing is given up here unless the network can be told.
        let own = index.newest_root()?;
        let (held, _) = self.own_root(name).await?;
        if own.hash() != held.hash() && !index.sent()?.covers(&held, self.home.network().id()) {
            return Err(Error::Fork(held.edition()));
        }
        blocking(move || index.retire()).await?;
        self.publish(name, &|_, _| {}).await
    }
}

/// The providers that are known, and then the nodes that hold the root.
fn addresses_for_link(Contact { greeter, node, .. }: &Contact, placed: &Placed) -> Vec<Address> {
    let own =
        node.as_ref().map(|node| Address::for_strangers(node.addresses.clone(), MAX_ADDRESSES)).unwrap_or_default();
    let own_node = own.first().filter(|_| node.as_ref().is_some_and(|node| node.reachable != Some(false))).cloned();
    let providers = greeter.peers.roster.providers().into_iter();
    let mirrors = providers.filter(|mirror| mirror.is_trusted() && !own.contains(&mirror.address));
    let providers = own_node.into_iter().chain(mirrors.map(|mirror| mirror.address)).take(LINKED_PROVIDERS);
    // Of the interfaces of this home's node, nobody here can tell which one strangers reach.
    Address::for_strangers(providers.chain(placed.addresses.iter().cloned()).chain(own.clone()), MAX_ADDRESSES)
}
