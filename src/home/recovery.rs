//! A publisher's way back: the backup of the seed, and taking up an edition that the network holds.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::ledger::Ledger;
use super::register::{Entry, UrlHash};
use super::{Home, LocalIndex};
use crate::block::BlockSource;
use crate::codec::ticket::{self, TicketType};
use crate::error::{AtPath, Error, Result};
use crate::index::{Catalog, RunReader};
use crate::root::{Root, Seed};
use crate::store::files;

/// The armour of a private key, by which the spider knows to leave the file out of any index.
const BEGIN: &str = "-----BEGIN SPINNEY PRIVATE KEY-----";
const END: &str = "-----END SPINNEY PRIVATE KEY-----";
/// Room for a backup that was pasted into a long note.
const MAX_BACKUP_BYTES: u64 = 1 << 20;
const TICKET: TicketType =
    TicketType { name: "key backup", kinds: &["seed"], wrong_kind: "it was not written by `spinney key export`" };

impl Home {
    /// Writes the seed, from which all this home's indexes' keys follow, to a new file that only its owner can read.
    pub fn export_key(&self, path: &Path) -> Result<()> {
        let text = format!("{BEGIN}\n{}\n{END}\n", ticket::format(TICKET.kinds[0], &self.seed()?));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path).at(path)?;
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
            .inspect_err(|_| _ = fs::remove_file(path))
            .at(path)
    }

    /// Takes a seed from a backup. It never replaces one that has signed an index here.
    pub fn import_key(&self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(MAX_BACKUP_BYTES).read_to_end(&mut bytes)).at(path)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let armoured = text.split_once(BEGIN).and_then(|(_, rest)| rest.split_once(END));
        let seed: Seed = ticket::parse(&TICKET, armoured.map_or(&text, |(inside, _)| inside))?;
        for index in self.indexes()? {
            if index.head()?.is_some_and(|head| head.root.publisher() != seed.keys_for(index.name.as_str()).public()) {
                return Err(Error::OtherSeed(index.name.to_string()));
            }
        }
        files::save(&self.seed_path(), &seed)
    }
}

impl LocalIndex {
    /// Makes an edition from the network this home's newest, unless this home has it or has gone on from it.
    ///
    /// `progress` hears how many bytes of data blocks are copied, and how many there are.
    pub(crate) async fn adopt(
        &self,
        root: Root,
        is_published: bool,
        source: &dyn BlockSource,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<()> {
        let _lock = self.lock_for("update")?;
        let (keys, own) = (self.keys()?, self.head()?);
        if own.as_ref().is_some_and(|own| own.root.follows(&root, &self.sent().unwrap_or_default().roots)) {
            return Ok(());
        }
        self.runs().copy(root.manifest(), source, progress).await?;
        let blocks = self.runs().blocks(root.manifest())?;
        let catalog = Catalog::read(&root, &keys.index_key(), &*blocks).await?;
        let (notes, mut entries) = (catalog.notes.read(&keys.index_key().for_blocks(), &*blocks).await?, Vec::new());
        for run in catalog.runs.into_iter().filter(|run| run.stretch.offsets.start < catalog.first_unconfirmed) {
            let note = |offset, document: spinney_spider::Document| {
                entries.push((UrlHash::of(&document.url), Entry::of(&document, offset)));
                Ok(())
            };
            RunReader::new(run, &keys.index_key().for_blocks())?
                .visit_documents(&keys.text_key(), &*blocks, note)
                .await?;
        }
        let mut ledger = Ledger::from_notes(catalog.notes_version, &notes, &keys, entries)?;
        if let Some(own) = own {
            ledger.take_over(self.ledger(&own)?);
        }
        if is_published {
            self.note_offered(&root)?;
            self.note_placed(&root)?;
        } else if let Some(previous) = root.previous() {
            self.note_own(previous)?;
        }
        self.save(root, &mut ledger)?;
        self.collect_garbage()
    }
}
