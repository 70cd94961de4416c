//! Takes up an edition that another home has made, in place of this home's own.

use std::collections::HashMap;
use std::sync::Arc;

use futures::executor::block_on;
use spinney_spider::Document;

use super::draft::Draft;
use super::ledger::Ledger;
use super::local::Head;
use super::register::{Entry, Keep, Register, UrlHash};
use super::runs::{Copier, is_pack_damage};
use super::{LocalIndex, Sent, UpdateReport};
use crate::block::BlockSource;
use crate::error::Result;
use crate::index::{Catalog, RunReader};
use crate::log::Offset;
use crate::net::NetworkId;
use crate::root::Root;
use crate::store::blocking;

/// An edition from the network, or from an import.
pub(crate) struct Adopted {
    pub root: Root,
    pub source: Arc<dyn BlockSource>,
    pub is_published: bool,
    /// The network that it was found in.
    pub network: Option<NetworkId>,
}

/// The first offset at which two homes' logs are known to differ. `end` is where the adopted one ends.
///
/// A document that only the own log has may have been dropped from the other on purpose, which is no difference.
fn divergence(own: &Register, adopted: &Register, end: Offset) -> Offset {
    let by_offset: HashMap<_, _> =
        adopted.iter().map(|(url, entry)| (entry.offset, (url, entry.fingerprint))).collect();
    let differs = |(url, entry): &(UrlHash, &Entry)| {
        by_offset.get(&entry.offset).is_some_and(|it| *it != (*url, entry.fingerprint))
    };
    own.iter().filter(differs).map(|(_, entry)| entry.offset).fold(end, Offset::min)
}

/// The own documents that cannot be read again and that the adopted edition never had, each with its new entry.
fn stranded(own: &Ledger, adopted: &Ledger, end: Offset) -> HashMap<Offset, Entry> {
    let divergence = divergence(&own.register, &adopted.register, end);
    let mut stranded = HashMap::new();
    for (url, entry) in own.register.iter().filter(|(_, entry)| entry.keep != Keep::No && entry.offset >= divergence) {
        let is_outdated = adopted.register.get(url).is_some_and(|other| other.offset >= divergence);
        let spec = own.source(entry.source).map(|source| &source.spec);
        let source = adopted.sources.iter().find(|source| spec.is_some_and(|spec| source.spec.same_place(spec)));
        if let Some(source) = source.filter(|_| !is_outdated && !adopted.removed.contains_key(&url)) {
            stranded.insert(entry.offset, Entry { source: source.id, ..*entry });
        }
    }
    stranded
}

impl LocalIndex {
    /// Makes an edition this home's newest, unless this home has it or has gone on from it.
    ///
    /// `progress` hears how many bytes of data blocks are copied, and how many there are.
    pub(crate) async fn adopt(&self, adopted: Adopted, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<()> {
        let Adopted { root, source, is_published, network } = adopted;
        let own = self.clone();
        let _lock = blocking(move || own.lock_for("update")).await?;
        // What cannot be read is about to be replaced.
        let own = self.clone();
        let head = blocking(move || own.readable_head()).await?;
        let is_known = head.as_ref().is_some_and(|head| head.root.hash() == root.hash());
        if head.is_some() && self.sent().unwrap_or_default().covers(&root, network) {
            return Ok(());
        } else if !is_known {
            self.runs().copy(root.manifest(), source, Copier::User, progress).await?;
            let (index, root) = (self.clone(), root.clone());
            blocking(move || index.take_up(root, head)).await?;
        }
        // This comes after the head, or a crash could leave the old edition looking as if it had gone on from this one.
        let mut sent = Sent::default();
        if is_published {
            sent.add(root.hash());
            sent.placed = Some(root);
            sent.network = network;
        } else if let Some(previous) = root.previous() {
            sent.add(previous);
        }
        self.save_sent(&sent)?;
        self.collect_garbage()
    }

    /// The head, unless it is damaged or its ledger cannot be had. It blocks.
    fn readable_head(&self) -> Result<Option<Head>> {
        let load = || -> Result<_> {
            let Some(head) = self.head()? else { return Ok(None) };
            self.ledger_with_register(&head)?;
            Ok(Some(head))
        };
        match load() {
            Err(error) if error.lost_file().is_some() => Ok(None),
            outcome => outcome,
        }
    }

    /// The catalog of an edition whose runs are here, and a ledger that is made from it. It blocks.
    pub(super) fn read_edition(&self, root: &Root) -> Result<(Catalog, Ledger)> {
        let keys = self.keys()?;
        let blocks = self.runs().blocks(root.manifest())?;
        let catalog = block_on(Catalog::read(root, &keys.index_key(), &*blocks))?;
        let notes = block_on(catalog.notes.read(&keys.index_key().for_blocks(), &*blocks))?;
        let mut entries = Vec::new();
        self.visit_documents(root, |offset, document| {
            entries.push((UrlHash::of(&document.url), Entry::of(&document, offset)));
            Ok(())
        })?;
        let ledger = Ledger::from_notes(catalog.notes_version, &notes, &keys, entries)?;
        Ok((catalog, ledger))
    }

    /// Commits an edition whose runs are here, with what the `own` edition knew or had besides. It blocks.
    fn take_up(&self, root: Root, own: Option<Head>) -> Result<()> {
        let (catalog, mut ledger) = self.read_edition(&root)?;
        let Some(own) = own else { return self.save(root, &mut ledger).map(drop) };

        let own_ledger = self.ledger_with_register(&own)?;
        ledger.take_over(own_ledger.clone());
        let stranded = stranded(&own_ledger, &ledger, catalog.first_unconfirmed);
        if stranded.is_empty() || catalog.retired {
            return self.save(root, &mut ledger).map(drop);
        }
        let mut draft = Draft::after(self, Head::unsaved(root), ledger, None)?;
        let mut builder = draft.builder()?;
        let carried = self.visit_documents(&own.root, |offset, document| {
            let Some(&entry) = stranded.get(&offset) else { return Ok(()) };
            let offset = draft.next_offset;
            draft.next_offset = offset.plus(1);
            draft.ledger.register.put(UrlHash::of(&document.url), Entry { offset, ..entry });
            draft.has_changes = true;
            builder.add(offset, document)
        });
        match carried {
            Err(error) if !is_pack_damage(&error) => return Err(error),
            _ => draft.append(builder)?,
        }
        draft.finish(UpdateReport::default()).map(drop)
    }

    /// Shows `visit` the confirmed documents of an edition whose runs are here.
    fn visit_documents(&self, root: &Root, mut visit: impl FnMut(Offset, Document) -> Result<()>) -> Result<()> {
        let keys = self.keys()?;
        let blocks = self.runs().blocks(root.manifest())?;
        let catalog = block_on(Catalog::read(root, &keys.index_key(), &*blocks))?;
        for run in catalog.runs.into_iter().filter(|run| run.stretch.offsets.start < catalog.first_unconfirmed) {
            let reader = RunReader::new(run, &keys.index_key().for_blocks())?;
            block_on(reader.visit_documents(&keys.text_key(), &*blocks, &mut visit))?;
        }
        Ok(())
    }
}
