//! What an operator does and sees: repair, leaving, eviction, the config file and HTTP.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use spinney_simulations::Run;

use crate::{assert_refused, found, http, large_corpus, sandbox, user_with};

fn health(checked: &Value) -> [bool; 3] {
    ["degraded", "lost", "repaired"].map(|field| checked[field].as_u64().unwrap() > 0)
}

#[test]
fn a_member_with_only_a_verify_link_repairs_an_index() {
    let sandbox = sandbox();
    let ((mut nodes, invitation), publisher, member) =
        (sandbox.network(7).unwrap(), sandbox.user("publisher"), sandbox.user("member"));
    publisher.json(&["index", "docs", &large_corpus(&sandbox)]).unwrap();
    let link = publisher.publish(&invitation, "docs").unwrap();
    let verify = publisher.json(&["publish", "docs"]).unwrap()["verify_link"].as_str().unwrap().to_owned();
    let healthy = publisher.json(&["check", "docs"]).unwrap();
    assert!(health(&healthy) == [false; 3] && healthy["losses_survived"].as_u64() >= Some(2), "{healthy}");
    assert_refused(member.run(&["check", &verify, "--repair"]), &["no network"]);
    member.json(&["join", &invitation]).unwrap();

    // Without the repair between them, the two losses would be fatal.
    nodes.truncate(4);
    let repaired = member.json(&["check", &verify, "--repair"]).unwrap();
    assert!(health(&repaired) == [false, false, true] && repaired["losses_survived"].as_u64() >= Some(1), "{repaired}");
    nodes.truncate(3);
    assert_eq!(health(&member.json(&["check", &verify]).unwrap()), [true, false, false]);
    assert_eq!(
        member.json(&["search", "--index", &link, "w17"]).unwrap()["hits"],
        publisher.json(&["search", "w17"]).unwrap()["hits"]
    );
}

#[test]
fn nodes_hand_over_before_they_leave_and_the_last_one_stays() {
    let sandbox = sandbox();
    let (mut nodes, invitation) = sandbox.network(2).unwrap();
    let link = user_with(&sandbox, &[("a.txt", "fox")]).publish(&invitation, "docs").unwrap();
    let heir = sandbox.user("heir");
    let heirs_node = heir.node(&["--join", &invitation]).unwrap();
    assert_eq!(heir.run(&["peers"]).unwrap().stdout.matches("alive").count(), 2);
    for (number, node) in nodes.iter_mut().enumerate() {
        let operator = sandbox.user(&format!("node-{number}"));
        operator.json(&["leave"]).unwrap();
        assert!(node.process.0.wait().unwrap().success());
        assert_eq!(operator.home().join("node/store/slots").metadata().unwrap().len(), 0);
        assert_refused(operator.run(&["invite"]), &["no network"]);
    }
    assert_refused(heir.run(&["leave"]), &["cannot take", "--force"]);
    assert_eq!(
        sandbox.user("reader").json(&["search", "--index", &link, "--peer", &heirs_node.address, "fox"]).unwrap()["total"],
        1
    );
    drop(heirs_node);
    assert_refused(heir.run(&["leave"]), &["hand them over"]);
    heir.json(&["leave", "--force"]).unwrap();
}

#[test]
fn an_evicted_index_is_freed_and_refused_and_others_are_not() {
    let sandbox = sandbox();
    let ((_nodes, invitation), operator) = (sandbox.network(1).unwrap(), sandbox.user("node-0"));
    let publisher = user_with(&sandbox, &[("a.txt", "fox")]);
    publisher.publish(&invitation, "docs").unwrap();
    let status = operator.json(&["status"]).unwrap();
    assert_refused(operator.run(&["evict", "5f3a"]), &["not a public key"]);
    assert_eq!(
        operator.json(&["evict", status["indexes"][0]["public_key"].as_str().unwrap()]).unwrap()["bytes"],
        status["used_bytes"]
    );
    assert_refused(publisher.run(&["publish", "docs"]), &["refuse this index"]);
    publisher.json(&["index", "other", &sandbox.path("site").display().to_string()]).unwrap();
    publisher.json(&["publish", "other"]).unwrap();
}

#[test]
fn the_config_file_stands_in_for_flags_and_its_mistakes_are_placed() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "fox")]);
    let write = |text: &str| fs::write(user.home().join("node.toml"), text).unwrap();
    for (text, says) in [
        ("\ndonate = \"lots\"", ["node.toml:2", "5G"]),
        ("dontae = 5", ["node.toml:1", "`donate`"]),
        ("donate = 5G", ["node.toml:1", "quot"]),
    ] {
        write(text);
        assert_refused(user.run(&["node", "--listen", "127.0.0.1:0"]), &says);
    }
    write("\u{feff}# mine\r\ndonate = '20M'\r\nhttp = 0\r\nupload-rate = \"2M\"\r\ngrace = \"2h\"\r\n");
    let mut node = user.node(&["--donate", "30M"]).unwrap();
    assert!(user.json(&["status"]).unwrap()["quota_bytes"] == 30 << 20 && node.http.is_some());
    Run::of(Command::new("sh").args(["-c", "kill -TERM $0", &node.process.0.id().to_string()])).unwrap();
    assert!(node.process.0.wait().unwrap().success());
    assert_eq!(found(&user, "fox"), ["a.txt"]);
}

#[test]
fn http_serves_searches_status_and_metrics_to_its_own_machine_only() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "red fox")]);
    assert_refused(user.run(&["node", "--listen", "127.0.0.1:0", "--http", "192.0.2.1:8467"]), &["needs a token"]);
    let node = user.node(&["--http", "127.0.0.1:0"]).unwrap();
    let address = node.http.clone().unwrap();
    let json = |request| serde_json::from_str::<Value>(&http(&address, request, &[]).text()).unwrap();
    assert_eq!(json("GET /search?q=%22red+fox%22&limit=5&index=docs")["hits"][0]["url"], "a.txt");
    assert_eq!(json("GET /status")["space"], json!({"live": 0, "pending": 0, "superseded": 0}));
    assert!(http(&address, "GET /metrics", &[]).text().contains("\nspinney_requests_total{purpose=\"search\"} 0\n"));
    let refused = [
        ("GET /search", None, 400),
        ("GET /search?q=fox&index=spinney:read:aaaa", None, 400),
        ("GET /search?q=fox&index=dogs", None, 404),
        ("POST /status", None, 405),
        ("GET /status", Some("Host: rebound.example"), 403),
        ("GET /status", Some("Origin: https://other.example"), 403),
        ("GET /status", Some("Sec-Fetch-Site: cross-site"), 403),
    ];
    refused.iter().for_each(|(request, header, status)| {
        assert_eq!(http(&address, request, header.as_slice()).status, *status, "{request} {header:?}")
    });

    drop(node);
    let node = user.node(&["--http", "0", "--http-token", "sixteen-letters!"]).unwrap();
    let status = |header| http(node.http.as_ref().unwrap(), "GET /status", &["Host: node.example", header]).status;
    assert_eq!(
        ["Accept: */*", "Authorization: Bearer wrong", "Authorization: Bearer sixteen-letters!"].map(status),
        [401, 401, 200]
    );
}
