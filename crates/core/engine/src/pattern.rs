//! The regular expressions with which people choose queues and exchanges by name.

use fancy_regex::{Regex, RegexBuilder};

const MAX_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 256 << 10;
/// Only look-around backtracks, and a name has 255 bytes. A match that needs more than this fails.
const MAX_BACKTRACKS: usize = 10_000;

/// As RabbitMQ's, it may match anywhere in a name, and may look around, as in `^(?!amq\.)`.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// The error says what is wrong with the text.
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        let built = RegexBuilder::new(text)
            .backtrack_limit(MAX_BACKTRACKS)
            .delegate_size_limit(MAX_COMPILED_BYTES)
            .build();
        built.map(Self).map_err(|error| format!("it is not a regular expression ({error})"))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name).unwrap_or(false)
    }
}
