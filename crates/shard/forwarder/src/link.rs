//! What all links share: how they fail, and how they start again.

use std::{convert::Infallible, io, time::Duration};

use crate::metrics::LinkMetrics;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// How long a link waits before it starts again.
#[derive(Debug, Clone, Copy)]
pub struct Deadlines {
    /// For a login, and for the answer to a request.
    pub answer: Duration,
    /// For a message to be written, and then to be confirmed. A target that is short of disk
    /// delays confirms on purpose, and starting again then costs only the repeated transfer.
    pub confirm: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { answer: Duration::from_secs(5), confirm: Duration::from_secs(30) }
    }
}

/// Why a link ended. Nothing unconfirmed was acked, so the source sends it again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("cannot connect to {address}: {error}")]
    Connect { address: String, error: io::Error },
    #[error("{step} failed: {error}")]
    Amqp { step: &'static str, error: lapin::Error },
    #[error("the source sent properties that cannot be read: {0}")]
    Properties(#[from] topicmesh_properties::Malformed),
    #[error("{0} took too long")]
    Deadline(&'static str),
    #[error("the target refused a message")]
    Nacked,
    #[error("the target returned a message")]
    Returned,
    #[error("the source cancelled the subscription")]
    Cancelled,
    #[error("the connection to {0} was lost")]
    Closed(String),
}

impl LinkError {
    pub(crate) const REASONS: [&str; 7] =
        ["connect", "error", "deadline", "nack", "return", "cancel", "close"];

    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Connect { .. } => "connect",
            Self::Amqp { .. } | Self::Properties(_) => "error",
            Self::Deadline(_) => "deadline",
            Self::Nacked => "nack",
            Self::Returned => "return",
            Self::Cancelled => "cancel",
            Self::Closed(_) => "close",
        }
    }
}

/// Gives one AMQP operation a deadline, and its errors a name.
pub(crate) async fn step<T>(
    step: &'static str,
    deadline: Duration,
    operation: impl Future<Output = lapin::Result<T>>,
) -> Result<T, LinkError> {
    let result = tokio::time::timeout(deadline, operation).await;
    result.map_err(|_| LinkError::Deadline(step))?.map_err(|error| LinkError::Amqp { step, error })
}

/// Makes attempts for ever. Each builds both of its connections anew, and drops them on failure.
pub(crate) async fn keep_up<F>(
    metrics: &LinkMetrics,
    longest_pause: Duration,
    attempt: impl Fn() -> F,
) -> Infallible
where
    F: Future<Output = Result<Infallible, LinkError>>,
{
    let (mut pause, mut last_problem) = (SHORTEST_PAUSE, String::new());
    loop {
        let forwarded = metrics.messages.get();
        let Err(error) = attempt().await;
        let was_up = metrics.failed(&error);
        if metrics.messages.get() > forwarded {
            pause = SHORTEST_PAUSE;
        }
        // A target that stays down is one line in the log, not four a second.
        let problem = error.to_string();
        if was_up || problem != last_problem {
            tracing::warn!(peer = metrics.peer, "link is down, and will be retried: {problem}");
            last_problem = problem;
        }
        let jitter = (pause - SHORTEST_PAUSE).mul_f32(fastrand::f32() / 2.0);
        tokio::time::sleep(pause - jitter).await;
        pause = longest_pause.min(pause * 2);
    }
}
