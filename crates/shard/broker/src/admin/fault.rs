use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use topicmesh_admin::Failure;
use topicmesh_engine::{Refusal, RefusalKind, Vhost, VhostId};

use crate::host::Unavailable;

/// Why a request failed, in words for the person who made it.
#[derive(Debug)]
pub struct Fault {
    pub status: StatusCode,
    pub text: String,
    count: Option<u64>,
    /// What RabbitMQ calls it, if its status does not tell.
    pub code: Option<&'static str>,
}

impl Fault {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), count: None, code: None }
    }

    pub fn coded(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// For a change that had applied to this many things by then.
    pub fn after(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }

    pub fn invalid(text: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    /// It comes without `WWW-Authenticate`, which would have a browser keep the password and send
    /// it unasked.
    pub fn unauthorized(text: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, text)
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    pub fn unavailable(text: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, text)
    }

    pub fn no_queue(vhost: &Vhost, queue: &str) -> Self {
        let place = if vhost.id == VhostId::ROOT { String::new() } else { format!(" in {vhost}") };
        Self::not_found(format!(
            "there is no queue '{queue}'{place}; see `topicmesh subscriptions list`"
        ))
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
            RefusalKind::AccessRefused => StatusCode::FORBIDDEN,
            RefusalKind::NotFound => StatusCode::NOT_FOUND,
            RefusalKind::Locked | RefusalKind::PreconditionFailed => StatusCode::CONFLICT,
            RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal.text)
    }
}

impl From<Unavailable> for Fault {
    fn from(Unavailable(state): Unavailable) -> Self {
        Self::unavailable(format!("the shard is {state}; try again, or ask another"))
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        (self.status, Json(Failure { error: self.text, count: self.count })).into_response()
    }
}
