//! Each kind of source, through the public interface.
#![allow(clippy::unwrap_used)]

mod chain_configs;
mod chain_node;
mod chains;
mod exports;
mod folders;
mod follower;
mod growing_files;
mod previews;
mod screening;
mod server;
mod sites;
mod support;
mod watched_folders;
