//! Bounds what one search reads of one index, in all its runs and rounds together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use bytes::Bytes;

use super::NamedIndex;
use crate::block::{BlockSource, Slice};
use crate::error::{Error, Result};

/// Room for the largest read of lists and the largest of text.
const MAX_BYTES: usize = 1 << 30;

struct Budgeted {
    source: Arc<dyn BlockSource>,
    reserved: AtomicUsize,
}

#[async_trait]
impl BlockSource for Budgeted {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        self.source.read(slices).await
    }

    fn rounds_are_free(&self) -> bool {
        self.source.rounds_are_free()
    }

    fn reserve(&self, bytes: usize) -> Result<()> {
        let fits = self.reserved.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes) <= MAX_BYTES;
        if fits { Ok(()) } else { Err(Error::over_limit("what one search reads of an index", "1 GiB")) }
    }
}

pub(super) fn budgeted(NamedIndex { name, snapshot }: &NamedIndex) -> NamedIndex {
    let source = Budgeted { source: snapshot.source.clone(), reserved: AtomicUsize::new(0) };
    NamedIndex { name: name.clone(), snapshot: snapshot.with_source(Arc::new(source)) }
}
