//! Takes what sources give into a draft, and tells new and edited documents from those that the index has already.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use spinney_spider::{Coverage, Cursor, Document, Item, Reason, SCREENING_VERSION, Scanned, Skip};

use super::draft::Draft;
use super::ledger::{SourceId, SourceState};
use super::merging::Rewrite;
use super::register::{Entry, Keep, UrlHash};
use super::restart::Restart;
use super::review::{Finding, find_secrets};
use super::{Change, Observer, PurgedSecrets, Selection, UpdateReport};
use crate::error::{Error, Result};
use crate::index::Card;
use crate::log::Offset;

/// Is given each document that needs indexing.
pub(crate) type Indexing<'a> = &'a mut dyn FnMut(Offset, Document) -> Result<()>;

pub(crate) struct Intake<'a> {
    pub draft: &'a mut Draft,
    readmit: Option<&'a Selection>,
    observer: &'a dyn Observer,
    index: Indexing<'a>,
    removed_fingerprints: HashSet<u64>,
    /// The entries that were there at the start, and have been replaced or removed since.
    originals: HashMap<UrlHash, Entry>,
    first_offset: Offset,
    documents_before: u64,
    /// Relative URLs that a second source has given, which is an error unless the first drops them.
    clashes: Vec<(String, SourceId)>,
    /// The sources that have dropped a URL which another has given too.
    yielded: BTreeSet<SourceId>,
    /// The stored documents that must be purged.
    to_purge: HashMap<UrlHash, Purge>,
    /// The secrets that a review has found in the stored text.
    findings: Vec<Finding>,
    is_published: bool,
    report: UpdateReport,
}

/// A document that was in the index at the start, and is now withheld.
struct Purge {
    offset: Offset,
    /// What a review has found, until a scan reports the document itself.
    unreported: Option<Skip>,
}

/// One source's scan, which may have many steps.
pub(crate) struct Scan {
    source: SourceState,
    number: u32,
    mentioned: u64,
    /// Of those, how many were its own already, by whether they were kept.
    returned: [u64; 3],
    is_cut_short: bool,
    pub(super) unconfirmed: Vec<Document>,
}

impl<'a> Intake<'a> {
    /// Begins with a review of the stored documents, if one is due.
    pub fn new(
        draft: &'a mut Draft,
        readmit: Option<&'a Selection>,
        observer: &'a dyn Observer,
        index: Indexing<'a>,
    ) -> Result<Self> {
        let (removed_fingerprints, first_offset, documents_before) =
            (draft.ledger.removed.values().copied().collect(), draft.next_offset, draft.ledger.register.len());
        let (originals, clashes, yielded, report) = Default::default();
        let mut intake = Self {
            draft,
            readmit,
            observer,
            index,
            removed_fingerprints,
            originals,
            first_offset,
            documents_before,
            clashes,
            yielded,
            to_purge: HashMap::new(),
            findings: Vec::new(),
            is_published: false,
            report,
        };
        if readmit.is_some_and(Selection::is_empty) {
            intake
                .draft
                .ledger
                .removed
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|url| _ = intake.let_back_in(url));
        }
        for url in readmit.iter().flat_map(|selection| &selection.urls) {
            intake.let_back_in(UrlHash::of(url)).ok_or_else(|| Error::NotRemoved(url.clone()))?;
        }
        if intake.draft.ledger.screening_version < SCREENING_VERSION {
            intake.review()?;
        }
        Ok(intake)
    }

    /// Removes the stored documents that hold a secret.
    fn review(&mut self) -> Result<()> {
        let findings = find_secrets(self.draft)?;
        for Finding { url, offset, skip } in &findings {
            if let Some(entry) = self.draft.ledger.register.get(*url).filter(|entry| entry.offset == *offset) {
                self.remove(vec![(*url, entry)]);
                self.to_purge.insert(*url, Purge { offset: *offset, unreported: Some(skip.clone()) });
            }
        }
        self.is_published = !findings.is_empty() && !self.draft.index.sent()?.roots.is_empty();
        self.findings = findings;
        self.draft.ledger.screening_version = SCREENING_VERSION;
        Ok(())
    }

    fn let_back_in(&mut self, url: UrlHash) -> Option<()> {
        self.removed_fingerprints.remove(&self.draft.ledger.removed.remove(&url)?);
        self.draft.has_changes = true;
        Some(())
    }

    pub fn begin(&mut self, source: SourceId) -> Result<Scan> {
        let ledger = &mut self.draft.ledger;
        let source = ledger.source(source).ok_or_else(|| Error::NoSuchSource(format!("{source:?}")))?.clone();
        Ok(Scan {
            source,
            number: ledger.register.next_scan(),
            mentioned: 0,
            returned: [0; 3],
            is_cut_short: false,
            unconfirmed: Vec::new(),
        })
    }

    pub fn take(&mut self, scan: &mut Scan, item: Item) -> Result<()> {
        scan.is_cut_short = matches!(item, Item::Skipped(Skip { reason: Reason::CutShort, .. }));
        let tagged = |mut document: Document| {
            document.tags.extend(
                scan.source.tags.iter().filter(|tag| !document.tags.contains(tag)).cloned().collect::<Vec<_>>(),
            );
            document
        };
        match item {
            Item::Skipped(skip) => self.skip(&skip),
            Item::Withheld { url, skip } => self.withhold(scan, UrlHash::of(&url), &skip),
            Item::Unconfirmed(document) => scan.unconfirmed.push(tagged(document)),
            Item::Unchanged { url } => return self.mention(scan, url, None),
            Item::Document(mut document) => {
                return self.mention(scan, std::mem::take(&mut document.url), Some(tagged(document)));
            }
        }
        Ok(())
    }

    /// Reports a secret, a backup or a draft, and removes what its source had given under its URL.
    fn withhold(&mut self, scan: &mut Scan, url: UrlHash, skip: &Skip) {
        self.skip(skip);
        let is_own = |entry: &Entry| [scan.source.id, SourceId::NONE].contains(&entry.source);
        if let Some(entry) = self.draft.ledger.register.get(url).filter(is_own) {
            self.remove(vec![(url, entry)]);
        }
        if let Some(original) = self.originals.get(&url).filter(|entry| is_own(entry)) {
            self.to_purge.insert(url, Purge { offset: original.offset, unreported: None });
            // The source still has a document of the index, so it has not been emptied by accident.
            scan.mentioned += 1;
        }
    }

    fn mention(&mut self, scan: &mut Scan, url: String, document: Option<Document>) -> Result<()> {
        scan.mentioned += 1;
        let (hash, source) = (UrlHash::of(&url), scan.source.id);
        let current = self.draft.ledger.register.get(hash);
        if self.stays_out(hash, &url, document.as_ref(), current.is_none())
            || !current.is_none_or(|entry| self.may_claim(scan, hash, entry, &url))
        {
            return Ok(());
        }
        if let Some(own) = current.filter(|entry| entry.source == source && entry.scan != scan.number) {
            scan.returned[own.keep as usize] += 1;
        }
        let mut known = current.into_iter().chain(self.originals.get(&hash).copied());
        let same = match document {
            // A page that cannot be read just now must not bring back what a review has removed.
            None if self.to_purge.contains_key(&hash) => current,
            None => known.next(),
            Some(document) => {
                let new = Entry::of(&document, self.draft.next_offset);
                let Some(same) = known.find(|known| new.is_unchanged_from(known, document.time)) else {
                    self.observer.changed(if current.is_some() { Change::Updated } else { Change::Added }, &url);
                    self.draft.next_offset = new.offset.plus(1);
                    self.set(scan, hash, current, new);
                    return (self.index)(new.offset, Document { url, ..document });
                };
                Some(same)
            }
        };
        if let Some(same) = same {
            self.set(scan, hash, current, same);
        }
        Ok(())
    }

    fn set(&mut self, scan: &Scan, url: UrlHash, current: Option<Entry>, entry: Entry) {
        if let Some(original) =
            current.filter(|current| current.offset < self.first_offset && current.offset != entry.offset)
        {
            self.originals.insert(url, original);
        }
        let (keep, is_contested) = (
            if scan.source.spec.is_repeatable() { Keep::No } else { Keep::Yes },
            current.is_some_and(|current| current.is_contested),
        );
        self.draft
            .ledger
            .register
            .put(url, Entry { source: scan.source.id, is_contested, keep, scan: scan.number, ..entry });
    }

    fn stays_out(&mut self, hash: UrlHash, url: &str, document: Option<&Document>, is_new: bool) -> bool {
        let (removed, offset) = (&mut self.draft.ledger.removed, self.draft.next_offset);
        if !removed.contains_key(&hash) {
            let fingerprint = document
                .filter(|_| is_new && !removed.is_empty())
                .map(|document| Entry::of(document, offset).fingerprint);
            let Some(fingerprint) = fingerprint.filter(|own| self.removed_fingerprints.contains(own)) else {
                return false;
            };
            removed.insert(hash, fingerprint);
        }
        let card = |document: &Document| Card::of(Document { url: url.to_owned(), ..document.clone() });
        if self.readmit.zip(document).is_some_and(|(selection, document)| selection.contains(offset, &card(document))) {
            return self.let_back_in(hash).is_none();
        }
        self.skip(&Skip { place: url.to_owned(), reason: Reason::Removed });
        true
    }

    /// Within a source the last document with a URL wins. Between sources, a URL stays with the one that has it.
    fn may_claim(&mut self, scan: &mut Scan, hash: UrlHash, entry: Entry, url: &str) -> bool {
        let is_anothers = entry.source != scan.source.id && entry.keep == Keep::No;
        let Some(owner) = is_anothers.then(|| self.draft.ledger.source(entry.source)).flatten() else {
            if entry.scan == scan.number {
                self.skip(&Skip { place: url.to_owned(), reason: Reason::RepeatedUrl });
            }
            return true;
        };
        if url::Url::parse(url).is_ok() {
            self.skip(&Skip { place: url.to_owned(), reason: Reason::Duplicate(format!("one in {}", owner.spec)) });
        } else {
            self.clashes.push((url.to_owned(), scan.source.id));
        }
        self.draft.ledger.register.put(hash, Entry { is_contested: true, ..entry });
        scan.source.overlaps = true;
        false
    }

    fn skip(&mut self, skip: &Skip) {
        if !skip.reason.is_note() {
            self.report.skipped += 1;
            *self.report.skipped_by_reason.entry(skip.reason.label()).or_default() += 1;
        }
        self.observer.skipped(skip);
    }

    /// Moves the source's cursor on, and removes what it no longer has. Gives how many URLs it mentioned.
    pub fn end(
        &mut self,
        scan: Scan,
        Scanned { cursor, coverage, tip_lifetime, .. }: Scanned,
        allow_empty: bool,
    ) -> Result<u64> {
        let (id, spec) = (scan.source.id, &scan.source.spec);
        let mut restart = scan.source.restart.filter(Restart::is_undecided);
        // A file that ends within a record is half written or half copied, and says nothing of what came after.
        if coverage == Coverage::Whole && !scan.is_cut_short && self.documents_before > 0 {
            let gone =
                self.entries_where(|entry| entry.source == id && entry.scan != scan.number && entry.keep == Keep::No);
            if scan.mentioned == 0 && !gone.is_empty() && !allow_empty && *spec == spec.whole() {
                return Err(Error::EmptiedSource { name: spec.to_string(), had: gone.len() as u64 });
            }
            self.remove(gone);
        }
        let mut returned = scan.returned[Keep::ForNow as usize];
        if coverage == Coverage::Restarted {
            returned += scan.returned[Keep::No as usize];
            let was_rewriting = restart.is_some_and(|earlier| earlier.has_old_urls());
            restart = Some(Restart::new(self.keep_for_now(&scan, was_rewriting) + returned));
        }
        let restart = restart.map(|restart| restart.with(scan.mentioned, returned));
        if restart.is_some_and(|restart| restart.is_rewrite()) {
            self.remove(self.entries_where(|entry| entry.source == id && entry.keep == Keep::ForNow));
        } else if coverage == Coverage::Restarted {
            self.skip(&Skip { place: spec.to_string(), reason: Reason::Restarted });
        }
        self.draft.set_unconfirmed(id, scan.unconfirmed);
        let state = SourceState {
            cursor,
            tip_lifetime,
            is_recovered: false,
            restart: restart.filter(|restart| !restart.is_rewrite()),
            ..scan.source
        };
        self.draft
            .ledger
            .sources
            .iter_mut()
            .filter(|source| source.id == id)
            .for_each(|source| source.clone_from(&state));
        Ok(scan.mentioned)
    }

    /// Keeps what a file had before it started again, and gives how many that is. What it had before its last start is
    /// kept for good, unless that start looked like a rewrite, which this one has cut short.
    fn keep_for_now(&mut self, scan: &Scan, was_rewriting: bool) -> u64 {
        let mut count = 0;
        for (url, entry) in self.entries_where(|entry| {
            entry.source == scan.source.id && entry.scan != scan.number && entry.keep != Keep::Yes
        }) {
            let keep = if entry.keep == Keep::No || was_rewriting { Keep::ForNow } else { Keep::Yes };
            count += u64::from(keep == Keep::ForNow);
            self.draft.ledger.register.put(url, Entry { keep, ..entry });
        }
        count
    }

    fn entries_where(&self, keep: impl Fn(&Entry) -> bool) -> Vec<(UrlHash, Entry)> {
        self.draft.ledger.register.iter().filter(|(_, entry)| keep(entry)).map(|(url, entry)| (url, *entry)).collect()
    }

    fn remove(&mut self, entries: Vec<(UrlHash, Entry)>) {
        for (url, entry) in entries {
            self.draft.ledger.register.remove(url);
            self.originals.extend((entry.offset < self.first_offset).then_some((url, entry)));
            self.yielded.extend(entry.is_contested.then_some(entry.source));
        }
    }

    /// Removes the documents of sources that were dropped and, `with_unclaimed`, the recovered ones that have none.
    pub fn remove_orphans(&mut self, with_unclaimed: bool) {
        let mut owners: BTreeSet<_> = self.draft.ledger.sources.iter().map(|source| source.id).collect();
        owners.extend((!with_unclaimed).then_some(SourceId::NONE));
        if self.documents_before > 0 {
            self.remove(self.entries_where(|entry| !owners.contains(&entry.source)));
        }
    }

    /// Resets the cursors of the sources that may have a document which another has dropped, and gives those sources.
    pub fn rewind(&mut self) -> Vec<SourceId> {
        let yielded = std::mem::take(&mut self.yielded);
        let may_have = |source: &&mut SourceState| {
            source.overlaps && source.spec.is_repeatable() && yielded.iter().any(|other| *other != source.id)
        };
        let rewind = |source: &mut SourceState| {
            (source.cursor, source.overlaps) = (Cursor::default(), false);
            source.id
        };
        self.draft.ledger.sources.iter_mut().filter(may_have).map(rewind).collect()
    }

    /// Fails with the source that has given a relative URL which another still has.
    pub fn check_clashes(&self) -> Result<(), (SourceId, Error)> {
        let (ledger, name) = (&self.draft.ledger, |id| {
            self.draft.ledger.source(id).map(|source| source.spec.to_string()).unwrap_or_default()
        });
        for (url, second) in &self.clashes {
            if let Some(first) =
                ledger.register.get(UrlHash::of(url)).map(|entry| entry.source).filter(|first| first != second)
            {
                return Err((*second, Error::UrlClash { url: url.clone(), first: name(first), second: name(*second) }));
            }
        }
        Ok(())
    }

    /// Has the runs that hold withheld documents written again, and reports those documents.
    fn purge(&mut self) {
        // A later record with the same URL, or another source, may have brought a document back as it was.
        let register = &self.draft.ledger.register;
        let is_gone = |url, offset| register.get(url).is_none_or(|entry| entry.offset != offset);
        let mut purged: Vec<_> = self.to_purge.drain().filter(|(url, purge)| is_gone(*url, purge.offset)).collect();
        purged.sort_by_key(|(_, purge)| purge.offset);
        self.findings.retain(|finding| is_gone(finding.url, finding.offset));

        let mut offsets: BTreeSet<_> = self.findings.iter().map(|finding| finding.offset).collect();
        for (_, Purge { offset, unreported }) in purged {
            offsets.insert(offset);
            if let Some(skip) = unreported {
                self.skip(&skip);
            }
        }
        self.report.purged = offsets.len() as u64;
        if !offsets.is_empty() && !matches!(self.draft.rewrite, Rewrite::Everything) {
            self.draft.rewrite = Rewrite::DeletedOutside(Vec::new());
        }
    }

    fn purged_secrets(&self) -> Option<PurgedSecrets> {
        let urls: BTreeSet<_> = self.findings.iter().map(|finding| finding.skip.place.clone()).collect();
        if urls.is_empty() {
            None
        } else if self.is_published {
            Some(PurgedSecrets::published(Vec::from_iter(urls)))
        } else {
            Some(PurgedSecrets::unpublished(Vec::from_iter(urls)))
        }
    }

    /// Counts the changes.
    pub fn finish(mut self) -> UpdateReport {
        self.purge();
        self.report.purged_secrets = self.purged_secrets();
        let register = &self.draft.ledger.register;
        for (&url, original) in &self.originals {
            let now = register.get(url);
            self.report.removed += u64::from(now.is_none());
            self.report.updated += u64::from(now.is_some_and(|now| now.offset != original.offset));
        }
        self.report.added = register.len() + self.report.removed - self.documents_before;
        self.draft.has_changes |= self.report.added + self.report.updated + self.report.removed > 0;
        self.report
    }
}
