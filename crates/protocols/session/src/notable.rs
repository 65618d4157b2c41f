//! The headers that mean something to the broker: copies, groups and last values.

use std::io::Write;

use topicmesh_engine::{LastValueKey, Piece, Refusal, RefusalKind};
use topicmesh_properties::{Put, RawField};

use crate::LastValueHeaders;

/// Collects the headers that the broker acts on, as the caller [notes](Self::note) each header.
#[derive(Default)]
pub struct Notable<'a> {
    cc: Option<RawField<'a>>,
    bcc: Option<RawField<'a>>,
    group: Option<RawField<'a>>,
    sequence: Option<RawField<'a>>,
    size: Option<RawField<'a>>,
    last: Option<RawField<'a>>,
    key: Option<RawField<'a>>,
    retain: Option<RawField<'a>>,
}

impl<'a> Notable<'a> {
    #[inline]
    pub fn note(
        &mut self,
        name: &[u8],
        field: RawField<'a>,
        last_value: Option<&LastValueHeaders>,
    ) {
        let value = (field.kind != b'V').then_some(field);
        match name {
            b"CC" => self.cc = Some(field),
            b"BCC" => self.bcc = Some(field),
            b"JMSXGroupID" => self.group = value,
            b"JMSXGroupSeq" => self.sequence = value,
            b"x-group-size" => self.size = value,
            b"x-group-last" => self.last = value,
            _ => {}
        }
        match last_value {
            Some(names) if names.key.as_ref().is_some_and(|key| name == key.as_bytes()) => {
                self.key = value
            }
            Some(names) if name == names.retain.as_bytes() => self.retain = value,
            _ => {}
        }
    }

    #[inline]
    pub fn has_blind_copies(&self) -> bool {
        self.bcc.is_some()
    }

    /// The routing keys in `CC` and `BCC`, encoded as the engine takes them.
    #[inline]
    pub fn extra_keys(&self, out: &'a mut Vec<u8>) -> Result<&'a [u8], Refusal> {
        out.clear();
        for (name, field) in [("CC", self.cc), ("BCC", self.bcc)] {
            let Some(field) = field else { continue };
            if field.kind != b'A' {
                return Err(refuse(format!(
                    "invalid message: header '{name}' must be an array of routing keys"
                )));
            }
            // As in RabbitMQ, an item that cannot be a routing key routes nowhere.
            let keys = field.items().filter(|key| key.kind == b'S' && key.bytes.len() <= 255);
            keys.for_each(|key| out.put_short(key.bytes));
        }
        Ok(out)
    }

    #[inline]
    pub fn piece(&self, scratch: &'a mut Vec<u8>) -> Option<Piece<'a>> {
        let (group, last) =
            (identifier(self.group?, scratch)?, self.last.map_or(Some(false), truth));
        Some(Piece {
            group,
            sequence: self.sequence.map(number),
            // With a bad `x-group-last` the group might never close, so its size is made invalid.
            size: if last.is_some() { self.size.map(number) } else { Some(0) },
            last: last == Some(true),
        })
    }

    pub fn last_value(
        &self,
        names: &LastValueHeaders,
        routing_key: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<LastValueKey<'a>>, Refusal> {
        let key = match (&names.key, self.key) {
            (None, _) if !routing_key.is_empty() => routing_key,
            (Some(name), Some(key)) => identifier(key, scratch)
                .ok_or_else(|| refuse(format!("header '{name}' must be a string or an integer")))?,
            _ if !names.reject_missing_key => return Ok(None),
            (name, _) => {
                let what = name
                    .as_ref()
                    .map_or("a routing key".into(), |name| format!("the header '{name}'"));
                return Err(refuse(format!(
                    "this address keeps last values, so a message needs {what}; \
                     add it, or set lastValue.missingKey to Deliver"
                )));
            }
        };
        let retain = self.retain.map_or(Some(true), truth);
        let retain =
            retain.ok_or_else(|| refuse(format!("header '{}' must be a boolean", names.retain)))?;
        Ok(Some(LastValueKey { key, retain }))
    }
}

/// A string, or an integer as its digits, so that `7` and `"7"` name the same thing.
fn identifier<'a>(field: RawField<'a>, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    field.text().or_else(|| {
        scratch.clear();
        write!(scratch, "{}", field.integer()?).ok()?;
        Some(scratch)
    })
}

/// An integer, also from tools that can only send strings. Anything else is 0, which is never valid.
fn number(field: RawField<'_>) -> i64 {
    let digits = || str::from_utf8(field.text()?).ok()?.parse().ok();
    field.integer().or_else(digits).unwrap_or(0)
}

/// A boolean, also from tools that can only send strings or numbers.
fn truth(field: RawField<'_>) -> Option<bool> {
    match (field.text(), field.integer()) {
        (Some(b"true"), _) | (_, Some(1)) => Some(true),
        (Some(b"false"), _) | (_, Some(0)) => Some(false),
        _ => field.boolean(),
    }
}

#[cold]
fn refuse(text: String) -> Refusal {
    Refusal { kind: RefusalKind::PreconditionFailed, text }
}
