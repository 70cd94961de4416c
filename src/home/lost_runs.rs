//! The last resort for a run that neither its check blocks nor the network can mend: reading its documents again.

use spinney_spider::Cursor;

use super::Scrutiny;
use super::draft::Draft;
use super::register::Keep;
use crate::error::{Error, Result};

impl Draft {
    /// Forgets the documents of the runs whose packs are damaged, and has every source read again. It refuses if any of
    /// those documents cannot be.
    pub(super) fn forget_lost_runs(&mut self) -> Result<()> {
        let Some(head) = &self.previous else { return Ok(()) };
        let lost = self.index.runs().unsound(head.root.manifest(), Scrutiny::Suspect);
        if lost.is_empty() {
            return Ok(());
        }
        let runs = self.take_runs(&lost);
        let mut forgotten = Vec::new();
        for (url, entry) in self.ledger.register.iter() {
            if runs.iter().all(|run| run.doc_at(entry.offset).is_none()) {
                continue;
            }
            if let Some(source) = self.ledger.source(entry.source).filter(|_| entry.keep != Keep::No) {
                return Err(Error::LostDocuments { name: self.index.name.to_string(), from: source.spec.to_string() });
            }
            forgotten.push(url);
        }
        for url in forgotten {
            self.ledger.register.remove(url);
        }
        for source in &mut self.ledger.sources {
            source.cursor = Cursor::default();
        }
        self.has_changes = true;
        Ok(())
    }
}
