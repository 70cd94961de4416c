//! What must hold of subscriptions and mirrors through a crash at any write.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::remote::Remote;
use super::{Client, Target};
use crate::block::Slice;
use crate::error::Result;
use crate::home::{Home, Name, Update};
use crate::index::Snapshot;
use crate::net::simulated::{Links, SimulatedNetwork, SimulatedNode, address_of};
use crate::net::{Invitation, Policy};
use crate::root::Link;
use crate::splitfile::Manifest;
use crate::store::faults::crash_after;
use crate::store::files;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Command {
    Subscribe,
    Mirror,
    /// What a node does when it hears of a newer edition.
    Follow,
    Import,
    Unmirror,
    Unsubscribe,
}

/// The edition that a home holds, and whether it is a mirror.
type Holding = Option<(u64, bool)>;

struct Bench {
    folder: TempDir,
    network: SimulatedNetwork,
    _node: SimulatedNode,
    publisher: Client,
    link: Link,
}

fn name() -> Name {
    "docs".parse().unwrap()
}

/// The files under a folder that hold anything, by their paths within it.
fn files_in(folder: &Path) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for path in files::entries(folder).unwrap() {
        let own = Path::new(path.file_name().unwrap());
        if path.is_dir() {
            found.extend(files_in(&path).iter().map(|inner| own.join(inner)));
        } else if path.metadata().unwrap().len() > 0 {
            found.insert(own.to_owned());
        }
    }
    found
}

async fn publish_version(publisher: &Client, source: &Path, version: u32) -> Link {
    let line = |number| format!("{{\"url\": \"{number}\", \"body\": \"fox {version}\"}}\n");
    fs::write(source, (0..version).map(line).collect::<String>()).unwrap();
    let update = Update { sources: vec![source.display().to_string()], ..Update::default() };
    publisher.home().index(&name()).update(&update, &()).unwrap();
    publisher.publish(&name(), &|_, _| {}).await.unwrap().link
}

impl Bench {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let network = SimulatedNetwork::new(Links::default(), 0);
        let invitation = Invitation::new(vec![address_of(0)]);
        let node = network.add_node(invitation.clone(), 1 << 30, Policy::default()).unwrap();
        let publisher = Client::new(Home::open(folder.path().join("publisher")).unwrap());
        let publisher = publisher.with_transport(network.transport(network.add_host()));
        publisher.join(&invitation).await.unwrap();
        let link = publish_version(&publisher, &folder.path().join("pages.jsonl"), 1).await;
        Self { folder, network, _node: node, publisher, link }
    }

    async fn publish_second_edition(&self) {
        publish_version(&self.publisher, &self.folder.path().join("pages.jsonl"), 2).await;
        self.publisher.export(&Target::Name(name()), &self.folder.path().join("docs.car"), &|_, _| {}).await.unwrap();
    }

    async fn run(&self, command: Command, home: &Path) -> Result<()> {
        let client = Client::new(Home::open(home)?).with_transport(self.network.transport(self.network.add_host()));
        let subscription = client.home.subscription(&name());
        match command {
            Command::Subscribe => client.subscribe(&self.link, None, &|_, _| {}).await.map(drop),
            Command::Mirror => client.mirror(&self.link, None, &|_, _| {}).await.map(drop),
            Command::Follow => Remote::resume(&client, &subscription).await?.follow().await.map(drop),
            Command::Import => {
                client.import(&self.folder.path().join("docs.car"), Some(&name()), &|_, _| {}).await.map(drop)
            }
            Command::Unmirror => client.unmirror(&name()).await.map(drop),
            Command::Unsubscribe => client.unsubscribe(&name()),
        }
    }

    /// What a home holds, after a check that all of that is on its disk.
    async fn holding(&self, home: &Path) -> Holding {
        let subscription = Home::open(home).unwrap().subscription(&name());
        let held = subscription.exists().then(|| subscription.held().unwrap())?;
        assert!(!held.lacks_blocks);
        Snapshot::open(held.root.clone(), &self.link.access, held.blocks.clone()).await.unwrap();
        if held.is_whole {
            let manifest = Manifest::read(held.root.manifest(), &*held.blocks).await.unwrap();
            held.blocks.read_all(&manifest.ids().map(Slice::whole).collect::<Vec<_>>()).await.unwrap();
        }
        Some((held.root.edition().0, held.is_whole))
    }
}

fn copy_of(home: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for file in files_in(home) {
        fs::create_dir_all(copy.path().join(&file).parent().unwrap()).unwrap();
        fs::copy(home.join(&file), copy.path().join(&file)).unwrap();
    }
    copy
}

/// Runs `earlier` while edition 1 is the newest, and then crashes `command` at each of its writes, with edition 2 out.
fn crash_at_every_write(earlier: &[Command], command: Command, old: Holding, new: Holding) {
    let runtime: Runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let bench = runtime.block_on(Bench::new());
    let before = tempfile::tempdir().unwrap();
    earlier.iter().for_each(|&command| runtime.block_on(bench.run(command, before.path())).unwrap());
    runtime.block_on(bench.publish_second_edition());
    let undisturbed = copy_of(before.path());
    runtime.block_on(bench.run(command, undisturbed.path())).unwrap();

    let mut outcomes = BTreeSet::new();
    for (steps, losses) in (0..).flat_map(|steps| [0, 1, 2, u32::MAX].map(|losses| (steps, losses))) {
        let folder = copy_of(before.path());
        let home = folder.path();
        let mut is_acknowledged = false;
        let work = || is_acknowledged = runtime.block_on(bench.run(command, home)).is_ok();
        let has_crashed = crash_after(home, steps, losses, work);
        let found = runtime.block_on(bench.holding(home));
        assert!(found == new || (found == old && !is_acknowledged), "{command:?} after {steps} steps: {found:?}");
        outcomes.insert(found);

        let is_ending = matches!(command, Command::Unmirror | Command::Unsubscribe);
        let again = runtime.block_on(bench.run(command, home));
        assert!(again.is_ok() || (is_ending && found == new), "{command:?} after {steps} steps: {again:?}");
        assert_eq!(runtime.block_on(bench.holding(home)), new);
        let is_hint = |file: &PathBuf| file.ends_with("members") || file.ends_with("runs.verified");
        let litter = &files_in(home) - &files_in(undisturbed.path());
        assert!(litter.iter().all(is_hint), "{command:?} after {steps} steps: {litter:?}");
        if !has_crashed && losses == u32::MAX {
            return assert_eq!(outcomes, [old, new].into());
        }
    }
}

#[test]
fn a_crash_at_any_write_leaves_a_subscription_on_its_old_edition_or_the_new() {
    crash_at_every_write(&[], Command::Subscribe, None, Some((2, false)));
    crash_at_every_write(&[Command::Subscribe], Command::Follow, Some((1, false)), Some((2, false)));
    crash_at_every_write(&[Command::Subscribe], Command::Unsubscribe, Some((1, false)), None);
}

#[test]
fn a_crash_at_any_write_leaves_a_mirror_whole() {
    crash_at_every_write(&[], Command::Mirror, None, Some((2, true)));
    crash_at_every_write(&[Command::Subscribe], Command::Mirror, Some((1, false)), Some((2, true)));
    crash_at_every_write(&[Command::Mirror], Command::Follow, Some((1, true)), Some((2, true)));
}

#[test]
fn a_crash_at_any_write_of_an_import_or_of_a_mirrors_end_leaves_nothing_behind() {
    crash_at_every_write(&[], Command::Import, None, Some((2, true)));
    crash_at_every_write(&[Command::Mirror], Command::Import, Some((1, true)), Some((2, true)));
    crash_at_every_write(&[Command::Mirror], Command::Unmirror, Some((1, true)), None);
    crash_at_every_write(&[Command::Subscribe, Command::Mirror], Command::Unmirror, Some((1, true)), Some((1, false)));
}
