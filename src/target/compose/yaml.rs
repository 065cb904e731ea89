//! A YAML file as a tree that remembers where each value stands. An alias shares its anchor's
//! value, and counts as its size, so a bomb is refused before it grows.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput};

const MAX_VALUES: usize = 200_000;
const MAX_DEPTH: usize = 64;
const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub file: Rc<str>,
    pub line: usize,
}

impl std::fmt::Display for Location {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Text(Rc<str>),
    List(Rc<Vec<Node>>),
    /// A value's location is that of its key.
    Map(Rc<Vec<(String, Node)>>),
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub value: Value,
    pub at: Location,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value {
            Some(text)
        } else {
            None
        }
    }

    pub fn entries(&self) -> &[(String, Node)] {
        if let Value::Map(entries) = &self.value {
            entries
        } else {
            &[]
        }
    }

    /// Compose takes one value for a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries()
            .iter()
            .find(|(known, _)| known == key)
            .map(|(_, node)| node)
    }
}

/// What a value holds with its aliases spelt out.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

struct Reader<'t> {
    events: Parser<'t, StrInput<'t>>,
    file: Rc<str>,
    anchors: HashMap<usize, (Node, Size, usize)>,
    size: Size,
    deepest: usize,
}

impl<'t> Reader<'t> {
    fn next(&mut self) -> Result<(Event<'t>, Span)> {
        let event = self
            .events
            .next()
            .with_context(|| format!("{} ends too early", self.file))?;
        event.map_err(|error| {
            anyhow!(
                "{}:{}: it is not valid YAML: {}",
                self.file,
                error.marker().line(),
                error.info()
            )
        })
    }

    fn grow(&mut self, by: Size, depth: usize, at: &Location) -> Result<()> {
        self.size = Size {
            values: self.size.values + by.values,
            bytes: self.size.bytes + by.bytes,
        };
        self.deepest = self.deepest.max(depth);
        let is_small = self.size.values <= MAX_VALUES && self.size.bytes <= MAX_TEXT_BYTES;
        ensure!(
            is_small,
            "{at}: with its aliases spelt out, it exceeds the limit of {MAX_VALUES} values or {} \
            MiB",
            MAX_TEXT_BYTES >> 20
        );
        ensure!(
            depth <= MAX_DEPTH,
            "{at}: it exceeds the limit of {MAX_DEPTH} levels"
        );
        Ok(())
    }

    fn map(&mut self, depth: usize) -> Result<Value> {
        let mut entries = Vec::new();
        let mut inherited = Vec::new();
        let mut keys = std::collections::HashSet::new();
        while let Some(key) = self.node(depth + 1)? {
            let value = self.node(depth + 1)?.unwrap_or_default();
            match key.text().unwrap_or("") {
                "<<" => inherited.extend(value.items().iter().flat_map(Node::entries).cloned()),
                name if !keys.insert(name.to_owned()) => {
                    bail!("{}: the key {name} is there twice", key.at)
                }
                name => entries.push((
                    name.to_owned(),
                    Node {
                        at: key.at.clone(),
                        ..value
                    },
                )),
            }
        }
        entries.extend(
            inherited
                .into_iter()
                .filter(|(name, _)| keys.insert(name.clone())),
        );
        Ok(Value::Map(entries.into()))
    }

    /// Nothing at the end of a list, a map or the file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        let (event, span) = self.next()?;
        let at = Location {
            file: Rc::clone(&self.file),
            line: span.start.line(),
        };
        let before = self.size;
        let outer = std::mem::replace(&mut self.deepest, depth);
        self.grow(
            Size {
                values: 1,
                bytes: 0,
            },
            depth,
            &at,
        )?;
        let (value, anchor) = match event {
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {
                return self.node(depth);
            }
            Event::Alias(anchor) => {
                let (node, size, height) = self
                    .anchors
                    .get(&anchor)
                    .cloned()
                    .with_context(|| format!("{at}: an alias lies in its own anchor"))?;
                self.grow(size, depth + height, &at)?;
                self.deepest = self.deepest.max(outer);
                return Ok(Some(node));
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if ["", "~", "null", "Null", "NULL"].contains(&&*text) =>
            {
                (Value::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => {
                self.grow(
                    Size {
                        values: 0,
                        bytes: text.len(),
                    },
                    depth,
                    &at,
                )?;
                (Value::Text((*text).into()), anchor)
            }
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose())
                    .collect::<Result<Vec<_>>>()?;
                (Value::List(items.into()), anchor)
            }
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            Event::Nothing | Event::StreamEnd | Event::SequenceEnd | Event::MappingEnd => {
                self.deepest = outer;
                return Ok(None);
            }
        };
        let node = Node { value, at };
        if anchor != 0 {
            let size = Size {
                values: self.size.values - before.values,
                bytes: self.size.bytes - before.bytes,
            };
            self.anchors
                .insert(anchor, (node.clone(), size, self.deepest - depth));
        }
        self.deepest = self.deepest.max(outer);
        Ok(Some(node))
    }
}

/// Each document of the file.
pub fn parse(file: &str, content: &str) -> Result<Vec<Node>> {
    let mut reader = Reader {
        events: Parser::new_from_str(content),
        file: file.into(),
        anchors: HashMap::new(),
        size: Size::default(),
        deepest: 0,
    };
    std::iter::from_fn(|| reader.node(0).transpose()).collect()
}
