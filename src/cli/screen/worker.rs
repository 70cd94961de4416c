//! Does the full-screen client's searching. A new wish cancels the work for the one before.

use std::ops::Range;

use spinney::Searcher;
use spinney::log::Offset;
use spinney::searching::{Highlighter, Hit, Meter, printable_text};
use tokio::sync::{mpsc, watch};

use crate::cli::search::{advice, parse_query, summary};

/// A longer text is shown from a little before its first match, up to this many bytes.
const PREVIEW_BYTES: usize = 256 << 10;

#[derive(Clone, PartialEq)]
pub struct Search {
    pub query: String,
    pub any: bool,
    pub limit: usize,
    pub enabled: Vec<bool>,
}

/// What the interface wants now.
#[derive(Clone, PartialEq)]
pub struct Wish {
    pub search: Search,
    /// The index and offset of the hit to preview.
    pub selected: Option<(String, Offset)>,
}

pub struct Preview {
    pub of: (String, Offset),
    pub text: String,
    pub highlights: Vec<Range<usize>>,
}

pub enum News {
    /// Ranked, and still without snippets.
    Titles(Vec<Hit>),
    Results {
        hits: Vec<Hit>,
        status: String,
    },
    Preview(Preview),
}

struct Worker {
    searcher: Searcher,
    news: mpsc::UnboundedSender<News>,
    done: Option<Search>,
    highlighters: Vec<(String, Highlighter)>,
}

pub async fn work(searcher: Searcher, mut wishes: watch::Receiver<Wish>, news: mpsc::UnboundedSender<News>) {
    let mut worker = Worker { searcher, news, done: None, highlighters: Vec::new() };
    loop {
        let wish = wishes.borrow_and_update().clone();
        let fulfil = async {
            worker.fulfil(wish).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            changed = wishes.changed() => if changed.is_err() { return },
            () = fulfil => {}
        }
    }
}

impl Worker {
    async fn fulfil(&mut self, Wish { search, selected }: Wish) {
        // Keys that are already waiting come first, so that a burst of typing starts one search.
        tokio::task::yield_now().await;
        if self.done.as_ref() != Some(&search) {
            self.done = None;
            self.search(&search).await;
            self.done = Some(search);
        }
        if let Some(selected) = selected {
            _ = self.news.send(News::Preview(self.preview(selected).await));
        }
        self.searcher.settle().await;
    }

    async fn search(&mut self, search: &Search) {
        let query = match parse_query(&search.query, search.any) {
            Ok(query) => query,
            Err(error) => {
                let status = if search.query.trim().is_empty() { String::new() } else { error.to_string() };
                _ = self.news.send(News::Results { hits: Vec::new(), status });
                return;
            }
        };
        self.searcher.indexes.iter_mut().zip(&search.enabled).for_each(|(index, &enabled)| index.enabled = enabled);
        let (meter, news) = (Meter::default(), &self.news);
        let mut outcome = self
            .searcher
            .search_metered(&query, search.limit, &meter, |hits| _ = news.send(News::Titles(hits.to_vec())))
            .await;
        // The last word may be half typed, so before saying that nothing matches, try it as a prefix.
        if outcome.results.total == 0
            && outcome.results.is_complete()
            && search.query.ends_with(char::is_alphanumeric)
            && let Ok(unfinished) = parse_query(&format!("{}*", search.query), search.any)
        {
            let retried = self
                .searcher
                .search_metered(&unfinished, search.limit, &meter, |hits| _ = news.send(News::Titles(hits.to_vec())))
                .await;
            outcome = if retried.results.total > 0 { retried } else { outcome };
        }
        let advice = advice(&outcome.results).into_iter().map(|(_, message)| message);
        let status = advice.chain([summary(&self.searcher, &outcome)]).collect::<Vec<_>>().join(" · ");
        self.highlighters = outcome.highlighters;
        _ = self.news.send(News::Results { hits: outcome.results.hits, status });
    }

    async fn preview(&self, of: (String, Offset)) -> Preview {
        let text = match self.searcher.document(&of.0, of.1).await {
            Ok(document) => document.map(|document| document.text).unwrap_or_default(),
            Err(error) => return Preview { of, text: printable_text(&error.to_string()), highlights: Vec::new() },
        };
        let highlighter = self.highlighters.iter().find(|(name, _)| *name == of.0).map(|(_, highlighter)| highlighter);
        let matches = |text: &str| highlighter.map(|highlighter| highlighter.matches(text)).unwrap_or_default();
        let first_match =
            if text.len() > PREVIEW_BYTES { matches(&text).first().map_or(0, |span| span.start) } else { 0 };
        let start = text.floor_char_boundary(first_match.saturating_sub(PREVIEW_BYTES / 2));
        let text = printable_text(&text[start..text.floor_char_boundary(start + PREVIEW_BYTES)]).replace('\t', "    ");
        Preview { of, highlights: matches(&text), text }
    }
}
