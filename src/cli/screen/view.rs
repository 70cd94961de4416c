//! Draws the full-screen client.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, HighlightSpacing, List, ListItem, Padding, Paragraph};
use spinney::searching::{Hit, printable_line};
use unicode_width::UnicodeWidthStr;

use super::state::State;
use crate::cli::hits::{labels, pieces, snippet_lines, title_of, truncated, wrap};
use crate::cli::output::count;

const PROMPT: &str = "› ";
const MARKER: &str = "▌ ";
/// In a narrower terminal the preview goes below the hits.
const SIDE_BY_SIDE_COLUMNS: u16 = 100;
const HELP: &str = "↑↓ choose  PgUp/Dn scroll  Enter open  ^Y copy  Tab indexes  Esc quit";
const PICKER_HELP: &str = "↑↓ choose  Space on or off  Tab back";
const WELCOME: &str = "Type to search.

\"a phrase\"   a OR b   -without   (grouping)   prefix*
title:word   site:host   tag:name   after:2026-01-31";

pub fn draw(frame: &mut Frame, state: &mut State) {
    let [input, body, status, help] =
        Layout::vertical([Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1), Constraint::Length(1)])
            .areas(frame.area());
    draw_input(frame, state, input);
    if state.picker.is_some() {
        draw_picker(frame, state, body);
    } else if state.search.query.is_empty() {
        frame.render_widget(Paragraph::new(WELCOME).dim().block(Block::new().padding(Padding::left(2))), body);
    } else {
        let (layout, border) = match body.width >= SIDE_BY_SIDE_COLUMNS {
            true => (Layout::horizontal([Constraint::Fill(1); 2]), Borders::LEFT),
            false => (Layout::vertical([Constraint::Fill(3), Constraint::Fill(2)]), Borders::TOP),
        };
        let [hits, preview] = layout.areas(body);
        draw_hits(frame, state, hits);
        let frame_of_preview =
            Block::new().borders(border).border_style(Style::new().dim()).padding(Padding::horizontal(1));
        draw_preview(frame, state, frame_of_preview.inner(preview));
        frame.render_widget(frame_of_preview, preview);
    }
    let message = printable_line(if state.notice.is_empty() { &state.status } else { &state.notice });
    frame.render_widget(Line::from(truncated(&message, status.width.into())), status);
    frame.render_widget(Line::from(if state.picker.is_some() { PICKER_HELP } else { HELP }).reversed(), help);
}

fn draw_input(frame: &mut Frame, state: &State, area: Rect) {
    let cursor = (PROMPT.width() + state.search.query[..state.cursor].width()).min(u16::MAX.into()) as u16;
    let scroll = cursor.saturating_sub(area.width.saturating_sub(1));
    let rule = Block::new().borders(Borders::BOTTOM).border_style(Style::new().dim());
    frame.render_widget(
        Paragraph::new(Line::from(vec![PROMPT.cyan().bold(), Span::raw(&state.search.query)]))
            .scroll((0, scroll))
            .block(rule),
        area,
    );
    if state.picker.is_none() {
        frame.set_cursor_position((area.x + cursor - scroll, area.y));
    }
}

fn marked<'a>(pieces: Vec<(&'a str, bool)>) -> Line<'a> {
    pieces.into_iter().map(|(piece, is_match)| if is_match { piece.red().bold() } else { piece.into() }).collect()
}

fn with_marker(list: List) -> List {
    list.highlight_symbol(MARKER.cyan()).repeat_highlight_symbol(true).highlight_spacing(HighlightSpacing::Always)
}

fn draw_hits(frame: &mut Frame, state: &mut State, area: Rect) {
    let columns = usize::from(area.width).saturating_sub(MARKER.width() + 1);
    let names_indexes = state.indexes.len() > 1;
    let is_near = |place: usize| place.abs_diff(state.list.selected().unwrap_or(0)) <= area.height.into();
    let items =
        state.hits.iter().enumerate().map(|(place, hit)| {
            if is_near(place) { item(hit, columns, names_indexes) } else { ListItem::new("\n\n\n") }
        });
    frame.render_stateful_widget(with_marker(List::new(items.collect::<Vec<_>>())), area, &mut state.list);
}

fn item(hit: &Hit, columns: usize, names_index: bool) -> ListItem<'_> {
    let index = labels(hit, names_index, columns);
    let title = Line::from(vec![truncated(title_of(hit), columns.saturating_sub(index.width())).bold(), index.dim()]);
    let snippet = hit.snippet.as_ref().and_then(|snippet| snippet_lines(snippet, columns, 1).pop()).unwrap_or_default();
    ListItem::new(vec![title, Line::from(truncated(&hit.url, columns)).cyan(), marked(snippet)])
}

fn draw_preview(frame: &mut Frame, state: &mut State, area: Rect) {
    let Some(preview) = state.preview.as_ref().filter(|preview| state.wish().selected.as_ref() == Some(&preview.of))
    else {
        return;
    };
    let (mut lines, mut start) = (Vec::<Range<usize>>::new(), 0);
    for paragraph in preview.text.split('\n') {
        let end = start + paragraph.len();
        lines.extend(
            wrap(&preview.text[..end], start, area.width.into()).chain(paragraph.is_empty().then_some(start..end)),
        );
        start = end + 1;
    }
    let height = usize::from(area.height);
    let first_match = preview.highlights.first().map_or(0, |span| lines.partition_point(|line| line.end <= span.start));
    let top = state.scroll.unwrap_or(first_match.saturating_sub(height / 4)).min(lines.len().saturating_sub(height));
    let shown =
        lines.into_iter().skip(top).take(height).map(|line| marked(pieces(&preview.text, &preview.highlights, line)));
    frame.render_widget(Paragraph::new(shown.collect::<Vec<_>>()), area);
    (state.scroll, state.page_lines) = (Some(top), height.saturating_sub(1).max(1));
}

fn draw_picker(frame: &mut Frame, state: &mut State, area: Rect) {
    let rows = state.indexes.iter().zip(&state.search.enabled).map(|(index, &enabled)| {
        Line::from(vec![
            if enabled { "[x] " } else { "[ ] " }.into(),
            index.name.clone().bold(),
            format!("  {}", count(index.documents, "document")).dim(),
        ])
    });
    if let Some(picker) = &mut state.picker {
        frame.render_stateful_widget(with_marker(List::new(rows)), area, picker);
    }
}
