//! Secrets, backups and drafts. Tokens are put together at run time, so that this file holds none.

use data_encoding::{BASE32_NOPAD, BASE64, HEXLOWER};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::server::{Reply, Server, links, page};
use crate::support::{Found, Workspace, utf16};

fn noise() -> Vec<u8> {
    (0..32u8).flat_map(|seed| xxh3_64(&[seed]).to_le_bytes()).collect()
}

fn mixed(length: usize) -> String {
    BASE64.encode(&noise()).replace(['+', '/'], "")[..length].to_owned()
}

fn upper(length: usize) -> String {
    BASE32_NOPAD.encode(&noise())[..length].to_owned()
}

fn token() -> String {
    format!("ghp_{}", mixed(36))
}

/// What a folder with only this file counts it as, or `indexed`.
fn verdict(name: &str, content: impl AsRef<[u8]>) -> String {
    let mut space = Workspace::new();
    space.write(name, content);
    match space.scan("").skips().first() {
        Some(skip) => skip[name.len() + 1..].to_owned(),
        None => "indexed".to_owned(),
    }
}

#[test]
fn tokens_are_found_in_any_text_and_never_shown() {
    let hex = HEXLOWER.encode(&noise());
    for token in [
        format!("AKIA{}", upper(16)),
        format!("aws_secret_access_key = {}", mixed(40)),
        format!("AccountKey={}==", mixed(86)),
        token(),
        format!("github_pat_{}_{}", mixed(22), mixed(59)),
        format!("glpat-{}", mixed(20)),
        format!("xoxb-{0}-{0}-{1}", 90_417_263_551u64, mixed(24)),
        format!("https://hooks.slack.com/services/T{0}/B{0}/{1}", upper(8), mixed(24)),
        format!("{}:AA{}", 904_172_635, mixed(33)),
        format!("sk_live_{}", mixed(24)),
        format!("AIza{}", mixed(35)),
        format!("sk-{}", mixed(48)),
        format!("sk-proj-{}", mixed(100)),
        format!("sk-ant-api03-{}AA", mixed(93)),
        format!("hf_{}", mixed(34)),
        format!("npm_{}", mixed(36)),
        format!("pypi-Ag{}", mixed(100)),
        format!("SG.{}.{}", mixed(22), mixed(43)),
        format!("dop_v1_{}", &hex[..64]),
        format!("postgres://app:{}@db.example.org/shop", mixed(12)),
        format!("redis://:{}@[::1]:6379", mixed(12)),
    ] {
        let mut space = Workspace::new();
        space.write("a.md", format!("Use `{token}` to log in."));
        space.write("b.html", format!("<title>{token}</title>text"));
        space.write("c.example.log", utf16(&format!("\"line\\n{token}\"\r\n")));
        let found = space.scan("");
        assert_eq!(found.skips(), ["a.md token", "b.html token", "c.example.log token"], "{token}");
        assert!(!format!("{:?}", found.items).contains(&token[token.len() - 12..]));
    }
}

#[test]
fn our_own_seeds_and_invitations_are_found_however_they_are_pasted() {
    let digits = format!("ae{}", upper(58).to_lowercase());
    for kind in ["seed", "invite"] {
        let ticket = format!("spinney:{kind}:{digits}");
        for text in [
            format!("join = \"{ticket}\""),
            ticket.to_uppercase(),
            format!("{}\r\n   {}\r\n   {}", &ticket[..10], &ticket[10..40], &ticket[40..]),
            format!("> {}\n> {}", &ticket[..30], &ticket[30..]),
        ] {
            assert_eq!(verdict("notes.txt", &text), "seed or invitation", "{text}");
        }
    }
    assert_eq!(verdict("notes.txt", format!("spinney:read:{digits}")), "indexed");
}

#[test]
fn a_manual_with_placeholders_stays_in() {
    for text in [
        "AKIAIOSFODNN7EXAMPLE".to_owned(),
        format!("ghp_{}", "x".repeat(36)),
        format!("sk_live_{}", "0".repeat(24)),
        format!("npm_{}{}", "0123456789", ('a'..='z').collect::<String>()),
        format!("sk-proj-{}", "YOUR_KEY_".repeat(5)),
        format!("task-{}", mixed(48)),
        "Set password = CHANGE_ME, or api_key: hunter22".to_owned(),
        "db://user:password@host db://a:${DB_PASSWORD}@host db://a:<your-password>@host db://scott:tiger@host"
            .to_owned(),
        "db://shop_db:shop_db@host db://a:secret123@host http://host:8080/@ann".to_owned(),
        "spinney:invite:ae… and spinney:seed: and then a long string of letters that goes on for quite a while yet"
            .to_owned(),
    ] {
        assert_eq!(verdict("credentials.txt.md", format!("```\n{text}\n```")), "indexed", "{text}");
    }
}

#[test]
fn secret_files_are_known_by_name() {
    let names = "prod.env env.production app.env.local PROD.ENV credentials.json gcp-credentials.json secrets.yml \
                 secrets.prod.yaml client_secret_1.json my-service-account.json wp-config.php terraform.tfstate \
                 terraform.tfstate.backup prod.auto.tfvars kubeconfig prod.kubeconfig htpasswd _netrc pgpass.conf \
                 release.jks site.p12 wp-config.php~ passwords.csv";
    for name in names.split(' ') {
        assert_eq!(verdict(name, "text"), "secret file", "{name}");
    }
    let names = "credentials.md secrets.py secrets.html env.js env netrc.py prod.env.example wp-config-sample.php \
                 example.tfvars secrets.example.yml kubeconfig.md C# old.md backup.sh bak/a.md";
    for name in names.split(' ') {
        assert_eq!(verdict(name, "text"), "indexed", "{name}");
    }
}

#[test]
fn configuration_is_withheld_only_if_its_password_is_real() {
    for (name, text) in [
        ("aws/credentials", "[default]\naws_secret_access_key = VALUE\n"),
        ("npmrc", "//registry.example.org/:_authToken=VALUE"),
        ("database.yml", "production:\r\n  password: VALUE\r\n"),
        ("config.php", "<?php define('DB_PASSWORD', 'VALUE');"),
        ("settings.php", "<?php $databases = ['password' => 'VALUE'];"),
        ("LocalSettings.php", "<?php $wgDBpassword = \"VALUE\";"),
        ("local_settings.py", "SECRET_KEY = 'VALUE'"),
        ("appsettings.json", r#"{"Main": "Server=db;Password=VALUE;"}"#),
        ("web.config", r#"<add key="ApiKey" value="VALUE"/>"#),
        ("servers.xml", "<password>VALUE</password>"),
        ("app.properties", "spring.datasource.password=VALUE"),
        ("admin.conf", "kind: Config\nusers:\n- user:\n    client-key-data: VALUE"),
        ("deploy.sh", "export DB_PASS=\"VALUE\""),
        ("logins", "machine example.org\n  login ann\n  password VALUE"),
        ("db.yaml", "kind: Secret\nmetadata:\n  name: db\ndata:\n  login: VALUE\n"),
        ("db.json", r#"{"kind": "Secret", "stringData": {"login": "VALUE"}}"#),
    ] {
        assert_eq!(verdict(name, text.replace("VALUE", &format!("{}7", mixed(11)))), "secret file", "{name}");
        for placeholder in ["CHANGE_ME", "${DB_PASSWORD}", "{{ .Values.login }}", "your-password", "xxxxxx", ""] {
            assert_eq!(verdict(name, text.replace("VALUE", placeholder)), "indexed", "{name} {placeholder}");
        }
    }
    assert_eq!(verdict("users", format!("ann:$apr1${}", mixed(30))), "secret file");
    assert_eq!(verdict("state.json", r#"{"terraform_version": "1.9.0", "lineage": "a"}"#), "secret file");
    assert_eq!(verdict("de.json", r#"{"password": "Kennwort", "token": "Schlüssel 2"}"#), "indexed");
    assert_eq!(verdict("settings.py", "PASSWORD = read_password_file2(path)"), "indexed");
    assert_eq!(verdict("README", "password = hunter22"), "indexed");
}

#[test]
fn backups_and_drafts_stay_out() {
    for name in "a.md~ #a.md# a.md.~2~ a.BAK a.md.orig a.swp a.old a.save.1 a.rej a.bak.md site.bak/a.md".split(' ') {
        assert_eq!(verdict(name, "text"), "backup", "{name}");
    }
    for (name, text) in [
        ("a.md", "---\ntitle: A\ndraft: true # for now\n---\nText"),
        ("a.md", "\u{feff}---\r\nDraft: \"True\"\r\n---\r\nText"),
        ("a.md", "---\ntitle: [broken\ndraft: yes\n---\nText"),
        ("a.md", "+++\ndraft = true\n[extra]\n+++\nText"),
        ("a.md", "{\"draft\": true}\nText"),
        ("a.html", "---\npublished: false\n---\n<p>Text"),
        ("blog/_drafts/a.md", "Text"),
    ] {
        assert_eq!(verdict(name, text), "draft", "{text}");
    }
    assert_eq!(verdict("a.md", utf16("---\r\ndraft: true\r\n---\r\nText")), "draft");
    for text in [
        "---\ndraft: false\n---\ndraft: true",
        "---\nrelease:\n  draft: true\n---\nText",
        "+++\n[release]\ndraft = true\n+++\nText",
        "Write this:\n\n---\ndraft: true\n---",
    ] {
        assert_eq!(verdict("a.md", text), "indexed", "{text}");
    }
}

#[test]
fn allow_lets_in_what_it_matches_and_narrows_nothing() {
    let mut space = Workspace::new();
    for name in ["a.md", "a.md~", "_drafts/b.md", "demo/prod.env", "prod.env"] {
        space.write(name, "text");
    }
    space.write("demo/token.md", token());
    space.options.allow = vec!["demo".into(), "_drafts/*.md".into()];
    let found = space.scan("");
    assert_eq!(found.urls(), ["_drafts/b.md", "a.md", "demo/prod.env", "demo/token.md"]);
    assert_eq!(found.skips(), ["a.md~ backup", "prod.env secret file"]);
}

#[test]
fn records_and_archived_pages_are_screened_by_their_text_alone() {
    let mut space = Workspace::new();
    let records = [
        json!({"url": "wiki/netrc", "title": "netrc", "body": "A file of logins."}),
        json!({"url": "b", "body": "text", "tags": [token()]}),
        json!({"url": "c", "body": token()}),
    ];
    space.write("a.jsonl", records.map(|record| format!("{record}\n")).concat());
    let length = token().len();
    let head = "WARC/1.0\r\nWARC-Type: resource\r\nWARC-Target-URI: http://a.test/c\r\nContent-Type: text/plain";
    space.write("a.warc", format!("{head}\r\nContent-Length: {length}\r\n\r\n{}\r\n\r\n", token()));
    assert_eq!(space.scan("a.jsonl").skips(), ["a.jsonl:2 token", "a.jsonl:3 token"]);
    assert_eq!(space.scan("a.warc").skips(), ["http://a.test/c token"]);
    space.options.allow = vec!["c".into()];
    assert_eq!(space.scan("a.jsonl").urls(), ["wiki/netrc", "c"]);
    assert_eq!(space.scan("a.warc").urls(), ["http://a.test/c"]);
}

#[test]
fn crawled_pages_are_screened_and_reported_again_when_unchanged() {
    let with_token = format!("/hook?key={}", token());
    let server = Server::start([
        ("/", links("/keys /prod.env /netrc /next")),
        ("/keys", page(&token())),
        ("/prod.env", Reply::new("text/plain", "A=1")),
        ("/netrc", Reply::new("text/html", "<title>netrc</title>A file of logins.")),
        ("/next", page(&format!("<a href='{with_token}'>hook</a>"))),
        (&with_token, page("hooked")),
    ]);
    let mut space = Workspace::new();
    for _ in 0..2 {
        let found = Found { prefix: server.origin.clone(), ..space.scan(&server.origin) };
        assert_eq!(found.skips(), ["/keys token", "/prod.env secret file", "/hook?key=ghp_… token"]);
        assert_eq!(found.urls().len(), 3);
    }
}
