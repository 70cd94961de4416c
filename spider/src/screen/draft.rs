//! The ways in which site generators mark a page as not yet published.

use super::pattern::Pattern;

/// Only keys at the top level count, so the line is not indented.
static DRAFT_LINE: Pattern = Pattern::new(
    r#"(?ix) ^["']? (?: draft ["']? \s*[:=]\s* ["']? (?:true|yes|on) | published ["']? \s*[:=]\s* ["']? (?:false|no|off) )
       ["']? \s* (?:\#.*)? $"#,
);

/// Jekyll's and Hexo's folder.
pub(super) fn is_in_drafts_folder(path: &str) -> bool {
    path.split('/').any(|part| part == "_drafts")
}

/// Whether a text opens with front matter that has `draft: true` or `published: false`.
///
/// It reads lines and does not parse them, so that a draft whose front matter is broken elsewhere stays one.
pub(crate) fn is_marked_as_draft(text: &str) -> bool {
    let text = text.trim_start();
    if text.starts_with('{') {
        return has_json_draft_mark(text);
    }
    let Some(fence) = ["---", "+++"].into_iter().find(|fence| text.starts_with(fence)) else { return false };
    let mut is_marked = false;
    let mut is_in_table = false;
    for line in text.split(['\n', '\r']).skip(1).map(str::trim_end) {
        if line == fence || line == "..." {
            return is_marked;
        }
        // TOML may indent any key, and those after a table's header belong to the table.
        let line = if fence == "+++" { line.trim_start() } else { line };
        is_in_table |= line.starts_with('[');
        is_marked |= !is_in_table && DRAFT_LINE.is_match(line);
    }
    false
}

/// Hugo's front matter may be a JSON object. A file that is nothing but the object is data, and no page.
fn has_json_draft_mark(text: &str) -> bool {
    #[derive(serde::Deserialize)]
    struct FrontMatter {
        draft: bool,
    }
    /// Spares large JSON files from being parsed. A guess.
    const MAX_BYTES: usize = 8192;
    let mut values = serde_json::Deserializer::from_str(&text[..text.floor_char_boundary(MAX_BYTES)]).into_iter();
    let is_marked = matches!(values.next(), Some(Ok(FrontMatter { draft: true })));
    let page = text.get(values.byte_offset()..).unwrap_or_default().trim_start();
    is_marked && !page.is_empty() && !page.starts_with('{')
}
