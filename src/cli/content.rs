//! The commands about whole indexes as blocks: `mirror`, `unmirror`, `blocks`, `providers`, `export` and `import`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use spinney::Client;
use spinney::operating::Mirrored;

use super::Exit;
use super::gateway::multiaddrs;
use super::network::{until_interrupted, warn_of_fork};
use super::output::{BOLD, DIM, Output, Progress, complain, count, size};

fn print_mirrored(mirrored: &Mirrored, output: Output) -> Result<()> {
    let Mirrored { name, edition, blocks, bytes, keyless, .. } = mirrored;
    if mirrored.forked {
        warn_of_fork(name, *edition);
    }
    let keys = if *keyless { " It has no keys; `spinney subscribe LINK` makes it searchable." } else { "" };
    Ok(output.result(mirrored, || {
        format!("{BOLD}{name}{BOLD:#} mirrors edition {edition}: {}, {}.{keys}", count(*blocks, "block"), size(*bytes))
    })?)
}

pub async fn mirror(client: &Client, link: &str, name: Option<&str>, output: Output) -> Result<()> {
    let (link, name, progress) = (link.parse()?, name.map(str::parse).transpose()?, Progress::new("Mirroring"));
    let mirrored =
        until_interrupted(client.mirror(&link, name.as_ref(), &|done, total| progress.set(done, Some(total)))).await?;
    drop(progress);
    if client.node_info().await.is_err() {
        complain("note", "it is served to others, and follows new editions, while `spinney node` runs in this home");
    }
    print_mirrored(&mirrored, output)
}

pub async fn unmirror(client: &Client, name: &str, output: Output) -> Result<()> {
    let subscribed = client.unmirror(&name.parse()?).await?;
    let rest = if subscribed { ", and is still subscribed to" } else { "" };
    Ok(output.result(&json!({"name": name, "subscribed": subscribed}), || {
        format!("{BOLD}{name}{BOLD:#} is no longer mirrored{rest}.")
    })?)
}

pub async fn blocks(client: &Client, index: &str, output: Output) -> Result<()> {
    for (run, groups) in client.blocks(&index.parse()?).await? {
        for group in groups {
            let line = |(place, id): (usize, &spinney::blocks::BlockId)| {
                let (cid, kind) = (id.cid().to_string(), if place < group.data().len() { "data" } else { "check" });
                output.format(&json!({"cid": cid, "kind": kind, "run": run.to_string()}), || cid.clone())
            };
            output.lines(group.ids().iter().enumerate().map(line).collect::<Result<_, _>>()?)?;
        }
    }
    Ok(())
}

pub async fn providers(client: &Client, cid: &str, output: Output) -> Result<Exit> {
    let providers = client.providers(cid.parse()?).await?;
    for provider in &providers {
        let (id, addresses) = (provider.id.to_string(), multiaddrs(provider));
        let address = provider.addresses.first().map(ToString::to_string);
        output.result(&json!({"peer_id": id, "address": address, "multiaddrs": addresses}), || {
            format!("{id}  {DIM}{}{DIM:#}", addresses.join(" "))
        })?;
    }
    if providers.is_empty() {
        complain("note", "no mirror or publisher provides that block; storing nodes may still hold it");
    }
    Ok(if providers.is_empty() { Exit::NoHits } else { Exit::Done })
}

pub async fn export(client: &Client, index: &str, file: &Path, output: Output) -> Result<()> {
    let progress = Progress::new("Exporting");
    let blocks =
        until_interrupted(client.export(&index.parse()?, file, &|done, total| progress.set(done, Some(total)))).await?;
    drop(progress);
    Ok(output.result(&json!({"blocks": blocks}), || {
        format!("Exported {}. The file holds no keys.", count(blocks, "block"))
    })?)
}

pub async fn import(client: &Client, file: &Path, name: Option<&str>, output: Output) -> Result<()> {
    let (name, progress) = (name.map(str::parse).transpose()?, Progress::new("Importing"));
    let mirrored =
        until_interrupted(client.import(file, name.as_ref(), &|done, total| progress.set(done, Some(total)))).await?;
    drop(progress);
    print_mirrored(&mirrored, output)
}
