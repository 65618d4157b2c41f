use std::time::{Duration, Instant, SystemTime};

use topicmesh_engine::Now;

/// Translates between the system's clocks and the engine's.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub fn now(self) -> Now {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now {
            wall_us: wall.as_micros() as u64,
            steady_ms: self.started.elapsed().as_millis() as u64,
        }
    }

    pub fn instant(self, steady_ms: u64) -> tokio::time::Instant {
        (self.started + Duration::from_millis(steady_ms)).into()
    }
}
