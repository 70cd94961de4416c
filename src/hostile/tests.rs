use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use super::PARSERS;
use crate::testing::seeded;

/// Puts bytes in place of up to three others.
type Edit = (Index, usize, Vec<u8>);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let huge_varint = (3..10usize).prop_map(|length| [vec![0xff; length], vec![1]].concat());
    let overwrite = prop_oneof![any::<u8>(), 0..4u8].prop_map(|byte| (1, vec![byte]));
    let splice = (0..4usize, prop_oneof![huge_varint, prop::collection::vec(any::<u8>(), 0..3)]);
    let edit = (any::<Index>(), prop_oneof![3 => overwrite, 1 => splice]);
    prop::collection::vec(edit.prop_map(|(place, (length, bytes))| (place, length, bytes)), 1..4)
}

#[test]
fn every_parser_takes_its_samples_and_survives_their_mutations() {
    for parser in PARSERS {
        let samples = (parser.samples)();
        for (number, sample) in samples.iter().enumerate() {
            (parser.read)(sample).unwrap_or_else(|error| panic!("sample {number} of {}: {error}", parser.name));
        }
        let mutate = |(sample, edits): (Index, Vec<Edit>)| {
            let mut bytes = sample.get(&samples).clone();
            for (place, length, replacement) in edits {
                let start = place.index(bytes.len() + 1);
                bytes.splice(start..bytes.len().min(start + length), replacement);
            }
            _ = (parser.read)(&bytes);
            Ok(())
        };
        let outcome = TestRunner::new(seeded(200)).run(&(any::<Index>(), edits()), mutate);
        outcome.unwrap_or_else(|failure| panic!("{}: {failure}", parser.name));
    }
}
