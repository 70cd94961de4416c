//! The benchmarks behind `docs/performance.md`, and the simulations. Each prints its tables as Markdown.

mod build;
mod commands;
mod corpus;
mod delay;
mod editions;
mod histories;
mod indexer;
mod load;
mod local;
#[cfg(feature = "peers")]
mod peers;
mod relevance;
mod report;
mod scenarios;
mod table;
mod usage;
mod watch;
mod wire;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand};
use spinney_simulations::Sandbox;

use self::corpus::Corpus;

/// The binary's allocator, so that the library is timed as it ships. The peers get it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Benchmarks of the `spinney` binary that lies beside this one. A corpus is NAME.jsonl, beside NAME.queries.jsonl.
#[derive(Parser)]
struct Arguments {
    /// Also draw plots, for a page in this folder
    #[arg(long, value_name = "DIR")]
    docs: Option<PathBuf>,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Args)]
struct Corpora {
    #[arg(required = true)]
    corpora: Vec<Corpus>,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Run the benchmarks of docs/performance.md in this folder of corpora, and write their tables and plots there
    Report {
        folder: PathBuf,
        /// Only those whose arguments start so
        #[arg(long)]
        only: Vec<String>,
    },
    /// The hardware
    Machine,
    /// Time and memory of every command
    Commands(Corpora),
    /// Rounds, bytes and time of searches over real QUIC on loopback
    Wire {
        corpus: Corpus,
        /// Also measure Pagefind, which `npm install --prefix DIR pagefind` has put here
        #[arg(long, value_name = "DIR")]
        pagefind: Option<PathBuf>,
    },
    /// Time, memory and size of a build
    Build(Corpora),
    /// The cost of small updates, and the state of an index after a thousand
    Editions { corpus: Corpus },
    /// Requests a second and memory of one node under 100 clients
    Load {
        corpus: Corpus,
        #[arg(long, default_value_t = 600)]
        seconds: u64,
    },
    /// Run these scenarios in virtual time, or with none all of them, which also writes docs/simulations.md
    Simulate { scenarios: Vec<PathBuf> },
    /// Run random histories of two networks and two homes of one key, and check that nothing is lost
    Histories {
        #[arg(default_value_t = 10_000)]
        count: u64,
        /// The seed of the first. Each next one has the next
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Ingest, disk and look-ups of an indexer at ten million hashes
    Indexer,
    /// Time from a save to a hit while the corpus is backfilled, and the cost of an idle watcher
    Watch { corpus: Corpus },
    /// Time of local searches
    Local(Corpora),
    /// nDCG@10 on a folder with docs.jsonl, queries.jsonl and qrels.tsv
    Relevance { collection: PathBuf },
    /// One build by another engine, in a process of its own so that it is measured as spinney is
    #[cfg(feature = "peers")]
    #[command(hide = true)]
    PeerBuild { engine: peers::Engine, corpus: PathBuf, folder: PathBuf },
}

fn main() -> Result<()> {
    let binary = std::env::current_exe()?.with_file_name("spinney");
    let sandbox = || {
        ensure!(binary.exists(), "{} is missing; run `cargo build --release --workspace` first", binary.display());
        Sandbox::new(&binary)
    };
    let Arguments { docs, benchmark } = Arguments::parse();
    let docs = docs.as_deref();
    match benchmark {
        Benchmark::Report { folder, only } => {
            ensure!(cfg!(feature = "peers"), "the report needs a build with `--features spinney-simulations/peers`");
            report::run(&folder, &only)
        }
        Benchmark::Machine => report::machine(),
        Benchmark::Commands(Corpora { corpora }) => commands::run(sandbox, &corpora),
        Benchmark::Wire { corpus, pagefind } => wire::run(&sandbox()?, &corpus, pagefind.as_deref(), docs),
        Benchmark::Build(Corpora { corpora }) => build::run(&sandbox()?, &corpora),
        Benchmark::Editions { corpus } => editions::run(&sandbox()?, &corpus),
        Benchmark::Load { corpus, seconds } => load::run(&sandbox()?, &corpus, Duration::from_secs(seconds)),
        Benchmark::Simulate { scenarios } => scenarios::run(scenarios),
        Benchmark::Histories { count, from } => histories::run(from..from.saturating_add(count)),
        Benchmark::Indexer => indexer::run(&sandbox()?),
        Benchmark::Watch { corpus } => watch::run(&sandbox()?, &corpus),
        Benchmark::Local(Corpora { corpora }) => local::run(sandbox, &corpora, docs),
        Benchmark::Relevance { collection } => relevance::run(&sandbox()?, &collection),
        #[cfg(feature = "peers")]
        Benchmark::PeerBuild { engine, corpus, folder } => engine.build(&corpus, &folder),
    }
}
