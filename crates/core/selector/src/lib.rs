//! JMS message selectors: the SQL-92 subset of section 3.8.1 of the JMS specification.
//!
//! Beyond it, a name may stand in double quotes, so that `"x-region" = 'eu'` can be written.

mod expression;
mod lexer;
mod like;
mod parser;
#[cfg(test)]
mod tests;

use expression::Expression;

/// The longest selector, in bytes.
pub const MAX_BYTES: usize = 8192;
/// How deep parentheses, `NOT` and signs may nest.
pub const MAX_DEPTH: usize = 32;

/// A condition on a message's headers.
#[derive(Clone, Debug)]
pub struct Selector(Expression);

/// The value of a header.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector at character {place}: {problem}")]
pub struct Error {
    /// Counted in characters, from 1.
    pub place: usize,
    pub problem: String,
}

impl Selector {
    /// An empty selector matches every message, as in JMS.
    pub fn parse(text: &str) -> Result<Self, Error> {
        parser::parse(text).map(Self)
    }

    /// Whether the condition is true, as opposed to false or unknown. `header` gives `None` for NULL.
    pub fn matches(&self, header: &dyn Fn(&str) -> Option<Operand>) -> bool {
        self.0.truth(header) == Some(true)
    }
}

impl Error {
    fn at(text: &str, offset_bytes: usize, problem: impl Into<String>) -> Self {
        let before = text.char_indices().take_while(|&(at, _)| at < offset_bytes).count();
        Self { place: before + 1, problem: problem.into() }
    }
}

/// For fuzzers: no input may panic, and every error must point into the text or at its end.
pub fn fuzz(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let header = |name: &str| match name.bytes().next()? % 6 {
        0 => Some(Operand::Boolean(true)),
        1 => Some(Operand::Integer(i64::MIN)),
        2 => Some(Operand::Integer(-1)),
        3 => Some(Operand::Float(f64::NAN)),
        4 => Some(Operand::Text(name.to_owned())),
        _ => None,
    };
    match Selector::parse(&text) {
        Ok(selector) => _ = selector.matches(&header),
        Err(error) => assert!(error.place <= text.chars().count() + 1, "{error}"),
    }
}
