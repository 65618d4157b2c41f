//! Tells the host which sockets have news or are back from a worker, so that it never looks at the others.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Wake, Waker},
};

use topicmesh_engine::ClientId;

use super::loans::Returned;

#[derive(Clone, Default)]
pub struct Woken(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// A socket wakes at most twice, for reading and for writing, before it is polled again.
    connections: Vec<ClientId>,
    returned: Vec<Returned>,
    host: Option<Waker>,
}

struct ConnectionWaker(ClientId, Woken);

impl Woken {
    /// What to poll one connection's socket with.
    pub fn waker(&self, connection: ClientId) -> Waker {
        Arc::new(ConnectionWaker(connection, self.clone())).into()
    }

    pub fn drain_into(&self, connections: &mut Vec<ClientId>) {
        connections.append(&mut self.state().connections);
    }

    pub fn give_back(&self, mut returned: Vec<Returned>) {
        self.tell_host(|state| state.returned.append(&mut returned));
    }

    pub fn take_returned(&self) -> Vec<Returned> {
        mem::take(&mut self.state().returned)
    }

    pub fn poll_any(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state();
        if !state.connections.is_empty() || !state.returned.is_empty() {
            return Poll::Ready(());
        }
        state.host = Some(cx.waker().clone());
        Poll::Pending
    }

    fn tell_host(&self, news: impl FnOnce(&mut State)) {
        let mut state = self.state();
        news(&mut state);
        let host = mem::take(&mut state.host);
        drop(state);
        if let Some(host) = host {
            host.wake();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        self.1.tell_host(|state| state.connections.push(self.0));
    }
}
