//! One file's or page's bytes, to a document.

mod front_matter;
mod html;
mod markdown;
pub(crate) mod pdf;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use crate::Reason;
use crate::decode::decode;
use crate::document::Draft;
use crate::screen::is_marked_as_draft;

/// How much of a file is searched for the NUL bytes that mark it as binary. Git looks at about as much.
pub(crate) const SNIFF_BYTES: usize = 8192;

/// Extensions that are not worth opening or fetching.
const BINARY_EXTENSIONS: &str = "7z a apk avi avif bin bmp bz2 class deb dll dmg doc docx eot eps epub exe flac gif gz \
    ico iso jar jpeg jpg m4a mkv mov mp3 mp4 o odt ogg otf png ppt pptx pyc rar rpm so svg tar tgz tif tiff ttf wasm \
    wav webm webp woff woff2 xls xlsx xz zip zst";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Html,
    Markdown,
    Pdf,
    Text,
    Binary,
}

/// What follows the last dot of a path's last part, in lower case.
pub(crate) fn extension(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).unwrap_or_default()
}

impl Format {
    pub fn from_name(path: &str) -> Option<Self> {
        match extension(path).as_str() {
            "html" | "htm" | "xhtml" | "shtml" => Some(Self::Html),
            "md" | "markdown" | "mdown" | "mkd" | "mdx" => Some(Self::Markdown),
            "pdf" => Some(Self::Pdf),
            "txt" => Some(Self::Text),
            other => BINARY_EXTENSIONS.split(' ').any(|known| known == other).then_some(Self::Binary),
        }
    }

    pub fn from_content(bytes: &[u8]) -> Self {
        let head = &bytes[..bytes.len().min(SNIFF_BYTES)];
        let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
        let opens_with = |mark: &[u8]| text.get(..mark.len()).is_some_and(|start| start.eq_ignore_ascii_case(mark));
        if opens_with(b"%PDF-") {
            Self::Pdf
        } else if Encoding::for_bom(head).is_none() && head.contains(&0) {
            Self::Binary
        } else if opens_with(b"<!doctype html") || opens_with(b"<html") {
            Self::Html
        } else {
            Self::Text
        }
    }
}

/// Whether control bytes are rare enough to be damage in a text. In compressed or random data one in ten is one.
fn has_only_stray_controls(bytes: &[u8]) -> bool {
    let head = &bytes[..bytes.len().min(SNIFF_BYTES)];
    head.iter().filter(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()).count() <= 1 + head.len() / 100
}

/// What a server says of a body.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Declared {
    pub format: Option<Format>,
    pub encoding: Option<&'static Encoding>,
}

impl Declared {
    /// Reads a `Content-Type`. Where that is missing or vague, the path's extension decides.
    pub fn by_server(content_type: &str, path: &str) -> Self {
        let media = content_type.trim().parse().unwrap_or(mime::APPLICATION_OCTET_STREAM);
        let by_name = Format::from_name(path);
        let format = match media.essence_str() {
            "text/html" | "application/xhtml+xml" => Some(Format::Html),
            "text/markdown" | "text/x-markdown" => Some(Format::Markdown),
            "application/pdf" => Some(Format::Pdf),
            "application/octet-stream" => by_name,
            "text/css" | "text/javascript" | "text/xml" => Some(Format::Binary),
            _ if media.type_() == mime::TEXT => by_name.filter(|&f| f == Format::Markdown).or(Some(Format::Text)),
            _ => Some(Format::Binary),
        };
        Self {
            format,
            encoding: media.get_param(mime::CHARSET).and_then(|label| Encoding::for_label(label.as_str().as_bytes())),
        }
    }
}

/// What a page asks of robots.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Directives {
    pub noindex: bool,
    pub nofollow: bool,
}

/// The name that the spider answers to in robots rules.
pub(crate) const AGENT: &str = "spinney";

impl Directives {
    /// Reads a robots `<meta>` or an `X-Robots-Tag`, in which `name:` addresses what follows to one agent.
    pub fn add(&mut self, list: &str) {
        let mut is_for_us = true;
        for rule in list.to_ascii_lowercase().split(',') {
            let (agent, rule) = rule.split_once(':').map_or((None, rule), |(agent, rule)| (Some(agent.trim()), rule));
            match agent {
                Some(setting) if setting.starts_with("max-") || setting == "unavailable_after" => continue,
                Some(agent) => is_for_us = agent == AGENT,
                None => {}
            }
            for word in rule.split_whitespace().filter(|_| is_for_us) {
                self.noindex |= matches!(word, "noindex" | "none");
                self.nofollow |= matches!(word, "nofollow" | "none");
            }
        }
    }
}

/// The addresses in a page, as it spells them.
#[derive(Debug, Default)]
pub(crate) struct Links {
    pub base: Option<String>,
    pub canonical: Option<String>,
    /// The target of an immediate `<meta>` refresh.
    pub redirect: Option<String>,
    pub pages: Vec<String>,
    /// Feeds and sitemaps.
    pub listings: Vec<String>,
}

/// Whether the caller will follow a page's links. Collecting them takes time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Want {
    Text,
    TextAndLinks,
}

#[derive(Debug, Default)]
pub(crate) struct Page {
    pub draft: Draft,
    pub directives: Directives,
    pub links: Links,
    /// Whether its front matter marks it as a draft.
    pub is_unpublished: bool,
}

impl Page {
    pub fn read(bytes: &[u8], declared: Declared, want: Want) -> Result<Self, Reason> {
        let format = match (declared.format, Format::from_content(bytes)) {
            (Some(Format::Pdf), _) => Format::Pdf,
            (Some(format), Format::Binary) if has_only_stray_controls(bytes) => format,
            (_, Format::Binary) if declared.encoding.is_none_or(Encoding::is_ascii_compatible) => Format::Binary,
            (declared, found) => declared.unwrap_or(found),
        };
        let text = match format {
            Format::Binary => return Err(Reason::Binary),
            Format::Pdf => return pdf::read(bytes).map(|draft| Self { draft, ..Self::default() }),
            Format::Html => decode(bytes, declared.encoding.or_else(|| html::charset(bytes))),
            Format::Markdown | Format::Text => decode(bytes, declared.encoding),
        };
        let is_unpublished = is_marked_as_draft(&text);
        let page = match format {
            Format::Html => html::read(&text, want),
            Format::Markdown => markdown::read(&text, want),
            _ => Self::plain(text.into_owned()),
        };
        Ok(Self { is_unpublished, ..page })
    }

    fn plain(text: String) -> Self {
        let mut page = Self::default();
        page.draft.document.body = text;
        page
    }

    /// The finished document. `name` is the title if it has none.
    pub fn into_draft(self, url: String, name: &str, modified: Option<i64>) -> Result<Draft, Reason> {
        let mut draft = self.draft;
        if let Some(target) = self.links.redirect {
            return Err(Reason::Redirect(crate::skip::excerpt(&target)));
        }
        if self.directives.noindex {
            return Err(Reason::NoIndex);
        }
        let document = &mut draft.document;
        if document.is_blank() {
            return Err(Reason::Empty);
        }
        if document.title.trim().is_empty() {
            name.clone_into(&mut document.title);
        }
        (document.url, document.modified) = (url, modified);
        draft.finish()
    }
}
