//! A link's life. Attaching and detaching are each a list of requests to the engine, and the client
//! gets its answer once the last of them is done.

mod answers;
mod inbound;
mod outbound;
mod provide;
mod refusal;
mod responder;
mod source;
mod subscription;
mod target;
mod terminus;

use std::{collections::VecDeque, mem};

use topicmesh_engine::{ConsumerId, Refusal, Reply, Request};
use topicmesh_session::{Action, Authorized, Confirms};

use self::{
    answers::Answers,
    inbound::{Inbound, Taken},
    outbound::Outbound,
    refusal::IfRefused,
    responder::Responder,
};
use crate::{
    context::{Asker, Context, Place, Step},
    error::{Condition, Error},
    window::Window,
    wire::{Attach, Flow, PutFrame, Transfer, code},
};

pub(crate) struct Link {
    place: Place,
    role: Role,
    state: State,
    /// What is still to be asked of the engine.
    steps: VecDeque<Authorized<Request>>,
    is_asking: bool,
    if_refused: IfRefused,
    has_declared_queue: bool,
    cleanup: Cleanup,
}

#[derive(Default)]
enum Role {
    Inbound(Inbound),
    Outbound(Outbound),
    Responder(Responder),
    /// It has given back all that it held.
    #[default]
    Spent,
}

enum State {
    Attaching(Answers),
    Attached,
    /// We have sent `detach`, and the client has not.
    Failed,
    /// The client has sent `detach`, and we have not.
    Detaching {
        closed: bool,
    },
    /// It goes with its session, and has no detach of its own.
    Ending,
    Detached,
}

/// What becomes of a link's queue.
#[derive(Default)]
enum Cleanup {
    #[default]
    Keep,
    /// It goes with the link.
    Temporary(String),
    /// It goes if the link is closed, unless others use it, or it was applied and the user is not
    /// its administrator. Either is an error only if `strict`.
    Durable { queue: String, strict: bool },
}

/// What an `attach` asks for.
#[derive(Default)]
struct Plan {
    role: Role,
    /// Our end of the link as we grant it, encoded.
    terminus: Vec<u8>,
    steps: Vec<Authorized<Request>>,
    cleanup: Cleanup,
}

impl Link {
    pub(crate) fn attach(
        place: Place,
        attach: &Attach<'_>,
        window: &mut Window,
        cx: &mut Context<'_>,
    ) -> Result<Self, Error> {
        let plan = if attach.receives { source::plan } else { target::plan };
        let (plan, error) = match plan(place, attach, cx) {
            Ok(plan) => (plan, None),
            Err(error) => (Plan::default(), Some(error.unless_fatal()?)),
        };
        let Plan { role, terminus, steps, cleanup } = plan;
        let mut link = Self {
            place,
            role,
            state: State::Attaching(Answers::new(attach, &terminus, cx)),
            steps: steps.into(),
            is_asking: false,
            if_refused: IfRefused::Report,
            has_declared_queue: false,
            cleanup,
        };
        match error {
            None => link.advance(window, cx),
            Some(error) => link.fail(&error, window, cx),
        }
        Ok(link)
    }

    /// Whether the engine owes it an answer.
    pub(crate) fn is_busy(&self, cx: &Context<'_>) -> bool {
        self.is_asking || self.is_coordinator() && cx.shared.transactions.is_committing(self.place)
    }

    pub(crate) fn is_outbound(&self) -> bool {
        matches!(self.role, Role::Outbound(_))
    }

    pub(crate) fn is_coordinator(&self) -> bool {
        matches!(&self.role, Role::Inbound(inbound) if inbound.is_coordinator())
    }

    pub(crate) fn is_management(&self) -> bool {
        matches!(&self.role, Role::Inbound(inbound) if inbound.is_management())
    }

    pub(crate) fn ends_message(&self, transfer: &Transfer<'_>) -> Option<usize> {
        let Role::Inbound(inbound) = &self.role else { return None };
        inbound.ends_message(transfer)
    }

    pub(crate) fn is_detached(&self) -> bool {
        matches!(self.state, State::Detached)
    }

    pub(crate) fn handle_reply(
        &mut self,
        result: Result<Reply, Refusal>,
        window: &mut Window,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        self.is_asking = false;
        let if_refused = mem::take(&mut self.if_refused);
        if let (Role::Inbound(inbound), State::Attached) = (&mut self.role, &self.state) {
            return inbound.handle_reply(result, cx);
        }
        let error = match (result, &mut self.role) {
            (Ok(Reply::Consumer(consumer)), Role::Outbound(outbound)) => {
                outbound.start(consumer, cx);
                None
            }
            (Ok(Reply::Consumer(consumer)), _) => {
                cx.shard.release(consumer);
                None
            }
            (Ok(_), _) => None,
            (Err(refusal), _) => Some(if_refused.handle(refusal, cx).unless_fatal()?),
        };
        match (&self.state, error) {
            (State::Attaching(_) | State::Attached, Some(error)) => {
                self.fail(&error, window, cx);
            }
            (State::Detaching { .. }, Some(error))
                if matches!(self.cleanup, Cleanup::Durable { strict: true, .. }) =>
            {
                self.send_detach(true, Some(&error), cx);
                self.state = State::Detached;
            }
            (State::Attached, None) => {
                if let Role::Outbound(outbound) = &mut self.role {
                    outbound.drained();
                }
                self.apply_credit(cx);
            }
            _ => self.advance(window, cx),
        }
        Ok(())
    }

    /// Takes the next step, or gives the client its answer.
    fn advance(&mut self, window: &mut Window, cx: &mut Context<'_>) {
        if self.is_asking {
            return;
        } else if let Some(request) = self.steps.pop_front() {
            return self.ask(request, cx);
        }
        match &self.state {
            State::Attaching(answers) => {
                answers.send(true, self.place.channel, cx);
                self.state = State::Attached;
                if let Role::Inbound(inbound) = &mut self.role {
                    inbound.top_up(window, cx);
                }
                // The user's rights may have changed while the requests were under way.
                self.check_rights(window, cx);
                self.apply_credit(cx);
            }
            &State::Detaching { closed } => {
                self.send_detach(closed, None, cx);
                self.state = State::Detached;
            }
            State::Attached | State::Failed | State::Ending | State::Detached => {}
        }
    }

    fn ask(&mut self, request: Authorized<Request>, cx: &mut Context<'_>) {
        self.is_asking = true;
        self.has_declared_queue |= matches!(*request, Request::DeclareQueue(_));
        self.if_refused = IfRefused::of(&request, self.has_declared_queue);
        cx.request(Asker::Link(self.place).tag(), request);
    }

    pub(crate) fn detach(&mut self, closed: bool, window: &mut Window, cx: &mut Context<'_>) {
        // A user who has just lost the right to a subscription must hear that closing did not end it.
        self.check_rights(window, cx);
        if matches!(self.state, State::Failed) {
            self.state = State::Detached;
            return;
        }
        self.state = State::Detaching { closed };
        self.give_back(closed, window, cx);
        self.advance(window, cx);
    }

    /// Cleans up for the end of its session, and [is busy](Self::is_busy) until that is done.
    pub(crate) fn end(&mut self, window: &mut Window, cx: &mut Context<'_>) {
        self.state = State::Ending;
        self.give_back(false, window, cx);
        self.advance(window, cx);
    }

    /// Detaches of our own accord. A durable subscription stays.
    pub(crate) fn fail(&mut self, error: &Error, window: &mut Window, cx: &mut Context<'_>) {
        match &self.state {
            State::Attaching(answers) => answers.send(false, self.place.channel, cx),
            State::Attached => {}
            State::Failed | State::Detaching { .. } | State::Ending | State::Detached => return,
        }
        self.state = State::Failed;
        self.abandon(window, cx);
        self.send_detach(true, Some(error), cx);
    }

    /// Cleans up with nobody waiting for it.
    pub(crate) fn abandon(&mut self, window: &mut Window, cx: &mut Context<'_>) {
        self.give_back(false, window, cx);
        self.steps.drain(..).for_each(|request| cx.request(Asker::Nobody.tag(), request));
    }

    /// Gives back what the link holds, and leaves in `steps` the requests that finish the job.
    fn give_back(&mut self, closed: bool, window: &mut Window, cx: &mut Context<'_>) {
        self.steps.clear();
        match mem::replace(&mut self.role, Role::Spent) {
            Role::Inbound(inbound) => inbound.stop(cx),
            Role::Outbound(outbound) => {
                let asker = if matches!(self.state, State::Detaching { .. } | State::Ending) {
                    Asker::Link(self.place)
                } else {
                    Asker::Nobody
                };
                let is_cancelling = outbound.stop(asker, window, cx);
                self.is_asking |= is_cancelling && matches!(asker, Asker::Link(_));
            }
            Role::Responder(_) => window.forget(self.place.handle),
            Role::Spent => return,
        }
        let (name, if_unused) = match &self.cleanup {
            Cleanup::Temporary(queue) => (queue.clone(), false),
            Cleanup::Durable { queue, .. } if closed => (queue.clone(), true),
            Cleanup::Durable { .. } | Cleanup::Keep => return,
        };
        // A user who has lost the right to the queue leaves it as it is.
        let user = &cx.client.user;
        self.steps.extend(user.authorize(user.deletion(name, if_unused, false)));
    }

    fn send_detach(&self, closed: bool, error: Option<&Error>, cx: &mut Context<'_>) {
        cx.out.send(self.place.channel, code::DETACH, &[&self.place.handle, &closed, &error]);
    }

    pub(crate) fn check_rights(&mut self, window: &mut Window, cx: &mut Context<'_>) {
        if let (Role::Outbound(outbound), State::Attached) = (&self.role, &self.state)
            && let Err(error) = cx.client.user.require(Action::UseQueue { queue: &outbound.queue })
        {
            self.fail(&error.into(), window, cx);
        }
    }

    pub(crate) fn flow(&mut self, flow: &Flow, window: &mut Window, cx: &mut Context<'_>) {
        let echo = flow.echo && matches!(self.state, State::Attached);
        match &mut self.role {
            Role::Outbound(_) if flow.is_transactional => {
                let reason = "transactional acquisition is not supported; give the transaction in each disposition";
                self.fail(&Condition::NotImplemented.because(reason), window, cx);
            }
            Role::Outbound(outbound) => {
                outbound.flow(flow);
                if echo {
                    outbound.send_flow(window, cx);
                }
                self.apply_credit(cx);
            }
            Role::Responder(responder) => responder.flow(flow, window, cx),
            Role::Inbound(inbound) if echo => inbound.top_up(window, cx),
            Role::Inbound(_) | Role::Spent => {}
        }
    }

    fn apply_credit(&mut self, cx: &mut Context<'_>) {
        if let (Role::Outbound(outbound), State::Attached) = (&mut self.role, &self.state)
            && !self.is_asking
            && let Some(drain) = outbound.apply_credit(cx)
        {
            self.ask(drain, cx);
        }
    }

    pub(crate) fn consumer(&self) -> Option<ConsumerId> {
        match &self.role {
            Role::Outbound(outbound) => outbound.consumer,
            Role::Inbound(_) | Role::Responder(_) | Role::Spent => None,
        }
    }

    /// Sends the management responses that wait, if that is what it is for.
    pub(crate) fn respond(&mut self, window: &mut Window, cx: &mut Context<'_>) {
        if let Role::Responder(responder) = &mut self.role {
            responder.respond(window, cx);
        }
    }

    /// Sends one run, and gives whether there was one and room for it.
    pub(crate) fn deliver(&mut self, window: &mut Window, cx: &mut Context<'_>) -> bool {
        let Role::Outbound(outbound) = &mut self.role else { return false };
        let result = outbound.deliver(window, cx);
        match &result {
            Err(error) => self.fail(error, window, cx),
            Ok(_) if outbound.wants_drain() => self.apply_credit(cx),
            Ok(_) => {}
        }
        // The messages before the one that failed have been sent.
        result.unwrap_or(true)
    }

    #[inline]
    pub(crate) fn transfer(
        &mut self,
        transfer: &Transfer<'_>,
        window: &mut Window,
        confirms: &mut Confirms,
        cx: &mut Context<'_>,
    ) -> Result<Step, Error> {
        let result = match &mut self.role {
            // Some clients send before they have our answer.
            Role::Inbound(_) if self.is_asking => return Ok(Step::Stalled),
            Role::Inbound(inbound) if inbound.must_wait(transfer, cx) => return Ok(Step::Stalled),
            Role::Inbound(inbound) => inbound.transfer(transfer, confirms, cx),
            Role::Outbound(_) | Role::Responder(_) => {
                Err(Condition::IllegalState.because("a receiver cannot send"))
            }
            Role::Spent => Ok(inbound::discard(transfer, cx)),
        };
        if let Ok(Taken::NotBefore(declare)) = result {
            self.ask(*declare, cx);
            return Ok(Step::Stalled);
        }
        window.count_incoming(cx.out);
        match result {
            Err(error) => self.fail(&error.unless_fatal()?, window, cx),
            Ok(Taken::Asking(request)) => self.ask(*request, cx),
            Ok(_) => {}
        }
        if let Role::Inbound(inbound) = &mut self.role
            && inbound.is_low()
        {
            inbound.top_up(window, cx);
        }
        Ok(Step::Done)
    }
}
