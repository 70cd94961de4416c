//! The commands of publishers and subscribers that touch the network, but for searching.

use anyhow::Result;
use serde_json::json;
use spinney::publishing::{Placed, Published};
use spinney::{Access, Client, Edition};
use tokio::signal::unix::{SignalKind, signal};

use super::arguments::PublishArguments;
use super::output::{BOLD, DIM, Output, Progress, complain, count, size};

/// With fewer nodes, a group's pieces crowd together and a few losses are fatal.
const COMFORTABLE_NODES: usize = 5;

pub const PENDING_REWRITE: &str = "readers have all the changes, but the nodes lack the room to rewrite the index, so \
    removed text is hidden and still in its blocks; add room and publish again to purge it";

pub fn describe_safety(placed: &Placed) -> String {
    let losses = match placed.losses_survived {
        0 => "none of which may be lost".to_owned(),
        losses => format!("any {losses} of which may be lost"),
    };
    format!("on {}, {losses}", count(placed.holders, "node"))
}

pub fn warn_of_fork(name: &str, edition: Edition) {
    let message = format!(
        "two homes have published edition {edition} of {name}, and everyone goes on with this one; what only the other \
         had is missing until its publisher runs `spinney recover`"
    );
    complain("warning", &message);
}

pub async fn publish_with_progress(client: &Client, arguments: &PublishArguments) -> Result<Published> {
    let name = arguments.name.parse()?;
    let progress = Progress::new("Publishing");
    let show = |done, total| progress.set(done, Some(total));
    Ok(if arguments.force { client.force_publish(&name, &show).await } else { client.publish(&name, &show).await }?)
}

pub async fn publish(client: &Client, arguments: PublishArguments, output: Output) -> Result<()> {
    let Published { link, placed, is_rewrite_pending, .. } = publish_with_progress(client, &arguments).await?;
    let name = arguments.name;
    if is_rewrite_pending {
        complain("warning", PENDING_REWRITE);
    }
    if placed.refusals > 0 {
        complain(
            "note",
            &format!("{} had no room or stopped answering, so the others hold more", count(placed.refusals, "node")),
        );
    }
    if placed.holders < COMFORTABLE_NODES {
        complain(
            "note",
            &format!(
                "the network is small, so the index is only {}; add nodes and publish again",
                describe_safety(&placed)
            ),
        );
    }
    let (search_link, verify_link) = (link.with_access(link.access.without_text()), link.with_access(Access::Verify));
    let result = json!({
        "link": link.to_string(), "search_link": search_link.to_string(), "verify_link": verify_link.to_string(),
        "edition": link.min_edition,
        "holders": placed.holders,
        "losses_survived": placed.losses_survived,
        "sent_bytes": placed.sent_bytes,
        "rewrite_pending": is_rewrite_pending,
    });
    let text = || {
        format!(
            "{BOLD}{name}{BOLD:#}, edition {}, is {}. {} were sent.\n\n\
             {DIM}To search and read:{DIM:#}\n{link}\n\n\
             {DIM}To search, with titles and URLs only:{DIM:#}\n{search_link}\n\n\
             {DIM}To verify, without reading:{DIM:#}\n{verify_link}",
            link.min_edition,
            describe_safety(&placed),
            size(placed.sent_bytes),
        )
    };
    Ok(output.result(&result, text)?)
}

pub async fn retire(client: &Client, name: &str, output: Output) -> Result<()> {
    let edition = client.retire(&name.parse()?).await?.link.min_edition;
    complain("note", "copies that others have already taken cannot be recalled");
    Ok(output.result(&json!({"edition": edition}), || {
        format!("{BOLD}{name}{BOLD:#} is retired with edition {edition}, which is empty.")
    })?)
}

pub async fn recover(client: &Client, name: &str, output: Output) -> Result<()> {
    let progress = Progress::new("Recovering");
    let snapshot = client.recover(&name.parse()?, &|done, total| progress.set(done, Some(total))).await?;
    drop(progress);
    let (edition, documents) = (snapshot.edition(), snapshot.documents());
    let text = || {
        format!(
            "{BOLD}{name}{BOLD:#} is at edition {edition}, with {}. `spinney index {name}` goes on from there.",
            count(documents, "document")
        )
    };
    Ok(output.result(&json!({"edition": edition, "documents": documents}), text)?)
}

pub async fn subscribe(client: &Client, link: &str, name: Option<&str>, output: Output) -> Result<()> {
    let (link, name, progress) = (link.parse()?, name.map(str::parse).transpose()?, Progress::new("Prefetching"));
    let held = client.subscribe(&link, name.as_ref(), &|done, total| progress.set(done, Some(total))).await?;
    drop(progress);
    if held.forked {
        warn_of_fork(&held.name, held.edition);
    }
    let (documents, bytes) = (count(held.documents, "document"), size(held.prefetched_bytes));
    Ok(output.result(&held, || {
        format!("Subscribed to {BOLD}{}{BOLD:#}: edition {}, {documents}, {bytes} prefetched.", held.name, held.edition)
    })?)
}

pub fn unsubscribe(client: &Client, name: &str, output: Output) -> Result<()> {
    client.unsubscribe(&name.parse()?)?;
    Ok(output.result(&json!({"name": name}), || format!("Unsubscribed from {BOLD}{name}{BOLD:#}."))?)
}

pub async fn invite(client: &Client, output: Output) -> Result<()> {
    let invitation = client.invite().await?.to_string();
    Ok(output.result(&json!({"invitation": invitation}), || invitation.clone())?)
}

pub async fn join(client: &Client, invitation: &str, output: Output) -> Result<()> {
    let invitation = invitation.parse()?;
    let members = client.join(&invitation).await?;
    let result = json!({"invitation": invitation.to_string(), "peers": members});
    Ok(output.result(&result, || format!("Joined a network in which {} answered.", count(members, "node")))?)
}

/// Resolves on Ctrl-C or SIGTERM. From this call on, neither ends the process by itself.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move { _ = futures::future::select(Box::pin(interrupt.recv()), Box::pin(terminate.recv())).await })
}

/// Runs work that cleans up after itself when it is dropped, and ends the process if it is interrupted.
pub async fn until_interrupted<T>(work: impl Future<Output = spinney::Result<T>>) -> Result<T> {
    /// What a shell reports for a command that Ctrl-C has ended.
    const INTERRUPTED: i32 = 130;
    let stop = stop_signal()?;
    let outcome = tokio::select! {
        outcome = work => Some(outcome),
        () = stop => None,
    };
    Ok(outcome.unwrap_or_else(|| std::process::exit(INTERRUPTED))?)
}
