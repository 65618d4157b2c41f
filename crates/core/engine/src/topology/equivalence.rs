//! Refusing to declare again, with other arguments, what exists.

use crate::{Refusal, RefusalKind, Value};

pub(super) fn check_equivalent(
    argument: &str,
    kind: &str,
    name: &str,
    vhost: &str,
    received: Option<Value>,
    current: Option<Value>,
) -> Result<(), Refusal> {
    if received == current {
        return Ok(());
    }
    let [received, current] = [received, current].map(|value| match value {
        None => "none".into(),
        Some(Value::Text(text)) => format!("'{text}'"),
        Some(value) => format!("'{value}'"),
    });
    Err(RefusalKind::PreconditionFailed.because(format!(
        "inequivalent arg '{argument}' for {kind} '{name}' in vhost '{vhost}': received \
         {received} but current is {current}"
    )))
}
