//! What all links share: how they fail, and how they start again.

use std::{convert::Infallible, io, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::metrics::LinkMetrics;

const LONGEST_FIRST_PAUSE: Duration = Duration::from_millis(50);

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
    // The jitter makes a pause up to twice as long.
    let backoff = ExponentialBuilder::new()
        .with_jitter()
        .with_min_delay(LONGEST_FIRST_PAUSE / 2)
        .with_max_delay(longest_pause / 2)
        .without_max_times();
    let (mut pauses, mut last_problem) = (backoff.build(), String::new());
    loop {
        let forwarded = metrics.messages.get();
        let Err(error) = attempt().await;
        let was_up = metrics.failed(&error);
        if metrics.messages.get() > forwarded {
            pauses = backoff.build();
        }
        // A target that stays down is one line in the log, not four a second.
        let problem = error.to_string();
        if was_up || problem != last_problem {
            tracing::warn!(peer = metrics.peer, "link is down, and will be retried: {problem}");
            last_problem = problem;
        }
        tokio::time::sleep(pauses.next().unwrap_or(longest_pause)).await;
    }
}
