//! A log of your own keys, whose summary lets a query skip most of it: `cargo run --example log`.

use std::sync::Arc;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use spinney::blocks::{MemoryBlocks, SealingKey};
use spinney::log::{Direction, Filter, Key, Log, Predicate, Summary, Verdict};

#[derive(Serialize, Deserialize)]
struct Reading {
    degrees: u32,
}

/// What a node knows of all the readings below it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Hottest(u32);

impl Summary for Hottest {
    fn merge(&mut self, other: &Self) {
        self.0 = self.0.max(other.0);
    }
}

impl Key for Reading {
    type Summary = Hottest;

    fn summary(&self) -> Hottest {
        Hottest(self.degrees)
    }
}

struct Above(u32);

impl Predicate<Reading> for Above {
    fn matches(&self, reading: &Reading) -> bool {
        reading.degrees > self.0
    }

    fn judge(&self, hottest: &Hottest) -> Verdict {
        if hottest.0 > self.0 { Verdict::Unknown } else { Verdict::None }
    }
}

#[tokio::main]
async fn main() -> spinney::Result<()> {
    let [for_keys, for_values] = [(); 2].map(|()| SealingKey::new(&rand::random()));
    let (mut log, mut blocks) = (Log::default(), MemoryBlocks::default());
    let readings = (0..100_000).map(|minute| {
        let degrees = if minute % 40_000 == 777 { 95 } else { 20 + minute % 7 };
        (Reading { degrees }, format!("minute {minute}"))
    });
    log.append(readings, &for_keys, &for_values, &blocks.clone(), &mut blocks).await?;

    let reader = log.reader(&for_keys, Some(&for_values), Arc::new(blocks))?;
    let hot: Vec<_> = reader.keys(&Filter::Key(Above(90)), Direction::Backward).try_collect().await?;
    let mut notes = Vec::new();
    for (offset, _) in hot {
        if let Some((reading, note)) = reader.entry(offset).await? {
            notes.push(format!("offset {offset}: {} degrees at {}", reading.degrees, String::from_utf8_lossy(&note)));
        }
    }
    println!("{}", notes.join("\n"));
    assert_eq!(notes, [80_777, 40_777, 777].map(|minute| format!("offset {minute}: 95 degrees at minute {minute}")));
    Ok(())
}
