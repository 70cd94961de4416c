//! One step of a source, held until the editor takes it: in memory, or past a small size in an unnamed file.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use spinney_spider::{Document, Item, Scanned};
use tokio::sync::OwnedSemaphorePermit;

use crate::codec;
use crate::error::{AtPath, Result};
use crate::home::SourceId;
use crate::index::size_of_document;

/// Documents of up to this size together stay in memory, and may go into the tip.
pub(super) const SMALL_BYTES: usize = 1 << 20;

pub(super) struct Batch {
    pub source: SourceId,
    /// Its source's batches count only as long as that has not been sent back to an earlier cursor.
    pub generation: u32,
    pub items: Items,
    /// `None` only withdraws the source's unconfirmed documents.
    pub scanned: Option<Scanned>,
    /// Holds its source back while too many wait.
    pub _room: Option<OwnedSemaphorePermit>,
}

pub(super) struct Items {
    folder: PathBuf,
    /// The first documents, and everything that is not one.
    held: Vec<Item>,
    spooled: Option<BufWriter<File>>,
    pub documents: u64,
    pub bytes: usize,
}

impl Items {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), held: Vec::new(), spooled: None, documents: 0, bytes: 0 }
    }

    pub fn push(&mut self, item: Item) -> Result<()> {
        if let Item::Document(document) = &item {
            (self.documents, self.bytes) = (self.documents + 1, self.bytes + size_of_document(document) as usize);
            if self.bytes > SMALL_BYTES {
                return self.spool(document).at(&self.folder);
            }
        }
        self.held.push(item);
        Ok(())
    }

    fn spool(&mut self, document: &Document) -> io::Result<()> {
        let file = match &mut self.spooled {
            Some(file) => file,
            none => none.insert(BufWriter::with_capacity(SMALL_BYTES / 8, tempfile::tempfile_in(&self.folder)?)),
        };
        let bytes = codec::encode(document);
        file.write_all(&bytes.len().to_le_bytes()).and_then(|()| file.write_all(&bytes))
    }

    /// Must be called after the last item.
    pub fn close(&mut self) -> Result<()> {
        self.spooled.as_mut().map_or(Ok(()), BufWriter::flush).at(&self.folder)
    }

    pub fn forget_unconfirmed(&mut self) {
        self.held.retain(|item| !matches!(item, Item::Unconfirmed(_)));
    }

    pub fn has_skips(&self) -> bool {
        self.held.iter().any(|item| matches!(item, Item::Skipped(_) | Item::Withheld { .. }))
    }

    pub fn unconfirmed(&self) -> impl Iterator<Item = &Document> {
        self.held.iter().filter_map(|item| if let Item::Unconfirmed(document) = item { Some(document) } else { None })
    }

    /// The documents come in their order, and a skip that ended the step comes last. Only one caller at a time may
    /// read a large batch.
    pub fn visit(&self, mut visit: impl FnMut(Item) -> Result<()>) -> Result<()> {
        let (others, last_skip) =
            self.held.split_at(self.held.len() - usize::from(matches!(self.held.last(), Some(Item::Skipped(_)))));
        others.iter().cloned().try_for_each(&mut visit)?;
        if let Some(mut file) = self.spooled.as_ref().map(BufWriter::get_ref) {
            file.rewind().at(&self.folder)?;
            let (mut reader, mut length, mut bytes) =
                (BufReader::with_capacity(SMALL_BYTES / 8, file), [0; size_of::<usize>()], Vec::new());
            let in_memory = others.iter().filter(|item| matches!(item, Item::Document(_))).count() as u64;
            for _ in in_memory..self.documents {
                reader.read_exact(&mut length).at(&self.folder)?;
                bytes.resize(usize::from_le_bytes(length), 0);
                reader.read_exact(&mut bytes).at(&self.folder)?;
                visit(Item::Document(codec::decode(&bytes, "a spooled document")?))?;
            }
        }
        last_skip.iter().cloned().try_for_each(visit)
    }
}
