//! The real node logic and the real client over a simulated transport, in virtual time. A seed decides everything.

mod experiments;
mod fixture;
mod histories;
mod plot;
mod world;

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use spinney::internals::Links;

use self::experiments::Experiment;
use self::fixture::Fixture;
pub use self::histories::{Tally, run_history};
pub use self::plot::Plot;

/// One simulation and the bounds that it must keep, as a TOML file gives them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Scenario {
    /// A heading.
    pub title: String,
    /// What happens, in a few sentences.
    pub description: String,
    /// The index has at least this many data blocks.
    data_blocks: u64,
    #[serde(default)]
    links: Links,
    experiment: Experiment,
}

/// What a scenario measured.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// Lines of Markdown.
    pub lines: Vec<String>,
    /// A picture, if it has one.
    pub plot: Option<Plot>,
    /// The bounds that were not kept.
    pub misses: Vec<String>,
}

impl Report {
    fn header(&mut self, cells: &[&str]) {
        self.lines.extend([format!("| {} |", cells.join(" | ")), format!("|{}", "---|".repeat(cells.len()))]);
    }

    fn row(&mut self, cells: &[&dyn std::fmt::Display]) {
        self.lines.push(format!("| {} |", cells.iter().map(ToString::to_string).collect::<Vec<_>>().join(" | ")));
    }

    fn expect(&mut self, holds: bool, bound: &str) {
        self.misses.extend((!holds).then(|| bound.to_owned()));
    }
}

impl Scenario {
    /// Reads a scenario's file.
    pub fn read(path: &Path) -> Result<Self> {
        toml::from_str(&std::fs::read_to_string(path)?).with_context(|| format!("in {}", path.display()))
    }

    /// The same scenario, small enough for a test.
    pub fn shrunk(self) -> Self {
        Self { data_blocks: 60, experiment: self.experiment.shrunk(), ..self }
    }

    /// Runs it on this thread.
    pub fn run(&self) -> Result<Report> {
        let (fixture, mut report) = (Fixture::new(self.data_blocks)?, Report::default());
        self.experiment.run(&fixture, self.links, &mut report)?;
        Ok(report)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shrunk(name: &str) -> Report {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("scenarios/{name}.toml"));
        let report = Scenario::read(&path).unwrap().shrunk().run().unwrap();
        assert!(report.misses.is_empty() && report.lines.len() > 2, "{report:#?}");
        report
    }

    #[test]
    fn a_sudden_loss_is_survived() {
        shrunk("1-survival");
    }

    #[test]
    fn churn_loses_nothing_and_a_seed_repeats_exactly() {
        assert_eq!(shrunk("2-churn"), shrunk("2-churn"));
    }

    #[test]
    fn liars_and_stallers_change_no_hit() {
        shrunk("3-faults");
    }

    #[test]
    fn a_partition_heals() {
        shrunk("4-partition");
    }

    #[test]
    fn rounds_stay_few() {
        shrunk("5-rounds");
        shrunk("6-depth");
    }
}
