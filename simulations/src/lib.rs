//! Two ways to run spinney for tests and benchmarks: as real processes on loopback, and simulated in virtual time.

mod samples;
mod sandbox;
pub mod simulated;

pub use samples::Samples;
pub use sandbox::{Background, DONATION, NodeProcess, Run, Sandbox, User};
