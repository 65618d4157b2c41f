//! Topic patterns, in a trie of words that is run as an automaton.
//!
//! A key is matched against all patterns in one pass over its words, with each node active at most
//! once per word, so no pattern can make matching exponential.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

#[derive(Debug)]
pub(crate) struct Patterns<T> {
    nodes: Vec<Node<T>>,
    free: Vec<usize>,
}

#[derive(Debug)]
struct Node<T> {
    children: BTreeMap<Box<[u8]>, usize>,
    values: BTreeSet<T>,
    /// Reached by `#`, so it can take any number of further words.
    repeats: bool,
}

/// Buffers that matching would otherwise allocate each time.
#[derive(Debug, Default)]
pub(crate) struct States {
    active: Vec<usize>,
    next: Vec<usize>,
    /// Where the keys so far have ended.
    reached: Vec<usize>,
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), free: Vec::new() }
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

impl<T: Copy + Ord> Patterns<T> {
    pub fn insert(&mut self, pattern: &[u8], value: T) {
        if self.nodes.is_empty() {
            self.add_node(false);
        }
        let mut node = 0;
        for word in pattern_words(pattern) {
            node = self.child(node, word).unwrap_or_else(|| {
                let child = self.add_node(word == b"#");
                self.nodes[node].children.insert(word.into(), child);
                child
            });
        }
        self.nodes[node].values.insert(value);
    }

    /// Removes a pair that was inserted.
    pub fn remove(&mut self, pattern: &[u8], value: T) {
        let (mut node, mut path) = (0, Vec::new());
        for word in pattern_words(pattern) {
            path.push((node, word));
            node = self.child(node, word).expect("the pattern was inserted");
        }
        self.nodes[node].values.remove(&value);
        while self.nodes[node].values.is_empty()
            && self.nodes[node].children.is_empty()
            && let Some((parent, word)) = path.pop()
        {
            self.nodes[parent].children.remove(word);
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
        states.reached.iter().flat_map(|&node| self.nodes[node].values.iter().copied())
    }

    /// Leaves the nodes where the key ends in `active`.
    fn follow(&self, key: &[u8], States { active, next, .. }: &mut States) {
        self.enter(0, active);
        for word in words(key) {
            next.clear();
            for &node in active.iter() {
                if self.nodes[node].repeats {
                    next.push(node);
                }
                for child in [self.child(node, word), self.child(node, b"*")].into_iter().flatten()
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
    fn enter(&self, node: usize, states: &mut Vec<usize>) {
        states.push(node);
        states.extend(self.child(node, b"#"));
    }

    fn child(&self, node: usize, word: &[u8]) -> Option<usize> {
        self.nodes[node].children.get(word).copied()
    }

    fn add_node(&mut self, repeats: bool) -> usize {
        let index = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Node { children: BTreeMap::new(), values: BTreeSet::new(), repeats });
            self.nodes.len() - 1
        });
        self.nodes[index].repeats = repeats;
        index
    }
}

#[cfg(test)]
mod tests {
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
