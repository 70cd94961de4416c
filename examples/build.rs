//! Builds or updates an index: `cargo run --example build -- HOME NAME SOURCE`.

use std::env;
use std::error::Error;

use spinney::publishing::{Observer, Skip};
use spinney::searching::printable_line;
use spinney::{Home, Update};

struct Complaints;

impl Observer for Complaints {
    fn skipped(&self, Skip { place, reason }: &Skip) {
        eprintln!("{}", printable_line(&format!("{place}: {reason}")));
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // A PDF is read by this program, started again with limits on its time and memory.
    spinney::publishing::run_helper_if_asked();
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [home, name, source] = arguments.try_into().map_err(|_| "usage: build HOME NAME SOURCE")?;

    let index = Home::open(home)?.index(&name.parse()?);
    let report = index.update(&Update { sources: vec![source], ..Update::default() }, &Complaints)?;
    println!("edition {} has {} documents, of which {} are new", report.edition, report.documents, report.added);
    Ok(())
}
