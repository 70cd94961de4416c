//! What each kind of scenario does, measures and expects.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::try_join_all;
use serde::Deserialize;
use spinney::blocks::{BLOCK_BYTES, BlockSource, Slice};
use spinney::internals::{Conduct, Links, NamedIndex, address_of, rank};
use spinney::operating::Group;
use spinney::searching::{Cost, Snapshot};
use spinney::{SearchOptions, Target};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::fixture::{Fixture, LIMIT};
use super::world::{World, simulate};
use super::{Plot, Report};
use crate::Samples;

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 3600);
const PLAIN_COPIES: usize = 4;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Experiment {
    Survival { nodes: Vec<usize>, seeds: u64, lost_percent: usize, searches: usize },
    Churn { nodes: usize, days: u32, replaced_each_day: u32, tick_minutes: u32 },
    Faults { nodes: usize, lying: usize, stalling: usize, max_slowdown: f64 },
    Partition { nodes: usize, subscribers: usize, minutes: u32, max_seconds: u64 },
    Rounds { nodes: usize, replaced: usize, max_median: f64, max_90th: f64 },
    Depth { nodes: usize },
}

impl Experiment {
    pub fn shrunk(self) -> Self {
        match self {
            Self::Survival { lost_percent, .. } => {
                Self::Survival { nodes: vec![20], seeds: 2, lost_percent, searches: 10 }
            }
            Self::Churn { tick_minutes, .. } => {
                Self::Churn { nodes: 12, days: 6, replaced_each_day: 4, tick_minutes: 3 * tick_minutes }
            }
            Self::Faults { max_slowdown, .. } => Self::Faults { nodes: 20, lying: 2, stalling: 2, max_slowdown },
            Self::Partition { max_seconds, .. } => {
                Self::Partition { nodes: 10, subscribers: 4, minutes: 3, max_seconds }
            }
            Self::Rounds { max_median, max_90th, .. } => Self::Rounds { nodes: 50, replaced: 1, max_median, max_90th },
            Self::Depth { .. } => Self::Depth { nodes: 5 },
        }
    }

    pub fn run(&self, fixture: &Fixture, links: Links, report: &mut Report) -> Result<()> {
        let world = |nodes, tick| World::new(fixture, links, nodes, tick, 0);
        match *self {
            Self::Survival { ref nodes, seeds, lost_percent, searches } => {
                survival(fixture, links, nodes, seeds, lost_percent, searches, report)
            }
            Self::Churn { nodes, days, replaced_each_day, tick_minutes } => simulate(async {
                churn(world(nodes, Some(tick_minutes * MINUTE)).await?, days, replaced_each_day, report).await
            }),
            Self::Faults { nodes, lying, stalling, max_slowdown } => {
                simulate(async { faults(world(nodes, None).await?, lying, stalling, max_slowdown, report).await })
            }
            Self::Partition { nodes, subscribers, minutes, max_seconds } => {
                let tick = spinney::operating::Policy::default().tick;
                simulate(async {
                    partition(
                        world(nodes, Some(tick)).await?,
                        subscribers,
                        minutes * MINUTE,
                        Duration::from_secs(max_seconds),
                        report,
                    )
                    .await
                })
            }
            Self::Rounds { nodes, replaced, max_median, max_90th } => {
                simulate(async { rounds(world(nodes, None).await?, replaced, [max_median, max_90th], report).await })
            }
            Self::Depth { nodes } => simulate(async { depth(world(nodes, None).await?, report).await }),
        }?;
        report.lines.extend([String::new(), format!("The index has {} data blocks.", fixture.data_blocks)]);
        Ok(())
    }
}

/// The fewest blocks that any group could still lose. It is negative if one cannot be rebuilt.
fn least_spare(groups: &[Group], holders: &[Vec<Vec<usize>>], is_alive: impl Fn(&usize) -> bool) -> i64 {
    let spare = |(group, blocks): (&Group, &Vec<Vec<usize>>)| {
        blocks.iter().filter(|own| own.iter().any(&is_alive)).count() as i64 - group.data().len() as i64
    };
    groups.iter().zip(holders).map(spare).min().unwrap_or(0)
}

fn of(costs: &[Option<Cost>], field: fn(&Cost) -> f64) -> Samples {
    costs.iter().flatten().map(field).collect()
}

fn right(costs: &[Option<Cost>]) -> String {
    format!("{} of {}", costs.iter().flatten().count(), costs.len())
}

/// For each data block, the hosts that would hold it if it were kept as plain copies on the closest nodes.
fn plain_holders(world: &World, groups: &[Group]) -> Vec<Vec<usize>> {
    let closest = |id: &spinney::blocks::BlockId| {
        let mut hosts: Vec<_> =
            world.nodes.iter().map(|(&host, node)| (node.id.distance(id.as_bytes()), host)).collect();
        hosts.sort_unstable();
        hosts.into_iter().take(PLAIN_COPIES).map(|(_, host)| host).collect()
    };
    groups.iter().flat_map(Group::data).map(closest).collect()
}

fn survival(
    fixture: &Fixture,
    links: Links,
    sizes: &[usize],
    seeds: u64,
    lost_percent: usize,
    searches: usize,
    report: &mut Report,
) -> Result<()> {
    let levels: Vec<usize> = (0..=70).step_by(5).collect();
    let (mut coded_lines, mut plain_lines) = (Vec::new(), Vec::new());
    report.header(&[
        "Nodes",
        "Searches that were right",
        "Rounds to titles, median / 95th",
        "Indexes whole",
        "With four plain copies",
    ]);
    for &nodes in sizes {
        let (mut costs, mut whole) = (Vec::new(), vec![[0u32; 2]; levels.len()]);
        for seed in 0..seeds {
            simulate(async {
                let mut world = World::new(fixture, links, nodes, None, seed).await?;
                let link = world.publish().await?;
                let (groups, order) = (world.groups(&link).await?, world.shuffled());
                let (holders, plain) = (world.holders(&groups)?, plain_holders(&world, &groups));
                for (level, whole) in levels.iter().zip(&mut whole) {
                    let alive: HashSet<_> = order[nodes * level / 100..].iter().collect();
                    whole[0] += u32::from(least_spare(&groups, &holders, |host| alive.contains(host)) >= 0);
                    whole[1] += u32::from(plain.iter().all(|own| own.iter().any(|host| alive.contains(host))));
                }
                order[..nodes * lost_percent / 100].iter().for_each(|&host| world.kill(host));
                match world.subscriber(&link).await {
                    Ok((_, reader)) => costs.extend(world.search(&reader, &[], searches).await?),
                    Err(_) => costs.extend(vec![None; searches]),
                }
                Ok(())
            })?;
        }
        let [coded, plain] =
            whole[levels.partition_point(|&level| level < lost_percent)].map(|whole| format!("{whole} of {seeds}"));
        report.row(&[
            &nodes,
            &right(&costs),
            &of(&costs, |cost| cost.rounds_to_titles.into()).spread(0),
            &coded,
            &plain,
        ]);
        report.expect(costs.iter().all(Option::is_some), &format!("every search is right on {nodes} nodes"));
        let line = |kind: usize| {
            levels
                .iter()
                .zip(&whole)
                .map(|(&level, whole)| (level as f64, f64::from(whole[kind]) * 100.0 / seeds as f64))
                .collect()
        };
        coded_lines.push((format!("spinney, {nodes} nodes"), line(0)));
        plain_lines.push((format!("four copies, {nodes} nodes"), line(1)));
    }
    report.plot = Some(Plot {
        axes: ["Nodes lost at once, %", "Indexes still whole, %"],
        lines: [coded_lines, plain_lines].concat(),
    });
    Ok(())
}

async fn churn(mut world: World<'_>, days: u32, replaced_each_day: u32, report: &mut Report) -> Result<()> {
    let mut link = world.publish().await?;
    let (groups, first_nodes, started, before) =
        (world.groups(&link).await?, world.shuffled(), Instant::now(), world.upkeep_bytes());
    let (mut mended, mut unmended, first_holders) = (Vec::new(), Vec::new(), world.holders(&groups)?);
    for step in 0..days * replaced_each_day {
        world.kill(world.shuffled()[0]);
        world.add_node().await?;
        let day = f64::from(step) / f64::from(replaced_each_day);
        mended.push((day, least_spare(&groups, &world.holders(&groups)?, |_| true) as f64));
        unmended.push((day, least_spare(&groups, &first_holders, |host| world.nodes.contains_key(host)).max(0) as f64));
        sleep_until(started + DAY * (step + 1) / replaced_each_day).await;
    }
    let per_node_day = |bytes: u64| format!("{:.1}", bytes as f64 / 1e6 / f64::from(days) / world.nodes.len() as f64);
    let [repair, greetings] = [0, 1].map(|kind| per_node_day(world.upkeep_bytes()[kind] - before[kind]));
    let stored: u64 =
        world.nodes.values().map(|node| Ok(node.store.usage()?.blocks * BLOCK_BYTES as u64)).sum::<Result<_>>()?;
    link.addresses.push(address_of(world.shuffled()[0]));
    let costs = world.search(&world.subscriber(&link).await?.1, &[], usize::MAX).await?;
    let least = mended.iter().map(|point| point.1).fold(f64::MAX, f64::min);
    report.header(&["Measure", "Result"]);
    report
        .row(&[&"First nodes still there", &first_nodes.iter().filter(|host| world.nodes.contains_key(host)).count()]);
    report.row(&[&"Fewest spare blocks that any group had, of 16", &least]);
    report.row(&[&"Searches that were right at the end", &right(&costs)]);
    report.row(&[&"Audit and repair traffic, MB a node a day", &repair]);
    report.row(&[&"Greetings, MB a node a day", &greetings]);
    report.row(&[&"Stored at the end, MB a node", &format!("{:.1}", stored as f64 / 1e6 / world.nodes.len() as f64)]);
    report.expect(least >= 0.0 && costs.iter().all(Option::is_some), "nothing is lost");
    let lines = vec![("with repair".to_owned(), mended), ("the publisher's pieces alone".to_owned(), unmended)];
    report.plot = Some(Plot { axes: ["Day", "Spare blocks of the weakest group"], lines });
    Ok(())
}

async fn faults(world: World<'_>, lying: usize, stalling: usize, max_slowdown: f64, report: &mut Report) -> Result<()> {
    let (_, reader) = world.subscriber(&world.publish().await?).await?;
    let healthy = world.search(&reader, &[], usize::MAX).await?;
    let conducts = std::iter::repeat_n(Conduct::Lying, lying).chain(std::iter::repeat_n(Conduct::Stalling, stalling));
    world.shuffled().into_iter().zip(conducts).for_each(|(host, conduct)| world.network.set_conduct(host, conduct));
    let faulty = world.search(&reader, &[], usize::MAX).await?;
    report.header(&["Network", "Searches that were right", "ms, median / 95th percentile"]);
    for (label, costs) in [("Healthy", &healthy), ("With faults", &faulty)] {
        report.row(&[&label, &right(costs), &of(costs, |cost| cost.ms).spread(0)]);
        report.expect(costs.iter().all(Option::is_some), "no hit is wrong");
    }
    let slowdown = of(&faulty, |cost| cost.ms).percentile(95) / of(&healthy, |cost| cost.ms).percentile(95);
    report.expect(
        slowdown <= max_slowdown,
        &format!("the 95th percentile is within {max_slowdown} times the healthy one, and was {slowdown:.1}"),
    );
    Ok(())
}

async fn partition(
    world: World<'_>,
    subscribers: usize,
    length: Duration,
    max_wait: Duration,
    report: &mut Report,
) -> Result<()> {
    let (link, mut cut_off) =
        (world.publish().await?, Vec::from_iter(world.nodes.keys().copied().skip(world.nodes.len() / 2)));
    let mut followers = Vec::new();
    for number in 0..subscribers {
        let (host, reader) = world.subscriber(&link).await?;
        followers.push(reader.searcher(&SearchOptions::uncached([])).await?.into_only()?);
        cut_off.extend((number % 2 == 1).then_some(host));
    }
    let set_side = |side| cut_off.iter().for_each(|&host| world.network.set_side(host, side));
    let drama = async {
        set_side(1);
        sleep(length / 2).await;
        world.fixture.add_page()?;
        let published = (Instant::now(), world.publish().await?.min_edition);
        sleep(length / 2).await;
        set_side(0);
        Ok((published, Instant::now()))
    };
    let follow = async |follower: &mut spinney::searching::OpenIndex| {
        Ok::<_, anyhow::Error>((
            timeout(length + 10 * max_wait, follower.next_edition()).await??.edition(),
            Instant::now(),
        ))
    };
    let (((published, edition), healed), arrivals) =
        futures::try_join!(drama, try_join_all(followers.iter_mut().map(follow)))?;
    report.header(&["Subscribers", "Last to have the new edition"]);
    for (side, label, since, event) in [
        (0, "On the publisher's side", published, "`publish` began"),
        (1, "Cut off from it", healed, "the partition healed"),
    ] {
        let times: Vec<_> = arrivals.iter().skip(side).step_by(2).map(|(_, time)| *time).collect();
        let wait = times.iter().max().map_or(Duration::ZERO, |last| *last - since);
        report.row(&[&label, &format!("{:.1} s after {event}", wait.as_secs_f64())]);
        report.expect(
            wait <= max_wait && times.iter().all(|time| *time >= since),
            &format!("subscribers have the edition within {max_wait:?} after {event}, and not before"),
        );
    }
    report.expect(arrivals.iter().all(|(own, _)| *own == edition), "all subscribers reach the newest edition");
    Ok(())
}

async fn rounds(mut world: World<'_>, replaced: usize, bounds: [f64; 2], report: &mut Report) -> Result<()> {
    let link = world.publish().await?;
    for _ in 0..replaced {
        world.kill(world.shuffled()[0]);
        world.add_node().await?;
    }
    let costs = world.search(&world.subscriber(&link).await?.1, &[], usize::MAX).await?;
    let titles = of(&costs, |cost| cost.rounds_to_titles.into());
    report.header(&["", "Median", "90th percentile"]);
    let others = [
        ("Rounds to snippets", of(&costs, |cost| cost.rounds.into())),
        ("KiB", of(&costs, |cost| cost.bytes as f64 / 1024.0)),
        ("ms", of(&costs, |cost| cost.ms)),
    ];
    for (label, samples) in
        [("Rounds to titles", &titles)].into_iter().chain(others.iter().map(|(label, samples)| (*label, samples)))
    {
        report.row(&[&label, &samples.median().round(), &samples.percentile(90).round()]);
    }
    report.expect(costs.iter().all(Option::is_some), "every search is right");
    report.expect(
        titles.median() <= bounds[0] && titles.percentile(90) <= bounds[1],
        &format!("the rounds to titles are within {bounds:?}"),
    );
    Ok(())
}

/// Counts the longest chain of reads that each began after the one before had ended. All take equally long, so reads
/// side by side never look like a chain.
struct Chain {
    source: Arc<dyn BlockSource>,
    length: AtomicU32,
}

#[async_trait]
impl BlockSource for Chain {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let before = self.length.load(Ordering::Relaxed);
        let (answers, ()) = futures::join!(self.source.read(slices), sleep(MINUTE));
        self.length.fetch_max(before + 1, Ordering::Relaxed);
        answers
    }
}

async fn depth(world: World<'_>, report: &mut Report) -> Result<()> {
    let (link, (_, stranger)) = (world.publish().await?, world.reader()?);
    let (target, mut rows) = ([Target::Link(link.clone())], Vec::new());
    let mut of_costs = |costs: Vec<Option<Cost>>| {
        report.expect(costs.iter().all(Option::is_some), "every search is right");
        [of(&costs, |cost| cost.rounds_to_titles.into()), of(&costs, |cost| cost.rounds.into())]
    };
    rows.push(("Nothing", of_costs(world.search(&stranger, &target, usize::MAX).await?)));

    let opened = stranger.searcher(&SearchOptions::uncached(target.clone())).await?.into_only()?.newest().await?;
    for (label, holds_nodes) in [("The root", false), ("The root and the layer below", true)] {
        let mut samples: [Samples; 2] = Default::default();
        for (query, _) in &world.fixture.queries {
            let chain = Arc::new(Chain { source: opened.source(), length: AtomicU32::new(0) });
            let snapshot = if holds_nodes {
                opened.with_source(chain.clone())
            } else {
                Snapshot::open(opened.root().clone(), &link.access, chain.clone()).await?
            };
            let ranking = rank(&[NamedIndex { name: String::new(), snapshot }], query, LIMIT).await;
            ranking.into_results(|_| samples[0].0.push(chain.length.load(Ordering::Relaxed).into())).await;
            samples[1].0.push(chain.length.load(Ordering::Relaxed).into());
        }
        rows.push((label, samples));
    }
    rows.push((
        "The default budget",
        of_costs(world.search(&world.subscriber(&link).await?.1, &[], usize::MAX).await?),
    ));
    report.header(&["Held", "Fetches to titles, median / 95th", "To snippets"]);
    rows.iter().for_each(|(label, [titles, snippets])| report.row(&[label, &titles.spread(0), &snippets.spread(0)]));
    report.expect(
        rows[2..].iter().all(|(_, [_, snippets])| snippets.median() <= 2.0),
        "with two layers held, a search takes two dependent fetches",
    );
    Ok(())
}
