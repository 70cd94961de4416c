//! Whose chains an indexer follows, and how much it keeps of them for how long.

use std::str::FromStr;
use std::time::Duration;

use crate::net::NodeId;

/// One of several indexers' shares of the publishers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    /// From 0.
    number: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = &'static str;

    /// Reads `2/3` as the second of three.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts =
            text.split_once('/').and_then(|(number, count)| number.trim().parse().ok().zip(count.trim().parse().ok()));
        let shard = parts.filter(|(number, count)| (1..=*count).contains(number));
        shard
            .map(|(number, count)| Self { number: number - 1, count })
            .ok_or("write it like 2/3, for the second of three")
    }
}

/// An indexer's settings.
#[derive(Clone, Debug)]
pub struct IndexerPolicy {
    /// If there are any, only these may publish or provide.
    pub allow: Vec<NodeId>,
    /// These may not.
    pub deny: Vec<NodeId>,
    /// The publishers that are this indexer's to follow.
    pub shard: Shard,
    /// The most hashes that one publisher may have advertised at a time.
    pub quota_hashes: u64,
    /// How long a publisher may be out of reach before all that it advertised is forgotten.
    pub expiry: Duration,
}

impl Default for IndexerPolicy {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            deny: Vec::new(),
            shard: Shard { number: 0, count: 1 },
            // 500 GB of blocks, and about 250 MB here.
            quota_hashes: 16_000_000,
            expiry: Duration::from_secs(24 * 3600),
        }
    }
}

impl IndexerPolicy {
    pub(super) fn allows(&self, node: NodeId) -> bool {
        !self.deny.contains(&node) && (self.allow.is_empty() || self.allow.contains(&node))
    }

    pub(super) fn is_in_shard(&self, publisher: NodeId) -> bool {
        publisher.distance(&[0; 32]) % self.shard.count == self.shard.number
    }

    /// How often a chain is looked at without an announcement.
    pub(super) fn poll_interval(&self) -> Duration {
        (self.expiry / 4).min(Duration::from_secs(600))
    }
}
