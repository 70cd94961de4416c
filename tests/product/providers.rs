//! Mirrors, indexers, the gateway, CAR files and assisted search, with real nodes.

use std::fs;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::{Value, json};
use spinney::internals::{NoAnswer, Reply, Transport, dialer};
use spinney::operating::NodeId;
use spinney::{Address, Client, Home, Query, SearchOptions};
use spinney_simulations::User;

use crate::{assert_refused, bytes_in, eventually, folder, found, http, large_corpus, lines, sandbox, user_with};

const QUERIES: [&str; 6] = ["w17", "w90 w200", "\"w1 w2\" -w3", "w1234*", "w4000 OR w9000", "absent"];

/// Checks the hits against the publisher's, and gives the rounds to titles and in all.
#[track_caller]
fn rounds(reader: &User, publisher: &User, options: &[&str], query: &str) -> [u64; 2] {
    let result = reader.json(&[&["search", "--no-cache"], options, &[query]].concat()).unwrap();
    assert_eq!(result["hits"], publisher.json(&["search", query]).unwrap()["hits"], "{query}");
    ["rounds_to_titles", "rounds"].map(|field| result["cost"][field].as_u64().unwrap())
}

fn cids(user: &User, index: &str) -> Vec<String> {
    lines(user, &["blocks", index]).iter().map(|line| line["cid"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn one_mirror_without_keys_keeps_searches_at_one_round_when_every_storing_node_is_dead() {
    let sandbox = sandbox();
    let ((nodes, invitation), [publisher, mirror, early, late]) =
        (sandbox.network(4).unwrap(), ["publisher", "mirror", "early", "late"].map(|name| sandbox.user(name)));
    publisher.json(&["index", "docs", &large_corpus(&sandbox)]).unwrap();
    let link = publisher.publish(&invitation, "docs").unwrap();
    let node = mirror.node(&["--join", &invitation, "--donate", "0"]).unwrap();
    early.json(&["subscribe", &link]).unwrap();
    let verify_link = publisher.json(&["publish", "docs"]).unwrap()["verify_link"].clone();
    assert_eq!(mirror.json(&["mirror", verify_link.as_str().unwrap(), "--as", "copy"]).unwrap()["edition"], 1);
    assert_refused(mirror.run(&["search", "w17"]), &["verify link"]);

    publisher.json(&["index", "docs", &folder(&sandbox, "site", &[("a.txt", "w17 w17 badger")])]).unwrap();
    let link = publisher.publish(&invitation, "docs").unwrap();
    assert_eq!(link.parse::<spinney::Link>().unwrap().addresses[0].to_string(), node.address);
    eventually(|| mirror.json(&["status"]).unwrap()["provided"][0]["edition"] == 2);
    assert_eq!(found(&early, "badger"), ["a.txt"]);

    drop(nodes);
    late.json(&["subscribe", &link]).unwrap();
    // If the mirror once seemed slow, this reader tries the storing nodes first, and so finds them dead.
    assert!(rounds(&early, &publisher, &[], "w17")[0] <= 2);
    for query in QUERIES {
        assert_eq!([&early, &late].map(|reader| rounds(reader, &publisher, &[], query)[0]), [1, 1], "{query}");
    }
    // The link brings the keys, and the mirror the blocks.
    drop(node);
    assert_eq!(rounds(&mirror, &publisher, &["--index", &link], "w17"), [0, 0]);
}

#[test]
fn a_mirror_searches_without_a_network_and_gives_back_the_subscription_that_it_was() {
    let sandbox = sandbox();
    let ((_nodes, invitation), user) = (sandbox.network(1).unwrap(), sandbox.user("user"));
    let publisher = user_with(&sandbox, &[("a.txt", "badger")]);
    let link = publisher.publish(&invitation, "docs").unwrap();
    user.json(&["mirror", &link]).unwrap();
    assert_refused(user.run(&["unsubscribe", "docs"]), &["unmirror docs"]);
    user.json(&["unmirror", "docs"]).unwrap();
    assert!(lines(&user, &["list"]).is_empty() && !user.home().join("subscriptions/docs").exists());

    user.json(&["subscribe", &link]).unwrap();
    assert_refused(user.run(&["unmirror", "docs"]), &["no mirror"]);
    user.json(&["mirror", &link]).unwrap();
    let result = user.json(&["search", "badger"]).unwrap();
    assert_eq!([&result["total"], &result["cost"]["rounds"], &result["cost"]["bytes"]], [1, 0, 0]);
    assert_eq!(user.json(&["list"]).unwrap()["kind"], "mirror");
    user.json(&["unmirror", "docs"]).unwrap();
    assert_eq!(
        (user.json(&["list"]).unwrap()["kind"].clone(), found(&user, "badger").len()),
        (json!("subscription"), 1)
    );
}

#[test]
fn an_indexer_finds_providers_and_a_gateway_serves_only_what_is_published() {
    let sandbox = sandbox();
    let ((_nodes, invitation), [reader, operator]) =
        (sandbox.network(1).unwrap(), ["reader", "indexer"].map(|name| sandbox.user(name)));
    let (publisher, options) = (
        user_with(&sandbox, &[("a.txt", "badger")]),
        ["--join", &invitation, "--donate", "0", "--gateway", "127.0.0.1:0"],
    );
    let (indexer, own) =
        (operator.node(&[&options[..], &["--indexer"]].concat()).unwrap(), publisher.node(&options).unwrap());
    let ([routing, gateway], cid) =
        ([&indexer, &own].map(|node| node.gateway.clone().unwrap()), cids(&publisher, "docs").remove(0));
    let get = |path: &str| http(&gateway, &format!("GET {path}"), &[]);
    assert_eq!(get(&format!("/ipfs/{cid}?format=raw")).status, 404, "it is not published yet");

    let link = publisher.publish(&invitation, "docs").unwrap();
    assert_eq!(link.parse::<spinney::Link>().unwrap().addresses[0].to_string(), own.address);
    let block = get(&format!("/ipfs/{cid}?format=raw"));
    assert_eq!(spinney::blocks::Block::new(block.body.into()).unwrap().id().cid().to_string(), cid);
    assert!(
        block.head.contains("content-type: application/vnd.ipld.raw") && block.head.contains("attachment"),
        "{}",
        block.head
    );
    let head = http(&gateway, &format!("HEAD /ipfs/{cid}"), &["Accept: application/vnd.ipld.raw"]);
    assert!(head.status == 200 && head.body.is_empty() && head.head.contains("content-length: 32768"), "{}", head.head);
    let paths = [
        "/ipfs/bafkqaaa?format=raw",
        &format!("/ipfs/{cid}"),
        "/ipfs/x?format=raw",
        "/search?q=badger",
        &format!("/routing/v1/providers/{cid}"),
    ];
    assert_eq!(paths.map(|path| get(path).status), [200, 400, 400, 400, 501]);

    let providers = |cid: &str| {
        serde_json::from_slice::<Value>(&http(&routing, &format!("GET /routing/v1/providers/{cid}"), &[]).body).unwrap()
            ["Providers"]
            .clone()
    };
    eventually(|| providers(&cid) != json!([]));
    let (record, peer_id) = (providers(&cid)[0].clone(), publisher.json(&["status"]).unwrap()["peer_id"].clone());
    assert!(record["ID"] == peer_id && record["Protocols"][0] == "transport-ipfs-gateway-http", "{record}");
    assert_eq!(record["Addrs"][0], format!("/ip4/127.0.0.1/tcp/{}/http", gateway.split_once(':').unwrap().1));
    reader.json(&["subscribe", &link]).unwrap();
    assert_eq!(
        (reader.json(&["providers", &cid]).unwrap()["peer_id"].clone(), cids(&reader, "docs")),
        (peer_id, cids(&publisher, "docs"))
    );
    assert_refused(reader.run(&["providers", "nonsense"]), &["not the CID"]);
    assert_eq!(
        ["GET /routing/v1/providers/x", "PUT /announce"].map(|request| http(&routing, request, &[]).status),
        [422, 400]
    );

    folder(&sandbox, "site", &[("a.txt", "marten")]);
    publisher.json(&["index", "docs"]).unwrap();
    let next = cids(&publisher, "docs").remove(0);
    assert_eq!(
        (get(&format!("/ipfs/{next}?format=raw")).status, reader.run(&["providers", &next]).unwrap().code),
        (404, 1)
    );
    publisher.json(&["publish", "docs"]).unwrap();
    eventually(|| providers(&next) != json!([]) && providers(&cid) == json!([]));
}

#[test]
fn an_announcement_over_http_reaches_an_indexer_that_its_sender_does_not_know() {
    let sandbox = sandbox();
    let (storing, invitation) = sandbox.network(1).unwrap();
    let (publisher, operator) = (user_with(&sandbox, &[("a.txt", "badger")]), sandbox.user("indexer"));
    publisher.publish(&invitation, "docs").unwrap();
    let indexer = operator.node(&["--join", &invitation, "--indexer", "--gateway", "127.0.0.1:0"]).unwrap();
    drop(storing);
    let _node = publisher.node(&["--announce-to", &format!("http://{}", indexer.gateway.as_ref().unwrap())]).unwrap();
    eventually(|| operator.json(&["status"]).unwrap()["indexer"]["hashes"] == cids(&publisher, "docs").len());
}

#[test]
fn a_car_file_carries_an_index_and_a_damaged_one_imports_nothing() {
    let sandbox = sandbox();
    let ((nodes, invitation), [publisher, reader, heir]) =
        (sandbox.network(1).unwrap(), ["publisher", "reader", "heir"].map(|name| sandbox.user(name)));
    let [car, other, key] = ["docs.car", "other.car", "key"].map(|name| sandbox.path(name).display().to_string());
    publisher.json(&["index", "docs", &large_corpus(&sandbox)]).unwrap();
    publisher.publish(&invitation, "docs").unwrap();
    for text in ["badger", "marten"] {
        publisher.json(&["index", "docs", &folder(&sandbox, "site", &[("a.txt", text)])]).unwrap();
    }
    publisher.json(&["export", "docs", &car]).unwrap();
    heir.json(&["import", &car]).unwrap();
    let node = heir.node(&[]).unwrap();
    assert_eq!(heir.json(&["status"]).unwrap()["provided"], json!([]), "it was never published");
    drop(node);
    publisher.json(&["key", "export", &key]).unwrap();
    heir.json(&["key", "import", &key]).unwrap();
    heir.json(&["join", &invitation]).unwrap();
    heir.json(&["recover", "docs"]).unwrap();
    assert_eq!(lines(&heir, &["list"]).len(), 1, "the import has done its job");
    assert_eq!(rounds(&heir, &publisher, &[], "w17"), [0, 0]);

    let link = heir.publish(&invitation, "docs").unwrap();
    assert_eq!(reader.json(&["export", &link, &car]).unwrap()["blocks"], cids(&publisher, "docs").len());
    assert_refused(reader.run(&["export", &link, &key]), &["name a new file"]);
    drop(nodes);
    let (bytes, section) = (fs::read(&car).unwrap(), 3 + 36 + 32768);
    let flipped = |place: usize| [&bytes[..place], &[!bytes[place]], &bytes[place + 1..]].concat();
    let cut = |count: usize| bytes[..bytes.len() - count].to_vec();
    for damaged in
        [flipped(3), flipped(200), flipped(bytes.len() / 2), cut(1), cut(section), Vec::new(), b"text".to_vec()]
    {
        fs::write(&other, damaged).unwrap();
        assert_refused(reader.run(&["import", &other]), &["cannot be imported"]);
        assert_eq!(bytes_in(reader.home()), 0);
    }
    assert_eq!(reader.json(&["import", &car]).unwrap()["blocks"], cids(&publisher, "docs").len());
    reader.json(&["subscribe", &link]).unwrap();
    assert_eq!(reader.json(&["search", "w17"]).unwrap()["total"], publisher.json(&["search", "w17"]).unwrap()["total"]);
}

/// Stands between a reader and a provider, and changes the provider's assistance.
struct Cheat {
    inner: Arc<dyn Transport>,
    change: Box<dyn Fn(Bytes) -> Bytes + Send + Sync>,
}

#[async_trait]
impl Transport for Cheat {
    fn local_id(&self) -> NodeId {
        self.inner.local_id()
    }

    async fn request(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        /// The start of a request for assistance, and the size of an answer that does not decline.
        const ASSIST: [u8; 2] = [10, 1];
        const LEAST_BYTES: usize = 1024;
        let reply = self.inner.request(to, message.clone()).await?;
        assert!(!message.windows(4).any(|bytes| bytes == b"w200"), "the query is sealed");
        let is_assistance = message.starts_with(&ASSIST) && reply.message.len() > LEAST_BYTES;
        Ok(if is_assistance { Reply { message: (self.change)(reply.message), ..reply } } else { reply })
    }
}

#[tokio::test]
async fn assist_takes_one_round_and_a_cheating_provider_changes_no_hit() {
    let sandbox = sandbox();
    let ((_nodes, invitation), [publisher, reader]) =
        (sandbox.network(2).unwrap(), ["publisher", "reader"].map(|name| sandbox.user(name)));
    publisher.json(&["index", "docs", &large_corpus(&sandbox)]).unwrap();
    let link = publisher.publish(&invitation, "docs").unwrap();
    assert_eq!(rounds(&reader, &publisher, &["--assist", "--index", &link], "w17")[1], 4, "storing nodes have no keys");
    let _node = publisher.node(&["--donate", "0"]).unwrap();
    let link = publisher.publish(&invitation, "docs").unwrap();
    QUERIES.iter().for_each(|query| {
        assert_eq!(rounds(&reader, &publisher, &["--assist", "--index", &link], query), [1, 1], "{query}")
    });
    reader.json(&["subscribe", &link]).unwrap();
    QUERIES.iter().for_each(|query| assert_eq!(rounds(&reader, &publisher, &["--assist"], query), [1, 1], "{query}"));

    let search = async |text: &str, change: Box<dyn Fn(Bytes) -> Bytes + Send + Sync>| {
        let client = Client::new(Home::open(sandbox.path("cheated")).unwrap())
            .with_transport(Arc::new(Cheat { inner: dialer(), change }));
        let query = Query::parse(text).unwrap();
        let options = SearchOptions {
            assist: true,
            first_search: Some((query.clone(), 10)),
            ..SearchOptions::uncached([link.parse().unwrap()])
        };
        let mut searcher = client.searcher(&options).await.unwrap();
        let outcome = searcher.search_metered(&query, 10, &options.meter, |_| {}).await;
        (outcome.results.hits, outcome.cost.rounds)
    };
    let for_another_query = Arc::new(Mutex::new(Bytes::new()));
    let kept = for_another_query.clone();
    search(
        "w17",
        Box::new(move |answer| {
            *kept.lock().unwrap() = answer.clone();
            answer
        }),
    )
    .await;
    let (right, honest_rounds) = search("w90 w200", Box::new(|answer| answer)).await;
    assert_eq!((right.len(), honest_rounds), (10, 1));
    let cheats: [Box<dyn Fn(Bytes) -> Bytes + Send + Sync>; 3] = [
        Box::new(move |_| for_another_query.lock().unwrap().clone()),
        Box::new(|answer| [&answer[..500], &[!answer[500]], &answer[501..]].concat().into()),
        Box::new(|answer| answer.slice(..answer.len() / 2)),
    ];
    for cheat in cheats {
        let (hits, rounds) = search("w90 w200", cheat).await;
        assert!(hits == right && rounds > 1, "{rounds} {hits:?}");
    }
}
