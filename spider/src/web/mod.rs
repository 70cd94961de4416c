//! A web site as a source.
//!
//! The crawl is breadth-first, and takes its answers in the order of its requests, so the same site gives the same
//! documents however the requests overlap. That is also what lets a killed crawl replay its journal and go on.

mod client;
mod crawl;
mod fetch;
mod frontier;
mod journal;
mod listing;
mod network;
mod pace;
mod preview;
mod robots;
mod scope;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use self::client::{Client, Validators};
use self::crawl::Crawl;
use self::fetch::Fetcher;
use self::frontier::{Entry, Frontier};
use self::journal::Journal;
pub(crate) use self::network::system_lookup;
use self::network::{Lookup, Peer, Reach};
use self::pace::Pace;
use self::robots::{RobotsFile, RobotsRules};
use self::scope::Scope;
use crate::source::CursorKind;
use crate::spec::Rules;
use crate::{Coverage, Cursor, Item, Options, Reason, Scanned, Sink, Skip, Source, SourceError, Stopped};

/// A guess: more than nearly any one publisher's site.
const DEFAULT_MAX_PAGES: u64 = 100_000;
/// A refresh asks for every known page, so it is rare. A guess, and a usual interval for feed readers.
const DEFAULT_REFRESH: Duration = Duration::from_hours(1);

pub(crate) struct Site {
    /// With its credentials, if it has any.
    pub start: Url,
    pub options: Options,
    pub rules: Rules,
    pub scratch: PathBuf,
    pub lookup: Lookup,
}

/// A site's cursor.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    was_public: bool,
    robots: Vec<RobotsFile>,
    entries: Vec<Entry>,
}

impl Memory {
    /// Has every known page fetched in full, even if the server would say that it is unchanged.
    fn forget_validators(&mut self) {
        for entry in &mut self.entries {
            entry.validators = Validators::default();
        }
    }

    fn of(cursor: &Cursor) -> Self {
        if let Some(memory) = cursor.decode_screened(CursorKind::Site) {
            return memory;
        }
        let mut unscreened: Self = cursor.decode(CursorKind::Site).unwrap_or_default();
        unscreened.forget_validators();
        unscreened
    }
}

/// What globs are matched against, for a page that a crawl from `start` has indexed under `url`.
pub(crate) fn relative_path(start: &Url, base: Option<&Url>, url: &str) -> Option<String> {
    let mut scope = Scope::new(start);
    if let Some(base) = base {
        scope.publish_under(base);
    }
    let crawled = scope.on_site(&url.parse().ok()?)?;
    Some(scope.relative_path(&crawled).into_owned())
}

impl Site {
    /// Makes a local site a preview of the base URL. For a public site, it notes that the base URL is not used.
    fn apply_base(
        &self,
        reach: Reach,
        scope: &mut Scope,
        memory: &mut Memory,
        sink: &mut dyn Sink,
    ) -> Result<(), Stopped> {
        let Some(base) = self.rules.base.url() else { return Ok(()) };
        if reach != Reach::Public {
            scope.publish_under(base);
            return Ok(());
        }
        // A preview that has turned public gives its pages again, under their own URLs.
        if !memory.was_public {
            memory.forget_validators();
        }
        sink.item(Item::Skipped(Skip { place: scope.start().to_string(), reason: Reason::PublicSite }))
    }
}

impl Source for Site {
    fn scan(&mut self, cursor: &Cursor, sink: &mut dyn Sink) -> Result<Scanned, SourceError> {
        let mut memory = Memory::of(cursor);
        let mut scope = Scope::new(&self.start);
        let peer = Peer::find(&self.start, self.lookup).map_err(|cause| scope.unreachable(cause))?;
        let is_public = peer.reach == Reach::Public;
        if memory.was_public && !is_public {
            return Err(SourceError::TurnedPrivate { host: self.start.host_str().unwrap_or_default().to_owned() });
        }
        self.apply_base(peer.reach, &mut scope, &mut memory, sink)?;
        let pace = Pace::new(self.options.rate, peer.reach);
        let client = Client::new(&self.start, peer, pace);
        let mut robots = RobotsRules::new(&client, &scope, memory.robots);
        let sitemaps = robots.sitemaps().map_err(|cause| scope.unreachable(cause))?;

        let crawl_options = Options { refresh: None, ..self.options.clone() };
        let journal = Journal::open(
            &self.scratch,
            &Cursor::encode_screened(CursorKind::Site, &(cursor, scope.start(), crawl_options)).0,
        )?;
        let fetcher = Fetcher { client: &client, scope: &scope, filter: &self.rules.filter, journal: &journal };
        let frontier = Frontier::new(memory.entries, self.options.max_pages.unwrap_or(DEFAULT_MAX_PAGES));
        let entries = Crawl::new(&fetcher, &mut robots, frontier, sink).run(sitemaps);
        if !matches!(entries, Err(SourceError::Stopped)) {
            journal.remove()?;
        }
        let memory = Memory { was_public: is_public, robots: robots.into_files(), entries: entries? };
        Ok(Scanned::at_head(Cursor::encode_screened(CursorKind::Site, &memory), Coverage::Whole))
    }

    fn follow(&mut self, _: Arc<dyn Fn() + Send + Sync>) -> Duration {
        self.options.refresh.unwrap_or(DEFAULT_REFRESH)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    #[test]
    fn a_public_site_keeps_its_urls_and_says_so() {
        let options = Options { base_url: Some("https://example.org".into()), ..Options::default() };
        let start: Url = "https://site.test/".parse().unwrap();
        let rules = options.rules().unwrap();
        let site = Site { start: start.clone(), options, rules, scratch: PathBuf::new(), lookup: |_| Ok(Vec::new()) };
        for (reach, published, notes) in
            [(Reach::Public, "https://site.test/", 1), (Reach::Private, "https://example.org/", 0)]
        {
            let mut scope = Scope::new(&start);
            let mut items = Vec::new();
            site.apply_base(reach, &mut scope, &mut Memory::default(), &mut items).unwrap();
            assert_eq!((scope.published(&start).as_str(), items.len()), (published, notes));
        }
    }

    #[test]
    fn a_public_site_that_turns_private_is_not_dialled() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut site = Site {
            start: format!("http://site.test:{}/", listener.local_addr().unwrap().port()).parse().unwrap(),
            options: Options::default(),
            rules: Options::default().rules().unwrap(),
            scratch: PathBuf::new(),
            lookup: |_| Ok(vec![Ipv4Addr::LOCALHOST.into()]),
        };
        let outcome = site.scan(
            &Cursor::encode(CursorKind::Site, &Memory { was_public: true, ..Memory::default() }),
            &mut Vec::new(),
        );
        assert!(matches!(outcome, Err(SourceError::TurnedPrivate { .. })));
        assert!(listener.accept().is_err());
    }
}
