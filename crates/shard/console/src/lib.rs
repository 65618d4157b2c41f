//! The web console: static files that call the admin routes from the browser.
//!
//! The files hold nothing about an address, so they need no login. They are plain JavaScript
//! modules, served as written, so building the binary needs no Node.js.

use axum::{
    Router,
    http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY},
    routing::{MethodRouter, get},
};

/// Nothing loads from elsewhere, and the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($path:literal),* $(,)?) => {
        &[$((concat!("/console/", $path), include_str!(concat!("../assets/", $path)))),*]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "dom.js",
    "format.js",
    "frame.css",
    "history.js",
    "icon.svg",
    "main.js",
    "parts.css",
    "parts/dialog.js",
    "parts/batches.js",
    "parts/freshness.js",
    "parts/layout.js",
    "parts/mesh.js",
    "parts/message.js",
    "parts/plot.js",
    "parts/table.js",
    "parts/vhosts.js",
    "pictures.css",
    "place.js",
    "theme.js",
    "views/connections.js",
    "views/dead-letters.js",
    "views/dead-letter-choice.js",
    "views/groups.js",
    "views/last-values.js",
    "views/move.js",
    "views/rewind.js",
    "views/overview.js",
    "views/publish.js",
    "views/subscription.js",
    "views/subscriptions.js",
];

/// Serves `/` and `/console/*`.
pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = Router::new().route("/", file("index.html", include_str!("../assets/index.html")));
    ASSETS.iter().fold(page, |router, &(path, text)| router.route(path, file(path, text)))
}

fn file<S: Clone + Send + Sync + 'static>(name: &str, text: &'static str) -> MethodRouter<S> {
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "same-origin"),
        // After an upgrade, old and new modules must not mix.
        (CACHE_CONTROL, "no-cache"),
    ];
    get((headers, text))
}
