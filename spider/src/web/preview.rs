//! A site on a loopback or private address that stands for a public one, whose address `--base-url` gives.

use url::Url;

/// Maps URLs between a preview and the public site.
pub(super) struct Preview {
    /// A folder of the preview. Its path ends with a slash.
    local: Url,
    /// The same folder on the public site.
    public: Url,
}

impl Preview {
    /// `folder` is the one that is crawled. If its path starts with that of `base`, only the origins differ. Otherwise
    /// `base` stands for the folder.
    pub fn new(mut folder: Url, mut base: Url) -> Self {
        if folder.path().starts_with(base.path()) {
            folder.set_path("/");
            base.set_path("/");
        }
        Self { local: folder, public: base }
    }

    /// A page outside the folder, to which a feed or a sitemap has led, keeps its path.
    pub fn to_public(&self, url: &Url) -> Url {
        let path = moved_path(url, &self.local, &self.public);
        on_origin(&self.public, path.as_deref().unwrap_or(url.path()), url.query())
    }

    /// The preview's copy of a page of the public site, as canonical links and sitemaps often name it.
    pub fn to_local(&self, url: &Url) -> Option<Url> {
        if url.host() != self.public.host() || url.port() != self.public.port() {
            return None;
        }
        Some(on_origin(&self.local, &moved_path(url, &self.public, &self.local)?, url.query()))
    }
}

/// The path that a URL in the folder `from` has in the folder `to`.
fn moved_path(url: &Url, from: &Url, to: &Url) -> Option<String> {
    let rest = url.path().strip_prefix(from.path().trim_end_matches('/'))?;
    let is_within = rest.is_empty() || rest.starts_with('/');
    is_within.then(|| format!("{}{rest}", to.path().trim_end_matches('/')))
}

fn on_origin(origin: &Url, path: &str, query: Option<&str>) -> Url {
    let mut url = origin.clone();
    url.set_path(path);
    url.set_query(query);
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_base_stands_for_the_folder_unless_the_folder_is_under_it() {
        for (folder, base, expected) in [
            ("/docs/", "/docs/", "/docs/a%20b?p=1"),
            ("/docs/", "/", "/docs/a%20b?p=1"),
            ("/docs/guide/", "/docs/", "/docs/guide/a%20b?p=1"),
            ("/", "/docs/", "/docs/a%20b?p=1"),
            ("/build/", "/docs/v2/", "/docs/v2/a%20b?p=1"),
        ] {
            let folder: Url = format!("http://127.0.0.1:4000{folder}").parse().unwrap();
            let page = folder.join("a%20b?p=1").unwrap();
            let preview = Preview::new(folder, format!("https://example.org{base}").parse().unwrap());
            let public = preview.to_public(&page);
            assert_eq!(public.as_str(), format!("https://example.org{expected}"));
            assert_eq!(preview.to_local(&public), Some(page));
        }
    }

    #[test]
    fn the_rest_of_the_public_site_has_no_copy() {
        let preview = Preview::new("http://[::1]/".parse().unwrap(), "https://example.org/docs/".parse().unwrap());
        for url in ["https://example.org/docs2/", "https://example.org:8443/docs/", "https://example.com/docs/"] {
            assert_eq!(preview.to_local(&url.parse().unwrap()), None, "{url}");
        }
    }
}
