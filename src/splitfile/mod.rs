//! Splitfiles: blocks in erasure-coded groups, the clear manifest that lists them, and recovery of lost slices.

mod copy;
mod group;
#[cfg(feature = "internals")]
pub(crate) mod hostile;
mod manifest;
mod recovery;

pub(crate) use copy::copy_run;
pub use group::{CHECK_BLOCKS, Group};
pub(crate) use manifest::RunWriter;
pub use manifest::{Listing, RunId};
pub(crate) use recovery::{Manifest, Recovering};
