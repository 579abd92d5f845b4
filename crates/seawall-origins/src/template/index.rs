//! Finds a key's template in time that depends on the key, not on the number of templates.

use std::borrow::Cow;

use super::{Kind, Match, Template};

/// A trie over the literal bytes of templates.
#[derive(Debug)]
pub struct Index {
    templates: Vec<Template>,
    nodes: Vec<Node>,
}

#[derive(Debug, Default)]
struct Node {
    bytes: Vec<(u8, usize)>,
    /// Where a placeholder leads: it skips to the next `:`.
    placeholder: Option<usize>,
    /// The templates that end here.
    ending: Vec<usize>,
    /// The templates whose `rest` begins here.
    with_rest: Vec<usize>,
    /// The templates that end here or further on.
    reachable: Vec<usize>,
}

impl Index {
    /// Indexes `templates`.
    pub fn new(templates: Vec<Template>) -> Self {
        let mut index = Self { templates: Vec::new(), nodes: vec![Node::default()] };
        for (position, template) in templates.iter().enumerate() {
            let mut node = 0;
            index.nodes[node].reachable.push(position);
            for (depth, segment) in template.segments.iter().enumerate() {
                for byte in (depth > 0).then_some(b':').into_iter().chain(segment.prefix.bytes()) {
                    node = index.child(node, Some(byte), position);
                }
                match segment.kind() {
                    // The template itself tests what follows.
                    Some(Kind::Rest) => break,
                    Some(_) => node = index.child(node, None, position),
                    None => {}
                }
            }
            let node = &mut index.nodes[node];
            if template.rest.is_some() { &mut node.with_rest } else { &mut node.ending }
                .push(position);
        }
        Self { templates, ..index }
    }

    /// The position of the template that `key` fits, or else of one whose form it has. Never
    /// [`Match::No`]. The templates must not overlap.
    pub fn find<'key>(&self, key: &'key str) -> Option<(usize, Match<'key>)> {
        let mut found = None;
        self.search(
            0,
            key.as_bytes(),
            &mut |position| match self.templates[position].matches(key) {
                Match::No => false,
                Match::WrongType => {
                    found.get_or_insert((position, Match::WrongType));
                    false
                }
                fit => {
                    found = Some((position, fit));
                    true
                }
            },
        );
        found
    }

    /// The spelling of `text` under each template that it fits, where that is another.
    pub(super) fn respellings(&self, text: &str) -> Vec<String> {
        let mut found = Vec::new();
        self.search(0, text.as_bytes(), &mut |position| {
            if let Match::Key(Cow::Owned(spelling)) = self.templates[position].matches(text) {
                found.push(spelling);
            }
            false
        });
        found
    }

    /// Offers `accept` each template that `rest` may lead to from `node`, until it takes one.
    fn search(&self, node: usize, mut rest: &[u8], accept: &mut impl FnMut(usize) -> bool) -> bool {
        let mut node = &self.nodes[node];
        loop {
            if let [only] = node.reachable[..] {
                return accept(only);
            }
            if node.with_rest.iter().any(|position| accept(*position)) {
                return true;
            }
            if let Some(next) = node.placeholder {
                let end = rest.iter().position(|byte| *byte == b':').unwrap_or(rest.len());
                if self.search(next, &rest[end..], accept) {
                    return true;
                }
            }
            let Some((byte, after)) = rest.split_first() else {
                return node.ending.iter().any(|position| accept(*position));
            };
            let Some(next) = node.after(*byte) else { return false };
            (node, rest) = (&self.nodes[next], after);
        }
    }

    /// The node after `byte`, or after a placeholder, on a template's way. It is made if it is new.
    fn child(&mut self, parent: usize, byte: Option<u8>, template: usize) -> usize {
        let new = self.nodes.len();
        let parent = &mut self.nodes[parent];
        let child = match byte {
            None => *parent.placeholder.get_or_insert(new),
            Some(byte) => parent.after(byte).unwrap_or_else(|| {
                parent.bytes.push((byte, new));
                new
            }),
        };
        if child == new {
            self.nodes.push(Node::default());
        }
        self.nodes[child].reachable.push(template);
        child
    }
}

impl Node {
    fn after(&self, byte: u8) -> Option<usize> {
        self.bytes.iter().find(|(edge, _)| *edge == byte).map(|(_, next)| *next)
    }
}
