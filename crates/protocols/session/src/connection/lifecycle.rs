//! The phases of a connection, and how long each may take. Forwarders have the same as clients.

use super::{Heartbeats, Output, Progress, deadlines::Deadlines};
use crate::Login;

/// The largest frame before the login. It is what a stranger can make us hold.
pub const HANDSHAKE_FRAME_BYTES: usize = 16 << 10;
/// How long a client has to answer our close. Hanging up at once could reset the socket, and lose
/// the reason.
const CLOSE_MS: u64 = 1000;
/// How long the frames before a client's close or hang-up may take to be handled.
const LEAVE_MS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The protocol's handshake is under way.
    Opening,
    /// The handshake waits while the broker checks a password.
    AwaitingLogin,
    Open,
    /// The client has asked to close, and its earlier frames are being finished.
    Leaving,
    /// We have sent our close, and the client has yet to answer or hang up.
    Closing,
    Finished,
}

/// What became of the header or frame at the start of some input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// This many bytes were handled.
    Took(usize),
    /// Nothing can be done until the input is this long.
    Needs(usize),
    /// It must be offered again later.
    Stalled,
    /// The bounds of frames are lost, so all further input is discarded.
    Garbled,
}

/// A heartbeat that is overdue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
    /// The caller must write one.
    OurHeartbeat,
    /// The caller must end the connection.
    TheirHeartbeat,
}

/// Where a connection is in its life. The protocol writes the frames, and moves this on to match.
#[derive(Debug)]
pub struct Lifecycle {
    phase: Phase,
    deadlines: Deadlines,
    /// Until the broker has taken it to check.
    login: Option<Login>,
    login_name: String,
    is_logged_in: bool,
    is_garbled: bool,
    failure: Option<String>,
}

impl Lifecycle {
    pub fn new(handshake_ms: u64, now_ms: u64) -> Self {
        let mut deadlines = Deadlines::new(now_ms);
        deadlines.begin_phase(Some(handshake_ms));
        Self {
            phase: Phase::Opening,
            deadlines,
            login: None,
            login_name: String::new(),
            is_logged_in: false,
            is_garbled: false,
            failure: None,
        }
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether nothing more will be done on the connection's channels.
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Closing | Phase::Finished)
    }

    /// Why the server ended the connection, if it did.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Offers `bytes` to `read_one`, a frame at a time, for as long as the phase takes input.
    #[inline]
    pub fn read(
        &mut self,
        bytes: &[u8],
        mut read_one: impl FnMut(&[u8], &mut Self) -> Read,
    ) -> Progress {
        let mut used = 0;
        while !self.is_garbled && !matches!(self.phase, Phase::Leaving | Phase::Finished) {
            if self.phase == Phase::AwaitingLogin {
                return Progress { used, needs: None };
            }
            match read_one(&bytes[used..], self) {
                Read::Took(size) => used += size,
                Read::Needs(size) => return Progress { used, needs: Some(size) },
                Read::Stalled => return Progress { used, needs: None },
                Read::Garbled => self.is_garbled = true,
            }
        }
        Progress { used: bytes.len(), needs: Some(1) }
    }

    /// Pauses the handshake until the broker has checked this login.
    pub fn ask_login(&mut self, login: Login) {
        self.login_name = login.user.clone();
        (self.login, self.phase) = (Some(login), Phase::AwaitingLogin);
    }

    pub fn poll_login(&mut self) -> Option<Login> {
        self.login.take()
    }

    /// Lets the handshake go on. Gives false if the connection no longer waits for the answer.
    pub fn answer_login(&mut self, is_accepted: bool) -> bool {
        let is_awaited = self.phase == Phase::AwaitingLogin;
        if is_awaited {
            (self.phase, self.is_logged_in) = (Phase::Opening, is_accepted);
        }
        is_awaited
    }

    #[inline]
    pub fn is_logged_in(&self) -> bool {
        self.is_logged_in
    }

    /// The name that the client gave, whether or not its password was right.
    pub fn login_name(&self) -> &str {
        &self.login_name
    }

    /// What to tell a client whose login was refused.
    pub fn login_refusal(&self) -> String {
        format!("Login was refused for user '{}': wrong name or password", self.login_name)
    }

    /// The handshake is over.
    pub fn open(&mut self, heartbeats: Heartbeats) {
        self.phase = Phase::Open;
        self.deadlines.begin_phase(None);
        self.deadlines.heartbeats = heartbeats;
    }

    /// The client has asked to close.
    pub fn leave(&mut self) {
        self.wind_down(Phase::Leaving);
        self.hurry();
    }

    /// The client is going, so the frames that it has sent get only so long to be handled.
    pub(super) fn hurry(&mut self) {
        self.deadlines.limit_phase(LEAVE_MS);
    }

    /// We have sent our close, and give the client a moment to read it.
    pub fn await_hang_up(&mut self) {
        self.wind_down(Phase::Closing);
        self.deadlines.begin_phase(Some(CLOSE_MS));
    }

    /// We have sent our close, with this error.
    pub fn fail(&mut self, reason: String) {
        self.failure = Some(reason);
        self.await_hang_up();
    }

    /// Ends without another word to the client.
    pub fn abort(&mut self, reason: String) {
        self.failure.get_or_insert(reason);
        self.finish();
    }

    pub fn finish(&mut self) {
        self.wind_down(Phase::Finished);
        self.deadlines.begin_phase(None);
    }

    /// Only an open connection has heartbeats.
    fn wind_down(&mut self, phase: Phase) {
        (self.phase, self.deadlines.heartbeats) = (phase, Heartbeats::default());
    }

    pub fn set_time(&mut self, now_ms: u64) {
        self.deadlines.now_ms = now_ms;
    }

    /// The client has sent something, or cannot be blamed for its silence.
    pub fn heard(&mut self) {
        self.deadlines.heard();
    }

    /// When to [`tick`](Self::tick) next.
    pub fn deadline(&self) -> Option<u64> {
        self.deadlines.all().into_iter().flatten().min().filter(|_| self.phase != Phase::Finished)
    }

    /// Ends a phase that has taken too long, and says if a heartbeat is overdue. Call it once all
    /// other output is written, since any output stands for a heartbeat.
    pub fn tick(&mut self, out: &Output) -> Option<Lapse> {
        let [is_phase_over, must_hear, must_speak] = self.deadlines.due();
        if is_phase_over {
            self.time_out();
        } else if must_hear {
            return Some(Lapse::TheirHeartbeat);
        } else if must_speak || !out.is_empty() {
            self.deadlines.spoke();
            return out.is_empty().then_some(Lapse::OurHeartbeat);
        }
        None
    }

    fn time_out(&mut self) {
        match self.phase {
            Phase::Opening | Phase::AwaitingLogin => {
                self.abort("the handshake took too long".into())
            }
            Phase::Open | Phase::Leaving => {
                self.abort("the client left before all that it had sent could be handled".into());
            }
            Phase::Closing | Phase::Finished => self.finish(),
        }
    }
}
