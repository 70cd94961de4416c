//! Tables and plots, as Markdown.

use std::fs;
use std::path::Path;

use anyhow::Result;
use spinney_simulations::Samples;
use spinney_simulations::simulated::Plot;

pub fn header(cells: &[&str]) {
    println!("\n| {} |\n|{}", cells.join(" | "), "---|".repeat(cells.len()));
}

pub fn row(label: &str, cells: &[String]) {
    println!("| {label} | {} |", cells.join(" | "));
}

/// A figure, in bold if it is over its target.
pub fn judged(value: f64, decimals: usize, target: f64) -> String {
    bold_if(value > target, format!("{value:.decimals$}"))
}

pub fn bold_if(misses: bool, figure: String) -> String {
    if misses { format!("**{figure}**") } else { figure }
}

/// Plots each contender's queries from the cheapest to the 95th percentile, if there is a folder of docs to put it in.
pub fn plot_percentiles(docs: Option<&Path>, name: &str, unit: &'static str, of: &[(String, Samples)]) -> Result<()> {
    let Some(docs) = docs else { return Ok(()) };
    let points = |samples: &Samples| (1..=95).map(|percent| (percent as f64, samples.percentile(percent))).collect();
    let lines = of.iter().map(|(label, samples)| (label.clone(), points(samples))).collect();
    fs::write(
        docs.join(format!("plots/{name}.svg")),
        Plot { axes: ["Percentile of the queries", unit], lines }.svg()?,
    )?;
    println!("\n![{unit}, by percentile of the queries](plots/{name}.svg)");
    Ok(())
}
