//! The catalog's bytes. It states its version, and so does each run, so that one edition can mix runs of several.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::catalog::InlineLeaves;
use super::{Blob, Catalog, Run, Timestamp};
use crate::codec;
use crate::error::{Error, Result};
use crate::log::Offset;

const CATALOG_VERSION: u8 = 2;
/// Covers a run's fields and all that its trees hold.
const RUN_VERSION: u8 = 1;

/// All of version 1, where `R` is the run itself.
#[derive(Serialize, Deserialize)]
struct Fields<R> {
    name: String,
    analyser: String,
    time: Timestamp,
    next_offset: Offset,
    first_unconfirmed: Offset,
    runs: Vec<R>,
    retired: bool,
    notes: Blob,
}

#[derive(Serialize, Deserialize)]
struct CatalogV2 {
    fields: Fields<VersionedRun>,
    notes_version: u8,
}

#[derive(Serialize, Deserialize)]
struct VersionedRun {
    version: u8,
    bytes: Bytes,
    inline: Option<InlineLeaves>,
}

impl VersionedRun {
    fn of(run: &Run) -> Self {
        Self { version: RUN_VERSION, bytes: codec::encode(run).into(), inline: run.inline.clone() }
    }

    fn decode(self) -> Result<Run> {
        if self.version > RUN_VERSION {
            return Err(Error::newer_format("a run of the index", self.version, RUN_VERSION));
        }
        Ok(Run { inline: self.inline, ..codec::decode(&self.bytes, "a run")? })
    }
}

impl<R> Fields<R> {
    fn into_catalog(self, notes_version: u8, decode_run: impl Fn(R) -> Result<Run>) -> Result<Catalog> {
        let Self { name, analyser, time, next_offset, first_unconfirmed, runs, retired, notes } = self;
        let runs = runs.into_iter().map(decode_run).collect::<Result<_>>()?;
        Ok(Catalog { name, analyser, time, next_offset, first_unconfirmed, runs, retired, notes, notes_version })
    }
}

impl Catalog {
    pub fn encode(&self) -> Vec<u8> {
        let fields = Fields {
            name: self.name.clone(),
            analyser: self.analyser.clone(),
            time: self.time,
            next_offset: self.next_offset,
            first_unconfirmed: self.first_unconfirmed,
            runs: self.runs.iter().map(VersionedRun::of).collect(),
            retired: self.retired,
            notes: self.notes.clone(),
        };
        codec::encode_onto(&CatalogV2 { fields, notes_version: self.notes_version }, vec![CATALOG_VERSION])
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        match *bytes {
            [CATALOG_VERSION, ref rest @ ..] => {
                let CatalogV2 { fields, notes_version } = codec::decode(rest, "a catalog")?;
                fields.into_catalog(notes_version, VersionedRun::decode)
            }
            [version, ..] if version > CATALOG_VERSION => {
                Err(Error::newer_format("the index's catalog", version, CATALOG_VERSION))
            }
            _ => Err(Error::Malformed("a catalog")),
        }
    }

    pub(super) fn decode_v1(bytes: &[u8]) -> Result<Self> {
        codec::decode::<Fields<Run>>(bytes, "a catalog")?.into_catalog(1, Ok)
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::testing::{assert_refused, build, build_options, document, keys};

    #[test]
    fn a_newer_catalog_or_run_asks_for_an_upgrade() {
        let (root, blocks) = build(&[&[document("a", "", "fox")]], &build_options(), |_| false);
        let catalog = block_on(Catalog::read(&root, &keys().index_key(), &blocks)).unwrap();
        let mut bytes = catalog.encode();
        assert_eq!(Catalog::decode(&bytes).unwrap(), catalog);

        let mut with_newer_run: CatalogV2 = codec::decode(&bytes[1..], "").unwrap();
        with_newer_run.fields.runs[0].version += 1;
        let with_newer_run = codec::encode_onto(&with_newer_run, vec![CATALOG_VERSION]);
        assert_refused(Catalog::decode(&with_newer_run), "a run of the index has format version 2");
        bytes[0] += 1;
        assert_refused(Catalog::decode(&bytes), "catalog has format version 3");
    }
}
