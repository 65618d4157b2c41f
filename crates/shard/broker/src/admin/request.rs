//! Reading a route's request from its query string or its body.

use std::time::Duration;

use axum::{
    body::Body,
    extract::Request,
    http::{StatusCode, header::CONTENT_TYPE},
};
use futures::TryStreamExt;
use tokio::time::timeout;
use topicmesh_admin::{Method, Publish, Route, VHOST_PARAMETER};

use super::Fault;

const BODY_DEADLINE: Duration = Duration::from_secs(60);

/// Also gives the virtual host, if the request names one.
pub async fn parse<R: Route>(
    request: Request,
    max_bytes: usize,
) -> Result<(Option<String>, R), Fault> {
    let wrong =
        |error: serde_urlencoded::de::Error| Fault::invalid(format!("the query is wrong: {error}"));
    let mut pairs: Vec<(String, String)> =
        serde_urlencoded::from_str(request.uri().query().unwrap_or_default()).map_err(wrong)?;
    let vhost =
        pairs.extract_if(.., |(name, _)| name == VHOST_PARAMETER).last().map(|(_, vhost)| vhost);
    if R::METHOD == Method::Get {
        let rest = serde_urlencoded::to_string(pairs).expect("they are text");
        return Ok((vhost, serde_urlencoded::from_str(&rest).map_err(wrong)?));
    }
    // No form on another site can send this type.
    let kind = request.headers().get(CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/json")) {
        let text = "send the body as Content-Type: application/json";
        return Err(Fault::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, text));
    }
    let or_else = if R::PATH == Publish::PATH { ", or raise limits.maxMessageSize" } else { "" };
    let parsed = serde_json::from_slice(&body(request.into_body(), max_bytes, or_else).await?);
    Ok((vhost, parsed.map_err(|error| Fault::invalid(format!("the body is wrong: {error}")))?))
}

/// `or_else` ends the sentence that asks for a smaller one.
pub async fn body(body: Body, max_bytes: usize, or_else: &str) -> Result<Vec<u8>, Fault> {
    let Ok(Ok(body)) = timeout(BODY_DEADLINE, read(body, max_bytes)).await else {
        return Err(Fault::new(StatusCode::REQUEST_TIMEOUT, "the body never ended"));
    };
    body.ok_or_else(|| {
        let text = format!("the body is larger than {max_bytes} bytes; send less{or_else}");
        Fault::new(StatusCode::PAYLOAD_TOO_LARGE, text)
    })
}

/// `None` if the body is too large. It is still read to its end, since a client that is cut off
/// while it writes never sees why.
async fn read(body: Body, max_bytes: usize) -> Result<Option<Vec<u8>>, axum::Error> {
    let (mut chunks, mut kept) = (body.into_data_stream(), Some(Vec::new()));
    while let Some(chunk) = chunks.try_next().await? {
        kept.take_if(|bytes| bytes.len() + chunk.len() > max_bytes);
        if let Some(bytes) = &mut kept {
            bytes.extend_from_slice(&chunk);
        }
    }
    Ok(kept)
}
