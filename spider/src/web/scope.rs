//! Which URLs belong to a site, in what spelling, and which of them look endless.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use url::Url;

use super::preview::Preview;
use crate::SourceError;
use crate::address::without_secrets;
use crate::extract::extension;

/// Guesses, beyond what real paths have.
const MAX_SEGMENTS: usize = 32;
const MAX_SEGMENT_REPEATS: usize = 3;

pub(super) struct Scope {
    start: Url,
    /// The path that pages are under. It ends with a slash.
    folder: String,
    preview: Option<Preview>,
}

impl Scope {
    /// A start such as `/docs/index.html` stands for its folder, and one such as `/docs` or `/v1.2` is a folder.
    pub fn new(start: &Url) -> Self {
        let path = start.path();
        let names_a_file = extension(path).starts_with(|c: char| c.is_ascii_alphabetic()) && extension(path).len() > 1;
        let folder = if names_a_file { path.rsplit_once('/').map_or("", |(folder, _)| folder) } else { path };
        Self {
            start: without_tracking(without_secrets(start.clone())),
            folder: format!("{}/", folder.trim_end_matches('/')),
            preview: None,
        }
    }

    /// Makes the site a preview of the public one at `base`, whose path must end with a slash.
    pub fn publish_under(&mut self, base: &Url) {
        let mut folder = self.start.clone();
        folder.set_path(&self.folder);
        self.preview = Some(Preview::new(folder, base.clone()));
    }

    pub fn start(&self) -> &Url {
        &self.start
    }

    pub fn unreachable(&self, cause: String) -> SourceError {
        SourceError::Unreachable { url: self.start.to_string(), cause }
    }

    /// The URL's one spelling, if it is on the start's host and port. `http` may turn into `https`, and never back.
    ///
    /// A URL of the public site that this one is a preview of gives the preview's copy.
    pub fn on_site(&self, url: &Url) -> Option<Url> {
        let is_web = matches!(url.scheme(), "http" | "https");
        let is_same_port =
            url.port() == self.start.port() && (url.port().is_none() || url.scheme() == self.start.scheme());
        if !is_web {
            return None;
        }
        if !is_same_port || url.host() != self.start.host() {
            return self.preview.as_ref()?.to_local(url).map(without_tracking);
        }
        let mut url = without_tracking(without_secrets(url.clone()));
        if url.scheme() == "http" {
            url.set_scheme(self.start.scheme()).ok()?;
        }
        Some(url)
    }

    /// The same, if it is also under the start.
    pub fn within(&self, url: &Url) -> Option<Url> {
        let url = self.on_site(url)?;
        let is_under = url.path().starts_with(&self.folder) || self.folder.strip_suffix('/') == Some(url.path());
        is_under.then_some(url)
    }

    /// What a page is indexed under: its public URL, without any credential that the start's query has.
    pub fn published(&self, url: &Url) -> Url {
        let is_given = |pair: &str| self.start.query().is_some_and(|query| query.split('&').any(|given| given == pair));
        let public = self.preview.as_ref().map_or_else(|| url.clone(), |preview| preview.to_public(url));
        without_parameters(public, |pair| is_given(pair) && is_credential(pair))
    }

    /// What globs are matched against.
    pub fn relative_path<'a>(&self, url: &'a Url) -> Cow<'a, str> {
        percent_decode_str(url.path().strip_prefix(&self.folder).unwrap_or(url.path())).decode_utf8_lossy()
    }

    /// Where sitemaps are by custom.
    pub fn usual_sitemaps(&self) -> impl Iterator<Item = Url> {
        ["/", &self.folder]
            .into_iter()
            .filter_map(|folder| self.on_site(&self.start.join(&format!("{folder}sitemap.xml")).ok()?))
    }
}

/// Drops the parameters that only say where a visitor came from.
fn without_tracking(url: Url) -> Url {
    without_parameters(url, |pair| ["utm_", "fbclid=", "gclid="].iter().any(|name| pair.starts_with(name)))
}

fn is_credential(pair: &str) -> bool {
    let name = pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
    ["token", "key", "secret", "password", "auth", "sig", "signature"].iter().any(|ending| name.ends_with(ending))
}

fn without_parameters(mut url: Url, is_unwanted: impl Fn(&str) -> bool) -> Url {
    if let Some(query) = url.query() {
        let query = query.split('&').filter(|pair| !is_unwanted(pair)).collect::<Vec<_>>().join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    }
    url
}

/// What is suspect about the URL's path, if anything.
pub(super) fn endless_path(url: &Url) -> Option<String> {
    let segments: Vec<_> = url.path().split('/').skip(1).collect();
    if segments.len() > MAX_SEGMENTS {
        return Some(format!("its path has over {MAX_SEGMENTS} parts"));
    }
    // Short numbers repeat in dates and in sharded paths.
    let is_name = |segment: &&&str| segment.parse::<u8>().is_err();
    let repeats = |segment: &&str| segments.iter().filter(|other| *other == segment).count();
    let is_repetitive = segments.iter().filter(is_name).any(|segment| repeats(segment) > MAX_SEGMENT_REPEATS);
    is_repetitive.then(|| format!("a part of its path occurs over {MAX_SEGMENT_REPEATS} times"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(start: &str, url: &str) -> Option<String> {
        Scope::new(&start.parse().unwrap()).within(&url.parse().unwrap()).map(String::from)
    }

    #[test]
    fn only_what_is_under_the_start_belongs() {
        for start in ["http://a.test/docs", "http://a.test/docs/", "http://a.test/docs/index.html"] {
            assert_eq!(within(start, "http://u:p@A.test/docs/x?utm_id=1&q=2#top").unwrap(), "http://a.test/docs/x?q=2");
            let outside = "http://a.test/docs2 http://a.test/docs/%2e%2e/x http://a.test:81/docs/ http://b.a.test/docs/ \
                           ftp://a.test/docs/";
            outside.split(' ').for_each(|url| assert_eq!(within(start, url), None, "{url}"));
        }
        assert_eq!(within("http://a.test/v1.2", "http://a.test/v1.3/"), None);
    }

    #[test]
    fn a_secure_site_stays_secure() {
        assert_eq!(within("https://a.test/", "http://a.test/x").unwrap(), "https://a.test/x");
        assert_eq!(within("http://a.test/", "https://a.test/x").unwrap(), "https://a.test/x");
    }
}
