//! The URLs that documents are published under.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::SourceError;

/// What relative paths are joined to, if anything.
#[derive(Debug, Clone)]
pub(crate) struct BaseUrl(Option<Url>);

impl BaseUrl {
    pub fn parse(text: Option<&str>) -> Result<Self, SourceError> {
        let Some(text) = text else { return Ok(Self(None)) };
        let is_usable = |url: &Url| url.has_host() && url.scheme() != "file" && url.query().is_none();
        let mut base = Url::parse(text).ok().filter(is_usable).ok_or_else(|| SourceError::BadOption {
            option: "--base-url",
            problem: "give a scheme and a host and no query, such as https://example.org/docs/".into(),
        })?;
        base.set_path(&format!("{}/", base.path().trim_end_matches('/')));
        Ok(Self(Some(without_secrets(base))))
    }

    /// Its path ends with a slash.
    pub fn url(&self) -> Option<&Url> {
        self.0.as_ref()
    }

    /// The URL of a file, whose path is not encoded yet.
    pub fn join_file(&self, path: &str) -> String {
        let Some(mut url) = self.0.clone() else { return path.to_owned() };
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/'));
        }
        url.into()
    }

    /// The URL of a record, which may be absolute already.
    pub fn join_record(&self, url: String) -> String {
        let Some(base) = self.0.as_ref().filter(|_| !url.contains("://")) else { return url };
        base.join(&format!("./{}", url.trim_start_matches('/'))).map_or(url, String::from)
    }
}

/// The URL without its user, password and fragment.
pub(crate) fn without_secrets(mut url: Url) -> Url {
    // These fail only for URLs that cannot hold credentials.
    let _ = url.set_password(None);
    let _ = url.set_username("");
    url.set_fragment(None);
    url
}

/// The `Authorization` header for a URL's user and password, if it has any.
pub(crate) fn basic_authorization(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let bytes: Vec<u8> = percent_decode_str(&pair).collect();
    (pair != ":").then(|| format!("Basic {}", data_encoding::BASE64.encode(&bytes)))
}

/// The last part of a URL's path, or else its host: the title of a page that has none.
pub(crate) fn file_name(url: &Url) -> String {
    let name = url.path().rsplit('/').find(|segment| !segment.is_empty()).or(url.host_str());
    percent_decode_str(name.unwrap_or_default()).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_encoded_once_and_stay_under_the_base() {
        let base = BaseUrl::parse(Some("https://ann:secret@example.org/docs")).unwrap();
        assert_eq!(base.join_file("a b/50%#é?.md"), "https://example.org/docs/a%20b/50%25%23%C3%A9%3F.md");
        assert_eq!(base.join_record("/a%20b?x=1".into()), "https://example.org/docs/a%20b?x=1");
        assert_eq!(base.join_record("https://example.com/a".into()), "https://example.com/a");
    }
}
