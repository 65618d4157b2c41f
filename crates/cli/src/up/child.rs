//! One child process, through its restarts.

use std::{
    fs,
    process::{self, ExitStatus},
    time::{Duration, Instant},
};

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use rustix::process::{Pid, Signal, kill_process};

use super::plan::{Plan, Role};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();

pub struct Child {
    pub role: Role,
    state: State,
    /// They grow while the process keeps failing by itself.
    pauses: ExponentialBackoff,
}

enum State {
    Due(Instant),
    Running { process: process::Child, since: Instant },
    Ended,
}

impl Child {
    pub fn new(role: Role) -> Self {
        Self { role, state: State::Due(Instant::now()), pauses: PAUSES.build() }
    }

    pub fn pid(&self) -> Option<u32> {
        match &self.state {
            State::Running { process, .. } => Some(process.id()),
            _ => None,
        }
    }

    /// Whether it is dead and will stay so.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    pub fn start_if_due(&mut self, plan: &Plan) -> anyhow::Result<()> {
        if matches!(self.state, State::Due(when) if when <= Instant::now()) {
            let spawned = plan.command(self.role).spawn();
            let process = spawned.with_context(|| format!("cannot start {}", self.role))?;
            self.state = State::Running { process, since: Instant::now() };
        }
        Ok(())
    }

    /// Returns how the process ended, if it just has.
    pub fn reap(&mut self, plan: &Plan, restart: bool) -> Option<ExitStatus> {
        let State::Running { process, since } = &mut self.state else { return None };
        let status = process.try_wait().ok()??;
        let failing =
            status.code().is_some_and(|code| code != 0) && since.elapsed() < LONGEST_PAUSE;
        if !failing {
            self.pauses = PAUSES.build();
        }
        let pause = self.pauses.next().unwrap_or(LONGEST_PAUSE);
        self.state = if restart { State::Due(Instant::now() + pause) } else { State::Ended };
        // Its ports may go to someone else now. The file is missing if it died early.
        let _ = fs::remove_file(plan.dir.run().join(self.role.run_file()));
        Some(status)
    }

    /// Asks the process to stop, even if it is paused.
    pub fn terminate(&self) {
        if let State::Running { process, .. } = &self.state {
            for signal in [Signal::TERM, Signal::CONT] {
                // It is not reaped yet, so the id is still its own and this cannot fail.
                let _ = kill_process(Pid::from_child(process), signal);
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let State::Running { process, .. } = &mut self.state {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
