//! The little that a bridge changes in a message's properties.

use topicmesh_properties::{Malformed, Property, PropertyList, Put, RawField};

/// On every relayed copy, naming the exchange that it was relayed to.
pub(super) const MARK_HEADER: &str = "topicmesh-forwarded";
const USER_ID_HEADER: &str = "topicmesh-user-id";

/// Adds the mark. Brokers refuse a user-id other than the `login`, which would block the link for
/// good, so such a one moves to a header. With no `login` it stays.
pub(super) fn mark(
    properties: &[u8],
    exchange: &str,
    login: Option<&str>,
) -> Result<Vec<u8>, Malformed> {
    let mut list = PropertyList::decode(properties)?;
    let mut added = vec![(MARK_HEADER, exchange.as_bytes())];
    if let Some((user, login)) = list[Property::UserId].zip(login.map(str::as_bytes))
        && user != login
    {
        added.push((USER_ID_HEADER, user));
        list[Property::UserId] = Some(login);
    }

    // The entries that stay are copied as bytes, so that nothing in them needs to be understood.
    let (mut headers, mut rest) = (Vec::new(), list.headers().0);
    for (name, field) in list.headers().entries() {
        let length_bytes = if b"SxAF".contains(&field.kind) { 4 } else { 0 };
        let entry;
        (entry, rest) = rest.split_at(1 + name.len() + 1 + length_bytes + field.bytes.len());
        if added.iter().all(|(added, _)| added.as_bytes() != name) {
            headers.extend_from_slice(entry);
        }
    }
    for (name, text) in added {
        headers.put_entry(name, RawField::string(text));
    }
    headers.extend_from_slice(rest);
    list[Property::Headers] = Some(&headers);
    let mut marked = Vec::new();
    list.encode(&mut marked);
    Ok(marked)
}
