//! Whatever has happened, the holder of the key has a way on, and readers keep their links.

use std::fs;

use serde_json::Value;
use spinney_simulations::{DONATION, Sandbox, User};

use crate::{assert_refused, folder, found, large_corpus, pipe, sandbox, user_with};

/// Another machine with the same key, in the same network.
fn twin_of(sandbox: &Sandbox, user: &User, invitation: &str) -> User {
    let (twin, key) = (sandbox.user("twin"), sandbox.path("key").display().to_string());
    user.json(&["key", "export", &key]).unwrap();
    twin.json(&["key", "import", &key]).unwrap();
    twin.json(&["join", invitation]).unwrap();
    twin
}

fn search(reader: &User, link: &str, query: &str) -> Value {
    reader.json(&["search", "--index", link, query]).unwrap()
}

#[test]
fn of_two_roots_of_one_edition_all_take_the_same_and_the_loser_recovers_with_what_it_had() {
    let sandbox = sandbox();
    let (nodes, invitation) = sandbox.network(2).unwrap();
    let user = user_with(&sandbox, &[("a.txt", "fox")]);
    let link = user.publish(&invitation, "docs").unwrap();
    let twin = twin_of(&sandbox, &user, &invitation);
    twin.json(&["recover", "docs"]).unwrap();
    let addresses: Vec<_> = nodes.into_iter().map(|node| node.address).collect();
    let start = |number: usize| {
        let node = sandbox.user(&format!("node-{number}"));
        node.node(&["--listen", &addresses[number], "--donate", DONATION]).unwrap()
    };
    let homes = [(&user, "first"), (&twin, "second")];
    for (number, (home, url)) in homes.into_iter().enumerate() {
        let _alone = start(number);
        pipe(&sandbox, home, url);
        assert_eq!(home.json(&["publish", "docs"]).unwrap()["edition"], 2);
    }

    let _nodes = [start(0), start(1)];
    let reader = sandbox.user("reader");
    reader.json(&["subscribe", &link]).unwrap();
    reader.json(&["search", "fox"]).unwrap();
    let winning = found(&reader, "fox");
    let (loser, _) = homes.into_iter().find(|(_, url)| !winning.iter().any(|found| found == url)).unwrap();
    assert_refused(loser.run(&["publish", "docs"]), &["spinney recover", "--force"]);
    loser.json(&["recover", "docs"]).unwrap();
    loser.json(&["publish", "docs"]).unwrap();
    assert_eq!(found(&reader, "fox"), ["a.txt", "first", "second"]);
}

#[test]
fn an_index_that_is_lost_is_replaced_under_the_same_links() {
    let sandbox = sandbox();
    let (_nodes, invitation) = sandbox.network(1).unwrap();
    let (user, reader) = (user_with(&sandbox, &[("a.txt", "fox")]), sandbox.user("reader"));
    let site = folder(&sandbox, "site", &[("b.txt", "fox")]);
    user.json(&["index", "docs"]).unwrap();
    reader.json(&["subscribe", &user.publish(&invitation, "docs").unwrap()]).unwrap();
    fs::File::create(sandbox.user("node-0").home().join("node/store/slots")).unwrap();

    let twin = twin_of(&sandbox, &user, &invitation);
    let recover = twin.run(&["recover", "docs"]).unwrap();
    assert!(recover.code > 1 && recover.stderr.contains("spinney publish docs --force"), "{recover:?}");
    folder(&sandbox, "site", &[("c.txt", "fox")]);
    twin.json(&["index", "docs", &site]).unwrap();
    assert_refused(twin.run(&["publish", "docs"]), &["--force"]);
    assert_eq!(twin.json(&["publish", "docs", "--force"]).unwrap()["edition"], 3);
    assert_eq!(found(&reader, "fox"), ["a.txt", "b.txt", "c.txt"]);
}

#[test]
fn a_removal_and_small_updates_go_out_when_a_purge_finds_no_room_and_the_purge_follows() {
    let sandbox = sandbox();
    let (user, operator, reader) = (sandbox.user("publisher"), sandbox.user("operator"), sandbox.user("reader"));
    let built = user.json(&["index", "docs", &large_corpus(&sandbox)]).unwrap();
    let bytes = built["data_bytes"].as_u64().unwrap() + built["check_bytes"].as_u64().unwrap();
    let _node = operator.node(&["--donate", &(bytes * 3 / 2 + (1 << 20)).to_string()]).unwrap();
    let invitation = operator.invitation().unwrap();
    let link = user.publish(&invitation, "docs").unwrap();

    user.json(&["remove", "docs", "7.html", "--purge"]).unwrap();
    assert_eq!(user.json(&["publish", "docs"]).unwrap()["rewrite_pending"], true);
    assert_eq!(search(&reader, &link, "title:page")["total"], 3999);
    pipe(&sandbox, &user, "later");
    user.json(&["publish", "docs"]).unwrap();
    assert_eq!(search(&reader, &link, "fox")["total"], 1);

    let _more_room = sandbox.user("newcomer").node(&["--join", &invitation, "--donate", DONATION]).unwrap();
    assert_eq!(user.json(&["publish", "docs"]).unwrap()["rewrite_pending"], false);
    assert_eq!(search(&reader, &link, "title:page OR fox")["total"], 4000);
}

#[test]
fn a_recovered_folder_that_has_moved_keeps_its_base_url() {
    let sandbox = sandbox();
    let (_nodes, invitation) = sandbox.network(1).unwrap();
    let user = sandbox.user("publisher");
    let site = folder(&sandbox, "site", &[("a.txt", "fox")]);
    user.json(&["index", "docs", &site, "--base-url", "https://example.org/"]).unwrap();
    user.publish(&invitation, "docs").unwrap();
    fs::rename(site, sandbox.path("moved")).unwrap();

    let twin = twin_of(&sandbox, &user, &invitation);
    twin.json(&["recover", "docs"]).unwrap();
    let report = twin.json(&["index", "docs", &folder(&sandbox, "moved", &[])]).unwrap();
    assert!(report["added"] == 0 && report["removed"] == 0, "{report}");
    assert_eq!(found(&twin, "fox"), ["https://example.org/a.txt"]);
}

#[test]
fn a_node_joins_through_a_peer_when_the_invitations_addresses_are_gone() {
    let sandbox = sandbox();
    let (founder, second) = (sandbox.user("founder"), sandbox.user("second"));
    let first_node = founder.node(&[]).unwrap();
    let invitation = founder.invitation().unwrap();
    let second_node = second.node(&["--join", &invitation]).unwrap();
    drop(first_node);
    let late = sandbox.user("late");
    let _node = late.node(&["--join", &invitation, "--peer", &second_node.address]).unwrap();
    assert!(late.run(&["peers"]).unwrap().stdout.contains(&second_node.address));
}
