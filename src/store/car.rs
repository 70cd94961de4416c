//! An edition as a CAR file of version 1, which IPFS tools can import: its root, and every data and check block.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read};
use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::io::AllowStdIo;
use iroh_car::{CarHeader, CarReader, CarWriter};
use tempfile::NamedTempFile;
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, FuturesAsyncWriteCompatExt};

use super::files;
use crate::block::{Block, BlockId, BlockSink};
use crate::error::{AtPath, Error, Result};
use crate::root::Root;

/// A block with these bytes says that the edition has been published, so that whoever imports it may serve it.
pub(super) const PUBLISHED: &[u8] = b"spinney published\0";

/// The library is asynchronous, and over a plain file it never has to wait.
fn at_once<T>(work: impl Future<Output = Result<T, iroh_car::Error>>) -> io::Result<T> {
    work.now_or_never().ok_or(ErrorKind::WouldBlock)?.map_err(|error| match error {
        iroh_car::Error::Io(cause) => cause,
        other => io::Error::other(other),
    })
}

pub(crate) struct Export {
    path: PathBuf,
    draft: NamedTempFile,
    writer: CarWriter<Compat<AllowStdIo<BufWriter<File>>>>,
    pub blocks: u64,
}

impl Export {
    /// It replaces an earlier CAR file when it is finished, and no other file.
    pub fn start(path: &Path, root: &Root, is_published: bool) -> Result<Self> {
        if path.metadata().is_ok_and(|existing| !existing.is_file() || (existing.len() > 0 && reader_of(path).is_err()))
        {
            return Err(ErrorKind::AlreadyExists.into()).at(path);
        }
        let draft = NamedTempFile::new_in(files::folder_of(path)).map_err(|error| error.kind().into()).at(path)?;
        let file = AllowStdIo::new(BufWriter::new(draft.as_file().try_clone().at(path)?)).compat_write();
        let writer = CarWriter::new(CarHeader::new_v1(vec![BlockId::of(root.bytes()).cid()]), file);
        let mut export = Self { path: path.to_owned(), draft, writer, blocks: 0 };
        export.write(BlockId::of(root.bytes()), root.bytes())?;
        if is_published {
            export.write(BlockId::of(PUBLISHED), PUBLISHED)?;
        }
        Ok(export)
    }

    fn write(&mut self, id: BlockId, bytes: &[u8]) -> Result<()> {
        at_once(self.writer.write(id.cid(), bytes)).map(drop).at(&self.path)
    }

    pub fn finish(self) -> Result<()> {
        at_once(self.writer.finish()).at(&self.path)?;
        files::commit(self.draft, &self.path)
    }
}

impl BlockSink for Export {
    fn put(&mut self, block: Block) -> Result<()> {
        self.blocks += 1;
        self.write(block.id(), block.bytes())
    }
}

fn bad(path: &Path, why: impl ToString) -> Error {
    Error::BadCar { path: path.to_owned(), why: why.to_string() }
}

fn reader_of(path: &Path) -> Result<CarReader<Compat<AllowStdIo<impl Read + use<>>>>> {
    let file = AllowStdIo::new(BufReader::new(File::open(path).at(path)?)).compat();
    at_once(CarReader::new(file)).map_err(|_| bad(path, "it does not start like a CAR file of version 1"))
}

/// Checks every block against its CID and gives it to `sink`. Gives the root, and whether it has been published.
pub(crate) fn read(path: &Path, sink: &mut dyn BlockSink) -> Result<(Root, bool)> {
    let (mut reader, mut root, mut is_published) = (reader_of(path)?, None, false);
    let root_id = match reader.header().roots() {
        [only] => BlockId::from_cid(only),
        _ => None,
    };
    let root_id = root_id.ok_or_else(|| bad(path, "it holds something other than one spinney index"))?;
    while let Some((cid, bytes)) =
        at_once(reader.next_block()).map_err(|_| bad(path, "it is cut short, or a block is malformed"))?
    {
        let bytes = bytes::Bytes::from(bytes);
        let block = Block::new(bytes.clone());
        let id = block.as_ref().map_or_else(|| BlockId::of(&bytes), Block::id);
        if id.cid() != cid {
            return Err(bad(path, format!("block {cid} does not have that hash")));
        } else if id == root_id {
            root = Some(Root::verify(bytes).map_err(|error| bad(path, error))?);
        } else if let Some(block) = block {
            sink.put(block)?;
        } else {
            is_published |= bytes == PUBLISHED;
        }
    }
    Ok((root.ok_or_else(|| bad(path, "its root is missing"))?, is_published))
}
