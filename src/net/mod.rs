//! The network: members, placement, and reading, writing and repairing blocks. It knows nothing of what they hold.
//!
//! All of it sits above [`Transport`], so the same code runs over libp2p, through a running node, or in a simulation.

mod allowance;
mod fetch;
mod framing;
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
mod roots;
mod roster;
mod server;
mod service;
mod steward;
mod swarm;
#[cfg(test)]
pub(crate) mod tests;
mod traffic;
mod transport;
mod upload;
mod wire;

pub(crate) use fetch::{network_source, provider_source};
pub use membership::Invitation;
pub(crate) use membership::{Greeter, Proof};
pub use mend::GroupHealth;
pub(crate) use mend::survey;
pub use meter::{Exchange, Meter};
pub use p2p::dialer;
pub(crate) use p2p::{NodeKey, P2p};
pub use participant::{Participant, Policy, Setup};
pub(crate) use peers::Peers;
pub(crate) use roots::{Probe, list_members, newest_root, watch_root};
pub(crate) use roster::Roster;
pub use roster::{Health, Member};
pub(crate) use server::Server;
pub(crate) use service::{Service, Topic};
pub use traffic::{Flow, Purpose, Rates};
#[cfg(any(test, feature = "internals"))]
pub use transport::Handler;
pub use transport::{NoAnswer, NodeId, Reply, Transport};
pub use upload::Placed;
pub(crate) use upload::Upload;
pub(crate) use wire::{MAX_ITEMS, MAX_MESSAGE_BYTES, MAX_SLICE_BYTES};
