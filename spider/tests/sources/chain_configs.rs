//! Configs of chains, right and wrong. No node is asked.

use spinney_spider::{Item, Options, SourceError, SourceSpec};

use crate::chains::ABI;
use crate::support::{Workspace, assert_mentions, utf16};

const ADDRESS: &str = "0xaf41a65f786339e7911f4acdad6bd49426f2dc6b";
const YAML: &str = "\
chains:
  - &first
    chain_id: 1
    rpc_url: http://127.0.0.1:1/v3/secret
    get_block_batch_amount: 1
    confirmations: 200
    contracts:
      - address: 0xAf41a65F786339e7911F4acDAD6BD49426F2Dc6b
        start_block: 18_646_320
        abi: abi.json
  - <<: *first
    chain_id: 0xa
";
const TOML: &str = r#"rpc_url = "http://127.0.0.1:1/v3/secret"
[[chains]]
chain_id = 1
[[chains.contracts]]
address = "0xAf41a65F786339e7911F4acDAD6BD49426F2Dc6b"
start_block = 5
[[chains]]
chain_id = 10
contracts = [{address = 0xAf41a65F786339e7911F4acDAD6BD49426F2Dc6b, start_block = 0}]
"#;

fn parts(space: &Workspace, name: &str, text: impl AsRef<[u8]>) -> Result<Vec<SourceSpec>, SourceError> {
    space.write(name, text);
    space.write("abi.json", ABI);
    SourceSpec::parse(&format!("evm:{}", space.path(name).display()), Options::default())?.parts()
}

#[test]
fn each_contract_is_a_part() {
    let windows = utf16(&YAML.replace('\n', "\r\n").replace(": ", ":\u{a0}"));
    for (name, text) in [("c.yaml", YAML.as_bytes()), ("c.yml", &windows), ("c.TOML", TOML.as_bytes())] {
        let space = Workspace::new();
        let parts = parts(&space, name, text).unwrap();
        let whole = format!("evm:{}", space.path(name).display());
        let names: Vec<_> = parts.iter().map(SourceSpec::to_string).collect();
        assert_eq!(names, [format!("{whole}#1/{ADDRESS}"), format!("{whole}#10/{ADDRESS}")]);
        assert_eq!((parts[1].whole().to_string(), &parts[1].parts().unwrap()), (whole, &parts));
        assert!(parts[0].same_place(&parts[0]) && !parts[0].same_place(&parts[1]));
        assert!(!String::from_utf8_lossy(&postcard::to_stdvec(&parts).unwrap()).contains("secret"));
    }
}

#[test]
fn a_mistake_is_named_by_key_and_line_without_the_rpc_address() {
    let nested = "[".repeat(100);
    let mistakes = [
        ("c.yaml", "confirmations: 200", "confirmation: 200", ":6: confirmation is not a key of a chain"),
        ("c.yaml", "200", "-1", ":6: confirmations must be a whole number from 0 to 100000"),
        ("c.yaml", "200", "http://127.0.0.1:1/secret", ":6: confirmations must be"),
        ("c.yaml", "200", &nested, ":7: this is not valid YAML"),
        ("c.yaml", "confirmations: 200", "chain_id: 2", ":6: chain_id is given twice"),
        ("c.yaml", "0xa\n", "1\n", ":12: chain_id 1 is listed twice"),
        ("c.yaml", "Dc6b", "", ":8: address must be 0x and 40"),
        ("c.yaml", "        start_block: 18_646_320\n", "", ":8: start_block is missing"),
        ("c.yaml", "    rpc_url: http://127.0.0.1:1/v3/secret\n", "", ":3: rpc_url is missing"),
        ("c.yaml", "http:", "wss:", ":4: rpc_url must be an http://"),
        ("c.yaml", "rpc_url: http://127.0.0.1:1/v3/secret", "http://127.0.0.1:1/secret: x", ":4: what starts"),
        ("c.yaml", "rpc_url: ", "rpc_url:", "is not valid YAML"),
        ("c.yaml", "abi.json", "none.json", ":10: abi: "),
        ("c.yaml", "abi.json", "c.yaml", "c.yaml is not JSON"),
        ("c.yaml", YAML, "", ":1: chains is missing"),
        ("c.toml", "secret\"", "secret", ":1: this is not valid TOML"),
        ("c.toml", "= 5", "= 5.5", ":6: start_block must be"),
        ("c.toml", "chain_id = 10\n", "", ":7: chain_id is missing"),
    ];
    for (name, right, wrong, expected) in mistakes {
        let text = if name == "c.yaml" { YAML } else { TOML }.replacen(right, wrong, 1);
        let error = parts(&Workspace::new(), name, text).unwrap_err();
        assert_mentions(&error.to_string(), expected);
        assert!(error.is_permanent() && !format!("{error:?}").contains("secret"), "{error}");
    }
}

#[test]
fn an_rpc_address_is_neither_taken_as_a_path_nor_indexed_as_text() {
    let error = SourceSpec::parse("evm:http://127.0.0.1:1/secret", Options::default()).unwrap_err();
    assert!(!error.to_string().contains("secret"));
    let mut space = Workspace::new();
    space.write("chains.yaml", YAML);
    space.write("notes.txt", "text");
    assert_eq!(space.scan("").skips(), ["chains.yaml config of chains"]);
    let [Item::Withheld { skip, .. }] = &space.scan("chains.yaml").items[..] else { panic!("it was not withheld") };
    assert_mentions(&skip.reason.to_string(), "name it as evm:FILE");
}
