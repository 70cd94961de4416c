//! The modules depend on each other as `ARCHITECTURE.md` says.

use std::fs;
use std::path::Path;

/// Without tests and fuzzers, which may use anything.
fn product_code(path: &Path) -> String {
    let name = path.file_stem().unwrap();
    if name == "tests" || name == "hostile" {
        String::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| product_code(&entry.unwrap().path())).collect()
    } else {
        fs::read_to_string(path).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()
    }
}

#[test]
fn each_module_uses_only_those_above_it_that_the_table_names() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(project.join("ARCHITECTURE.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Module | Uses")).skip(2);
    let rows: Vec<(&str, Vec<&str>)> = (rows.map_while(|row| row.strip_prefix("| `")?.split_once("` |")))
        .map(|(module, rest)| (module, rest.split('|').next().unwrap().split_whitespace().collect()))
        .collect();
    assert!(rows.len() > 10);
    for (place, (module, named)) in rows.iter().enumerate() {
        let code = product_code(&project.join("src").join(module));
        let uses = |other: &&str| other != module && code.contains(&format!("crate::{other}::"));
        assert_eq!(rows.iter().map(|(other, _)| *other).filter(uses).collect::<Vec<_>>(), *named, "{module}");
        assert!(rows[place..].iter().all(|(below, _)| !named.contains(below)), "{module}");
    }
}
