//! The selector that any binding may have, on top of what its exchange matches.

use std::collections::BTreeMap;

use topicmesh_proto::v1::{self, value::Kind};
use topicmesh_selector::{Operand, Selector};

use crate::{Refusal, RefusalKind, Value};

pub(super) const ARGUMENT: &str = "x-selector";

#[derive(Debug)]
pub(crate) struct Filter(Selector);

impl Filter {
    pub fn read(arguments: &BTreeMap<String, v1::Value>) -> Result<Option<Self>, Refusal> {
        let refuse = |why: &dyn std::fmt::Display| {
            RefusalKind::PreconditionFailed
                .because(format!("invalid arg '{ARGUMENT}' for a binding: {why}"))
        };
        match arguments.get(ARGUMENT).map(|value| &value.kind) {
            None => Ok(None),
            Some(Some(Kind::Text(text))) => {
                Ok(Some(Self(Selector::parse(text).map_err(|error| refuse(&error))?)))
            }
            Some(_) => Err(refuse(&"it must be text")),
        }
    }

    pub fn parse(text: &str) -> Result<Self, Refusal> {
        Selector::parse(text)
            .map(Self)
            .map_err(|error| RefusalKind::PreconditionFailed.because(error.to_string()))
    }

    pub fn matches(&self, header: impl Fn(&str) -> Option<Value>) -> bool {
        self.0.matches(&|name| match header(name)? {
            Value::Boolean(value) => Some(Operand::Boolean(value)),
            Value::Integer(value) => Some(Operand::Integer(value)),
            Value::Float(value) => Some(Operand::Float(value)),
            Value::Text(value) => Some(Operand::Text(value)),
            Value::Null | Value::Opaque(_) => None,
        })
    }
}
