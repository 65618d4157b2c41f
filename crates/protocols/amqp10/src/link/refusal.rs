//! The engine's refusals, in a subscriber's terms.

use topicmesh_engine::{Binding, Destination, Refusal, RefusalKind, Request};

use crate::{
    context::{Asker, Context},
    error::{Condition, Error},
};

/// What it means if the engine refuses the current request.
#[derive(Default)]
pub(super) enum IfRefused {
    #[default]
    Report,
    /// With this kind of refusal, another receiver has the queue.
    InUse(RefusalKind),
    /// This queue was just made, and would never get a message.
    Unbound(String),
}

impl IfRefused {
    /// `is_queue_new` if the link has declared its queue.
    pub(super) fn of(request: &Request, is_queue_new: bool) -> Self {
        match request {
            Request::Consume { .. } => Self::InUse(RefusalKind::AccessRefused),
            Request::DeleteQueue { .. } | Request::DeleteQueueAsAdmin { .. } => {
                Self::InUse(RefusalKind::PreconditionFailed)
            }
            Request::Bind(Binding { destination: Destination::Queue(name), .. })
                if is_queue_new =>
            {
                Self::Unbound(name.clone())
            }
            _ => Self::Report,
        }
    }

    pub(super) fn handle(self, refusal: Refusal, cx: &mut Context<'_>) -> Error {
        match self {
            Self::InUse(kind) if kind == refusal.kind => {
                return Condition::ResourceLocked
                    .because(format!("another receiver is attached: {refusal}"));
            }
            Self::Unbound(name) => {
                let delete = Request::DeleteQueue { name, if_unused: true, if_empty: true };
                if let Ok(delete) = cx.client.user.authorize(delete) {
                    cx.request(Asker::Nobody.tag(), delete);
                }
            }
            Self::InUse(_) | Self::Report => {}
        }
        refusal.into()
    }
}
