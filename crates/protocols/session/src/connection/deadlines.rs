//! When a connection must have moved on, and when each end must next have spoken.

/// How often each end of an open connection must send something. `None` is never.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heartbeats {
    /// We send a heartbeat once we have been silent for this long.
    pub speak_ms: Option<u64>,
    /// The other end counts as gone once it has been silent for this long.
    pub hear_ms: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Deadlines {
    pub(super) now_ms: u64,
    /// When the handshake or the close that is under way must be over.
    phase_ms: Option<u64>,
    pub(super) heartbeats: Heartbeats,
    heard_ms: u64,
    spoke_ms: u64,
}

impl Deadlines {
    pub(super) fn new(now_ms: u64) -> Self {
        let heartbeats = Heartbeats::default();
        Self { now_ms, phase_ms: None, heartbeats, heard_ms: now_ms, spoke_ms: now_ms }
    }

    /// A new phase begins, which may last this long.
    pub(super) fn begin_phase(&mut self, limit_ms: Option<u64>) {
        self.phase_ms = limit_ms.map(|limit_ms| self.now_ms + limit_ms);
    }

    /// Puts a limit on the current phase, unless it has one.
    pub(super) fn limit_phase(&mut self, limit_ms: u64) {
        self.phase_ms.get_or_insert(self.now_ms + limit_ms);
    }

    pub(super) fn heard(&mut self) {
        self.heard_ms = self.now_ms;
    }

    pub(super) fn spoke(&mut self) {
        self.spoke_ms = self.now_ms;
    }

    /// When the phase must be over, when the other end must next have spoken, and when we must.
    pub(super) fn all(&self) -> [Option<u64>; 3] {
        let Heartbeats { speak_ms, hear_ms } = self.heartbeats;
        [self.phase_ms, hear_ms.map(|ms| self.heard_ms + ms), speak_ms.map(|ms| self.spoke_ms + ms)]
    }

    /// Which of [`all`](Self::all) have passed.
    pub(super) fn due(&self) -> [bool; 3] {
        self.all().map(|deadline| deadline.is_some_and(|at_ms| at_ms <= self.now_ms))
    }
}
