//! `LIKE` patterns, matched in one pass, so that no pattern can make a shard backtrack.

use std::collections::BTreeMap;

/// Bit `n` of a mask stands for "the first `n` characters of the pattern, `%` aside, have matched".
#[derive(Clone, Debug, Default)]
pub(crate) struct Pattern {
    entered_by: BTreeMap<char, u128>,
    entered_by_any: u128,
    /// The states that a `%` follows.
    lasting: u128,
    length: u32,
}

impl Pattern {
    pub fn new(text: &str, escape: Option<char>) -> Result<Self, &'static str> {
        let mut pattern = Self::default();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            let literal = match character {
                _ if Some(character) == escape => {
                    Some(characters.next().ok_or("the pattern ends with its escape character")?)
                }
                '%' => {
                    pattern.lasting |= 1 << pattern.length;
                    continue;
                }
                '_' => None,
                _ => Some(character),
            };
            pattern.length += 1;
            let state = 1u128
                .checked_shl(pattern.length)
                .ok_or("a pattern may have at most 127 characters besides %")?;
            match literal {
                Some(literal) => *pattern.entered_by.entry(literal).or_default() |= state,
                None => pattern.entered_by_any |= state,
            }
        }
        Ok(pattern)
    }

    pub fn matches(&self, text: &str) -> bool {
        let step = |states: u128, character| {
            let entered = self.entered_by.get(&character).unwrap_or(&0) | self.entered_by_any;
            Some((states << 1) & entered | states & self.lasting).filter(|&states| states != 0)
        };
        text.chars().try_fold(1, step).is_some_and(|states| states >> self.length == 1)
    }
}
