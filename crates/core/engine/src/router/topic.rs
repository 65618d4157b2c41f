//! Topic patterns, in a trie of words that is run as an automaton.
//!
//! A key is matched against all patterns in one pass over its words, with each node active at most
//! once per word, so no pattern can make matching exponential.

use litemap::LiteMap;
use std::num::NonZeroU32;
use std::{collections::BTreeMap, mem};

#[derive(Debug)]
pub(crate) struct Patterns<T> {
    /// The first is the root.
    nodes: Vec<Node<T>>,
    free: Vec<u32>,
    /// The children for plain words, by [`child_key`]. Most nodes have one child or none, so a map in
    /// each would be mostly empty room.
    children: BTreeMap<Box<[u8]>, u32>,
}

#[derive(Debug)]
struct Node<T> {
    /// The children for `*` and `#`.
    star: Option<NonZeroU32>,
    hash: Option<NonZeroU32>,
    /// How many it has in `children`.
    words: u32,
    values: LiteMap<T, ()>,
    /// Reached by `#`, so it can take any number of further words.
    repeats: bool,
}

/// Buffers that matching would otherwise allocate each time.
#[derive(Debug, Default)]
pub(crate) struct States {
    active: Vec<u32>,
    next: Vec<u32>,
    key: Vec<u8>,
    /// Where the keys so far have ended.
    reached: Vec<u32>,
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), free: Vec::new(), children: BTreeMap::new() }
    }
}

/// The empty key has no words, but `a.` has two.
pub(super) fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').filter(move |_| !key.is_empty())
}

/// `#.#` means the same as `#`.
fn pattern_words(pattern: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut after_hash = false;
    words(pattern).filter(move |&word| !(mem::replace(&mut after_hash, word == b"#") && after_hash))
}

fn child_key<'a>(parent: u32, word: &[u8], key: &'a mut Vec<u8>) -> &'a [u8] {
    key.clear();
    key.extend(parent.to_be_bytes());
    key.extend(word);
    key
}

impl<T: Copy + Ord> Patterns<T> {
    pub fn insert(&mut self, pattern: &[u8], value: T) {
        if self.nodes.is_empty() {
            self.add_node(false);
        }
        let (mut node, key) = (0, &mut Vec::new());
        for word in pattern_words(pattern) {
            node = self.child(node, word, key).unwrap_or_else(|| {
                let child = self.add_node(word == b"#");
                self.set_child(node, word, NonZeroU32::new(child), key);
                child
            });
        }
        self.nodes[node as usize].values.insert(value, ());
    }

    /// Removes a pair that was inserted.
    pub fn remove(&mut self, pattern: &[u8], value: T) {
        let (mut node, mut path, key) = (0, Vec::new(), &mut Vec::new());
        for word in pattern_words(pattern) {
            path.push((node, word));
            node = self.child(node, word, key).expect("the pattern was inserted");
        }
        self.nodes[node as usize].values.remove(&value);
        while let Node { star: None, hash: None, words: 0, values, .. } = self.node(node)
            && values.is_empty()
            && let Some((parent, word)) = path.pop()
        {
            self.set_child(parent, word, None, key);
            self.free.push(mem::replace(&mut node, parent));
        }
    }

    /// The value of each pattern that matches any of the keys, once.
    pub fn matches<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k [u8]>,
        states: &mut States,
    ) -> impl Iterator<Item = T> {
        states.reached.clear();
        for key in keys.into_iter().filter(|_| !self.nodes.is_empty()) {
            self.follow(key, states);
            states.reached.append(&mut states.active);
            states.reached.sort_unstable();
            states.reached.dedup();
        }
        states.reached.iter().flat_map(|&node| self.node(node).values.keys().copied())
    }

    /// Leaves the nodes where the key ends in `active`.
    fn follow(&self, routing_key: &[u8], States { active, next, key, .. }: &mut States) {
        self.enter(0, active);
        for word in words(routing_key) {
            next.clear();
            for &node in active.iter() {
                if self.node(node).repeats {
                    next.push(node);
                }
                for child in [word, b"*"].into_iter().filter_map(|word| self.child(node, word, key))
                {
                    self.enter(child, next);
                }
            }
            next.sort_unstable();
            next.dedup();
            mem::swap(active, next);
        }
    }

    /// A `#` may match no word, so it is active whenever its parent is.
    fn enter(&self, node: u32, states: &mut Vec<u32>) {
        states.push(node);
        states.extend(self.node(node).hash.map(NonZeroU32::get));
    }

    fn node(&self, node: u32) -> &Node<T> {
        &self.nodes[node as usize]
    }

    /// `key` is a buffer.
    fn child(&self, node: u32, word: &[u8], key: &mut Vec<u8>) -> Option<u32> {
        match word {
            b"*" => self.node(node).star.map(NonZeroU32::get),
            b"#" => self.node(node).hash.map(NonZeroU32::get),
            _ if self.node(node).words == 0 => None,
            _ => self.children.get(child_key(node, word, key)).copied(),
        }
    }

    fn set_child(&mut self, node: u32, word: &[u8], child: Option<NonZeroU32>, key: &mut Vec<u8>) {
        let parent = &mut self.nodes[node as usize];
        match (word, child) {
            (b"*", _) => parent.star = child,
            (b"#", _) => parent.hash = child,
            (_, Some(child)) => {
                parent.words += 1;
                self.children.insert(child_key(node, word, key).into(), child.get());
            }
            (_, None) => {
                parent.words -= 1;
                self.children.remove(child_key(node, word, key));
            }
        }
    }

    fn add_node(&mut self, repeats: bool) -> u32 {
        let node = Node { star: None, hash: None, words: 0, values: LiteMap::new(), repeats };
        match self.free.pop() {
            Some(index) => {
                self.nodes[index as usize] = node;
                index
            }
            None => {
                self.nodes.push(node);
                self.nodes.len() as u32 - 1
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn naive(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            ([b"#", rest @ ..], _) => (0..=key.len()).any(|taken| naive(rest, &key[taken..])),
            ([word, rest @ ..], [first, others @ ..]) => {
                (word == b"*" || word == first) && naive(rest, others)
            }
            _ => false,
        }
    }

    #[test]
    fn the_trie_agrees_with_a_naive_matcher_as_patterns_come_and_go() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut phrase = || {
            let word = |_| ["a", "b", "", "*", "#", "#", "a*"][random.usize(..7)];
            let words: Vec<_> = (0..5).map(word).collect();
            words[..random.usize(..=5)].join(".")
        };
        let (mut patterns, mut model) = (Patterns::default(), BTreeMap::new());
        for id in 0..3000 {
            model.insert(id, phrase());
            patterns.insert(model[&id].as_bytes(), id);
            if model.len() > 30 {
                let (id, pattern) = model.pop_first().unwrap();
                patterns.remove(pattern.as_bytes(), id);
            }
            let key = phrase();
            let key_words: Vec<_> = words(key.as_bytes()).collect();
            let expected = model
                .iter()
                .filter(|(_, pattern)| {
                    naive(&words(pattern.as_bytes()).collect::<Vec<_>>(), &key_words)
                })
                .map(|(&id, _)| id);
            let found: BTreeSet<_> =
                patterns.matches([key.as_bytes()], &mut States::default()).collect();
            assert_eq!(found, expected.collect(), "key {key:?} in {model:?}");
        }
        assert!(patterns.nodes.len() < 200, "removed patterns give their nodes back");
    }

    #[test]
    fn a_pattern_of_many_hashes_keeps_few_states() {
        let (mut patterns, mut states) = (Patterns::default(), States::default());
        patterns.insert(format!("{}b", "#.a.".repeat(60)).as_bytes(), ());
        assert_eq!(patterns.matches(["a.".repeat(127).as_bytes()], &mut states).count(), 0);
        assert!(states.active.capacity() < 1024);
    }
}
