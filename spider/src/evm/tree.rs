//! Reads YAML or TOML into one kind of tree, in which every value keeps its spelling and its line.
//!
//! YAML's own typing would make a number of an unquoted address. No message here repeats a value of the file.

use std::collections::HashMap;
use std::rc::Rc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use yaml_rust2::parser::{Event, Parser};

/// A config nests five deep. It bounds the recursion, also through aliases.
const MAX_DEPTH: usize = 16;
/// Several times the keys that exist. It bounds the work of merging maps.
const MAX_KEYS: usize = 64;

/// What is wrong in a config, and on which line.
#[derive(Debug)]
pub(super) struct Mistake {
    pub line: usize,
    pub problem: String,
}

impl Mistake {
    pub fn new(line: usize, problem: impl Into<String>) -> Self {
        Self { line, problem: problem.into() }
    }
}

#[derive(Clone)]
pub(super) struct Tree {
    pub line: usize,
    pub value: Value,
    height: usize,
}

/// Its parts are shared, so that an alias costs no copy.
#[derive(Clone)]
pub(super) enum Value {
    Text(Rc<str>),
    List(Rc<[Tree]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub key: Rc<str>,
    pub line: usize,
    pub tree: Tree,
}

impl Tree {
    fn new(line: usize, value: Value) -> Result<Self, Mistake> {
        let below = match &value {
            Value::Text(_) => None,
            Value::List(items) => items.iter().map(|item| item.height).max(),
            Value::Map(entries) => entries.iter().map(|entry| entry.tree.height).max(),
        };
        let height = below.unwrap_or(0) + 1;
        check_depth(height, line).map(|()| Self { line, value, height })
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text.trim()) } else { None }
    }

    pub fn from_yaml(text: &str) -> Result<Self, Mistake> {
        let mut reader = YamlReader { parser: Parser::new_from_str(text), anchors: HashMap::new() };
        let tree = reader.tree(0)?.ok_or_else(|| Mistake::new(1, "chains is missing: the file is empty"))?;
        match reader.tree(0)?.filter(|second| second.text() != Some("")) {
            Some(second) => Err(Mistake::new(second.line, "a second YAML document starts here; list all in one")),
            None => Ok(tree),
        }
    }

    pub fn from_toml(text: &str) -> Result<Self, Mistake> {
        let reader = TomlReader { text, line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect() };
        let table = DeTable::parse(text).map_err(|error| {
            let line = reader.line(error.span().map_or(0, |span| span.start));
            Mistake::new(line, format!("this is not valid TOML: {}", error.message()))
        })?;
        Tree::new(1, reader.map(table.get_ref())?)
    }
}

fn check_depth(depth: usize, line: usize) -> Result<(), Mistake> {
    if depth > MAX_DEPTH { Err(Mistake::new(line, format!("this is nested over {MAX_DEPTH} deep"))) } else { Ok(()) }
}

struct YamlReader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Tree>,
}

impl YamlReader<'_> {
    /// The next value, or `None` at the end of the list, map or file that holds it.
    fn tree(&mut self, depth: usize) -> Result<Option<Tree>, Mistake> {
        loop {
            let (event, marker) = self.parser.next_token().map_err(|error| {
                Mistake::new(error.marker().line(), format!("this is not valid YAML: {}", error.info()))
            })?;
            let mut line = marker.line();
            check_depth(depth, line)?;
            let (value, anchor) = match event {
                Event::Nothing | Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => continue,
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
                Event::Alias(anchor) => {
                    let tree = self.anchors.get(&anchor).cloned();
                    return tree.map(Some).ok_or_else(|| Mistake::new(line, "this alias is inside its own anchor"));
                }
                Event::Scalar(text, _, anchor, _) => (Value::Text(text.into()), anchor),
                Event::SequenceStart(anchor, _) => {
                    let items = std::iter::from_fn(|| self.tree(depth + 1).transpose());
                    (Value::List(items.collect::<Result<_, _>>()?), anchor)
                }
                Event::MappingStart(anchor, _) => {
                    let entries = self.entries(depth + 1)?;
                    line = entries.first().map_or(line, |first| first.line);
                    (Value::Map(entries.into()), anchor)
                }
            };
            let tree = Tree::new(line, value)?;
            self.anchors.insert(anchor, tree.clone());
            return Ok(Some(tree));
        }
    }

    /// A map's own entries, then those that `<<` merges in and that it does not overrule.
    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Mistake> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some(key) = self.tree(depth)? {
            let (Some(name), Some(tree)) = (key.text(), self.tree(depth)?) else {
                return Err(Mistake::new(key.line, "a key must be a plain name"));
            };
            match (name, &tree.value) {
                ("<<", Value::List(maps)) => merged.extend_from_slice(maps),
                ("<<", _) => merged.push(tree),
                _ => entries.push(Entry { key: name.into(), line: key.line, tree }),
            }
            check_width(entries.len() + merged.len(), key.line)?;
        }
        for map in merged {
            let Value::Map(inherited) = &map.value else { return Err(Mistake::new(map.line, "<< needs a map")) };
            for entry in inherited.iter() {
                if entries.iter().all(|own| own.key != entry.key) {
                    entries.push(entry.clone());
                }
            }
            check_width(entries.len(), map.line)?;
        }
        Ok(entries)
    }
}

fn check_width(keys: usize, line: usize) -> Result<(), Mistake> {
    if keys > MAX_KEYS { Err(Mistake::new(line, format!("this map has over {MAX_KEYS} keys"))) } else { Ok(()) }
}

struct TomlReader<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl TomlReader<'_> {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn map(&self, table: &DeTable<'_>) -> Result<Value, Mistake> {
        let entries = table.iter().map(|(key, value)| {
            Ok(Entry { key: key.get_ref().as_ref().into(), line: self.line(key.span().start), tree: self.tree(value)? })
        });
        entries.collect::<Result<_, _>>().map(Value::Map)
    }

    /// The parser has bounded the nesting.
    fn tree(&self, spanned: &Spanned<DeValue<'_>>) -> Result<Tree, Mistake> {
        let value = match spanned.get_ref() {
            DeValue::Table(table) => self.map(table)?,
            DeValue::Array(items) => Value::List(items.iter().map(|item| self.tree(item)).collect::<Result<_, _>>()?),
            DeValue::String(text) => Value::Text(text.as_ref().into()),
            _ => Value::Text(self.text.get(spanned.span()).unwrap_or_default().into()),
        };
        Tree::new(self.line(spanned.span().start), value)
    }
}
