//! Decides what to visit, and what each answer means for the index.

use std::collections::HashMap;

use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::client::CONNECTIONS;
use super::fetch::{Answer, Fetcher, Outcome, Visit};
use super::frontier::{Entry, EntryId, Frontier, Role, State, Trail};
use super::robots::RobotsRules;
use crate::address::without_secrets;
use crate::document::Draft;
use crate::extract::{Format, extension};
use crate::output::Output;
use crate::skip::excerpt;
use crate::{Reason, Sink, SourceError, Stopped, parallel};

const EXPECTED: &str = "HTML, Markdown, PDF or text pages that robots may index";
/// The memory set aside for each answer that waits its turn. A guess that lets 64 of them wait.
const ANSWER_BYTES: usize = 2 << 20;

pub(super) struct Crawl<'a, 'r> {
    fetcher: &'a Fetcher<'a>,
    robots: &'a mut RobotsRules<'r>,
    frontier: Frontier,
    output: Output<'a>,
    /// The indexed page that has each fingerprint.
    originals: HashMap<u64, EntryId>,
    /// Pages held back until it is known whether the address that stands for them was indexed.
    copies: Vec<EntryId>,
    is_settling_copies: bool,
    has_answered: bool,
    /// What explains the crawl best if it yields nothing.
    obstacle: Option<SourceError>,
    bytes: u64,
}

impl<'a, 'r> Crawl<'a, 'r> {
    pub fn new(
        fetcher: &'a Fetcher<'a>,
        robots: &'a mut RobotsRules<'r>,
        frontier: Frontier,
        sink: &'a mut dyn Sink,
    ) -> Self {
        Self {
            fetcher,
            robots,
            frontier,
            output: Output::new(sink),
            originals: HashMap::new(),
            copies: Vec::new(),
            is_settling_copies: false,
            has_answered: false,
            obstacle: None,
            bytes: 0,
        }
    }

    pub fn run(mut self, sitemaps: Vec<Url>) -> Result<Vec<Entry>, SourceError> {
        self.seed(sitemaps)?;
        self.visit_frontier()?;
        self.settle_copies()?;
        let start = self.fetcher.scope.start();
        if let Some(reason) = self.frontier.shortfall() {
            self.output.skip(start.to_string(), reason)?;
        }
        match self.obstacle {
            Some(obstacle) if !self.has_answered => Err(obstacle),
            _ => self.output.finish(start, EXPECTED).map(|()| self.frontier.into_entries()),
        }
    }

    fn seed(&mut self, sitemaps: Vec<Url>) -> Result<(), Stopped> {
        let scope = self.fetcher.scope;
        self.frontier.add(scope.start().clone(), Role::Page, Trail::default());
        if !sitemaps.iter().any(|url| scope.on_site(url).is_some()) {
            scope.usual_sitemaps().for_each(|url| self.frontier.add(url, Role::Guess, Trail::default()));
        }
        sitemaps.into_iter().try_for_each(|url| self.follow(url, Role::Listing, Trail::default()))
    }

    fn follow(&mut self, url: Url, role: Role, trail: Trail) -> Result<(), Stopped> {
        match role.admit(self.fetcher.scope, &url) {
            Some(url) => self.frontier.add(url, role, trail),
            None => self.output.skip(without_secrets(url).into(), Reason::OutOfScope)?,
        }
        Ok(())
    }

    fn visit_frontier(&mut self) -> Result<(), SourceError> {
        while let batch = self.frontier.next_batch()
            && !batch.is_empty()
        {
            self.visit_all(batch)?;
        }
        Ok(())
    }

    fn visit_all(&mut self, batch: Vec<EntryId>) -> Result<(), SourceError> {
        let mut visits = Vec::new();
        for id in batch {
            match self.screen(id) {
                Ok(visit) => visits.push(((id, visit), ANSWER_BYTES)),
                Err(reason) => self.leave(id, reason)?,
            }
        }
        let fetcher = self.fetcher;
        let work = |(id, visit): (EntryId, Visit)| (id, visit.key(), fetcher.visit(&visit));
        parallel::map_in_order(CONNECTIONS, visits, work, |(id, key, answer)| {
            self.take(id, key, answer).inspect_err(|error| fetcher.client.pace.halt(error.to_string()))
        })
    }

    /// The request to make, or the reason to make none.
    fn screen(&mut self, id: EntryId) -> Result<Visit, Reason> {
        let entry = &self.frontier.entries[id];
        let path = self.fetcher.scope.relative_path(&entry.url);
        if entry.role == Role::Page && entry.trail.depth > 0 {
            if self.fetcher.filter.excludes(&path) {
                return Err(Reason::Filtered);
            }
            if Format::from_name(&path) == Some(Format::Binary) || matches!(&*extension(&path), "css" | "js") {
                return Err(Reason::Binary);
            }
        }
        if !self.robots.allow(&entry.url).map_err(Reason::Unreadable)? {
            return Err(Reason::Robots);
        }
        entry.trap().map_or_else(
            || Ok(Visit { url: entry.url.clone(), role: entry.role, validators: entry.validators.clone() }),
            Err,
        )
    }

    fn take(&mut self, id: EntryId, key: u64, mut answer: Answer) -> Result<(), SourceError> {
        // Most links are the site's menu over again, and would swell the journal.
        answer.links.retain(|(url, _)| !self.frontier.is_linked(url));
        if !matches!(answer.outcome, Outcome::Left(Reason::Unreadable(_))) {
            self.fetcher.journal.record(key, &answer)?;
        }
        self.bytes += answer.bytes;
        self.output.progress(self.bytes, None);
        let (is_listing, has_body) = (matches!(answer.outcome, Outcome::Listing), answer.bytes > 0);
        let mut is_duplicate = false;
        match answer.outcome {
            Outcome::NotModified => return Ok(self.confirm(id)?),
            Outcome::Left(reason @ Reason::Unreadable(_)) => return Ok(self.leave(id, reason)?),
            Outcome::Left(reason) => self.leave(id, reason)?,
            Outcome::Redirect(target) => return Ok(self.redirect(id, target)?),
            Outcome::Listing => self.frontier.entries[id].state = State::Listed,
            Outcome::Document { draft, canonical } => is_duplicate = self.take_document(id, *draft, canonical)?,
        }
        self.frontier.entries[id].validators = answer.validators;
        self.frontier.note_reread(id);
        if has_body && !is_listing {
            self.count_page(id);
        }
        Ok(self.follow_links(id, answer.links, is_duplicate)?)
    }

    fn follow_links(&mut self, id: EntryId, links: Vec<(Url, Role)>, is_duplicate: bool) -> Result<(), Stopped> {
        let entry = &self.frontier.entries[id];
        let trail = entry.onward(is_duplicate);
        // Whoever names a feed or a sitemap as the source wants its pages, wherever on the site they are.
        let is_named_listing =
            entry.role == Role::Page && entry.trail.depth == 0 && matches!(entry.state, State::Listed);
        for (url, role) in links {
            match self.fetcher.scope.on_site(&url).filter(|_| is_named_listing) {
                Some(url) => self.frontier.add(url, role, trail),
                None => self.follow(url, role, trail)?,
            }
        }
        Ok(())
    }

    fn count_page(&mut self, id: EntryId) {
        if self.frontier.entries[id].role == Role::Page {
            self.has_answered = true;
            self.frontier.count_page();
        }
    }

    /// Returns whether an indexed page has the same text.
    fn take_document(&mut self, id: EntryId, draft: Draft, canonical: Option<Url>) -> Result<bool, Stopped> {
        let document = &draft.document;
        let fingerprint = xxh3_64_with_seed(document.body.as_bytes(), xxh3_64(document.title.as_bytes()));
        let entry = &self.frontier.entries[id];
        let (place, trail) = (entry.url.to_string(), entry.redirected());
        if !self.fetcher.filter.admits(&self.fetcher.scope.relative_path(&entry.url)) {
            return self.leave(id, Reason::Filtered).map(|()| false);
        }
        if let Some(canonical) = canonical.filter(|_| !self.is_settling_copies) {
            self.frontier.add(canonical.clone(), Role::Page, trail);
            self.frontier.entries[id].state = State::Copy { fingerprint, canonical: Some(canonical) };
            self.copies.push(id);
            return Ok(self.originals.contains_key(&fingerprint));
        }
        let is_original = self.claim(id, fingerprint)?;
        if is_original {
            self.output.emit(|| place.clone(), draft)?;
        }
        Ok(!is_original)
    }

    /// Makes the page the indexed one with this text, or reports it as a duplicate and returns false.
    fn claim(&mut self, id: EntryId, fingerprint: u64) -> Result<bool, Stopped> {
        let original = *self.originals.entry(fingerprint).or_insert(id);
        if original == id {
            self.frontier.entries[id].state = State::Indexed { fingerprint };
        } else {
            self.frontier.entries[id].state = State::Copy { fingerprint, canonical: None };
            self.report(id, Reason::Duplicate(self.frontier.entries[original].url.to_string()))?;
        }
        Ok(original == id)
    }

    /// The server says that the address is as it was.
    fn confirm(&mut self, id: EntryId) -> Result<(), Stopped> {
        match self.frontier.entries[id].state.clone() {
            State::Pending | State::Listed => return Ok(()),
            State::Indexed { .. } => self.keep(id)?,
            State::Copy { .. } => self.copies.push(id),
            State::Left(reason) => self.report(id, reason)?,
        }
        self.count_page(id);
        Ok(())
    }

    fn keep(&mut self, id: EntryId) -> Result<(), Stopped> {
        if let State::Indexed { fingerprint } = self.frontier.entries[id].state
            && self.claim(id, fingerprint)?
        {
            self.output.unchanged(self.fetcher.scope.published(&self.frontier.entries[id].url).into())?;
        }
        Ok(())
    }

    fn redirect(&mut self, id: EntryId, target: Url) -> Result<(), Stopped> {
        let entry = &self.frontier.entries[id];
        let (role, trail, scope) = (entry.role, entry.redirected(), self.fetcher.scope);
        let shown = without_secrets(target.clone());
        match role.admit(scope, &target) {
            Some(target) => self.frontier.add(target, role, trail),
            None if role == Role::Page && trail.depth == 0 => {
                self.obstacle = Some(SourceError::Moved { url: scope.start().to_string(), target: shown.to_string() });
            }
            None => {}
        }
        self.leave(id, Reason::Redirect(excerpt(shown.as_str())))
    }

    /// The address gives no document this time. If the cause may pass, it keeps the one that it had.
    fn leave(&mut self, id: EntryId, reason: Reason) -> Result<(), Stopped> {
        if let Reason::Unreadable(cause) = &reason {
            if self.frontier.entries[id].role == Role::Page {
                self.obstacle.get_or_insert_with(|| self.fetcher.scope.unreachable(cause.clone()));
            }
            self.keep(id)?;
        } else {
            self.frontier.entries[id].reset(State::Left(reason.clone()));
            self.frontier.note_reread(id);
        }
        self.report(id, reason)
    }

    fn report(&mut self, id: EntryId, reason: Reason) -> Result<(), Stopped> {
        let entry = &self.frontier.entries[id];
        if entry.role == Role::Guess && !matches!(reason, Reason::BadListing(_)) {
            return Ok(());
        }
        self.output.leave_out(entry.url.to_string(), self.fetcher.scope.published(&entry.url).into(), reason)
    }

    /// A page whose stand-in turned out to be missing, or to be a copy too, is fetched again and goes in itself.
    fn settle_copies(&mut self) -> Result<(), SourceError> {
        let mut orphans = Vec::new();
        for id in std::mem::take(&mut self.copies) {
            match self.stand_in(id) {
                Some(original) => self.report(id, Reason::Duplicate(original))?,
                None => orphans.push(id),
            }
        }
        orphans.iter().for_each(|&id| self.frontier.entries[id].reset(State::Pending));
        self.is_settling_copies = true;
        self.visit_all(orphans)?;
        self.visit_frontier()
    }

    fn stand_in(&self, id: EntryId) -> Option<String> {
        let State::Copy { fingerprint, canonical } = &self.frontier.entries[id].state else { return None };
        let named = canonical.as_ref().and_then(|url| self.frontier.get(url)).filter(|entry| entry.is_indexed());
        let equal = || self.originals.get(fingerprint).map(|&id| &self.frontier.entries[id]);
        named.or_else(equal).map(|entry| entry.url.to_string())
    }
}
