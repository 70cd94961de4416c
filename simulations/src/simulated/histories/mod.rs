//! Random histories of two networks and two homes of one key, checked against a model after every step.
//!
//! The seed decides the steps. Salts and nonces are random, as in the product, so where the pieces lie differs by run.

mod author;
mod cluster;
mod source;
mod step;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spinney::internals::{Links, Root, SimulatedNetwork};
use spinney::{Client, Error, Home, Link, Target};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use self::author::{Acknowledged, Author};
use self::cluster::{CRAMPED_BYTES, Cluster, ROOMY_BYTES};
use self::source::{Contents, Source, read_all};
use self::step::Step;
use super::world::simulate;

const STEPS: usize = 30;
/// Time for the nodes to find each other again, and to pass on the newest root.
const HEALING_TIME: Duration = Duration::from_secs(60);

/// How often the things happened that a history is there to try.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Editions that a publish or a watcher acknowledged.
    pub acknowledged: u64,
    /// Times that a new reader read all of a network's newest edition.
    pub read: u64,
    /// Times that rot or a lost node left too few pieces.
    pub destroyed: u64,
    /// Publishes that met another home's edition, and went on after `recover`.
    pub recovered: u64,
    /// Publishes that could only go on with `--force`.
    pub forced: u64,
    /// Publishes that needed one more node.
    pub short_of_room: u64,
    /// Times that some nodes knew no address of the others, and an operator had to bring them together.
    pub introduced: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.acknowledged += other.acknowledged;
        self.read += other.read;
        self.destroyed += other.destroyed;
        self.recovered += other.recovered;
        self.forced += other.forced;
        self.short_of_room += other.short_of_room;
        self.introduced += other.introduced;
    }
}

/// Runs one history on this thread. An error names the broken promise, and the steps that led to it.
pub fn run_history(seed: u64) -> Result<Tally> {
    let folder = tempfile::tempdir()?;
    let mut steps = Vec::new();
    let outcome = simulate(async {
        let mut history = History::new(seed, &folder).await?;
        for number in 0..=STEPS {
            let step = if number < STEPS { Step::draw(&mut history.rng) } else { Step::Settle };
            steps.push(format!("{step:?}"));
            history.take(step).await?;
            history.observe(step.is_destructive())?;
        }
        Ok(history.tally)
    });
    outcome.with_context(|| format!("history {seed}: {}", steps.join(", ")))
}

struct History {
    rng: StdRng,
    network: SimulatedNetwork,
    clusters: [Cluster; 2],
    authors: [Author; 2],
    source: Source,
    reader: Client,
    /// What the authors have been told since the model last looked.
    news: Arc<Mutex<Vec<Acknowledged>>>,
    tally: Tally,
}

impl History {
    async fn new(seed: u64, folder: &TempDir) -> Result<Self> {
        let mut rng = StdRng::seed_from_u64(seed);
        let network = SimulatedNetwork::new(Links::default(), seed);
        let quota_bytes = if rng.random_bool(0.3) { CRAMPED_BYTES } else { ROOMY_BYTES };
        let clusters = [
            Cluster::new(&network, rng.random_range(2..=5), quota_bytes).await?,
            Cluster::new(&network, rng.random_range(1..=3), quota_bytes).await?,
        ];
        let mut source = Source::new(folder.path().join("pages"))?;
        source.edit(&mut rng)?;

        let news = Arc::default();
        let author = |name: &str| Author::new(&network, &folder.path().join(name), Arc::clone(&news));
        let mut authors = [author("first")?, author("second")?];
        let backup = folder.path().join("key");
        authors[0].index(&source)?;
        authors[0].client.home().export_key(&backup)?;
        authors[1].client.home().import_key(&backup)?;
        for author in &mut authors {
            author.join(0, &clusters[0].invitation()).await?;
        }
        let reader = Client::new(Home::open(folder.path().join("reader"))?);
        let reader = reader.with_transport(network.transport(network.add_host()));
        Ok(Self { rng, network, clusters, authors, source, reader, news, tally: Tally::default() })
    }

    /// A command may fail in a network that is in trouble. What must hold even so is checked elsewhere.
    async fn take(&mut self, step: Step) -> Result<()> {
        let Self { rng, clusters, authors, source, network, .. } = self;
        match step {
            Step::Edit => source.edit(rng)?,
            Step::Publish { author, is_forced } => {
                source.edit(rng)?;
                authors[author].stop_watching().await?;
                authors[author].index(source)?;
                _ = authors[author].publish(is_forced).await;
            }
            Step::InterruptedPublish { author, after_ms } => {
                source.edit(rng)?;
                authors[author].stop_watching().await?;
                authors[author].index(source)?;
                _ = timeout(Duration::from_millis(after_ms), authors[author].publish(false)).await;
            }
            Step::Watch { author } => {
                authors[author].start_watching(source);
                for _ in 0..rng.random_range(1..4) {
                    source.add(rng)?;
                    sleep(Duration::from_secs(2)).await;
                }
            }
            Step::Purge { author } => {
                authors[author].stop_watching().await?;
                authors[author].purge(source, rng)?;
                _ = authors[author].publish(false).await;
            }
            Step::Recover { author } => {
                authors[author].stop_watching().await?;
                _ = authors[author].recover().await?;
            }
            Step::Move { author } => {
                let other = 1 - authors[author].cluster;
                authors[author].client.leave(false).await.or_else(ignore_no_network)?;
                _ = authors[author].join(other, &clusters[other].invitation()).await;
            }
            Step::AddNode { cluster } => clusters[cluster].add_node(None).await?,
            Step::Leave { cluster } => clusters[cluster].leave(rng).await,
            Step::LoseNode { cluster } => clusters[cluster].lose_node(rng),
            Step::Crash { cluster } => clusters[cluster].crash(rng)?,
            Step::Restart { cluster } => clusters[cluster].restart().await?,
            Step::FillDisk { cluster } => clusters[cluster].fill_disk(rng),
            Step::Rot { cluster, share } => clusters[cluster].rot(share, rng),
            Step::Partition => {
                let hosts = clusters.iter().flat_map(Cluster::hosts).chain(authors.iter().map(|author| author.host));
                hosts.for_each(|host| network.set_side(host, rng.random_range(0..2)));
            }
            Step::Heal => self.end_partition(),
            Step::Wait { seconds } => sleep(Duration::from_secs(seconds)).await,
            Step::Settle => self.settle().await?,
        }
        Ok(())
    }

    fn end_partition(&self) {
        let hosts = self.clusters.iter().flat_map(Cluster::hosts).chain(self.authors.iter().map(|author| author.host));
        hosts.for_each(|host| self.network.set_side(host, 0));
    }

    /// Takes in what was acknowledged, and checks on the nodes' disks that nothing but destruction has lost it.
    fn observe(&mut self, was_destructive: bool) -> Result<()> {
        for acknowledged in std::mem::take(&mut *self.news.lock()) {
            let cluster = self.clusters.iter_mut().find(|cluster| cluster.is_named_in(&acknowledged.link));
            cluster.context("a link names no node")?.note(acknowledged);
            self.tally.acknowledged += 1;
        }
        for (number, cluster) in self.clusters.iter_mut().enumerate() {
            let was_whole = cluster.is_whole;
            cluster.is_whole = cluster.holds_all_that_it_promised()?;
            if was_whole && !cluster.is_whole {
                ensure!(was_destructive, "network {number} has lost an edition, and no piece was destroyed");
                self.tally.destroyed += 1;
            }
        }
        Ok(())
    }

    /// Ends every trouble. Then what was acknowledged must be readable, and each home must be able to publish.
    async fn settle(&mut self) -> Result<()> {
        for author in &mut self.authors {
            author.stop_watching().await?;
        }
        self.end_partition();
        for cluster in &mut self.clusters {
            cluster.recover_from_faults().await?;
            if cluster.has_strangers() {
                // Only an operator can help, here with a node that is given the addresses of both sides.
                cluster.add_node(None).await?;
                self.tally.introduced += 1;
            }
        }
        sleep(HEALING_TIME).await;
        self.observe(false)?;
        for cluster in 0..self.clusters.len() {
            self.check_acknowledged(cluster).await.with_context(|| format!("reading network {cluster}"))?;
        }
        let first = self.rng.random_range(0..2);
        for author in [first, 1 - first] {
            let link = self.publish_as_advised(author).await.with_context(|| format!("publishing home {author}"))?;
            self.observe(false)?;
            let (_, contents) = self.read(self.authors[author].cluster, &link).await.context("reading that")?;
            ensure!(contents == *self.source.contents(), "home {author} has published other than its source");
        }
        Ok(())
    }

    async fn check_acknowledged(&mut self, number: usize) -> Result<()> {
        let cluster = &self.clusters[number];
        let Some(newest) = cluster.acknowledged.last().filter(|_| cluster.is_whole) else { return Ok(()) };
        let link = newest.link.clone();
        let (root, contents) = self.read(number, &link).await?;
        let edition = root.edition();
        ensure!(edition >= link.min_edition, "edition {edition} is older than {}", link.min_edition);
        ensure!(self.source.has_had(&contents), "edition {edition} has documents that never were");
        let mut known = self.clusters[number].acknowledged.iter().filter_map(|it| it.exactly.as_ref());
        let is_as_published = known.all(|(other, published)| other.bytes() != root.bytes() || *published == contents);
        ensure!(is_as_published, "edition {edition} is not as it was published");
        Ok(())
    }

    /// Publishes the source, and does what each error advises. Gives the link.
    async fn publish_as_advised(&mut self, number: usize) -> Result<Link> {
        const MAX_ADVICE: usize = 5;
        let author = &mut self.authors[number];
        let cluster = &mut self.clusters[author.cluster];
        let mut is_forced = false;
        let mut errors = Vec::new();
        while errors.len() < MAX_ADVICE {
            author.index(&self.source)?;
            let error = match author.publish(is_forced).await {
                Ok(link) => return Ok(link),
                Err(error) => error,
            };
            errors.push(error.to_string());
            match error {
                Error::NoNetwork | Error::NoMembers(_) => author.join(author.cluster, &cluster.invitation()).await?,
                Error::NoRoom(_) if cluster.is_cramped() => {
                    cluster.add_node(Some(ROOMY_BYTES)).await?;
                    self.tally.short_of_room += 1;
                }
                Error::Fork(_) => match author.recover().await? {
                    Ok(()) => self.tally.recovered += 1,
                    Err(Error::Unrecoverable { .. }) if !cluster.is_whole => {
                        is_forced = true;
                        self.tally.forced += 1;
                    }
                    Err(error) => return Err(error).context("recovering"),
                },
                other => return Err(other.into()),
            }
        }
        bail!("the advice leads nowhere: {}", errors.join("; "))
    }

    /// Reads every document as a stranger who has a link, and the address of a node that is still there.
    async fn read(&mut self, cluster: usize, link: &Link) -> Result<(Root, Contents)> {
        let reader = self.reader.clone().with_peers(self.clusters[cluster].addresses());
        self.tally.read += 1;
        read_all(&reader, Target::Link(link.clone())).await
    }
}

fn ignore_no_network(error: Error) -> Result<(), Error> {
    if matches!(error, Error::NoNetwork) { Ok(()) } else { Err(error) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_acknowledged_is_lost_and_the_key_holder_can_always_publish() {
        let mut tally = Tally::default();
        for seed in 0..12 {
            tally += run_history(seed).unwrap();
        }
        assert!(tally.acknowledged > 50 && tally.recovered > 0, "{tally:?}");
    }
}
