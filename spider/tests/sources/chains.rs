//! Contract logs, from a node that misbehaves.

use std::time::Duration;

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{I256, hex, keccak256};
use serde_json::json;
use spinney_spider::{Coverage, Options, SourceError, SourceSpec};

use crate::chain_node::{CONTRACT, Chain, HOLDERS, Mishap, Node, SENDER};
use crate::follower::Follower;
use crate::support::{Workspace, assert_mentions};

const CONFIRMATIONS: usize = 3;
pub const ABI: &str = r#"[{"type": "function", "name": "f"}, {"type": "event", "name": "Transfer", "anonymous": false,
    "inputs": [{"name": "from", "type": "address", "indexed": true}, {"name": "to", "type": "address", "indexed": true},
    {"name": "value", "type": "uint256", "indexed": false}]}]"#;
const SECRETS: [&str; 4] = ["annabel", "hunter2", "PathT0ken", "Arg5ecret"];

struct Setup {
    node: Node,
    space: Workspace,
    follower: Follower,
    /// The confirmed URLs so far.
    confirmed: Vec<String>,
}

fn rpc_url(node: &Node) -> String {
    let [user, password, path, query] = SECRETS;
    format!("http://{user}:{password}@{}/v3/{path}?key={query}", node.address)
}

fn open(space: &Workspace, node: &Node, settings: &str, start_block: u64) -> Follower {
    let contract = format!("{{address: {CONTRACT}, start_block: {start_block}, abi: abi.json}}");
    let chain = format!("chain_id: 1, confirmations: {CONFIRMATIONS}, contracts: [{contract}], {settings}");
    space.write("chains.yaml", format!("rpc_url: {}\nchains: [{{{chain}}}]", rpc_url(node)));
    let spec = SourceSpec::parse(&format!("evm:{}", space.path("chains.yaml").display()), Options::default());
    Follower::new(space, &spec.unwrap().parts().unwrap()[0])
}

impl Setup {
    fn new(blocks: usize, settings: &str) -> Self {
        let (node, space) = (Node::start(blocks), Workspace::new());
        space.write("abi.json", ABI);
        Self { follower: open(&space, &node, settings, 0), node, space, confirmed: Vec::new() }
    }

    fn restart(self, start_block: u64) -> Self {
        Self { follower: open(&self.space, &self.node, "", start_block).going_on_from(self.follower), ..self }
    }

    /// Steps to the head, checks that exactly the node's logs were given in order, and gives each step's lag.
    #[track_caller]
    fn catch_up(&mut self) -> Vec<(u64, bool)> {
        let mut lags = Vec::new();
        while lags.len() < 1000 {
            let step = self.follower.step();
            assert_eq!(step.coverage, Coverage::Additions);
            lags.push((step.lag.amount, step.lag.is_far));
            let (tip, confirmed): (Vec<_>, Vec<_>) =
                step.found.urls().into_iter().partition(|url| url.starts_with('?'));
            self.confirmed.extend(confirmed);
            if step.lag.amount == 0 {
                assert_eq!([self.confirmed.clone(), tip].concat(), self.node.chain().urls(CONFIRMATIONS));
                return lags;
            }
        }
        panic!("the head was not reached");
    }

    #[track_caller]
    fn assert_passing_error(&mut self, part: &str) {
        let error = self.follower.error();
        assert_mentions(&error.to_string(), part);
        assert!(!error.is_permanent());
    }
}

#[test]
fn backfill_hands_over_to_livefill_and_an_idle_poll_is_one_request() {
    let mut setup = Setup::new(703, "get_logs_range: 100, get_logs_batch_amount: 3, livefill_threshold: 150");
    assert_eq!(setup.catch_up(), [(400, true), (100, false), (0, false)]);
    let cursor = setup.follower.cursor.clone();
    setup.node.chain().requests.clear();
    setup.catch_up();
    assert_eq!((setup.node.chain().requests.len(), &setup.follower.cursor), (1, &cursor));

    setup.node.chain().widths.clear();
    setup.node.chain().mine(1);
    setup.catch_up();
    assert_eq!(setup.node.chain().widths, [1, 1]);
    setup.follower.cursor = cursor;
    setup.confirmed.pop();
    setup.catch_up();
}

#[test]
fn a_young_chain_is_all_tip() {
    let mut setup = Setup::new(1, "livefill_flush_interval: 7");
    assert_eq!(setup.follower.step().tip_lifetime, Some(Duration::from_secs(7)));
    for _ in 0..=CONFIRMATIONS + 1 {
        setup.catch_up();
        setup.node.chain().mine(1);
    }
    assert_eq!(setup.confirmed.len(), 2);
}

#[test]
fn a_log_is_decoded_or_else_given_raw() {
    let mut setup = Setup::new(4, "");
    let (topics, _) = setup.node.chain().logs[0].clone();
    setup.node.chain().logs.extend([(topics, "0x01".into()), (vec![], "0x".into())]);
    let documents = setup.follower.step().found.documents();
    let ([from, to], contract, sender) = (HOLDERS, CONTRACT.to_lowercase(), SENDER.to_lowercase());
    let context = format!("contract: {contract}\ntransaction: 0x{:064}\nsender: {sender}\nstatus: success", 0);
    assert_eq!(documents[0].body, format!("from: 0x{from}\nto: 0x{to}\nvalue: 1000\n{context}"));
    assert_eq!((documents[0].title.as_str(), documents[0].time), ("Transfer in block 0", Some(1_700_000_000)));
    assert_eq!(documents[0].tags, ["chain-1", &contract, "Transfer"]);
    assert_mentions(&documents[1].body, &format!("topic: 0x{to:0>64} (0x{to})\ndata: 0x01\n"));
    assert_eq!((documents[2].title.as_str(), &documents[2].body), ("Log in block 0", &context));
}

#[test]
fn nested_arguments_keep_their_names() {
    let setup = Setup::new(4, "");
    let fields = json!([{"name": "note", "type": "string"}, {"name": "change", "type": "int256"}]);
    let inputs = json!([{"name": "rows", "type": "tuple[]", "components": fields, "indexed": false}]);
    let event = json!({"type": "event", "name": "Booked", "anonymous": false, "inputs": inputs});
    setup.space.write("abi.json", json!({"abi": [event], "bytecode": "0x"}).to_string());
    let row = DynSolValue::Tuple(vec!["two\nlines".to_owned().into(), I256::MINUS_ONE.into()]);
    let data = hex::encode_prefixed(DynSolValue::Array(vec![row]).abi_encode());
    setup.node.chain().logs = vec![(vec![keccak256("Booked((string,int256)[])").to_string()], data)];
    let documents = setup.restart(0).follower.step().found.documents();
    assert_mentions(&documents[0].body, "rows: [(note: two lines, change: -1)]\n");
}

#[test]
fn a_changed_start_block_or_abi_starts_again() {
    let mut setup = Setup::new(10, "");
    setup.catch_up();
    let shape = |setup: &mut Setup| {
        let step = setup.follower.step();
        (step.coverage, step.found.documents().len())
    };
    setup.space.write("abi.json", format!("{{\"abi\": {ABI}}}"));
    let mut setup = setup.restart(0);
    assert_eq!(shape(&mut setup), (Coverage::Additions, 0));
    let mut setup = setup.restart(5);
    assert_eq!(shape(&mut setup), (Coverage::Whole, 2));
    setup.space.write("abi.json", "[]");
    let mut setup = setup.restart(5);
    assert_eq!(shape(&mut setup), (Coverage::Whole, 2));
    assert_eq!(setup.restart(99).follower.step().summary(), "Whole");
}

#[test]
fn a_refused_range_is_halved_and_grows_back() {
    let mut setup = Setup::new(40, "get_logs_range: 16, get_logs_batch_amount: 1, livefill_threshold: 0");
    setup.node.chain().max_range = Some(0);
    setup.assert_passing_error("refused eth_getLogs: query returned more than");
    setup.node.chain().max_range = Some(5);
    setup.catch_up();
    assert_eq!(setup.node.chain().widths[..9], [16, 8, 4, 2, 1, 16, 8, 4, 4]);
    setup.node.chain().max_range = None;
    setup.node.chain().mine(200);
    setup.catch_up();
    assert!(setup.node.chain().widths[9..].contains(&16));
}

#[test]
fn batches_may_be_capped_or_refused() {
    for max_batch in [10, 2, 0] {
        let mut setup = Setup::new(60, "get_logs_range: 10, livefill_threshold: 0");
        setup.node.chain().max_batch = Some(max_batch);
        setup.catch_up();
    }
}

#[test]
fn a_rate_limit_is_waited_out_within_bounds() {
    let mut setup = Setup::new(5, "");
    let busy = |headers| Mishap::Http(429, headers, String::new());
    let in_json =
        Mishap::Http(200, "", json!({"error": {"code": -32005, "message": "Rate limit reached"}}).to_string());
    setup.node.chain().mishaps = [busy(""), in_json, busy("Retry-After: 0\r\n")].into();
    setup.catch_up();
    setup.node.chain().mishaps = vec![busy("Retry-After: 0\r\n"); 6].into();
    setup.assert_passing_error("limits the rate");
    setup.node.chain().mishaps = vec![busy("Retry-After: 600\r\n"); 2].into();
    setup.assert_passing_error("asked for a pause");
    setup.assert_passing_error("asked for a pause");
    assert_eq!(setup.node.chain().mishaps.len(), 1);
}

#[test]
fn time_outs_are_tried_again_within_bounds() {
    let mut setup = Setup::new(5, "request_timeout: 1");
    setup.node.chain().mishaps = vec![Mishap::Silence; 4].into();
    setup.assert_passing_error("did not answer in time");
    setup.catch_up();
}

#[test]
fn a_wrong_chain_is_refused_also_in_the_middle_of_a_step() {
    for method in ["eth_chainId", "eth_getLogs"] {
        let mut setup = Setup::new(5, "");
        setup.node.chain().hook = Some((method, |chain| chain.id = 10));
        let error = setup.follower.error();
        assert!(error.is_permanent() && matches!(error, SourceError::WrongChain { expected: 1, found: 10 }));
    }
}

#[test]
fn a_node_that_lags_or_clamps_loses_nothing() {
    let mut setup = Setup::new(20, "");
    setup.node.chain().replica_height = Some(10);
    setup.assert_passing_error("at block 10, behind block 16");
    setup.node.chain().replica_height = None;
    setup.catch_up();

    setup.node.chain().forks.truncate(10);
    setup.assert_passing_error("at block 9, behind block 16");
    setup.node.chain().mine(8);
    setup.node.chain().reorganise(2);
    setup.assert_passing_error("at block 17, behind block 19");
    setup.node.chain().forks = vec![0; 25];
    setup.catch_up();
}

#[test]
fn a_reorganisation_replaces_the_tip_or_stops_the_source() {
    let mut setup = Setup::new(10, "");
    setup.catch_up();
    setup.node.chain().reorganise(1);
    setup.catch_up();
    setup.node.chain().reorganise(CONFIRMATIONS);
    setup.node.chain().mine(1);
    setup.catch_up();
    setup.node.chain().reorganise(CONFIRMATIONS);
    let mut setup = setup.restart(0);
    setup.catch_up();

    setup.node.chain().reorganise(CONFIRMATIONS + 1);
    for error in [setup.follower.error(), setup.restart(0).follower.error()] {
        assert!(error.is_permanent());
        assert_mentions(&error.to_string(), "has replaced block 7");
    }
}

#[test]
fn a_reorganisation_within_a_step_gives_no_mixture() {
    for method in ["eth_getLogs", "eth_getTransactionReceipt"] {
        for reorganise in [|chain: &mut Chain| chain.reorganise(2), |chain: &mut Chain| chain.reorganise(6)] {
            let mut setup = Setup::new(10, "");
            setup.node.chain().hook = Some((method, reorganise));
            setup.catch_up();
        }
    }
}

#[test]
fn no_failure_shows_the_rpc_address() {
    let mut setup = Setup::new(5, "");
    setup.catch_up();
    let head = setup.node.chain().last_head.clone();
    assert_mentions(&head, "POST /v3/PathT0ken?key=Arg5ecret ");
    assert_mentions(&head, "Basic YW5uYWJlbDpodW50ZXIy");
    let echo = format!("{} {head}", rpc_url(&setup.node));
    let replies = [
        (200, json!({"id": 1, "error": {"message": echo}}).to_string()),
        (401, json!({"error": "unknown key patht0ken"}).to_string()),
        (200, json!([{"id": 1, "result": "0x1"}, {"id": 2, "result": echo}]).to_string()),
        (200, json!([{"id": 1, "result": "0x1"}, {"id": 2, "result": {"number": "0xffffffffffffffff"}}]).to_string()),
        (302, echo.clone()),
        (7, echo),
    ];
    for (status, body) in replies {
        setup = setup.restart(0);
        setup.node.chain().mishaps = vec![Mishap::Http(status, "", body); 9].into();
        let error = setup.follower.error();
        let shown = format!("{error} {error:?}").to_lowercase();
        assert!(!SECRETS.iter().chain(&["YW5u"]).any(|secret| shown.contains(&secret.to_lowercase())), "{shown}");
    }
}
