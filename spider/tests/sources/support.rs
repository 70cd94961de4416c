//! A scratch folder with a cursor, and readable views of what a scan found.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use flate2::write::GzEncoder;
use spinney_spider::{Context, Cursor, Document, Item, Options, Sink, SourceError, SourceSpec};
use tempfile::TempDir;

pub struct Workspace {
    folder: TempDir,
    cursor: Cursor,
    pub options: Options,
}

impl Workspace {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), cursor: Cursor::default(), options: Options::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The file is dated back, since one that has just been written is always read again.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let mut file = fs::File::create(self.path(name)).unwrap();
        file.write_all(content.as_ref()).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)).unwrap();
    }

    pub fn scan_into(&mut self, source: &str, sink: &mut dyn Sink) -> Result<(), SourceError> {
        let source = if source.contains("://") { source.to_owned() } else { self.path(source).display().to_string() };
        let context = Context { home: self.path("home"), scratch: self.path("home/scratch") };
        self.cursor =
            SourceSpec::parse(&source, self.options.clone())?.open(&context)?.scan(&self.cursor, sink)?.cursor;
        Ok(())
    }

    pub fn scan(&mut self, source: &str) -> Found {
        let mut items = Vec::new();
        self.scan_into(source, &mut items).unwrap();
        Found { items, prefix: self.path("").display().to_string() }
    }

    pub fn error(&mut self, source: &str) -> String {
        self.scan_into(source, &mut Vec::new()).unwrap_err().to_string()
    }
}

pub struct Found {
    pub items: Vec<Item>,
    /// Left off URLs and places.
    pub prefix: String,
}

impl Found {
    fn short(&self, place: &str) -> String {
        place.strip_prefix(&self.prefix).unwrap_or(place).to_owned()
    }

    pub fn documents(&self) -> Vec<Document> {
        self.items
            .iter()
            .filter_map(|item| if let Item::Document(found) = item { Some(found.clone()) } else { None })
            .collect()
    }

    /// The URLs in order. An unchanged one starts with `=`.
    pub fn urls(&self) -> Vec<String> {
        let url = |item: &Item| match item {
            Item::Document(document) => Some(self.short(&document.url)),
            Item::Unchanged { url } => Some(format!("={}", self.short(url))),
            Item::Unconfirmed(document) => Some(format!("?{}", self.short(&document.url))),
            Item::Skipped(_) | Item::Withheld { .. } => None,
        };
        self.items.iter().filter_map(url).collect()
    }

    pub fn skips(&self) -> Vec<String> {
        let skips = self.items.iter().filter_map(|item| match item {
            Item::Skipped(skip) | Item::Withheld { skip, .. } => Some(skip),
            _ => None,
        });
        skips.map(|skip| format!("{} {}", self.short(&skip.place), skip.reason.label())).collect()
    }
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str) -> Vec<u8> {
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
pub fn assert_mentions(message: &str, part: &str) {
    assert!(message.contains(part), "{part:?} is not in {message:?}");
}
