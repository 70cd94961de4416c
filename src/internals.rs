//! Ways in for simulations, benchmarks and fuzzing, behind the feature `internals`. None of it is public API.

use std::collections::HashSet;

use crate::block::BlockId;
use crate::error::Result;
use crate::home::{Home, Name};
pub use crate::hostile::{PARSERS, Parser};
use crate::index::RunStore;
use crate::net::NodeId;
pub use crate::net::simulated::{Conduct, Links, SimulatedNetwork, SimulatedNode, StoppedNode, address_of};
pub use crate::net::{Handler, NoAnswer, Participant, Reply, Setup, Transport, dialer};
use crate::providers::{Changes, Table};
pub use crate::root::Root;
use crate::root::{Access, Edition, Lineage, Link, Seed};
pub use crate::search::{NamedIndex, rank, search};
use crate::splitfile::{Group, RunId, RunWriter};
pub use crate::store::{BlockPool, SimulatedDisk, Store};

/// Gives a home a mirror whose runs list random ids, and have no blocks but their listings'. Gives each run, and one
/// id of each of its groups.
pub fn hollow_mirror(home: &Home, name: &Name, runs: usize, groups_each: usize) -> Result<Vec<(RunId, Vec<BlockId>)>> {
    let (mirror, keys, mut manifest, mut made) =
        (home.subscription(name), Seed::random().keys_for(""), Vec::new(), Vec::new());
    for _ in 0..runs {
        let groups =
            (0..groups_each).filter_map(|_| Group::try_from(Vec::from(rand::random::<[_; 32]>().map(BlockId))).ok());
        let (mut run, mut samples) = (RunWriter::new(mirror.runs().start_run()?), Vec::new());
        groups.inspect(|group| samples.push(group.ids()[0])).try_for_each(|group| run.list(group))?;
        let (listing, pack) = run.finish()?;
        mirror.runs().keep_run(&listing, pack)?;
        made.push((listing.id(), samples));
        manifest.push(listing);
    }
    let root = Root::sign(&keys, Lineage::FIRST, manifest, b"", rand::random())?;
    let link =
        Link { publisher: keys.public(), access: Access::Verify, min_edition: root.edition(), addresses: Vec::new() };
    mirror.hold_whole(Some(&link), &root, true).map(|()| made)
}

/// What some simulated nodes really have, whatever they believe.
#[derive(Clone, Default)]
pub struct Inventory {
    roots: Vec<Root>,
    blocks: HashSet<BlockId>,
}

impl Inventory {
    /// Adds a node's roots, and those of its pieces whose bytes are on its disk. The node learns nothing by it.
    pub fn add(&mut self, node: &SimulatedNode) -> Result<()> {
        let on_disk: HashSet<_> = node.disk.blocks().into_iter().collect();
        for owner in node.store.owners()? {
            self.roots.extend(node.store.root(owner)?);
            // Bytes that were put again on a full disk, and never acknowledged, are still marked as damaged.
            let claimed = node.store.claims(owner)?.into_iter().filter(|claim| claim.is_sound).map(|claim| claim.id);
            self.blocks.extend(claimed.filter(|id| on_disk.contains(id)));
        }
        Ok(())
    }

    /// The edition of the root that wins, and whether there are enough blocks to read it. A run must be one group.
    pub fn newest_edition(&self) -> Option<(Edition, bool)> {
        let newest = self.roots.iter().max_by_key(|root| root.rank())?;
        let has_enough =
            |group: &Group| group.ids().iter().filter(|id| self.blocks.contains(id)).count() >= group.data().len();
        Some((newest.edition(), newest.manifest().iter().all(|run| run.groups() == 1 && has_enough(run.top()))))
    }
}

/// The database of an indexer that is not running.
pub struct IndexerTable(Table);

impl IndexerTable {
    /// That of a home.
    pub fn open(home: &Home) -> Result<Self> {
        Table::open(&home.indexer_folder()).map(Self)
    }

    /// How many providers a block has.
    pub fn find(&self, id: BlockId) -> Result<usize> {
        Ok(self.0.find(id, usize::MAX, 0)?.len())
    }

    /// Does what an advertisement of a removal does.
    pub fn remove(&self, publisher: NodeId, context: RunId) -> Result<()> {
        self.0.apply(publisher, &Changes { removed: vec![context], ..Changes::default() }, &Default::default())
    }
}
