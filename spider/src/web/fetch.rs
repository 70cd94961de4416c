//! One visit, on a worker thread: the request, and the reading of its answer.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use url::Url;

use super::client::{Client, Response, Validators};
use super::frontier::Role;
use super::journal::Journal;
use super::listing::Listing;
use super::scope::Scope;
use crate::address::file_name;
use crate::document::Draft;
use crate::extract::{Declared, Format, Links, Page, Want};
use crate::filter::Filter;
use crate::{Reason, screen};

pub(super) struct Visit {
    pub url: Url,
    pub role: Role,
    pub validators: Validators,
}

impl Visit {
    /// What the journal files its answer under.
    pub fn key(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(self.url.as_str().as_bytes(), self.validators.is_empty().into())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub outcome: Outcome,
    pub validators: Validators,
    pub links: Vec<(Url, Role)>,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Outcome {
    Document { draft: Box<Draft>, canonical: Option<Url> },
    NotModified,
    Redirect(Url),
    Listing,
    Left(Reason),
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, validators: Validators::default(), links: Vec::new(), bytes: 0 }
    }
}

pub(super) struct Fetcher<'a> {
    pub client: &'a Client,
    pub scope: &'a Scope,
    pub filter: &'a Filter,
    pub journal: &'a Journal,
}

impl Fetcher<'_> {
    pub fn visit(&self, visit: &Visit) -> Answer {
        let answer = self.journal.recall(visit.key()).map_or_else(|| self.request(visit), Ok);
        answer.unwrap_or_else(|reason| Outcome::Left(reason).into())
    }

    fn request(&self, visit: &Visit) -> Result<Answer, Reason> {
        let mut response = self.client.get(&visit.url, &visit.validators).map_err(Reason::Unreadable)?;
        if let Some(target) = response.location(&visit.url) {
            return Ok(Outcome::Redirect(target).into());
        }
        match response.status() {
            200 | 203 => Ok(Answer { validators: response.validators(), ..self.read(visit, &mut response)? }),
            304 if !visit.validators.is_empty() => Ok(Outcome::NotModified.into()),
            status @ (404 | 410) => Err(Reason::Gone(status)),
            _ => Err(Reason::Unreadable(response.complaint())),
        }
    }

    fn read(&self, visit: &Visit, response: &mut Response) -> Result<Answer, Reason> {
        let content_type = response.header("content-type").unwrap_or_default();
        let declared = Declared::by_server(content_type, visit.url.path());
        let is_page = declared.format != Some(Format::Binary);
        let may_list = content_type.contains("xml") || visit.url.path().ends_with(".xml.gz");
        if visit.role == Role::Page && !is_page && !may_list {
            return Ok(Outcome::Left(Reason::Binary).into());
        }
        let body = response.body()?;
        let answer = if visit.role == Role::Page && is_page {
            Page::read(&body, declared, Want::TextAndLinks).map(|page| self.page_answer(page, &visit.url, response))
        } else {
            listing_answer(Listing::read(&body), visit)
        };
        match answer {
            Ok(answer) => Ok(Answer { bytes: body.len() as u64, ..answer }),
            Err(reason) => Ok(Outcome::Left(reason).into()),
        }
    }

    fn page_answer(&self, mut page: Page, url: &Url, response: &Response) -> Answer {
        response.headers("x-robots-tag").for_each(|rules| page.directives.add(rules));
        let links = std::mem::take(&mut page.links);
        let base = links.base.as_ref().and_then(|base| url.join(base).ok()).unwrap_or_else(|| url.clone());
        let elsewhere = |target: &Option<String>| base.join(target.as_ref()?).ok().filter(|target| target != url);
        if let Some(target) = elsewhere(&links.redirect) {
            return Outcome::Redirect(target).into();
        }
        let canonical = elsewhere(&links.canonical).and_then(|target| self.scope.within(&target));
        let followed = resolve(&links, &base).filter(|_| !page.directives.nofollow);
        let links = followed.filter_map(|(link, role)| Some((role.admit(self.scope, &link)?, role))).collect();
        let outcome = match self.draft(page, url, response) {
            Ok(draft) => {
                Outcome::Document { draft: Box::new(draft), canonical: canonical.filter(|target| target != url) }
            }
            Err(reason) => Outcome::Left(reason),
        };
        Answer { links, ..outcome.into() }
    }

    /// A page is screened here, so that no secret is written to the journal.
    fn draft(&self, page: Page, url: &Url, response: &Response) -> Result<Draft, Reason> {
        let is_allowed = self.filter.allows(&self.scope.relative_path(url));
        if page.is_unpublished && !is_allowed {
            return Err(Reason::Draft);
        }
        let published = self.scope.published(url);
        let draft = page.into_draft(published.to_string(), &file_name(&published), response.validators().modified())?;
        if !is_allowed {
            screen::check_page(&draft.document)?;
        }
        Ok(draft)
    }
}

fn listing_answer(listing: Listing, visit: &Visit) -> Result<Answer, Reason> {
    if !listing.is_recognised && visit.role != Role::Listing {
        return Err(Reason::Binary);
    }
    let outcome = listing.problem.map_or(Outcome::Listing, |problem| Outcome::Left(Reason::BadListing(problem)));
    Ok(Answer { links: resolve(&listing.links, &visit.url).collect(), ..outcome.into() })
}

fn resolve(links: &Links, base: &Url) -> impl Iterator<Item = (Url, Role)> {
    let pages = links.pages.iter().map(|link| (link, Role::Page));
    let listings = links.listings.iter().map(|link| (link, Role::Listing));
    let mut seen = HashSet::new();
    listings
        .chain(pages)
        .filter(move |(link, _)| seen.insert(*link))
        .filter_map(|(link, role)| Some((base.join(link).ok()?, role)))
}
