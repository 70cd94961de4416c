//! `--base-url` for a crawl.

use crate::server::{Reply, Server, links, page};
use crate::support::Workspace;

fn crawl(space: &mut Workspace, start: &str, base: &str) -> Vec<String> {
    space.options.base_url = Some(base.to_owned());
    let mut urls = space.scan(start).urls();
    urls.sort();
    urls
}

#[test]
fn a_preview_is_published_under_the_base_at_every_crawl() {
    let server = Server::start([("/docs/", links("a?p=1")), ("/docs/a?p=1", page("otter"))]);
    let start = format!("{}/docs/", server.origin);
    for base in ["https://example.org/docs/", "https://example.org"] {
        let mut space = Workspace::new();
        assert_eq!(crawl(&mut space, &start, base), ["https://example.org/docs/", "https://example.org/docs/a?p=1"]);
        assert_eq!(crawl(&mut space, &start, base), ["=https://example.org/docs/", "=https://example.org/docs/a?p=1"]);
    }
}

#[test]
fn what_names_the_public_site_leads_to_the_preview() {
    let sitemap = "<urlset><url><loc>https://example.org/v2/listed</loc></url></urlset>";
    let server = Server::start([
        ("/robots.txt", Reply::new("text/plain", "Sitemap: https://example.org/v2/map.xml")),
        ("/map.xml", Reply::new("application/xml", sitemap)),
        ("/", links("https://example.org/v2/linked https://example.org/blog/ /print /moved")),
        ("/listed", page("<link rel=canonical href='https://example.org/v2/listed'>one")),
        ("/linked", page("two")),
        ("/print", page("<link rel=canonical href='https://example.org/v2/linked'>two, to print")),
        ("/moved", Reply::redirect("https://example.org/v2/target")),
        ("/target", page("three")),
    ]);
    let expected = ["", "linked", "listed", "target"].map(|path| format!("https://example.org/v2/{path}"));
    assert_eq!(crawl(&mut Workspace::new(), &server.origin, "https://example.org/v2"), expected);
    assert!(!server.take_paths().iter().any(|path| path.contains("blog")));
}

#[test]
fn a_page_without_a_title_is_not_named_after_the_previews_host() {
    let server = Server::start([("/", Reply::new("text/html", "otter"))]);
    let mut space = Workspace::new();
    space.options.base_url = Some("https://example.org".into());
    assert_eq!(space.scan(&server.origin).documents()[0].title, "example.org");
}
