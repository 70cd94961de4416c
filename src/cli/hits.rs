//! Lays hits out for a terminal: cut to its width, with the matches marked. A pipe gets them whole and plain.

use std::io::{self, IsTerminal, Write};
use std::ops::Range;

use anstyle::{AnsiColor, Color, Style};
use spinney::searching::{Hit, Snippet, Standing};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::output::{BOLD, DIM};

const URL: Style = Style::new().fg_color(Some(Color::Ansi(AnsiColor::Cyan)));
const MATCH: Style = BOLD.fg_color(Some(Color::Ansi(AnsiColor::Red)));
const INDENT: &str = "  ";
const SNIPPET_LINES: usize = 2;
/// Longer lines are hard to read, however wide the terminal.
const MAX_SNIPPET_COLUMNS: usize = 120;

/// How many bytes from the start of the text fit in so many columns.
fn fitting(text: &str, columns: usize) -> usize {
    let mut used = 0;
    let overflows = |(_, grapheme): &(usize, &str)| {
        used += grapheme.width();
        used > columns
    };
    text.grapheme_indices(true).find(overflows).map_or(text.len(), |(place, _)| place)
}

pub fn truncated(text: &str, columns: usize) -> String {
    if fitting(text, columns) == text.len() {
        text.to_owned()
    } else {
        format!("{}…", &text[..fitting(text, columns.saturating_sub(1))])
    }
}

/// Breaks text into lines at spaces, or anywhere in a line that has none in its second half.
pub fn wrap(text: &str, mut start: usize, columns: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let most = fitting(rest, columns).max(rest.ceil_char_boundary(1));
        let space = rest[..rest.ceil_char_boundary(most + 1)]
            .rfind(' ')
            .filter(|&space| most < rest.len() && space >= most / 2);
        let line = start..start + space.unwrap_or(most);
        start = line.end + usize::from(space.is_some());
        Some(line)
    })
}

/// A line of text in pieces, each with whether it is a match.
pub fn pieces<'a>(text: &'a str, highlights: &[Range<usize>], line: Range<usize>) -> Vec<(&'a str, bool)> {
    let (mut pieces, mut written) = (Vec::new(), line.start);
    let first = highlights.partition_point(|span| span.end <= line.start);
    for span in highlights[first..].iter().take_while(|span| span.start < line.end) {
        let span = span.start.max(line.start)..span.end.min(line.end);
        pieces.extend([(&text[written..span.start], false), (&text[span.clone()], true)]);
        written = span.end;
    }
    pieces.push((&text[written..line.end], false));
    pieces
}

/// A snippet in at most so many lines, starting late enough that its matches are among them.
pub fn snippet_lines(Snippet { text, highlights }: &Snippet, columns: usize, count: usize) -> Vec<Vec<(&str, bool)>> {
    // One column at either end is for the ellipses.
    let lines_from = |start| wrap(text, start, columns.saturating_sub(2)).take(count).collect::<Vec<_>>();
    let (first, last) = (highlights.first().map_or(0, |span| span.start), highlights.last().map_or(0, |span| span.end));
    let word_starts = text[..first].split_word_bound_indices().filter(|(_, word)| *word != " ").map(|(place, _)| place);
    let mut starts =
        word_starts.filter(|&place| place == 0 || !text[..place].ends_with(|c: char| c.is_ascii_graphic() || c == '…'));
    let lines =
        lines_from(starts.find(|&start| lines_from(start).last().is_none_or(|line| line.end >= last)).unwrap_or(first));
    let mut laid_out: Vec<_> = lines.iter().map(|line| pieces(text, highlights, line.clone())).collect();
    if let (Some(line), Some(pieces)) = (lines.last(), laid_out.last_mut()) {
        pieces.extend((line.end < text.len()).then_some(("…", false)));
        laid_out[0].splice(..0, (lines[0].start > 0).then_some(("…", false)));
    }
    laid_out
}

pub fn title_of(hit: &Hit) -> &str {
    if hit.title.is_empty() { &hit.url } else { &hit.title }
}

/// What follows a hit's title.
pub fn labels(hit: &Hit, names_index: bool, columns: usize) -> String {
    let labels = [
        names_index.then(|| truncated(&hit.index, columns / 3)),
        (hit.standing == Standing::Unconfirmed).then(|| "unconfirmed".to_owned()),
    ];
    labels.into_iter().flatten().map(|label| format!("  [{label}]")).collect()
}

/// A web address. Anything else that an index calls a URL could make a click or a key run something.
pub fn web_url(hit: &Hit) -> Option<url::Url> {
    url::Url::parse(&hit.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub struct HitPrinter {
    /// The terminal's columns and rows.
    size: Option<(usize, usize)>,
    names_indexes: bool,
    previewed_lines: usize,
}

impl HitPrinter {
    pub fn new(names_indexes: bool) -> Self {
        let size = io::stdout().is_terminal().then(crossterm::terminal::size).and_then(Result::ok);
        let size =
            size.filter(|&(columns, _)| columns > 0).map(|(columns, rows)| (usize::from(columns), usize::from(rows)));
        Self { size, names_indexes, previewed_lines: 0 }
    }

    fn heading(&self, hit: &Hit) -> String {
        let columns = self.size.map_or(usize::MAX, |(columns, _)| columns);
        let index = labels(hit, self.names_indexes, columns);
        let title = truncated(title_of(hit), columns.saturating_sub(index.width()));
        // A URL is for copying, so it is never cut.
        let url = web_url(hit)
            .map_or_else(|| hit.url.clone(), |target| format!("\x1b]8;;{target}\x1b\\{}\x1b]8;;\x1b\\", hit.url));
        format!("{BOLD}{title}{BOLD:#}{DIM}{index}{DIM:#}\n{INDENT}{URL}{url}{URL:#}\n")
    }

    /// Shows titles and URLs while the snippets are on their way, as far as they can be erased again.
    pub fn preview(&mut self, hits: &[Hit]) -> io::Result<()> {
        let Some((columns, rows)) = self.size.filter(|_| std::env::var_os("TERM").is_none_or(|term| term != "dumb"))
        else {
            return Ok(());
        };
        let cut = |hit: &Hit| {
            self.heading(&Hit { url: truncated(&hit.url, columns.saturating_sub(INDENT.len())), ..hit.clone() })
        };
        let preview: String = hits.iter().take(rows.saturating_sub(1) / 2).map(cut).collect();
        self.previewed_lines = preview.lines().count();
        anstream::stdout().write_all(preview.as_bytes())
    }

    pub fn erase_preview(&mut self) -> io::Result<()> {
        use crossterm::{cursor, terminal};
        match std::mem::take(&mut self.previewed_lines) {
            0 => Ok(()),
            lines => crossterm::execute!(
                io::stdout(),
                cursor::MoveToPreviousLine(lines as u16),
                terminal::Clear(terminal::ClearType::FromCursorDown)
            ),
        }
    }

    pub fn format(&self, hits: &[Hit]) -> String {
        let mut text = String::new();
        for hit in hits {
            text += &self.heading(hit);
            for line in hit.snippet.iter().flat_map(|snippet| self.lines_of(snippet)) {
                text += INDENT;
                text.extend(line.into_iter().map(|(piece, is_match)| {
                    if is_match { format!("{MATCH}{piece}{MATCH:#}") } else { piece.to_owned() }
                }));
                text += "\n";
            }
            text += "\n";
        }
        text
    }

    fn lines_of<'a>(&self, snippet: &'a Snippet) -> Vec<Vec<(&'a str, bool)>> {
        match self.size {
            Some((columns, _)) => {
                snippet_lines(snippet, columns.min(MAX_SNIPPET_COLUMNS).saturating_sub(INDENT.len()), SNIPPET_LINES)
            }
            None => vec![pieces(&snippet.text, &snippet.highlights, 0..snippet.text.len())],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn laid_out(text: &str, matched: &str, columns: usize) -> Vec<String> {
        let snippet = Snippet {
            text: text.to_owned(),
            highlights: text.match_indices(matched).map(|(at, _)| at..at + matched.len()).collect(),
        };
        let mark = |(piece, is_match): (&str, bool)| if is_match { format!("[{piece}]") } else { piece.to_owned() };
        snippet_lines(&snippet, columns, 2).into_iter().map(|line| line.into_iter().map(mark).collect()).collect()
    }

    #[test]
    fn a_narrow_terminal_still_shows_the_match_and_breaks_between_words() {
        assert_eq!(
            laid_out("one two three four five six red fox seven eight", "red fox", 14),
            ["…four five", "six [red fox]…"]
        );
        assert_eq!(laid_out("a red fox", "red fox", 8), ["a [red]", "[fox]"]);
    }

    #[test]
    fn wide_characters_count_twice() {
        assert_eq!(laid_out("我们明天去图书馆看书", "图书馆", 9), ["…明天去", "[图书馆]…"]);
        assert_eq!(truncated("東京都の天気", 7), "東京都…");
    }

    #[test]
    fn no_width_is_too_small() {
        assert!((0..4).all(|columns| !laid_out("红 fox", "fox", columns).is_empty()));
    }
}
