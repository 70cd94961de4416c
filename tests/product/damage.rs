//! Damage on a node's disk or in a home is found and mended, and nothing is given up on a node's word.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use spinney_simulations::{DONATION, User};

use crate::{assert_refused, folder, found, large_corpus, pipe, sandbox, user_with};

fn slots_of(node: &User) -> PathBuf {
    node.home().join("node/store/slots")
}

/// Zeroes a share of a file, from a little after its start, and leaves its size.
fn zero(path: &Path, share: f64) {
    let file = fs::File::options().write(true).open(path).unwrap();
    let start = 4096;
    let length = (file.metadata().unwrap().len() - start) as f64 * share;
    file.write_all_at(&vec![0; length as usize], start).unwrap();
}

fn largest_pack(runs: &Path) -> PathBuf {
    let files = fs::read_dir(runs).unwrap().map(|entry| entry.unwrap().path());
    let packs = files.filter(|path| path.extension().is_some_and(|extension| extension == "pack"));
    packs.max_by_key(|path| path.metadata().unwrap().len()).unwrap()
}

#[test]
fn zeroed_stores_are_found_by_check_and_filled_by_the_next_publish() {
    let sandbox = sandbox();
    let (_nodes, invitation) = sandbox.network(5).unwrap();
    let (user, reader) = (sandbox.user("publisher"), sandbox.user("reader"));
    user.json(&["index", "docs", &large_corpus(&sandbox)]).unwrap();
    let link = user.publish(&invitation, "docs").unwrap();
    (1..5).for_each(|number| zero(&slots_of(&sandbox.user(&format!("node-{number}"))), 1.0));

    let checked = reader.run(&["--json", "check", &link]).unwrap().result().unwrap();
    assert!(checked["degraded"].as_u64().unwrap() + checked["lost"].as_u64().unwrap() > 0, "{checked}");
    assert!(user.json(&["publish", "docs"]).unwrap()["sent_bytes"].as_u64().unwrap() > 0);
    let checked = reader.json(&["check", &link, "--deep"]).unwrap();
    assert!(checked["degraded"] == 0 && checked["lost"] == 0, "{checked}");
}

#[test]
fn a_node_that_leaves_believes_no_heir_that_has_lost_its_bytes() {
    let sandbox = sandbox();
    let (mut nodes, invitation) = sandbox.network(2).unwrap();
    let link = user_with(&sandbox, &[("a.txt", "fox")]).publish(&invitation, "docs").unwrap();
    let heir = sandbox.user("node-1");
    let address = nodes.pop().unwrap().address;
    fs::remove_file(slots_of(&heir)).unwrap();
    let _heirs_node = heir.node(&["--listen", &address, "--donate", DONATION]).unwrap();
    sandbox.user("node-0").json(&["leave"]).unwrap();
    assert_eq!(sandbox.user("reader").json(&["search", "--index", &link, "fox"]).unwrap()["total"], 1);
}

#[test]
fn a_damaged_pack_is_mended_from_its_check_blocks_or_from_the_network() {
    let sandbox = sandbox();
    let (_nodes, invitation) = sandbox.network(2).unwrap();
    let (user, mirror) = (sandbox.user("publisher"), sandbox.user("mirror"));
    user.json(&["index", "docs", &large_corpus(&sandbox)]).unwrap();
    let own_pack = largest_pack(&user.home().join("indexes/docs/runs"));
    let sound = fs::metadata(&own_pack).unwrap().len();
    let expected = user.json(&["search", "w17"]).unwrap()["hits"].clone();
    let assert_whole = |home: &User, pack: &Path| {
        assert_eq!(fs::metadata(pack).unwrap().len(), sound);
        let car = tempfile::tempdir().unwrap();
        home.json(&["export", "docs", &car.path().join("car").display().to_string()]).unwrap();
        assert_eq!(home.json(&["search", "w17"]).unwrap()["hits"], expected);
    };
    zero(&own_pack, 0.02);
    user.json(&["index", "docs"]).unwrap();
    assert_whole(&user, &own_pack);

    let link = user.publish(&invitation, "docs").unwrap();
    mirror.json(&["mirror", &link]).unwrap();
    let mirrored_pack = largest_pack(&mirror.home().join("subscriptions/docs/runs"));
    for (home, pack, command) in [
        (&user, &own_pack, &["recover", "docs"]),
        (&user, &own_pack, &["index", "docs"]),
        (&mirror, &mirrored_pack, &["mirror", &link]),
    ] {
        zero(pack, 0.9);
        home.json(command).unwrap();
        assert_whole(home, pack);
    }
}

#[test]
fn what_cannot_be_mended_is_read_again_from_its_source() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "fox")]);
    zero(&largest_pack(&user.home().join("indexes/docs/runs")), 1.0);
    let search = user.run(&["search", "fox"]).unwrap();
    assert!(search.code > 1 && search.stderr.contains("spinney index docs"), "{search:?}");
    user.json(&["index", "docs"]).unwrap();
    assert_eq!(found(&user, "fox"), ["a.txt"]);
}

#[test]
fn a_repair_puts_nothing_into_another_network() {
    let sandbox = sandbox();
    let (_nodes, invitation) = sandbox.network(1).unwrap();
    let stranger = sandbox.user("stranger");
    let _other_network = stranger.node(&[]).unwrap();
    let user = sandbox.user("publisher");
    user.json(&["index", "docs", &folder(&sandbox, "site", &[("a.txt", "fox")])]).unwrap();
    let link = user.publish(&invitation, "docs").unwrap();
    assert_refused(stranger.run(&["check", &link, "--repair"]), &["another network"]);
    assert_eq!(stranger.json(&["status"]).unwrap()["indexes"], serde_json::json!([]));
}

#[test]
fn a_store_that_is_deleted_or_moved_under_its_node_claims_nothing_and_fills_again() {
    for lost in ["store/rows.redb", "store/slots", "store"] {
        let sandbox = sandbox();
        let (mut nodes, invitation) = sandbox.network(2).unwrap();
        let link = user_with(&sandbox, &[("a.txt", "fox")]).publish(&invitation, "docs").unwrap();
        let heir = sandbox.user("node-1");
        fs::rename(heir.home().join("node").join(lost), sandbox.path("away")).unwrap();
        sandbox.user("node-0").json(&["leave"]).unwrap();
        let address = nodes.pop().unwrap().address;
        let _restarted = heir.node(&["--listen", &address]).unwrap();
        assert_eq!(sandbox.user("reader").json(&["search", "--index", &link, "fox"]).unwrap()["total"], 1, "{lost}");
    }
}

#[test]
fn a_damaged_ledger_loses_no_removal_and_no_piped_document() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "fox a"), ("private.txt", "fox b")]);
    pipe(&sandbox, &user, "piped");
    user.json(&["remove", "docs", "private.txt", "--purge"]).unwrap();
    for file in fs::read_dir(user.home().join("indexes/docs/runs")).unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "ledger") {
            fs::write(file, "damaged").unwrap();
        }
    }
    folder(&sandbox, "site", &[("c.txt", "fox c")]);
    user.json(&["index", "docs"]).unwrap();
    assert_eq!(found(&user, "fox"), ["a.txt", "c.txt", "piped"]);
}

#[test]
fn the_advice_for_each_damaged_small_file_leads_out() {
    let sandbox = sandbox();
    let (_nodes, invitation) = sandbox.network(1).unwrap();
    let (user, reader) = (user_with(&sandbox, &[("a.txt", "fox")]), sandbox.user("reader"));
    let link = user.publish(&invitation, "docs").unwrap();
    reader.json(&["subscribe", &link]).unwrap();
    let key = sandbox.path("key").display().to_string();
    user.json(&["key", "export", &key]).unwrap();
    let publish = ["publish", "docs"];
    for (home, file, command, advice, remedy) in [
        (&user, "indexes/docs/root", publish, "spinney recover docs", &["recover", "docs"][..]),
        (&user, "indexes/docs/sent", publish, "spinney recover docs", &["recover", "docs"]),
        (&user, "network/invitation", publish, "spinney join", &["join", &invitation]),
        (&user, "seed", publish, "spinney key import", &["key", "import", &key]),
        (&reader, "subscriptions/docs/edition", ["search", "fox"], "its link again", &["subscribe", &link]),
    ] {
        fs::write(home.home().join(file), "damaged").unwrap();
        assert_refused(home.run(&command), &[advice]);
        home.json(remedy).unwrap();
        home.json(&command).unwrap();
    }
    assert_eq!(reader.json(&["list"]).unwrap()["name"], "docs");

    fs::remove_file(user.home().join("network/invitation")).unwrap();
    assert_refused(user.run(&["node", "--listen", "127.0.0.1:0"]), &["spinney join"]);
}
