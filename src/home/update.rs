//! Brings a local index up to date with its sources, as one new edition or none.

use std::collections::BTreeMap;
use std::path::Path;

use spinney_spider::{Coverage, MAX_TAG_BYTES, MAX_TAGS, Options, Skip};

use super::draft::Draft;
use super::intake::{Indexing, Intake};
use super::scan::read_to_head;
use super::{LocalIndex, PurgedSecrets, Selection};
use crate::error::{Error, Result};
use crate::root::Edition;
use crate::text::Analyser;

/// What an update does to a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Its URL is new.
    Added,
    /// It replaces an earlier version.
    Updated,
}

/// Hears how an update goes. Paths and URLs are as the source gave them, and not yet safe to print.
pub trait Observer: Sync {
    /// A source's scan has read `done` bytes.
    fn progress(&self, _source: &str, _done: u64, _total: Option<u64>) {}
    /// A source that is read in steps has `done` this much of its backlog, counted in `unit`s.
    fn catching_up(&self, _source: &str, _done: u64, _total: u64, _unit: &str) {}
    /// A document goes in.
    fn changed(&self, _change: Change, _url: &str) {}
    /// Something is left out, whole or in part.
    fn skipped(&self, _skip: &Skip) {}
}

impl Observer for () {}

/// What to change about an index. The default reads the remembered sources again.
#[derive(Clone, Debug, Default)]
pub struct Update {
    /// Folders, files, web addresses, `evm:FILE`, or `-` for standard input. They join the remembered ones.
    pub sources: Vec<String>,
    /// For the sources named here, or for all if none is.
    pub options: Options,
    /// Added to the documents of the same sources.
    pub tags: Vec<String>,
    /// Sources to forget, with their documents.
    pub drop_sources: Vec<String>,
    /// Another analyser than the index has indexes everything again.
    pub analyser: Option<Analyser>,
    /// Removed documents to let back in. An empty selection stands for all of them.
    pub readmit: Option<Selection>,
    /// Confirms that a source has no documents.
    pub allow_empty: bool,
    /// Only reports.
    pub dry_run: bool,
}

/// What an update did.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct UpdateReport {
    /// The newest edition. It is the same as before if nothing changed.
    pub edition: Edition,
    /// How many documents the index has now.
    pub documents: u64,
    /// How many of those may yet be undone.
    pub unconfirmed: u64,
    /// With a new URL.
    pub added: u64,
    /// Edited.
    pub updated: u64,
    /// No longer in any source, or now left out.
    pub removed: u64,
    /// How many documents were purged from the blocks, because they are now left out as secrets, backups or drafts.
    pub purged: u64,
    /// The secrets among them that the index really held, as opposed to those that an edit would have brought in.
    pub purged_secrets: Option<PurgedSecrets>,
    /// Left out.
    pub skipped: u64,
    /// `skipped` by its causes.
    pub skipped_by_reason: BTreeMap<&'static str, u64>,
    /// The size of the edition's data blocks.
    pub data_bytes: u64,
    /// The size of its check blocks.
    pub check_bytes: u64,
    /// The size of the data blocks that the edition before did not have.
    pub new_data_bytes: u64,
}

impl UpdateReport {
    /// This report, with the changes of an earlier one counted too.
    pub(crate) fn after(mut self, earlier: &Self) -> Self {
        (self.added, self.updated, self.removed) =
            (self.added + earlier.added, self.updated + earlier.updated, self.removed + earlier.removed);
        (self.skipped, self.new_data_bytes) =
            (self.skipped + earlier.skipped, self.new_data_bytes + earlier.new_data_bytes);
        self.purged += earlier.purged;
        if let Some(earlier) = &earlier.purged_secrets {
            match &mut self.purged_secrets {
                Some(later) => later.urls.extend_from_slice(&earlier.urls),
                None => self.purged_secrets = Some(earlier.clone()),
            }
        }
        earlier
            .skipped_by_reason
            .iter()
            .for_each(|(reason, count)| *self.skipped_by_reason.entry(reason).or_default() += count);
        self
    }
}

impl LocalIndex {
    pub(crate) fn check(&self, update: &Update) -> Result<()> {
        if self.home.subscription(&self.name).exists() {
            Err(Error::NameTaken { name: self.name.to_string(), by: "a subscription" })
        } else if update.tags.len() > MAX_TAGS || update.tags.iter().any(|tag| tag.len() > MAX_TAG_BYTES) {
            Err(Error::over_limit("--tag", format!("{MAX_TAGS} tags of {MAX_TAG_BYTES} bytes")))
        } else if !self.exists() && update.sources.is_empty() {
            Err(Error::NoSources(self.name.to_string()))
        } else {
            Ok(())
        }
    }

    /// Scans the sources and commits what changed. On an error the index stays as it was.
    ///
    /// It blocks, and uses all cores. Nothing is sent anywhere but to the sources.
    pub fn update(&self, update: &Update, observer: &dyn Observer) -> Result<UpdateReport> {
        self.check(update)?;
        if update.dry_run {
            let (mut draft, scratch) = (Draft::new(self, update.analyser)?, self.home.scratch()?);
            return scan(&mut draft, update, Some(scratch.path()), observer, &mut |_, _| Ok(()))
                .map(|report| draft.describe(report));
        }
        self.change(|| {
            let mut draft = Draft::new(self, update.analyser)?;
            let mut builder = draft.builder()?;
            let report =
                scan(&mut draft, update, None, observer, &mut |offset, document| builder.add(offset, document))?;
            draft.retired &= update.sources.is_empty();
            draft.append(builder)?;
            draft.finish(report)
        })
    }
}

/// Updates the draft's ledger from the sources, and hands `add` what needs indexing. With `scratch`, the sources' own
/// folders are left alone.
fn scan(
    draft: &mut Draft,
    update: &Update,
    scratch: Option<&Path>,
    observer: &dyn Observer,
    add: Indexing,
) -> Result<UpdateReport> {
    let sources = draft.ledger.describe_sources();
    let named = draft.ledger.apply(update)?;
    if !update.dry_run {
        draft.forget_lost_runs()?;
    }
    let recovered = draft.ledger.unclaimed();
    let is_new = |id| draft.ledger.register.iter().all(|(_, entry)| entry.source != id);
    let must_have_documents: Vec<_> = named
        .iter()
        .copied()
        .filter(|&id| {
            !update.allow_empty
                && draft.ledger.source(id).is_some_and(|source| source.spec == source.spec.whole())
                && is_new(id)
        })
        .collect();
    let readable =
        draft.ledger.sources.iter().filter(|source| source.spec.is_repeatable() || named.contains(&source.id));
    let (readable, mut intake): (Vec<_>, _) =
        (readable.map(|source| source.id).collect(), Intake::new(draft, update.readmit.as_ref(), observer, add)?);
    let read = |intake: &mut Intake, id| {
        let Some(source) = intake.draft.ledger.source(id).cloned() else { return Ok(()) };
        let mut context = intake.draft.index.context_for(&source.spec);
        context.scratch = scratch.map_or(context.scratch, |scratch| scratch.join(format!("{id:?}")));
        let (scan, scanned) = read_to_head(intake, &source, &context, observer)?;
        let is_whole = scanned.coverage == Coverage::Whole;
        match intake.end(scan, scanned, update.allow_empty)? {
            0 if is_whole && must_have_documents.contains(&id) => Err(Error::EmptySource(source.spec.to_string())),
            _ => Ok(()),
        }
    };
    readable.iter().try_for_each(|&id| read(&mut intake, id))?;
    let unclaimed = if recovered > 0 { intake.draft.ledger.unclaimed() } else { 0 };
    // A few may have been deleted since they were published. Most of them means that a source is lacking.
    if unclaimed * 2 > recovered && !update.allow_empty && update.drop_sources.is_empty() {
        return Err(Error::UnclaimedDocuments { unclaimed, recovered, sources });
    }
    intake.remove_orphans(true);
    intake.rewind().into_iter().try_for_each(|id| read(&mut intake, id))?;
    intake.check_clashes().map_err(|(_, error)| error)?;
    Ok(intake.finish())
}
