//! The commands of operators: `node`, `status`, `peers`, `evict`, `leave` and `check`.

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use serde_json::{Value, json};
use spinney::operating::{CHECK_BLOCKS, Checked, GroupHealth, Health, Holding, NodeStatus};
use spinney::{Client, Link, Node, PublicKey};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::arguments::CheckArguments;
use super::config::NodeArguments;
use super::network::{stop_signal, warn_of_fork};
use super::output::{BOLD, DIM, Output, Progress, complain, count, duration, size};
use super::{Exit, gateway, http};

/// The picture of an index's health has at most this many cells, each for the worst of its groups.
const MAX_CELLS: usize = 640;
const CELLS_PER_LINE: usize = 64;

pub async fn node(client: &Client, arguments: NodeArguments, output: Output) -> Result<()> {
    // Huge pages speed up a build, but in a node they only round each thread's memory up. It runs either way.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let arguments = arguments.with_file(client.home().path())?;
    let level = arguments.log.as_ref().map_or(tracing::Level::INFO, |level| level.0);
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(logs).with(Targets::new().with_target("spinney", level)).init();
    let mut config = arguments.node_config()?;
    config.peers = client.extra_peers().to_vec();
    let gateway = futures::future::OptionFuture::from(arguments.gateway().map(gateway::bind)).await.transpose()?;
    let gateway_address = gateway.as_ref().map(tokio::net::TcpListener::local_addr).transpose()?;
    config.gateway =
        config.gateway.or(gateway_address.map(|address| spinney::operating::Gateway::Http(address.into())));
    let server = futures::future::OptionFuture::from(
        arguments.http().map(|address| http::bind(address, arguments.http_token.clone())),
    )
    .await
    .transpose()?;
    let node = Node::start(client.home().clone(), config).await?;

    let (id, listen, stop) = (node.id(), node.listen(), stop_signal()?);
    let mut ready = json!({"peer_id": id.to_string(), "listen": listen});
    let mut text = format!("Node {id} listens on {listen} and donates {}.\n", size(node.donated_bytes()));
    if let Some(server) = server {
        ready["http"] = json!(server.address);
        text += &format!("Search, status and metrics are at http://{}/.\n", server.address);
        tokio::spawn(server.serve(client.clone()));
    }
    if let Some((listener, address)) = gateway.zip(gateway_address) {
        ready["gateway"] = json!(address);
        text += &format!("Its IPFS gateway is at http://{address}/.\n");
        tokio::spawn(gateway::serve(listener, node.content()));
    }
    output.result(&ready, || format!("{text}{DIM}`spinney invite` brings others in. Ctrl-C stops it.{DIM:#}"))?;
    tokio::select! {
        () = stop => tracing::info!("stopping"),
        () = node.left() => tracing::info!("stopping, since the home has left its network"),
    }
    node.stop().await;
    Ok(())
}

/// Live, pending and superseded bytes, with their names.
pub fn space_by_class(holdings: &[Holding]) -> [(&'static str, u64); 3] {
    let sum = |bytes: fn(&Holding) -> u64| holdings.iter().map(bytes).sum();
    [
        ("live", sum(|it| it.live_bytes)),
        ("pending", sum(|it| it.pending_bytes)),
        ("superseded", sum(|it| it.superseded_bytes)),
    ]
}

pub fn alive_peers(status: &NodeStatus) -> usize {
    status.info.members.iter().filter(|member| member.health == Health::Alive).count()
}

pub fn status_json(status: &NodeStatus) -> Value {
    let (info, usage) = (&status.info, status.info.usage);
    let holding = |it: &Holding| {
        json!({
            "public_key": it.publisher.to_string(), "edition": it.edition,
            "live_bytes": it.live_bytes, "pending_bytes": it.pending_bytes, "superseded_bytes": it.superseded_bytes,
        })
    };
    let provided = |(key, edition): &(PublicKey, _)| json!({"public_key": key.to_string(), "edition": edition});
    json!({
        "peer_id": info.id.to_string(), "addresses": info.addresses.iter().map(ToString::to_string).collect::<Value>(),
        "reachable": status.info.reachable, "peers": alive_peers(status), "known_peers": info.members.len(),
        "quota_bytes": usage.quota_bytes, "used_bytes": usage.used_bytes, "blocks": usage.blocks,
        "space": space_by_class(&status.holdings).into_iter().collect::<Value>(),
        "indexes": status.holdings.iter().map(holding).collect::<Value>(),
        "traffic": status.traffic, "groups_at_risk": status.groups_at_risk,
        "provided": status.provided.iter().map(provided).collect::<Value>(),
        "indexer": status.indexer,
    })
}

fn status_text(status: &NodeStatus) -> String {
    let (info, usage) = (&status.info, status.info.usage);
    let classes = space_by_class(&status.holdings).map(|(class, bytes)| format!("{} {class}", size(bytes))).join(", ");
    let mut lines = vec![
        format!("Node     {}", info.id),
        format!("At       {}", info.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
        format!("Peers    {} alive of {} known", alive_peers(status), info.members.len()),
        format!("Space    {} of {}: {classes}", size(usage.used_bytes), size(usage.quota_bytes)),
        format!("At risk  {}", count(status.groups_at_risk, "group")),
        format!("Provides {} whole", status.provided.len()),
    ];
    lines.extend(status.indexer.map(|it| {
        format!(
            "Indexer  {} hashes in {} of {}",
            it.hashes,
            count(it.contexts, "context"),
            count(it.publishers, "publisher")
        )
    }));
    lines.push(format!("\n{DIM}{:8} {:>10} {:>10} {:>10}{DIM:#}", "Traffic", "requests", "sent", "received"));
    lines.extend(status.traffic.iter().map(|flow| {
        format!(
            "{:8} {:>10} {:>10} {:>10}",
            format!("{:?}", flow.purpose).to_lowercase(),
            flow.requests,
            size(flow.sent_bytes),
            size(flow.received_bytes)
        )
    }));
    lines.extend((!status.holdings.is_empty()).then(|| format!("\n{DIM}{:64} {:>10}{DIM:#}", "Index", "held")));
    lines.extend(
        status
            .holdings
            .iter()
            .map(|it| format!("{} {:>10}", it.publisher, size(it.live_bytes + it.pending_bytes + it.superseded_bytes))),
    );
    lines.join("\n")
}

pub async fn status(client: &Client, output: Output) -> Result<()> {
    let status = client.status().await?;
    if status.info.reachable == Some(false) {
        complain("warning", &spinney::Error::NotReachable.to_string());
    }
    Ok(output.result(&status_json(&status), || status_text(&status))?)
}

pub async fn peers(client: &Client, output: Output) -> Result<()> {
    for member in client.members().await? {
        let (id, address, health) =
            (member.id.to_string(), member.address.to_string(), format!("{:?}", member.health).to_lowercase());
        let rtt_ms = member.rtt.map(|rtt| (rtt.as_secs_f64() * 1e5).round() / 100.0);
        let line = json!({
            "peer_id": id,
            "address": address,
            "alive": member.health == Health::Alive,
            "rtt_ms": rtt_ms,
            "health": health,
            "stores": member.stores, "indexer": member.indexes,
        });
        let note = [if member.stores { "" } else { "  stores nothing" }, if member.indexes { "  indexer" } else { "" }]
            .concat();
        output.result(&line, || {
            format!("{id}  {address:21}  {health:8}  {:>7}{note}", member.rtt.map(duration).unwrap_or_default())
        })?;
    }
    Ok(())
}

pub async fn evict(client: &Client, key: &str, output: Output) -> Result<()> {
    let publisher: PublicKey = if key.contains(':') { key.parse::<Link>()?.publisher } else { key.parse()? };
    let bytes = client.evict(publisher).await?;
    Ok(output.result(&json!({"bytes": bytes}), || {
        format!("Freed {}. This node refuses {publisher} from now on.", size(bytes))
    })?)
}

pub async fn leave(client: &Client, force: bool, output: Output) -> Result<()> {
    client.leave(force).await?;
    Ok(output.result(&json!({"invitation": null}), || "This home has left its network.".to_owned())?)
}

/// A bar whose height is how many blocks a group can still lose, green if every block has all its copies.
fn cell(health: &GroupHealth) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let (bar, colour) = match health.spare_blocks() {
        None => ('✗', AnsiColor::Red),
        Some(spare) if health.is_degraded() => (BARS[spare * (BARS.len() - 2) / CHECK_BLOCKS], AnsiColor::Yellow),
        Some(_) => ('█', AnsiColor::Green),
    };
    let style = Style::new().fg_color(Some(colour.into()));
    format!("{style}{bar}{style:#}")
}

fn picture(groups: &[GroupHealth]) -> String {
    let worst = |groups: &[GroupHealth]| {
        groups.iter().min_by_key(|health| (health.spare_blocks(), !health.is_degraded())).map(cell)
    };
    let cells: Vec<_> = groups.chunks(groups.len().div_ceil(MAX_CELLS).max(1)).filter_map(worst).collect();
    cells.chunks(CELLS_PER_LINE).map(|line| line.concat() + "\n").collect()
}

pub async fn check(
    client: &Client,
    CheckArguments { index, repair, deep }: CheckArguments,
    output: Output,
) -> Result<Exit> {
    let target = index.parse()?;
    let progress = Progress::counting("Groups");
    let show = |done, total| progress.set(done, Some(total));
    let checked = if deep {
        client.check_deeply(&target, repair, &show).await
    } else {
        client.check(&target, repair, &show).await
    };
    drop(progress);
    let Checked { edition, groups, unlisted_groups, forked, nodes, repaired, .. } = checked?;
    if forked {
        warn_of_fork("the index", edition);
    }
    let all = groups.len() + unlisted_groups as usize;
    let readable = groups.iter().filter(|health| health.spare_blocks().is_some());
    let lost = all - readable.clone().count();
    let degraded = readable.filter(|health| health.is_degraded()).count();
    let survived = groups.iter().map(GroupHealth::losses_survived).fold(nodes.saturating_sub(1), usize::min);
    let survived = if lost > 0 { 0 } else { survived };
    let result = json!({
        "groups": all,
        "degraded": degraded,
        "lost": lost,
        "repaired": repaired,
        "edition": edition,
        "nodes": nodes,
        "losses_survived": survived,
    });
    let advice = match (lost, degraded) {
        (1.., _) => "Some of it cannot be rebuilt until nodes come back, or its publisher publishes again.".to_owned(),
        (_, 1..) if !repair => {
            format!("Any {survived} more may be lost. The nodes will mend it, and --repair does so now.")
        }
        _ => format!("Any {survived} more may be lost."),
    };
    let (picture, totals) = (picture(&groups), format!("{} on {}", count(all, "group"), count(nodes, "node")));
    let states = format!("{degraded} degraded, {lost} lost, {repaired} repaired");
    output.result(&result, || format!("{picture}{BOLD}Edition {edition}{BOLD:#} has {totals}: {states}.\n{advice}"))?;
    Ok(if lost > 0 { Exit::Incomplete } else { Exit::Done })
}
