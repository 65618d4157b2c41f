//! A timer for waits of a fraction of a millisecond, which tokio's would round up to one or two.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::unix::pipe,
};

/// Setting it is a system call, which ringing this much too late does not justify.
const SLACK: Duration = Duration::from_micros(20);

pub struct Alarm {
    /// A timerfd is read like a pipe.
    timer: pipe::Receiver,
    set_for: Option<Instant>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        Ok(Self { timer: pipe::Receiver::from_owned_fd_unchecked(timer)?, set_for: None })
    }

    /// It may ring sooner, if it was set before.
    pub fn ring_by(&mut self, at: Instant) -> io::Result<()> {
        if self.set_for.is_some_and(|set_for| set_for <= at + SLACK) {
            return Ok(());
        }
        // Zero would switch it off.
        let left = at.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let it_value = Timespec::try_from(left).map_err(io::Error::other)?;
        let once = Itimerspec { it_value, it_interval: Timespec::default() };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        self.set_for = Some(at);
        Ok(())
    }

    pub fn poll_ring(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // Room for more than the count of rings, so that tokio knows that nothing is left to read.
        let mut count = [0; 16];
        let rung = Pin::new(&mut self.timer).poll_read(cx, &mut ReadBuf::new(&mut count));
        rung.map(|_| self.set_for = None)
    }
}
