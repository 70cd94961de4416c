//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Parser, Subcommand};
use spinney::searching::MAX_LIMIT;

use super::config::{NodeArguments, Time, Typed};

/// A full-text search index that lives on a peer-to-peer network, and outlives its publisher.
#[derive(Parser)]
#[command(version, after_help = MAIN_HELP)]
pub struct Arguments {
    /// The data folder [default: the platform's, which on Linux is ~/.local/share/spinney]
    #[arg(long, global = true, env = "SPINNEY_HOME", value_name = "DIR", help_heading = "Everywhere")]
    pub home: Option<PathBuf>,
    /// Print JSON Lines, with the result last
    #[arg(long, global = true, help_heading = "Everywhere")]
    pub json: bool,
    /// Also try this node, if a link's or an invitation's own have gone stale
    #[arg(long = "peer", global = true, value_name = "HOST:PORT", help_heading = "Everywhere")]
    pub peers: Vec<String>,
    #[command(subcommand)]
    pub command: Command,
}

/// Links, invitations and names are parsed by their commands, so that an error is one line and repeats no secret.
#[derive(Subcommand)]
pub enum Command {
    /// Index, publish to 8 local nodes, stop the publisher and 3 nodes, and search from a new peer
    #[command(after_help = "Example:\n  spinney demo ./site \"red fox\"")]
    Demo {
        /// What to index [default: spinney's own manual]
        source: Option<String>,
        /// What to search for [default: the first document's title]
        query: Vec<String>,
    },
    /// Build or update an index on this machine
    #[command(after_help = "Example:\n  spinney index docs ./site --base-url https://example.org")]
    Index(IndexArguments),
    /// Put an index's newest edition on the network, and print its link
    #[command(after_help = "Example:\n  spinney publish docs")]
    Publish(PublishArguments),
    /// Hold an index's top layers, so that searching it takes one round trip
    #[command(after_help = "Example:\n  spinney subscribe spinney:read:ae… --as docs")]
    Subscribe {
        /// A read or search link
        link: String,
        /// What to call it [default: what its publisher does]
        #[arg(long = "as", value_name = "NAME")]
        name: Option<String>,
    },
    /// End a subscription
    #[command(after_help = "Example:\n  spinney unsubscribe docs")]
    Unsubscribe {
        /// The subscription
        name: String,
    },
    /// Search every index and subscription. With no query, open the full-screen client
    #[command(after_help = QUERY_HELP)]
    Search(SearchArguments),
    /// Print the stored text of a hit
    #[command(after_help = "Example:\n  spinney show https://example.org/foxes.html")]
    Show {
        /// As a search prints it
        url: String,
        /// Look only in this index, by name or link
        #[arg(long = "index", value_name = "INDEX")]
        indexes: Vec<String>,
    },
    /// List the indexes, subscriptions and mirrors
    #[command(after_help = "Example:\n  spinney list --json")]
    List,
    /// Print an index's documents in the order that they went in
    #[command(after_help = "Example:\n  spinney log docs --where 'tag:news after:2026-01-01' --follow")]
    Log(LogArguments),
    /// Remove documents, and keep them out of later updates
    #[command(after_help = "Example:\n  spinney remove docs --where before:2025-01-01 --purge")]
    Remove(RemoveArguments),
    /// Publish a last, empty edition, so that the nodes can free the index
    #[command(after_help = "Example:\n  spinney retire docs")]
    Retire {
        /// The index
        name: String,
    },
    /// Back up or restore the seed from which all your indexes' keys follow
    #[command(subcommand, after_help = "Example:\n  spinney key export /media/stick/spinney.key")]
    Key(KeyCommand),
    /// Take up one of your own indexes from the network, after `key import`, a restored backup or a fork
    #[command(after_help = "Example:\n  spinney recover docs")]
    Recover {
        /// What the index was called when it was published
        name: String,
    },
    /// Run a node, which stores blocks for others and keeps subscriptions warm
    #[command(after_help = "Example:\n  spinney node --donate 5G --join spinney:invite:ae…")]
    Node(Box<NodeArguments>),
    /// Print an invitation to this home's network
    #[command(after_help = "Example:\n  spinney invite")]
    Invite,
    /// Join a network, in order to publish to it
    #[command(after_help = "Example:\n  spinney join spinney:invite:ae…")]
    Join {
        /// As `spinney invite` prints it
        invitation: String,
    },
    /// Show the running node's health
    #[command(after_help = "Example:\n  spinney status")]
    Status,
    /// List the other members of this home's network
    #[command(after_help = "Example:\n  spinney peers")]
    Peers,
    /// Leave the network. A running node first hands its pieces over, and then stops
    #[command(after_help = "Example:\n  spinney leave")]
    Leave {
        /// Leave even if the pieces cannot be handed over
        #[arg(long)]
        force: bool,
    },
    /// Free one index's pieces on this node, and refuse it from now on
    #[command(after_help = "Example:\n  spinney evict 5f3a…")]
    Evict {
        /// As `spinney status` lists it, or any link to the index
        public_key: String,
    },
    /// Draw the health of every group of a published index
    #[command(after_help = "Example:\n  spinney check docs --repair")]
    Check(CheckArguments),
    /// Hold a whole index. Searching it uses no network, and a running node serves it and follows its editions
    #[command(after_help = "Example:\n  spinney mirror spinney:verify:ae… --as docs")]
    Mirror {
        /// Any kind of link
        link: String,
        /// What to call it [default: what its publisher does, or the start of its key]
        #[arg(long = "as", value_name = "NAME")]
        name: Option<String>,
    },
    /// End a mirror, and free its space
    #[command(after_help = "Example:\n  spinney unmirror docs")]
    Unmirror {
        /// The mirror
        name: String,
    },
    /// List the CIDs of an index's blocks
    #[command(after_help = "Example:\n  spinney blocks docs")]
    Blocks {
        /// A name or any kind of link
        index: String,
    },
    /// List the mirrors and publishers that provide a block
    #[command(after_help = "Example:\n  spinney providers bafkr4i…")]
    Providers {
        /// As `spinney blocks` lists it
        cid: String,
    },
    /// Write a whole index to a CAR file, without its keys
    #[command(after_help = "Example:\n  spinney export docs docs.car")]
    Export {
        /// A name or any kind of link
        index: String,
        /// Where to write it
        file: PathBuf,
    },
    /// Mirror the index in a CAR file
    #[command(after_help = "Example:\n  spinney import docs.car --as docs")]
    Import {
        /// As `spinney export` wrote it
        file: PathBuf,
        /// What to call it [default: the start of its key]
        #[arg(long = "as", value_name = "NAME")]
        name: Option<String>,
    },
    /// Print a script that completes commands and flags in your shell
    #[command(after_help = "Example:\n  spinney completions fish > ~/.config/fish/completions/spinney.fish")]
    Completions {
        /// Your shell
        shell: clap_complete::Shell,
    },
    /// Write a manual page for spinney and for each command
    #[command(after_help = "Example:\n  spinney man ~/.local/share/man/man1")]
    Man {
        /// Where to write them [default: print spinney's own page]
        folder: Option<PathBuf>,
    },
}

const MAIN_HELP: &str = "Exit codes:
  0 done, 1 no hits, 2 an error, 3 some of the index was out of reach

Example:
  spinney demo ./site \"red fox\"";

const QUERY_HELP: &str = "Queries:
  red fox            both words         \"red fox\"          the phrase
  fox OR hen         either word        -den  -\"red fox\"   without
  (fox OR hen) den   grouping           her*               any ending
  title:fox          in the title       site:example.org   tag:wild
  after:2026-01-31   on or after        before:2026-01-31  earlier

Example:
  spinney search '\"red fox\" -den'";

#[derive(Args, Default)]
pub struct IndexArguments {
    /// What to call the index
    pub name: String,
    /// Folders, files, web addresses, evm:CONFIG, or - for standard input. They are remembered
    #[arg(value_name = "SOURCE")]
    pub sources: Vec<String>,
    /// Join relative paths to this, and publish a local preview of a site under it
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// Stem words in this language, or `none` [default: en]
    #[arg(long, value_name = "CODE")]
    pub language: Option<String>,
    /// Add a tag to the documents
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// Index only what matches
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Leave out what matches
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Index what matches even if it looks like a secret, a backup or a draft
    #[arg(long, value_name = "GLOB")]
    pub allow: Vec<String>,
    /// Index what .gitignore and its like rule out, too
    #[arg(long)]
    pub no_ignore: bool,
    /// Requests a second for a web site [default: 4, and no limit on loopback]
    #[arg(long, value_name = "N")]
    pub rate: Option<f64>,
    /// The most pages that a crawl reads [default: 100000]
    #[arg(long, value_name = "N")]
    pub max_pages: Option<u64>,
    /// Forget a source, and remove its documents
    #[arg(long = "drop-source", value_name = "SOURCE")]
    pub drop_sources: Vec<String>,
    /// Confirm that a source has emptied
    #[arg(long)]
    pub allow_empty: bool,
    /// List what would go in and what would be skipped, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Keep it current until Ctrl-C, and publish each edition if it has been published before
    #[arg(long, conflicts_with = "dry_run")]
    pub watch: bool,
    /// How often --watch reads a site or a feed again, such as 90s or 6h [default: 1h]
    #[arg(long, value_name = "TIME")]
    pub refresh: Option<Typed<Time>>,
}

#[derive(Args)]
pub struct PublishArguments {
    /// The index
    pub name: String,
    /// Go above whatever edition the network holds, after a fork or lost blocks. What only that has is given up
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct SearchArguments {
    /// What to look for
    pub query: Vec<String>,
    /// Search only this index, by name or link
    #[arg(long = "index", value_name = "INDEX")]
    pub indexes: Vec<String>,
    /// The most hits to show
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = limit_parser())]
    pub limit: usize,
    /// Any word may match
    #[arg(long)]
    pub any: bool,
    /// Neither read nor fill the cache below the prefetched layers
    #[arg(long)]
    pub no_cache: bool,
    /// Send the query to providers that have the link, which saves round trips. They learn what you search for
    #[arg(long)]
    pub assist: bool,
    /// Show each round's requests
    #[arg(long)]
    pub explain: bool,
}

#[derive(Args)]
pub struct LogArguments {
    /// A name or a link
    pub index: String,
    /// Leave out the documents before this offset
    #[arg(long, value_name = "OFFSET", default_value_t = 0)]
    pub from: u64,
    /// Only those that pass this, written with tag:, site:, after: and before:
    #[arg(long = "where", value_name = "FILTER", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// The newest first
    #[arg(long, conflicts_with = "follow")]
    pub reverse: bool,
    /// Go on printing as new editions come
    #[arg(long)]
    pub follow: bool,
}

#[derive(Args)]
pub struct CheckArguments {
    /// A name or any kind of link
    pub index: String,
    /// Put back what is lacking now. It takes membership, and no key
    #[arg(long)]
    pub repair: bool,
    /// Have the nodes prove every piece, and not a sample
    #[arg(long)]
    pub deep: bool,
}

#[derive(Args)]
pub struct RemoveArguments {
    /// The index
    pub name: String,
    /// As a search prints them
    #[arg(value_name = "URL", required_unless_present_any = ["filter", "purge", "undo"])]
    pub urls: Vec<String>,
    /// Also those that pass this, written with tag:, site:, after: and before:
    #[arg(long = "where", value_name = "FILTER", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// Also rewrite every block that held these, or any document deleted before
    #[arg(long, conflicts_with = "undo")]
    pub purge: bool,
    /// Let these back in, or with none named all that were removed, and read the sources again
    #[arg(long)]
    pub undo: bool,
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Write the seed to a new file. Whoever has the file can publish as you
    #[command(after_help = "Example:\n  spinney key export /media/stick/spinney.key")]
    Export {
        /// Where to write it
        file: PathBuf,
    },
    /// Take the seed from such a file
    #[command(after_help = "Example:\n  spinney key import /media/stick/spinney.key")]
    Import {
        /// As `spinney key export` wrote it
        file: PathBuf,
    },
}

fn limit_parser() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=MAX_LIMIT as u64).into()
}

/// Keeps a query's exclusions from being read as flags, of which `-heron` would be `-h`.
pub fn guard_exclusions(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    let takes_value = |word: &OsString| ["--home", "--peer", "--index", "--limit"].iter().any(|flag| word == flag);
    let mut places =
        (1..words.len()).filter(|&place| !takes_value(&words[place - 1])).take_while(|&place| words[place] != "--");
    let command = places.find(|&place| !words[place].as_encoded_bytes().starts_with(b"-"));
    if command.is_none_or(|place| words[place] != "search" && words[place] != "demo") {
        return Ok(words);
    }
    for place in places.collect::<Vec<_>>() {
        let word = words[place].to_string_lossy().into_owned();
        if word.starts_with('-') && !word.starts_with("--") && word.contains(char::is_whitespace) {
            words[place] = format!(" {word}").into();
        } else if word.starts_with('-') && !word.starts_with("--") && !["-", "-h"].contains(&word.as_str()) {
            bail!(
                "to exclude a word, put the whole query in quotes or after --: spinney search 'red {word}', or \
                 spinney search -- red {word}"
            );
        }
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn check(command: &clap::Command) {
        let (name, help) = (command.get_name(), command.get_after_help().map(ToString::to_string).unwrap_or_default());
        let (_, example) = help.split_once("Example:\n").unwrap_or_else(|| panic!("{name} has no example"));
        let words = shlex::split(example.split(" > ").next().unwrap()).unwrap();
        assert!(words.iter().any(|word| word == name) && Arguments::try_parse_from(&words).is_ok(), "{example}");
        assert!(command.get_arguments().all(|argument| argument.get_help().is_some()), "{name} lacks some help");
        command.get_subcommands().for_each(check);
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        check(&Arguments::command());
    }
}
