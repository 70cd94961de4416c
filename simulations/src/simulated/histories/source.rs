//! The folder that both homes index, as two machines would a shared checkout.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use spinney::internals::Root;
use spinney::searching::MAX_LIMIT;
use spinney::{Client, Query, SearchOptions, Target};

/// Every document has it.
const COMMON_WORD: &str = "fox";
const MAX_DOCUMENTS: usize = 12;

/// Each document's title by its URL. A title is never used twice, so it stands for the version.
pub type Contents = BTreeMap<String, String>;

/// An index's newest root and all its documents, by a search that also reads some of the text of each.
pub async fn read_all(client: &Client, target: Target) -> Result<(Root, Contents)> {
    let mut searcher = client.searcher(&SearchOptions::uncached([target])).await?;
    let results = searcher.search(&Query::parse(COMMON_WORD)?, MAX_LIMIT).await.results;
    if let Some(failure) = results.failures.into_iter().next() {
        return Err(failure.error.into());
    }
    let contents = results.hits.into_iter().map(|hit| (hit.url, hit.title)).collect();
    Ok((searcher.into_only()?.snapshot.root().clone(), contents))
}

pub struct Source {
    pub folder: PathBuf,
    contents: Contents,
    /// Every URL and title that it has had.
    past: BTreeSet<(String, String)>,
}

impl Source {
    pub fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir(&folder)?;
        Ok(Self { folder, contents: Contents::new(), past: BTreeSet::new() })
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    pub fn has_had(&self, contents: &Contents) -> bool {
        contents.clone().into_iter().all(|version| self.past.contains(&version))
    }

    /// Writes a new version of a page. A few are too large to ride in a root, or for one block.
    fn write(&mut self, url: String, rng: &mut StdRng) -> Result<()> {
        let title = format!("Version {}", self.past.len());
        let words = if rng.random_bool(0.1) { 2500 } else { rng.random_range(1..40) };
        let body: String = (0..words).map(|_| format!(" {:x}", rng.random::<u32>())).collect();
        let draft = self.folder.with_extension("draft");
        fs::write(&draft, format!("# {title}\n\n{COMMON_WORD}{body}\n"))?;
        fs::rename(draft, self.folder.join(&url))?;
        self.past.insert((url.clone(), title.clone()));
        self.contents.insert(url, title);
        Ok(())
    }

    pub fn add(&mut self, rng: &mut StdRng) -> Result<()> {
        self.write(format!("page{}.md", self.past.len()), rng)
    }

    pub fn delete(&mut self, url: &str) -> Result<()> {
        if self.contents.remove(url).is_some() {
            fs::remove_file(self.folder.join(url))?;
        }
        Ok(())
    }

    /// Adds a page, and perhaps changes or deletes another.
    pub fn edit(&mut self, rng: &mut StdRng) -> Result<()> {
        let other = self.contents.keys().choose(rng).cloned();
        self.add(rng)?;
        match other {
            Some(url) if self.contents.len() > MAX_DOCUMENTS || rng.random_bool(0.2) => self.delete(&url),
            Some(url) if rng.random_bool(0.4) => self.write(url, rng),
            _ => Ok(()),
        }
    }
}
