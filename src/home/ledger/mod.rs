//! The publisher's own notes on an edition: its sources, their cursors, and the register of its documents.
//!
//! It stays in the home. Only the sources and the removed URLs go out, sealed for the publisher alone, since they
//! cannot be rebuilt from the index when it is recovered.

mod version_1;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use spinney_spider::{Cursor, Options, SourceSpec};

use self::version_1::{LedgerVersion1, NotesVersion1};
use super::Update;
use super::register::{Entry, Keep, Register, UrlHash};
use super::restart::Restart;
use crate::codec;
use crate::error::{Error, Result};
use crate::root::PublisherKeys;
use crate::store::files::Versioned;

/// The version of the sealed notes, which the catalog states beside them.
pub(super) const NOTES_VERSION: u8 = 2;
/// Below every version of the rules of screening, so that the next update reviews the stored documents.
const NOT_SCREENED: u8 = 0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub sources: Vec<SourceState>,
    last_source: u32,
    pub(super) removed: Removed,
    pub(super) register: Register,
    /// Whose the tip's unconfirmed documents are, in their order, with how many each has.
    pub(super) unconfirmed: Vec<(SourceId, usize)>,
    /// The version of the rules that the stored documents have passed, under the sources' present `--allow`.
    pub(super) screening_version: u8,
}

impl Versioned for Ledger {
    const VERSION: u8 = 2;

    fn upgrade(version: u8, bytes: &[u8]) -> Option<Self> {
        match version {
            1 => codec::decode::<LedgerVersion1>(bytes, "the ledger").ok().map(Self::from),
            _ => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Notes {
    /// Each with its tags, and the offsets of its documents that cannot be read again.
    sources: Vec<(SourceSpec, Vec<String>, RoaringTreemap)>,
    removed: Removed,
    screening_version: u8,
}

/// The URLs that the user has removed, each with its document's fingerprint. Both stay out, so that a document does
/// not come back by being renamed or given another base URL.
pub(super) type Removed = BTreeMap<UrlHash, u64>;

/// Never used again within an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SourceId(u32);

impl SourceId {
    /// That of a recovered document, until an update finds its source.
    pub const NONE: Self = Self(0);
}

/// A source, or one part of a source that has a cursor for each.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceState {
    pub id: SourceId,
    pub spec: SourceSpec,
    /// Added to each of its documents.
    pub tags: Vec<String>,
    pub cursor: Cursor,
    /// How long its unconfirmed documents may stay while it fails.
    pub tip_lifetime: Option<Duration>,
    /// It is only known from another machine's notes, and may be elsewhere on this one.
    pub is_recovered: bool,
    /// It has given a URL that another source had, and is read again when such a URL is dropped.
    pub(super) overlaps: bool,
    pub(super) restart: Option<Restart>,
}

/// A list that is given replaces the one remembered, and an empty value clears it.
fn overlaid_list(given: &[String], remembered: &[String]) -> Vec<String> {
    if given.is_empty() { remembered } else { given }.iter().filter(|value| !value.is_empty()).cloned().collect()
}

fn overlaid(given: &Options, remembered: &Options) -> Options {
    Options {
        base_url: overlaid_list(given.base_url.as_slice(), remembered.base_url.as_slice()).pop(),
        include: overlaid_list(&given.include, &remembered.include),
        exclude: overlaid_list(&given.exclude, &remembered.exclude),
        no_ignore: given.no_ignore || remembered.no_ignore,
        rate: given.rate.or(remembered.rate),
        max_pages: given.max_pages.or(remembered.max_pages),
        refresh: given.refresh.or(remembered.refresh),
        allow: overlaid_list(&given.allow, &remembered.allow),
    }
}

/// The recovered source whose options and tags a file or folder takes over, so that its URLs and what it leaves out stay
/// the same: the one of the same name, or any if they all agree.
fn predecessor_of<'a>(spec: &SourceSpec, replaced: &'a [SourceState]) -> Option<&'a SourceState> {
    let name = spec.path()?.file_name();
    let mut candidates: Vec<_> = replaced.iter().filter(|old| old.spec.path().is_some()).collect();
    if candidates.iter().any(|old| old.spec.path().and_then(Path::file_name) == name) {
        candidates.retain(|old| old.spec.path().and_then(Path::file_name) == name);
    }
    let first = *candidates.first()?;
    let agrees = |old: &&SourceState| old.spec.options() == first.spec.options() && old.tags == first.tags;
    candidates.iter().all(agrees).then_some(first)
}

impl SourceState {
    /// Takes an update's options and tags. A cursor only holds under the options that it was made with.
    fn reconfigure(&mut self, spec: &SourceSpec, update: &Update) -> Result<()> {
        let spec = spec.with_options(overlaid(&update.options, self.spec.options()))?;
        let tags = overlaid_list(&update.tags, &self.tags);
        let what_is_read = |spec: &SourceSpec| Options { rate: None, refresh: None, ..spec.options().clone() };
        if what_is_read(&spec) != what_is_read(&self.spec) || tags != self.tags {
            self.cursor = Cursor::default();
        }
        (self.spec, self.tags) = (spec, tags);
        Ok(())
    }
}

impl Ledger {
    pub fn source(&self, id: SourceId) -> Option<&SourceState> {
        self.sources.iter().find(|source| source.id == id)
    }

    fn add_source(&mut self, spec: SourceSpec, tags: Vec<String>, is_recovered: bool) -> usize {
        self.last_source += 1;
        let (id, cursor) = (SourceId(self.last_source), Cursor::default());
        self.sources.push(SourceState {
            id,
            spec,
            tags,
            cursor,
            tip_lifetime: None,
            is_recovered,
            overlaps: false,
            restart: None,
        });
        self.sources.len() - 1
    }

    /// Whether only reading all of a source can tell which documents are still its own.
    pub fn needs_whole_scan(&self, source: &SourceState) -> bool {
        source.cursor == Cursor::default()
            && self
                .register
                .iter()
                .any(|(_, entry)| entry.keep == Keep::No && [SourceId::NONE, source.id].contains(&entry.source))
    }

    /// Whether every source that can be read has been, since the index was recovered.
    pub fn is_all_read(&self) -> bool {
        self.sources
            .iter()
            .all(|source| !source.spec.is_repeatable() || (!source.is_recovered && source.cursor != Cursor::default()))
    }

    pub fn documents(&self) -> u64 {
        self.register.len()
    }

    /// How many recovered documents no source has claimed.
    pub fn unclaimed(&self) -> u64 {
        self.register.iter().filter(|(_, entry)| entry.source == SourceId::NONE).count() as u64
    }

    pub(super) fn sealed_notes(&self, keys: &PublisherKeys) -> Vec<u8> {
        let mut kept: BTreeMap<SourceId, RoaringTreemap> = BTreeMap::new();
        for (_, entry) in self.register.iter().filter(|(_, entry)| entry.keep != Keep::No) {
            kept.entry(entry.source).or_default().insert(entry.offset.0);
        }
        let note = |source: &SourceState| {
            let mut kept = kept.remove(&source.id).unwrap_or_default();
            kept.optimize();
            (source.spec.without_credentials(), source.tags.clone(), kept)
        };
        keys.seal_notes(&codec::encode(&Notes {
            sources: self.sources.iter().map(note).collect(),
            removed: self.removed.clone(),
            screening_version: self.screening_version,
        }))
    }

    /// The ledger of a recovered edition with these documents.
    pub(super) fn from_notes(
        version: u8,
        sealed: &[u8],
        keys: &PublisherKeys,
        entries: Vec<(UrlHash, Entry)>,
    ) -> Result<Self> {
        if version > NOTES_VERSION {
            return Err(Error::newer_format("the index's list of sources", version, NOTES_VERSION));
        }
        let bytes = keys.open_notes(sealed).unwrap_or_default();
        let Notes { sources, removed, screening_version } = match version {
            1 => codec::decode::<NotesVersion1>(&bytes, "the notes")?.into(),
            _ => codec::decode(&bytes, "the notes")?,
        };
        let mut ledger = Self { removed, screening_version, ..Self::default() };
        let mut kept = Vec::new();
        for (spec, tags, offsets) in sources {
            let place = ledger.add_source(spec, tags, true);
            kept.extend((!offsets.is_empty()).then(|| (ledger.sources[place].id, offsets)));
        }
        for (url, mut entry) in entries {
            if let Some(&(source, _)) = kept.iter().find(|(_, offsets)| offsets.contains(entry.offset.0)) {
                (entry.source, entry.keep) = (source, Keep::Yes);
            }
            ledger.register.put(url, entry);
        }
        Ok(ledger)
    }

    /// Adds to a recovered ledger what this home knew and the network did not.
    pub(super) fn take_over(&mut self, own: Self) {
        self.removed.extend(own.removed);
        for SourceState { spec, tags, is_recovered, .. } in own.sources {
            match self.place_of(&spec) {
                Some(place) => self.sources[place].is_recovered = is_recovered,
                None => _ = self.add_source(spec, tags, is_recovered),
            }
        }
    }

    /// Drops, adds and reconfigures sources. Gives those that the update named.
    pub fn apply(&mut self, update: &Update) -> Result<Vec<SourceId>> {
        for dropped in &update.drop_sources {
            let (dropped, before) = (SourceSpec::parse(dropped, Options::default())?, self.sources.len());
            self.sources.retain(|source| !source.spec.whole().same_place(&dropped));
            if self.sources.len() == before {
                return Err(Error::NoSuchSource(dropped.to_string()));
            }
        }
        let replaced = self.forget_missing_recovered(update);
        if update.readmit.is_some() {
            self.sources.iter_mut().for_each(|source| source.cursor = Cursor::default());
        }
        self.refresh_parts();
        let mut named = Vec::new();
        for source in &update.sources {
            for part in SourceSpec::parse(source, Options::default())?.parts()? {
                let place = match (self.place_of(&part), predecessor_of(&part, &replaced)) {
                    (Some(place), _) => place,
                    (None, Some(old)) => {
                        self.add_source(part.with_options(old.spec.options().clone())?, old.tags.clone(), false)
                    }
                    (None, None) => self.add_source(part.clone(), Vec::new(), false),
                };
                self.reconfigure(place, &part, update)?;
                named.push(self.sources[place].id);
            }
        }
        if update.sources.is_empty() {
            for place in 0..self.sources.len() {
                self.reconfigure(place, &self.sources[place].spec.clone(), update)?;
            }
        }
        Ok(named)
    }

    /// When a glob of `--allow` is withdrawn, the documents that it let in must be reviewed.
    fn reconfigure(&mut self, place: usize, spec: &SourceSpec, update: &Update) -> Result<()> {
        let source = &mut self.sources[place];
        let allowed_before = source.spec.options().allow.clone();
        source.reconfigure(spec, update)?;
        if allowed_before.iter().any(|glob| !source.spec.options().allow.contains(glob)) {
            self.screening_version = NOT_SCREENED;
        }
        Ok(())
    }

    /// On a new machine, the sources that are named stand in for recovered files that it does not have. Gives those.
    fn forget_missing_recovered(&mut self, update: &Update) -> Vec<SourceState> {
        let is_replaced =
            |source: &mut SourceState| !update.sources.is_empty() && source.is_recovered && source.spec.is_missing();
        let replaced: Vec<_> = self.sources.extract_if(.., is_replaced).collect();
        let gone: Vec<_> = replaced.iter().map(|source| source.id).collect();
        let unclaimed: Vec<_> = self
            .register
            .iter()
            .filter(|(_, entry)| gone.contains(&entry.source))
            .map(|(url, entry)| (url, *entry))
            .collect();
        unclaimed
            .into_iter()
            .for_each(|(url, entry)| self.register.put(url, Entry { source: SourceId::NONE, ..entry }));
        replaced
    }

    /// Each source as a user would name it, with its base URL.
    pub fn describe_sources(&self) -> String {
        let describe = |source: &SourceState| match &source.spec.options().base_url {
            Some(base) => format!("{} with --base-url {base}", source.spec.whole()),
            None => source.spec.whole().to_string(),
        };
        let mut sources: Vec<_> =
            self.sources.iter().filter(|source| source.spec.is_repeatable()).map(describe).collect();
        sources.dedup();
        sources.join(", ")
    }

    /// A config may have gained or lost contracts since it was last read.
    fn refresh_parts(&mut self) {
        let mut wholes: Vec<(SourceSpec, Vec<String>)> = Vec::new();
        for source in self.sources.iter().filter(|source| source.spec != source.spec.whole()) {
            if wholes.iter().all(|(whole, _)| !whole.same_place(&source.spec.whole())) {
                wholes.push((source.spec.whole(), source.tags.clone()));
            }
        }
        for (whole, tags) in wholes {
            // One that cannot be read fails when its parts are opened.
            let Ok(parts) = whole.parts() else { continue };
            self.sources.retain(|source| {
                !source.spec.whole().same_place(&whole) || parts.iter().any(|part| part.same_place(&source.spec))
            });
            for part in parts {
                if self.place_of(&part).is_none() {
                    self.add_source(part, tags.clone(), false);
                }
            }
        }
    }

    fn place_of(&self, spec: &SourceSpec) -> Option<usize> {
        self.sources.iter().position(|source| source.spec.same_place(spec))
    }
}
