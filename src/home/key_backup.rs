//! The backup of a home's seed.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::Home;
use crate::codec::ticket::{self, TicketType};
use crate::error::{AtPath, Error, Result};
use crate::root::Seed;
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
        files::open_private(&self.import_mark())?;
        files::save(&self.seed_path(), &seed)
    }

    /// An empty file, which says that the seed came from elsewhere.
    fn import_mark(&self) -> PathBuf {
        self.seed_path().with_extension("imported")
    }

    /// Whether another home may have published with this seed.
    pub(crate) fn is_seed_imported(&self) -> bool {
        self.import_mark().exists()
    }
}
