//! Runs many random histories on all cores, and says what they came across.

use std::ops::Range;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use spinney_simulations::simulated::{Tally, run_history};

pub fn run(seeds: Range<u64>) -> Result<()> {
    let count = seeds.clone().count();
    let seeds = Mutex::new(seeds);
    let next_seed = || seeds.lock().next();
    let tally = Mutex::new(Tally::default());
    let failed = Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) = next_seed() {
            match run_history(seed) {
                Ok(own) => *tally.lock() += own,
                Err(error) => {
                    eprintln!("{error:#}\n");
                    failed.lock().push(seed);
                }
            }
        }
    };
    let cores = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));

    let Tally { acknowledged, read, destroyed, recovered, forced, short_of_room } = tally.into_inner();
    let failed = failed.into_inner();
    println!(
        "| Histories | Failed | Editions acknowledged | Read whole | Destroyed | Recovered | Forced | Short of room |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    println!(
        "| {count} | {} | {acknowledged} | {read} | {destroyed} | {recovered} | {forced} | {short_of_room} |",
        failed.len()
    );
    ensure!(failed.is_empty(), "these histories failed: {failed:?}");
    Ok(())
}
