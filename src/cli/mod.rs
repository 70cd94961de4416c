//! Thin commands over the library: they parse, call and print.

mod arguments;
mod config;
mod content;
mod demo;
mod gateway;
mod hits;
mod http;
mod index;
mod listener;
mod log;
mod manual;
mod network;
mod operator;
mod output;
mod screen;
mod search;
mod watch;
mod waterfall;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use etcetera::BaseStrategy;
use rustix::process::{Resource, Rlimit};
use spinney::{Client, Home};

use self::arguments::{Arguments, Command, IndexArguments, guard_exclusions};
use self::output::{Output, complain};

/// The exit codes, on which scripts rely.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    NoHits = 1,
    Error = 2,
    Incomplete = 3,
}

pub fn run() -> ExitCode {
    // Each pack and each request through a node is an open file, and the usual soft limit is 1,024.
    let files = rustix::process::getrlimit(Resource::Nofile);
    _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let outcome = guard_exclusions(std::env::args_os().collect()).and_then(|words| {
        let arguments = Arguments::parse_from(words);
        let runtime = runtime_for(&arguments.command)?;
        let outcome = runtime.block_on(dispatch(arguments));
        // A name look-up that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    ExitCode::from(outcome.unwrap_or_else(|error| report(&error)) as u8)
}

/// A one-shot command starts quicker, and answers no slower, on one thread.
fn runtime_for(command: &Command) -> Result<tokio::runtime::Runtime> {
    let mut builder = match command {
        Command::Node(_)
        | Command::Demo { .. }
        | Command::Publish(_)
        | Command::Recover { .. }
        | Command::Mirror { .. }
        | Command::Index(IndexArguments { watch: true, .. }) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    Ok(builder.enable_all().build()?)
}

fn report(error: &anyhow::Error) -> Exit {
    // Whoever closed the pipe has all that they wanted.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return Exit::Done;
    }
    complain("error", &error.to_string());
    let is_partial = error.downcast_ref().is_some_and(spinney::Error::is_incomplete);
    if is_partial { Exit::Incomplete } else { Exit::Error }
}

fn default_home() -> Result<PathBuf> {
    let platform = etcetera::base_strategy::choose_native_strategy()
        .context("this user has no home folder; name one with --home")?;
    Ok(platform.data_dir().join("spinney"))
}

async fn dispatch(Arguments { home, json, peers, command }: Arguments) -> Result<Exit> {
    let output = Output { json };
    let client = || -> Result<Client> {
        let peers = peers.iter().map(|peer| peer.parse()).collect::<Result<_, _>>()?;
        Ok(Client::new(Home::open(home.clone().map_or_else(default_home, Ok)?)?).with_peers(peers))
    };
    match command {
        Command::Demo { source, query } => return demo::run(source, query, output).await,
        Command::Search(arguments) => return search::run(&client()?, arguments, output).await,
        Command::Show { url, indexes } => return search::show(&client()?, &url, &indexes, output).await,
        Command::Check(arguments) => return operator::check(&client()?, arguments, output).await,
        Command::List => return index::list(&client()?, output).await,
        Command::Providers { cid } => return content::providers(&client()?, &cid, output).await,
        Command::Mirror { link, name } => content::mirror(&client()?, &link, name.as_deref(), output).await,
        Command::Unmirror { name } => content::unmirror(&client()?, &name, output).await,
        Command::Blocks { index } => content::blocks(&client()?, &index, output).await,
        Command::Export { index, file } => content::export(&client()?, &index, &file, output).await,
        Command::Import { file, name } => content::import(&client()?, &file, name.as_deref(), output).await,
        Command::Index(arguments) => index::run(&client()?, arguments, output).await,
        Command::Publish(arguments) => network::publish(&client()?, arguments, output).await,
        Command::Subscribe { link, name } => network::subscribe(&client()?, &link, name.as_deref(), output).await,
        Command::Unsubscribe { name } => network::unsubscribe(&client()?, &name, output),
        Command::Node(arguments) => operator::node(&client()?, *arguments, output).await,
        Command::Log(arguments) => log::run(&client()?, arguments, output).await,
        Command::Remove(arguments) => index::remove(client()?.home(), arguments, output).await,
        Command::Retire { name } => network::retire(&client()?, &name, output).await,
        Command::Key(command) => index::key(client()?.home(), command, output),
        Command::Recover { name } => network::recover(&client()?, &name, output).await,
        Command::Invite => network::invite(&client()?, output).await,
        Command::Join { invitation } => network::join(&client()?, &invitation, output).await,
        Command::Completions { shell } => manual::completions(shell, output),
        Command::Man { folder } => manual::pages(folder.as_deref(), output),
        Command::Status => operator::status(&client()?, output).await,
        Command::Peers => operator::peers(&client()?, output).await,
        Command::Leave { force } => operator::leave(&client()?, force, output).await,
        Command::Evict { public_key } => operator::evict(&client()?, &public_key, output).await,
    }
    .map(|()| Exit::Done)
}
