//! Keeps other web sites, and logins in the clear, away from the admin routes.
//!
//! Logins travel only in a header that no browser adds by itself, so a forged request has none.
//! These checks also stop a page that knows a password, as every page knows `guest`'s.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::admin::Fault;

pub async fn refuse_other_sites(
    State(is_loopback): State<bool>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let refusal = if is_cross_site(headers) {
        "requests from other sites are refused"
    } else if is_loopback && !text(headers, "host").is_none_or(is_local) {
        // Some other site has pointed its own name at this machine.
        "this shard listens on loopback; reach it as localhost or by IP address"
    } else {
        return next.run(request).await;
    };
    Fault::new(StatusCode::FORBIDDEN, refusal).into_response()
}

pub async fn insist_on_tls() -> Fault {
    let refusal = "spec.tls.allowPlaintext is false, so this port serves only probes and metrics; \
                   use https on port 8443, or `topicmesh console`";
    Fault::new(StatusCode::FORBIDDEN, refusal)
}

/// Whether a connection crossed no network, as is so at the end of Kubernetes' port forwarding.
/// Not any loopback address will do: a mesh's sidecar may pass the network on from 127.0.0.6.
pub fn is_own_pod(remote: SocketAddr) -> bool {
    let ip = remote.ip().to_canonical();
    ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST
}

pub async fn restrict_browser(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn is_cross_site(headers: &HeaderMap) -> bool {
    // The browser's own word comes first, since it stays true behind a proxy that rewrites `Host`.
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").is_none_or(|(_, site)| Some(site) != text(headers, "host"))
        }
        (None, None) => false,
    }
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

/// A value that is not text counts as present, and matches nothing.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}
