//! The bindings of a headers exchange.

use crate::{Refusal, RefusalKind, Table, Value};

const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

#[derive(Debug)]
pub(crate) struct HeaderMatch {
    any: bool,
    wanted: Vec<(String, Value)>,
}

impl HeaderMatch {
    pub fn check(arguments: &Table) -> Result<(), Refusal> {
        match arguments.get("x-match") {
            None => Ok(()),
            Some(Value::Text(mode)) if MODES.contains(&mode.as_str()) => Ok(()),
            Some(other) => Err(RefusalKind::PreconditionFailed.because(format!(
                "Invalid x-match field value {other}; expected all, any, all-with-x, or any-with-x"
            ))),
        }
    }

    pub fn new(mut arguments: Table) -> Self {
        let mode = match arguments.remove("x-match") {
            Some(Value::Text(mode)) => mode,
            _ => String::new(),
        };
        arguments.remove(super::filter::ARGUMENT);
        arguments.remove(crate::ReplayFrom::ARGUMENT);
        arguments.retain(|name, _| mode.ends_with("with-x") || !name.starts_with("x-"));
        Self { any: mode.starts_with("any"), wanted: arguments.into_iter().collect() }
    }

    pub fn matches(&self, header: impl Fn(&str) -> Option<Value>) -> bool {
        // A null asks only that the header be there.
        let holds = |(name, wanted): &(String, Value)| {
            header(name).is_some_and(|found| *wanted == Value::Null || found == *wanted)
        };
        if self.any { self.wanted.iter().any(holds) } else { self.wanted.iter().all(holds) }
    }
}
