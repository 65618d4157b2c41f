use std::{collections::VecDeque, pin::pin, time::Duration};

use super::{
    body::Body,
    client::Client,
    run::{Phase, Run, Tally},
};
use crate::{
    MessageId,
    client::{Error, Event},
};

pub(super) async fn publish<C: Client>(run: &Run, index: usize) -> anyhow::Result<()> {
    let workload = &run.workload;
    let count = workload.publishers as u64;
    let share = |total| total / count + u64::from((index as u64) < total % count);
    let mut publisher = Publisher {
        run,
        index,
        body: run.body.clone(),
        unanswered: workload.messages.map_or(u64::MAX, share),
        turn: 0,
        prepared: false,
    };
    let session = async |connection: C| publisher.session(connection).await;
    run.with_connection(&workload.publish_to, index, session).await?;
    run.tally().publishers_done += 1;
    Ok(())
}

/// Wakes each publisher when its next message is due. Runs on a thread of its own, because
/// tokio's timers would add up to two milliseconds to every latency.
pub(super) fn pace(run: &Run, rate: f64) {
    const LONGEST_NAP_MICROS: u64 = 100_000;
    let mut next = 0;
    while !run.has_reached(Phase::Draining) {
        let now = run.now_micros();
        let due = (now as f64 * rate / 1e6) as u64 + 1;
        for message in (next..due).take(run.due.len()) {
            run.due[message as usize % run.due.len()].notify_one();
        }
        next = due;
        let nap = (due_micros(next, rate) + 1).saturating_sub(now);
        std::thread::sleep(Duration::from_micros(nap.clamp(20, LONGEST_NAP_MICROS)));
    }
}

/// When the given message of the whole run is due. Publishers take turns.
fn due_micros(message: u64, rate: f64) -> u64 {
    (message as f64 * 1e6 / rate) as u64
}

struct Publisher<'a> {
    run: &'a Run,
    index: usize,
    body: Body,
    /// How many more confirms it wants. What a lost connection left open is made up for.
    unanswered: u64,
    /// How many messages it has sent, over all its connections.
    turn: u64,
    prepared: bool,
}

/// The messages of one channel that wait for their confirms.
struct Window {
    publisher: u32,
    first_sequence: u64,
    /// When each was due, or `None` once it was answered out of order.
    due_micros: VecDeque<Option<u64>>,
    open: usize,
}

impl Publisher<'_> {
    async fn session(&mut self, mut connection: impl Client) -> Result<(), Error> {
        let run = self.run;
        let envelope = connection.prepare(&run.workload).await?;
        let mut window = {
            let mut tally = run.tally();
            tally.steps_prepared += usize::from(!std::mem::replace(&mut self.prepared, true));
            tally.next_publisher += 1;
            let publisher = tally.next_publisher;
            Window { publisher, first_sequence: 0, due_micros: VecDeque::new(), open: 0 }
        };
        let mut publishing = pin!(run.reached(Phase::Publishing));
        loop {
            tokio::select! {
                () = &mut publishing => break,
                result = connection.transfer() => result?,
            }
            while connection.next_event()?.is_some() {}
        }

        let mut draining = pin!(run.reached(Phase::Draining));
        let mut stopping = false;
        loop {
            {
                let (mut tally, now) = (run.tally(), run.now_micros());
                while let Some(event) = connection.next_event()? {
                    if let Event::Confirm { tag, multiple, stored } = event {
                        self.unanswered -= window.answer(tag, multiple, stored, now, &mut tally)?;
                    }
                }
                if !stopping {
                    self.fill((&mut connection, &envelope), &mut window, now, &mut tally);
                }
            }
            if window.open == 0 && (stopping || self.unanswered == 0) {
                return connection.close().await;
            }
            tokio::select! {
                biased;
                () = &mut draining, if !stopping => stopping = true,
                result = connection.transfer() => result?,
                () = run.due[self.index].notified(), if run.workload.rate.is_some() => {}
            }
        }
    }

    fn fill<C: Client>(
        &mut self,
        (to, envelope): (&mut C, &C::Envelope),
        window: &mut Window,
        now: u64,
        tally: &mut Tally,
    ) {
        let workload = &self.run.workload;
        let limit = self.unanswered.min(workload.window as u64) as usize;
        while window.open < limit && to.can_publish(envelope) {
            let message = self.turn * workload.publishers as u64 + self.index as u64;
            let due = workload.rate.map_or(now, |rate| due_micros(message, rate));
            if due > now {
                break;
            }
            to.publish(envelope, self.body.stamp(tally.history.send(window.publisher), due));
            window.due_micros.push_back(Some(due));
            window.open += 1;
            tally.progress.sent += 1;
            self.turn += 1;
        }
    }
}

impl Window {
    /// Applies a confirm, and returns how many messages it answered.
    fn answer(
        &mut self,
        tag: u64,
        multiple: bool,
        stored: bool,
        now_micros: u64,
        tally: &mut Tally,
    ) -> Result<u64, Error> {
        // Tags count from 1 and sequences from 0.
        let end = tag.saturating_sub(self.first_sequence) as usize;
        if end > self.due_micros.len() {
            return Err(Error::Protocol("a confirm for a message that was not published"));
        }
        let mut answered = 0;
        for slot in (if multiple { 0 } else { end.saturating_sub(1) })..end {
            let Some(due) = self.due_micros[slot].take() else { continue };
            answered += 1;
            if stored {
                let sequence = self.first_sequence + slot as u64;
                tally.history.confirm(MessageId { publisher: self.publisher, sequence });
                tally.confirm_micros.saturating_record(now_micros.saturating_sub(due));
            }
        }
        while self.due_micros.pop_front_if(|slot| slot.is_none()).is_some() {
            self.first_sequence += 1;
        }
        self.open -= answered as usize;
        let progress = &mut tally.progress;
        *(if stored { &mut progress.confirmed } else { &mut progress.nacked }) += answered;
        tally.last_confirm_micros = now_micros;
        Ok(answered)
    }
}
