//! A message that was published over 0-9-1, for a 1.0 consumer.

use topicmesh_engine::Message;
use topicmesh_properties::{Property, PropertyList, RawField};

use super::{
    APP_ID, COMPOUND_HEADER, ENCODED_BODY, Header, History, body_sections,
    fields::{Converted, milliseconds},
    put_annotations, put_section,
};
use crate::{
    address,
    wire::{Binary, Composite, Described, Encode, Encoded, Symbol, code},
};

/// Where a header goes.
#[derive(PartialEq, Eq)]
enum Place {
    Properties,
    Annotation,
    Application,
}

pub(super) fn put_head(message: &Message<'_>, history: History, out: &mut Vec<u8>) {
    let list = PropertyList::decode(message.properties).unwrap_or_default();
    let headers = |wanted| {
        list.headers().entries().filter(move |&(name, field)| place(name, field) == wanted)
    };
    let header = Header {
        durable: list[Property::DeliveryMode] == Some(&[2]),
        priority: list[Property::Priority].map(|byte| byte[0]),
        ttl_ms: message.ttl_ms.map(|ttl_ms| ttl_ms.try_into().unwrap_or(u32::MAX)),
        ..Header::default()
    };
    history.mark(header).encode(out);

    put_annotations(message, history, out, |out| {
        let app_id = list[Property::AppId].map(|id| (APP_ID.as_bytes(), RawField::string(id)));
        let is_ours = |name| history.replaces(name) || app_id.is_some_and(|(ours, _)| ours == name);
        let entries = headers(Place::Annotation).filter(|(name, _)| !is_ours(name)).chain(app_id);
        entries.fold(0, |count, (name, field)| {
            let prefix = if name.starts_with(b"x-") { "" } else { COMPOUND_HEADER };
            Symbol(&format!("{prefix}{}", String::from_utf8_lossy(name))).encode(out);
            Converted(field).encode(out);
            count + 1
        })
    });

    let is_encoded = list[Property::Type] == Some(ENCODED_BODY)
        && body_sections(message.body).all(|section| section.is_ok());
    put_properties(&list, is_encoded, out);

    if headers(Place::Application).next().is_some() {
        put_section(out, code::APPLICATION_PROPERTIES, |out| {
            headers(Place::Application).fold(0, |count, (name, field)| {
                String::from_utf8_lossy(name).encode(out);
                Converted(field).encode(out);
                count + 1
            })
        });
    }
    if !is_encoded {
        Described(code::DATA, Encoded(&[])).encode(out);
        Binary(message.body).encode_size(out);
    }
}

fn place(name: &[u8], field: RawField<'_>) -> Place {
    match name {
        b"JMSXGroupID" if group_id(field).is_some() => Place::Properties,
        b"JMSXGroupSeq" if group_sequence(field).is_some() => Place::Properties,
        _ if name.starts_with(b"x-") || matches!(field.kind, b'A' | b'F') => Place::Annotation,
        _ => Place::Application,
    }
}

fn group_id(field: RawField<'_>) -> Option<String> {
    let text = field.text().and_then(|text| str::from_utf8(text).ok());
    text.map(str::to_owned).or_else(|| Some(field.integer()?.to_string()))
}

fn group_sequence(field: RawField<'_>) -> Option<u32> {
    Some(i32::try_from(field.integer()?).ok()?.cast_unsigned())
}

fn put_properties(list: &PropertyList<'_>, is_encoded: bool, out: &mut Vec<u8>) {
    let text = |property| list[property].and_then(|bytes| str::from_utf8(bytes).ok());
    let id = |property| list[property].map(|id| Converted(RawField::string(id)));
    let reply_to = text(Property::ReplyTo).map(|name| match name.starts_with('/') {
        true => name.to_owned(),
        false => address::of_queue(name),
    });
    let group = list.headers().get("JMSXGroupID").and_then(group_id);
    let fields: [&dyn Encode; 12] = [
        &id(Property::MessageId),
        &list[Property::UserId].map(Binary),
        &(),
        &text(Property::Type).filter(|_| !is_encoded),
        &reply_to.as_deref(),
        &id(Property::CorrelationId),
        &text(Property::ContentType).map(Symbol),
        &text(Property::ContentEncoding).map(Symbol),
        &(),
        &list[Property::Timestamp].map(milliseconds),
        &group.as_deref(),
        &list.headers().get("JMSXGroupSeq").and_then(group_sequence),
    ];
    Composite(code::PROPERTIES, &fields).encode(out);
}
