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

    let tally = tally.into_inner();
    let failed = failed.into_inner();
    println!("| In {count} histories | Times |\n|---|---|");
    for (what, times) in [
        ("A promise was broken", failed.len() as u64),
        ("An edition was acknowledged", tally.acknowledged),
        ("A stranger read an edition whole", tally.read),
        ("Rot or a lost node left too few pieces", tally.destroyed),
        ("A last publish needed `recover`", tally.recovered),
        ("It needed `--force`", tally.forced),
        ("It needed one more node", tally.short_of_room),
        ("Nodes [that had never met](operating.md#healing) had to be introduced", tally.introduced),
    ] {
        println!("| {what} | {times} |");
    }
    ensure!(failed.is_empty(), "these histories failed: {failed:?}");
    Ok(())
}
