//! Makes a fuzz target of each of the library's hostile-input parsers.

use std::fs;
use std::path::Path;

use spinney::internals::{PARSERS, Parser};

/// The parser with this name, once its samples are in the corpus that cargo-fuzz is about to read.
pub fn seeded(name: &str) -> &'static Parser {
    let parser = PARSERS.iter().find(|parser| parser.name == name).expect("each target is named after a parser");
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    fs::create_dir_all(&corpus).expect("the corpus can be made");
    for (number, sample) in (parser.samples)().iter().enumerate() {
        fs::write(corpus.join(format!("sample-{number}")), sample).expect("the corpus can be written");
    }
    parser
}

/// Fuzzes the parser that the binary is named after.
#[macro_export]
macro_rules! target {
    () => {
        static PARSER: std::sync::LazyLock<&spinney::internals::Parser> =
            std::sync::LazyLock::new(|| $crate::seeded(env!("CARGO_BIN_NAME")));
        libfuzzer_sys::fuzz_target!(init: { std::sync::LazyLock::force(&PARSER); }, |bytes: &[u8]| {
            _ = (PARSER.read)(bytes);
        });
    };
}
