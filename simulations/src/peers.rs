//! The engines that spinney is measured beside, each set up for the same job: English stemming, positions, stored
//! text, and the top 10 with titles, URLs and snippets.

use std::fmt;
use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rusqlite::Connection;
use serde::Deserialize;
use tantivy::collector::TopDocs;
use tantivy::query::QueryParser;
use tantivy::schema::{IndexRecordOption, STORED, Schema, TextFieldIndexing, TextOptions, Value};
use tantivy::snippet::SnippetGenerator;
use tantivy::{Index, TantivyDocument, doc};

use crate::local::LIMIT;

const TANTIVY_THREADS: usize = 2;
/// Enough that neither small corpus makes it flush early.
const TANTIVY_HEAP: usize = 256 << 20;

/// Takes a query and whether any word may match, and gives the URLs of the hits.
type Search = Box<dyn Fn(&str, bool) -> Result<Vec<String>>>;

#[derive(Deserialize)]
struct Row {
    url: String,
    title: String,
    body: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Engine {
    Tantivy,
    Fts5,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tantivy => "tantivy",
            Self::Fts5 => "FTS5",
        })
    }
}

impl Engine {
    pub const ALL: [Self; 2] = [Self::Tantivy, Self::Fts5];

    pub fn build_command(self, corpus: &Path, folder: &Path) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["peer-build", &self.to_string().to_lowercase()]).arg(corpus).arg(folder);
        Ok(command)
    }

    pub fn build(self, corpus: &Path, folder: &Path) -> Result<()> {
        let rows = BufReader::with_capacity(1 << 20, File::open(corpus)?)
            .lines()
            .map(|line| Ok(serde_json::from_str(&line?)?));
        match self {
            Self::Tantivy => build_tantivy(rows, folder),
            Self::Fts5 => build_fts5(rows, folder),
        }
    }

    pub fn build_and_open(self, corpus: &Path, folder: &Path) -> Result<Search> {
        std::fs::create_dir(folder)?;
        self.build(corpus, folder)?;
        match self {
            Self::Tantivy => open_tantivy(folder),
            Self::Fts5 => open_fts5(folder),
        }
    }
}

/// A phrase as it is, and otherwise each word in quotes, since both engines reject punctuation.
fn quoted(query: &str, any: bool) -> String {
    if query.starts_with('"') {
        return query.to_owned();
    }
    let words =
        query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(|word| format!("\"{word}\""));
    words.collect::<Vec<_>>().join(if any { " OR " } else { " AND " })
}

fn build_tantivy(rows: impl Iterator<Item = Result<Row>>, folder: &Path) -> Result<()> {
    let indexing = TextFieldIndexing::default()
        .set_tokenizer("en_stem")
        .set_index_option(IndexRecordOption::WithFreqsAndPositions);
    let (text, mut schema) = (TextOptions::default().set_indexing_options(indexing).set_stored(), Schema::builder());
    let (url, title, body) = (
        schema.add_text_field("url", STORED),
        schema.add_text_field("title", text.clone()),
        schema.add_text_field("body", text),
    );
    let mut writer = Index::create_in_dir(folder, schema.build())?
        .writer_with_num_threads::<TantivyDocument>(TANTIVY_THREADS, TANTIVY_HEAP)?;
    for row in rows {
        let row = row?;
        writer.add_document(doc!(url => row.url, title => row.title, body => row.body))?;
    }
    writer.commit()?;
    Ok(writer.wait_merging_threads()?)
}

fn open_tantivy(folder: &Path) -> Result<Search> {
    let index = Index::open_in_dir(folder)?;
    let (schema, searcher) = (index.schema(), index.reader()?.searcher());
    let (url, title, body) = (schema.get_field("url")?, schema.get_field("title")?, schema.get_field("body")?);
    let parser = QueryParser::for_index(&index, vec![title, body]);
    Ok(Box::new(move |text, any| {
        let query = parser.parse_query(&quoted(text, any))?;
        let top = searcher.search(&query, &TopDocs::with_limit(LIMIT).order_by_score())?;
        let snippets = SnippetGenerator::create(&searcher, &query, body)?;
        let hit = |(_, address)| {
            let document: TantivyDocument = searcher.doc(address)?;
            black_box(snippets.snippet_from_doc(&document));
            Ok(document.get_first(url).and_then(|url| url.as_str()).context("a hit has no URL")?.to_owned())
        };
        top.into_iter().map(hit).collect()
    }))
}

fn build_fts5(rows: impl Iterator<Item = Result<Row>>, folder: &Path) -> Result<()> {
    let database = Connection::open(folder.join("index.db"))?;
    database.execute_batch(
        "BEGIN; CREATE VIRTUAL TABLE pages USING fts5(url UNINDEXED, title, body, tokenize = 'porter unicode61')",
    )?;
    let mut insert = database.prepare("INSERT INTO pages VALUES (?, ?, ?)")?;
    for row in rows {
        let row = row?;
        insert.execute([row.url, row.title, row.body])?;
    }
    Ok(database.execute_batch("COMMIT")?)
}

fn open_fts5(folder: &Path) -> Result<Search> {
    let database = Connection::open(folder.join("index.db"))?;
    Ok(Box::new(move |text, any| {
        let mut select = database.prepare_cached(
            "SELECT url, title, snippet(pages, 2, '', '', '…', 32) FROM pages(?) ORDER BY rank LIMIT ?",
        )?;
        Ok(select.query_map((quoted(text, any), LIMIT as u32), |row| row.get(0))?.collect::<Result<_, _>>()?)
    }))
}
