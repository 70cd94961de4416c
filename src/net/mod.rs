//! The network: members, placement, and reading, writing and repairing blocks. It knows nothing of what they hold.
//!
//! All of it sits above [`Transport`], so the same code runs over libp2p, through a running node, or in a simulation.

mod allowance;
mod fetch;
mod framing;
mod handover;
#[cfg(feature = "internals")]
pub(crate) mod hostile;
mod membership;
mod mend;
mod meter;
mod p2p;
mod participant;
mod peers;
mod placement;
mod placer;
mod room;
mod roots;
mod roster;
mod server;
mod service;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod simulated;
mod steward;
mod surplus;
mod survey;
mod swarm;
mod sweeper;
#[cfg(test)]
pub(crate) mod tests;
mod traffic;
mod transport;
mod upkeep;
mod upload;
mod warrant;
mod watching;
mod wire;

pub(crate) use fetch::{network_source, provider_source};
pub use membership::Invitation;
pub(crate) use membership::{Greeter, NetworkId, Proof};
pub(crate) use mend::repair;
pub use meter::{Exchange, Meter};
pub use p2p::dialer;
pub(crate) use p2p::{NodeKey, P2p};
pub use participant::{Participant, Policy, Setup};
pub(crate) use peers::Peers;
pub(crate) use roots::{Found, MAX_PROBED, Probe, list_members, newest_root, watch_root};
pub(crate) use roster::Roster;
pub use roster::{Health, Member};
pub(crate) use server::Server;
pub(crate) use service::{Service, Topic};
pub use survey::GroupHealth;
pub(crate) use survey::{Depth, survey};
pub use traffic::{Flow, Purpose, Rates};
#[cfg(any(test, feature = "internals"))]
pub use transport::Handler;
pub use transport::{NoAnswer, NodeId, Reply, Transport};
pub use upload::Placed;
pub(crate) use upload::{NetworkRoot, Outgoing, Upload};
pub(crate) use warrant::ListedEdition;
pub(crate) use watching::Watches;
pub(crate) use wire::{MAX_ITEMS, MAX_MESSAGE_BYTES, MAX_SLICE_BYTES};
