//! A publisher's files, from their bytes to an index of them. The first byte chooses the kind of file.

use std::fs;

use spinney_spider::{Context, Cursor, Item, Options, SourceSpec};

use super::{Parser, scratch};
use crate::error::{AtPath, Result};
use crate::testing::{build, build_options};

const FILES: [(&str, &str); 11] = [
    (
        "a.html",
        "<!doctype html><meta charset=utf-8><title>Fox &amp; hen</title><meta name=keywords content='a, b'>\
         <meta name=date content='31 Jan 2026'><nav>x</nav><main><h1>東京</h1><p>max_retry <a href=b>camelCase</a></main>",
    ),
    ("a.md", "---\ntitle: 'Owls'\ndate: 2026-01-31T10:00:00+01:00\ntags:\n- a\n---\n# Owls\n*Crème* `C++`"),
    ("a.txt", "Foxes\n\nDon’t read-copy-update."),
    ("a.jsonl", "{\"url\":\"a\",\"title\":\"é\",\"body\":\"fox\",\"time\":1769817600,\"tags\":[\"a\"]}\n"),
    ("a.json", "[{\"url\": \"a\", \"body\": \"fox \\\" ]\"},\n{\"url\": \"b\", \"body\": \"hen\"}]"),
    ("a.csv", "url;title;body;time;tags\r\na;Fox;\"red\nfox\";2026-01-31 10:00;a, b\r\n"),
    (
        "a.warc",
        "WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: <http://a.example/>\r\nContent-Length: 50\r\n\r\n\
         HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<p>fox\r\n\r\n",
    ),
    (
        "chains.yaml",
        "chains:\n- &a\n  chain_id: 1\n  rpc_url: http://127.0.0.1:1/\n  contracts:\n  \
         - {address: 0xaf41a65f786339e7911f4acdad6bd49426f2dc6b, start_block: 1}\n- <<: *a\n  chain_id: 0xa\n",
    ),
    (
        "chains.toml",
        "[[chains]]\nchain_id = 1\nrpc_url = 'http://127.0.0.1:1/'\n\
         contracts = [{address = '0xaf41a65f786339e7911f4acdad6bd49426f2dc6b', start_block = 0}]\n",
    ),
    (
        "config.yml",
        "kind: Secret\ndata:\n  password: CHANGE_ME\nurl: db://user:password@é/\nkey: ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\n\
         join: spinney:invite:ae…\n-----BEGIN PRIVATE KEY-----\n",
    ),
    ("b.md", "{\"draft\": false, \"title\": \"é\"}\nOwls"),
];

pub(super) const SOURCES: Parser = Parser {
    name: "sources",
    samples: || (0..).zip(FILES).map(|(kind, (_, text))| [&[kind], text.as_bytes()].concat()).collect(),
    read,
};

fn read(bytes: &[u8]) -> Result<()> {
    let Some((&kind, contents)) = bytes.split_first() else { return Ok(()) };
    let (folder, (name, _)) = (scratch(), FILES[usize::from(kind) % FILES.len()]);
    let path = folder.path().join(name);
    fs::write(&path, contents).at(&path)?;
    if name.starts_with("chains") {
        // It is only read, since a scan would dial whatever it names.
        return Ok(SourceSpec::parse(&format!("evm:{}", path.display()), Options::default())?.parts().map(drop)?);
    }
    let (context, mut items) =
        (Context { home: folder.path().join("home"), scratch: folder.path().join("scratch") }, Vec::new());
    let mut source = SourceSpec::parse(&path.to_string_lossy(), Options::default())?.open(&context)?;
    source.scan(&Cursor::default(), &mut items)?;
    let documents: Vec<_> =
        items.into_iter().filter_map(|item| if let Item::Document(it) = item { Some(it) } else { None }).collect();
    if documents.is_empty() {
        return Err(crate::Error::EmptySource(name.to_owned()));
    }
    build(&[&documents], &build_options(), |_| false);
    Ok(())
}
