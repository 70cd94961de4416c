//! What may happen in a history, and how often.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// An `author` is one of the two homes, and a `cluster` one of the two networks.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The source changes, which a watcher sees.
    Edit,
    Publish {
        author: usize,
        is_forced: bool,
    },
    InterruptedPublish {
        author: usize,
        after_ms: u64,
    },
    /// The watcher goes on through later steps, until its home runs a command that changes the index.
    Watch {
        author: usize,
    },
    Purge {
        author: usize,
    },
    Recover {
        author: usize,
    },
    /// The home leaves its network and joins the other.
    Move {
        author: usize,
    },
    AddNode {
        cluster: usize,
    },
    /// A node hands its pieces over, if it can.
    Leave {
        cluster: usize,
    },
    /// A node goes for good, without a word.
    LoseNode {
        cluster: usize,
    },
    /// A node loses power, and stays down until a restart.
    Crash {
        cluster: usize,
    },
    Restart {
        cluster: usize,
    },
    FillDisk {
        cluster: usize,
    },
    /// This share of the blocks is destroyed on each of some nodes.
    Rot {
        cluster: usize,
        share: f64,
    },
    Partition,
    Heal,
    Wait {
        seconds: u64,
    },
    Settle,
}

impl Step {
    pub fn draw(rng: &mut StdRng) -> Self {
        let author = rng.random_range(0..2);
        // Both homes start in the first network.
        let cluster = usize::from(rng.random_bool(0.3));
        let weighted = [
            (4, Self::Edit),
            (18, Self::Publish { author, is_forced: false }),
            (3, Self::Publish { author, is_forced: true }),
            (5, Self::InterruptedPublish { author, after_ms: rng.random_range(100..1500) }),
            (6, Self::Watch { author }),
            (6, Self::Purge { author }),
            (9, Self::Recover { author }),
            (4, Self::Move { author }),
            (4, Self::AddNode { cluster }),
            (5, Self::Leave { cluster }),
            (3, Self::LoseNode { cluster }),
            (5, Self::Crash { cluster }),
            (4, Self::Restart { cluster }),
            (4, Self::FillDisk { cluster }),
            (4, Self::Rot { cluster, share: *[0.5, 0.9, 1.0].choose(rng).unwrap_or(&1.0) }),
            (5, Self::Partition),
            (4, Self::Heal),
            (6, Self::Wait { seconds: rng.random_range(5..150) }),
            (1, Self::Settle),
        ];
        weighted.choose_weighted(rng, |(weight, _)| *weight).map_or(Self::Edit, |(_, step)| *step)
    }

    /// Whether it destroys pieces that nodes have acknowledged.
    pub fn is_destructive(self) -> bool {
        matches!(self, Self::LoseNode { .. } | Self::Rot { .. })
    }
}
