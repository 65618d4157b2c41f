//! The last-value cache.

use topicmesh_admin::{
    FlushLastValues, LastValue, ListLastValues, Page, RemoveLastValue, ShowLastValue,
};
use topicmesh_engine::{Request, Shard, VhostId};
use topicmesh_session::Action;

use super::{
    Call, Fault, Outcome,
    call::{cursor, page_size, parse_cursor},
    message::{Reader, escaped, unescaped},
};

pub async fn list(call: Call, request: ListLastValues) -> Outcome<ListLastValues> {
    let vhost = authorize(&call)?;
    let prefix = unescaped(&request.prefix.unwrap_or_default());
    let after = parse_cursor(request.after.as_deref())?.filter(|after| *after >= prefix);
    let size = page_size(request.limit);
    call.read(move |shard| {
        let mut reader = Reader::new(request.body_bytes);
        // The walk starts after a key, so a key that is the prefix itself needs a look of its own.
        let exact =
            shard.last_value(vhost, &prefix).filter(|_| after.is_none()).map(|id| (&*prefix, id));
        let rest = shard.last_values(vhost, Some(after.as_ref().unwrap_or(&prefix)));
        let keys = exact.into_iter().chain(rest).take_while(|(key, _)| key.starts_with(&prefix));
        let keys: Vec<_> = keys.take(size + 1).map(|(key, id)| (key.to_vec(), id)).collect();
        let mut items = Vec::new();
        for (key, id) in &keys {
            if items.len() == size || reader.is_spent() {
                return Ok(Page { next: Some(cursor(&keys[items.len() - 1].0)), items });
            }
            items.push(LastValue { key: escaped(key), message: reader.read(shard, *id) });
        }
        Ok(Page { items, next: None })
    })
    .await
}

pub async fn show(call: Call, request: ShowLastValue) -> Outcome<ShowLastValue> {
    let vhost = authorize(&call)?;
    let ShowLastValue { key, body_bytes } = request;
    call.read(move |shard| {
        let id = shard.last_value(vhost, &meant(shard, vhost, &key)).ok_or_else(|| no_key(&key))?;
        Ok(LastValue { key: key.clone(), message: Reader::new(body_bytes).read(shard, id) })
    })
    .await
}

pub async fn remove(call: Call, request: RemoveLastValue) -> Outcome<RemoveLastValue> {
    let vhost = authorize(&call)?;
    let text = request.key.clone();
    let key = call.read(move |shard| Ok(meant(shard, vhost, &text))).await?;
    match call.count(Request::RemoveLastValues { key: Some(key) }).await? {
        0 => Err(no_key(&request.key)),
        count => Ok(call.changed("remove last value", &request.key, count)),
    }
}

pub async fn flush(call: Call, _: FlushLastValues) -> Outcome<FlushLastValues> {
    authorize(&call)?;
    let count = call.count(Request::RemoveLastValues { key: None }).await?;
    Ok(call.changed("flush last values", &call.broker().identity.name, count))
}

fn authorize(call: &Call) -> Result<VhostId, Fault> {
    call.require(Action::AdministerLastValues)?;
    match call.broker().limits.engine.last_value {
        Some(_) => Ok(call.vhost.id),
        None => Err(Fault::not_found("this address keeps no last values; set spec.lastValue")),
    }
}

/// The key itself, or else the one that is listed as this.
fn meant(shard: &Shard, vhost: VhostId, key: &str) -> Vec<u8> {
    if shard.last_value(vhost, key.as_bytes()).is_some() { key.into() } else { unescaped(key) }
}

fn no_key(key: &str) -> Fault {
    Fault::not_found(format!(
        "there is no last value with the key '{key}'; see `topicmesh last-values list`"
    ))
}
