//! The `spinney` command.

mod cli;

use std::process::ExitCode;

/// A build allocates on every thread at once, and the system's allocator gives memory back too eagerly for that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    spinney::publishing::run_helper_if_asked();
    cli::run()
}
