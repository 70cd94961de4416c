use spinney_spider::{Item, Sink, SourceError, Stopped};

use crate::server::{Reply, Server, links, page};
use crate::support::{Found, Workspace, assert_mentions, gzip};

fn crawl(space: &mut Workspace, server: &Server) -> Found {
    Found { prefix: server.origin.clone(), ..space.scan(&server.origin) }
}

fn text(body: &str) -> Reply {
    Reply::new("text/plain", body)
}

fn canonical(target: &str, body: &str) -> Reply {
    page(&format!("<link rel=canonical href='{target}'>{body}"))
}

#[test]
fn robots_rules_are_obeyed_in_the_file_in_tags_and_in_headers() {
    let rules =
        "\u{feff}User-agent: *\r\nDisallow: /\r\n\r\nUser-agent: Spinney\r\nDisallow: /*.php$\r\nDisallow: /private";
    let server = Server::start([
        ("/robots.txt", text(rules)),
        ("/", links("/b.php /b.php.html /private/x /hidden /header /others")),
        ("/b.php.html", page("one <a rel=nofollow href=/never>x</a>")),
        ("/hidden", page("<meta name=robots content=noindex><a href=/behind>x</a>")),
        ("/header", links("/never").with("X-Robots-Tag", "spinney: noindex, nofollow")),
        ("/others", page("two").with("X-Robots-Tag", "otherbot: noindex")),
        ("/behind", page("three")),
    ]);
    let found = crawl(&mut Workspace::new(), &server);
    assert_eq!(found.urls(), ["/", "/b.php.html", "/others", "/behind"]);
    assert_eq!(found.skips(), ["/b.php robots.txt", "/private/x robots.txt", "/hidden noindex", "/header noindex"]);
    assert!(!server.take_paths().iter().any(|path| ["/b.php", "/private/x", "/never"].contains(&path.as_str())));
}

#[test]
fn a_token_in_the_start_is_sent_and_not_indexed() {
    let server = Server::start([
        ("/?lang=en&api_key=hush", links("/a?api_key=hush /b?token=0xabc")),
        ("/a?api_key=hush", page("egret")),
        ("/b?token=0xabc", page("plover")),
    ]);
    let (mut space, start) = (Workspace::new(), format!("{}/?lang=en&api_key=hush", server.origin));
    for mark in ["", "="] {
        let found = Found { prefix: server.origin.clone(), ..space.scan(&start) };
        assert_eq!(found.urls(), ["/?lang=en", "/a", "/b?token=0xabc"].map(|url| format!("{mark}{url}")));
    }
}

#[test]
fn redirects_fragments_canonical_links_and_copies_give_one_document() {
    let server = Server::start([
        ("/", links("/old /new /new#top /new?utm_source=x /print /copy /moved /loop")),
        ("/old", Reply::redirect("/new")),
        ("/new", page("egret")),
        ("/copy", page("egret")),
        ("/moved", page("<meta http-equiv=refresh content='0; url=/new'>")),
        ("/print", canonical("/article", "plover, for print")),
        ("/article", canonical("/article", "plover")),
        ("/loop", Reply::redirect("/loop")),
    ]);
    assert_eq!(crawl(&mut Workspace::new(), &server).urls(), ["/", "/new", "/article"]);
}

#[test]
fn a_copy_stands_in_when_its_original_is_missing() {
    let server = Server::start([("/", links("/a /b /c")), ("/a", page("same")), ("/b", page("same"))]);
    server.set("/c", canonical("/nowhere", "own"));
    let mut space = Workspace::new();
    assert_eq!(crawl(&mut space, &server).urls(), ["/", "/a", "/c"]);
    server.set("/a", Reply::status(404));
    assert_eq!(crawl(&mut space, &server).urls(), ["=/", "=/c", "/b"]);
}

#[test]
fn nested_sitemaps_and_feeds_are_read_though_one_is_broken() {
    let xml = |body: &str| Reply::new("application/xml", body);
    let broken = gzip("<urlset><url><lo");
    let server = Server::start([
        ("/", page("<link rel=alternate type=application/rss+xml href=/feed>")),
        ("/feed", xml("<rss><channel><item><link>/news</link></item></channel></rss>")),
        (
            "/maps",
            xml(
                "<sitemapindex><sitemap><loc>/bad.gz</loc></sitemap><sitemap><loc>/good.gz</loc></sitemap></sitemapindex>",
            ),
        ),
        ("/bad.gz", Reply::new("application/gzip", &broken[..broken.len() - 9])),
        (
            "/good.gz",
            Reply::new("application/gzip", gzip("<urlset><url><loc><![CDATA[/unlinked]]></loc></url></urlset>")),
        ),
        ("/unlinked", page("curlew")),
        ("/news", page("snipe")),
    ]);
    server.set("/robots.txt", text(&format!("Sitemap: {}/maps\n", server.origin)));
    let mut space = Workspace::new();
    let found = crawl(&mut space, &server);
    assert_eq!(found.urls(), ["/", "/news", "/unlinked"]);
    assert_eq!(found.skips(), ["/bad.gz bad sitemap or feed"]);

    server.take_log();
    let again = crawl(&mut space, &server);
    assert_eq!(again.urls(), ["=/", "=/news", "=/unlinked"]);
    assert_eq!(again.skips(), found.skips());
    assert!(server.take_log().iter().all(|(_, status, _)| *status == 304), "a recrawl transfers no bodies");
}

#[test]
fn traps_end() {
    fn next(path: &str) -> String {
        format!("/?n={}", path.trim_start_matches("/?n=").parse::<u32>().unwrap_or(0) + 1)
    }
    type Trap = fn(&str) -> Reply;
    let traps: [(Trap, usize); 4] = [
        (|_| links("x/y/"), 2),
        (|path| page(&format!("{path}<a href='x/'>deeper</a>")), 5),
        (|path| links(&next(path)), 501),
        (|path| Reply::redirect(&next(path)), 1),
    ];
    for (trap, documents) in traps {
        let server = Server::start([("/", links("/trap/")), ("/robots.txt", text("")), ("/sitemap.xml", text(""))]);
        server.otherwise(trap);
        let found = crawl(&mut Workspace::new(), &server);
        assert_eq!(found.urls().len(), documents);
        assert!(found.skips().last().unwrap().ends_with(" trap"));
    }
}

#[test]
fn the_page_limit_is_reported_and_holds_on_a_recrawl() {
    let server = Server::start([("/", links("/a /b /c /d"))]);
    server.otherwise(page);
    let mut space = Workspace::new();
    space.options.max_pages = Some(3);
    let found = crawl(&mut space, &server);
    assert_eq!(found.urls(), ["/", "/a", "/b"]);
    assert_eq!(found.skips(), ["/ page limit"]);
    assert_eq!(crawl(&mut space, &server).urls(), ["=/", "=/a", "=/b"]);
}

#[test]
fn a_gone_page_goes_and_a_failing_page_stays_with_those_behind_it() {
    let server = Server::start([("/", links("/a /b")), ("/a", page("one")), ("/b", links("/c")), ("/c", page("two"))]);
    let mut space = Workspace::new();
    crawl(&mut space, &server);
    server.set("/a", Reply::status(410));
    server.set("/b", Reply::status(503));
    let found = crawl(&mut space, &server);
    assert_eq!(found.urls(), ["=/", "=/b", "=/c"]);
    assert_eq!(found.skips(), ["/a gone", "/b unreadable"]);

    server.set("/a", page("back"));
    assert!(crawl(&mut space, &server).urls().contains(&"/a".to_owned()), "an unchanged page still links to it");
    server.set("/a", Reply::status(404));
    server.set("/", links("/b"));
    crawl(&mut space, &server);
    assert_eq!(crawl(&mut space, &server).skips(), ["/b unreadable"], "nothing links to it any more");
}

#[test]
fn a_site_that_is_down_is_an_error() {
    let (server, mut space) = (Server::start([("/", page("up"))]), Workspace::new());
    crawl(&mut space, &server);
    server.set("/", Reply::status(500));
    assert_mentions(&space.error(&server.origin), "cannot be reached (the server answered 500");
    server.set("/", Reply::status(404));
    assert_mentions(&space.error(&server.origin), "no usable document");
    server.set("/robots.txt", Reply::status(503));
    server.take_log();
    assert_mentions(&space.error(&server.origin), "robots.txt");
    assert_eq!(server.take_paths(), ["/robots.txt"]);
}

#[test]
fn retry_after_is_obeyed_and_a_long_one_ends_the_requests() {
    let server = Server::start([("/", links("/a")), ("/b", Reply::status(429).with("Retry-After", "3600"))]);
    server.set_in_turn("/a", vec![Reply::status(503).with("Retry-After", "0"), links("/b")]);
    let found = crawl(&mut Workspace::new(), &server);
    assert_eq!(found.urls(), ["/", "/a"]);
    assert_eq!(found.skips(), ["/b unreadable"]);
    assert_eq!(server.take_paths().iter().filter(|path| *path == "/b").count(), 1);
}

#[test]
fn nothing_leads_off_the_site_and_credentials_are_sent_but_never_shown() {
    let other = Server::start([("/", page("elsewhere"))]);
    let server = Server::start([
        ("/robots.txt", text(&format!("Sitemap: {}/map.xml", other.origin))),
        ("/docs", Reply::redirect("/docs/")),
        ("/docs/", links(&format!("{}/docs/ /outside away", other.origin))),
        ("/docs/away", Reply::redirect(&other.origin)),
    ]);
    let start = format!("{}/docs", server.origin.replace("://", "://ann:s%40cret@"));
    let found = Found { prefix: server.origin.clone(), ..Workspace::new().scan(&start) };
    assert_eq!(found.urls(), ["/docs/"]);
    assert!(!format!("{:?}", found.items).contains("cret"));
    assert!(
        server.take_log().iter().all(|(path, _, head)| path != "/outside" && head.contains("Basic YW5uOnNAY3JldA=="))
    );
    assert_mentions(&Workspace::new().error(&format!("{start}/away")), &format!("redirects to {}", other.origin));
    assert!(other.take_log().is_empty());
}

#[test]
fn bodies_are_unpacked_and_decoded_as_the_server_says() {
    let body = gzip(encoding_rs::KOI8_R.encode("<meta charset=utf-8>Москва").0);
    let server =
        Server::start([("/", Reply::new("text/html; charset=\"KOI8-R\"", body).with("Content-Encoding", "gzip"))]);
    assert_eq!(crawl(&mut Workspace::new(), &server).documents()[0].body, "Москва");
}

#[test]
fn a_stopped_crawl_resumes_without_fetching_again() {
    struct StopAfter(usize);
    impl Sink for StopAfter {
        fn item(&mut self, _: Item) -> Result<(), Stopped> {
            self.0 = self.0.checked_sub(1).ok_or(Stopped)?;
            Ok(())
        }

        fn progress(&mut self, _: u64, _: Option<u64>) {}
    }
    let server = Server::start([("/", links("/a")), ("/a", links("/b")), ("/b", links("/c")), ("/c", page("end"))]);
    let mut space = Workspace::new();
    assert!(matches!(space.scan_into(&server.origin, &mut StopAfter(2)), Err(SourceError::Stopped)));
    server.take_log();
    assert_eq!(crawl(&mut space, &server).urls(), ["/", "/a", "/b", "/c"]);
    assert_eq!(server.take_paths(), ["/robots.txt", "/c"]);
}
