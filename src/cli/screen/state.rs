//! What the full-screen client shows, and what each key does to it.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::widgets::ListState;
use spinney::Searcher;
use spinney::searching::{Hit, printable_line};
use unicode_segmentation::UnicodeSegmentation;

use super::worker::{News, Preview, Search, Wish};
use crate::cli::hits::web_url;

/// Several screens of hits, and still within a common word's head.
const MIN_LIMIT: usize = 30;

/// What a key asks for beyond the screen.
pub enum Action {
    Quit,
    Open(url::Url),
    Copy(String),
}

pub struct Choice {
    pub name: String,
    pub documents: u64,
}

pub struct State {
    pub search: Search,
    /// A place in the query, in bytes.
    pub cursor: usize,
    pub hits: Vec<Hit>,
    pub list: ListState,
    pub preview: Option<Preview>,
    /// The preview's first line. Until the user scrolls, the view finds the first match.
    pub scroll: Option<usize>,
    pub page_lines: usize,
    pub indexes: Vec<Choice>,
    /// Set while indexes are being picked.
    pub picker: Option<ListState>,
    pub status: String,
    /// Stands in for the status until the next key.
    pub notice: String,
}

impl State {
    pub fn new(searcher: &Searcher, any: bool, limit: usize) -> Self {
        let indexes: Vec<_> = searcher
            .indexes
            .iter()
            .map(|index| Choice { name: index.name.clone(), documents: index.snapshot.documents() })
            .collect();
        Self {
            search: Search {
                query: String::new(),
                any,
                limit: limit.max(MIN_LIMIT),
                enabled: vec![true; indexes.len()],
            },
            cursor: 0,
            hits: Vec::new(),
            list: ListState::default(),
            preview: None,
            scroll: None,
            page_lines: 1,
            indexes,
            picker: None,
            status: String::new(),
            notice: String::new(),
        }
    }

    pub fn selected(&self) -> Option<&Hit> {
        self.hits.get(self.list.selected()?)
    }

    pub fn wish(&self) -> Wish {
        Wish {
            search: self.search.clone(),
            selected: self.selected().filter(|hit| hit.snippet.is_some()).map(|hit| (hit.index.clone(), hit.offset)),
        }
    }

    pub fn hear(&mut self, news: News) {
        match news {
            News::Titles(hits) => (self.hits, self.list) = (hits, ListState::default().with_selected(Some(0))),
            News::Results { hits, status } => (self.hits, self.status) = (hits, status),
            News::Preview(preview) => (self.preview, self.scroll) = (Some(preview), None),
        }
    }

    pub fn handle(&mut self, event: Event) -> Option<Action> {
        match event {
            Event::Paste(text) => self.insert(&printable_line(&text)),
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.notice.clear();
                return self.press(key);
            }
            _ => {}
        }
        None
    }

    fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> Option<Action> {
        match (code, modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Char('c' | 'd'), true) => return Some(Action::Quit),
            _ if self.picker.is_some() => self.pick(code),
            (KeyCode::Esc, _) => return Some(Action::Quit),
            (KeyCode::Enter, _) | (KeyCode::Char('o'), true) => return self.open(),
            (KeyCode::Char('y'), true) => return self.selected().map(|hit| Action::Copy(hit.url.clone())),
            (KeyCode::Tab, _) => self.picker = Some(ListState::default().with_selected(Some(0))),
            (KeyCode::Up, _) | (KeyCode::Char('p'), true) => step(&mut self.list, -1, self.hits.len()),
            (KeyCode::Down, _) | (KeyCode::Char('n'), true) => step(&mut self.list, 1, self.hits.len()),
            (KeyCode::PageUp, _) => self.scroll = self.scroll.map(|line| line.saturating_sub(self.page_lines)),
            (KeyCode::PageDown, _) => self.scroll = self.scroll.map(|line| line + self.page_lines),
            (code, control) => self.edit(code, control),
        }
        None
    }

    fn open(&mut self) -> Option<Action> {
        let url = web_url(self.selected()?);
        if url.is_none() {
            self.notice = "This is not a web address; Ctrl-Y copies it".to_owned();
        }
        url.map(Action::Open)
    }

    fn pick(&mut self, code: KeyCode) {
        let Some(picker) = &mut self.picker else { return };
        match code {
            KeyCode::Up => step(picker, -1, self.indexes.len()),
            KeyCode::Down => step(picker, 1, self.indexes.len()),
            KeyCode::Char(' ') => {
                self.search.enabled.iter_mut().skip(picker.selected().unwrap_or(0)).take(1).for_each(|on| *on = !*on)
            }
            KeyCode::Tab | KeyCode::Enter | KeyCode::Esc => self.picker = None,
            _ => {}
        }
    }

    fn edit(&mut self, code: KeyCode, control: bool) {
        let (before, after) = self.search.query.split_at(self.cursor);
        let left = before.grapheme_indices(true).next_back().map_or(0, |(place, _)| place);
        let right = self.cursor + after.graphemes(true).next().map_or(0, str::len);
        let word_start = before.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len();
        match (code, control) {
            (KeyCode::Left, _) => self.cursor = left,
            (KeyCode::Right, _) => self.cursor = right,
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => self.cursor = 0,
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => self.cursor = self.search.query.len(),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => self.delete(left, self.cursor),
            (KeyCode::Delete, _) => self.delete(self.cursor, right),
            (KeyCode::Char('w'), true) => self.delete(word_start, self.cursor),
            (KeyCode::Char('u'), true) => self.delete(0, self.cursor),
            (KeyCode::Char(character), false) if !spinney::searching::is_unprintable(character) => {
                self.insert(&character.to_string())
            }
            _ => {}
        }
    }

    fn insert(&mut self, text: &str) {
        self.search.query.insert_str(self.cursor, text);
        self.cursor += text.len();
    }

    fn delete(&mut self, start: usize, end: usize) {
        self.search.query.replace_range(start..end, "");
        self.cursor = start;
    }
}

fn step(list: &mut ListState, by: isize, length: usize) {
    list.select(Some(list.selected().unwrap_or(0).saturating_add_signed(by).min(length.saturating_sub(1))));
}
