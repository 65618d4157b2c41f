//! Tells the host which sockets have news, so that it never looks at the others.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Wake, Waker},
};

use topicmesh_engine::ClientId;

#[derive(Clone, Default)]
pub struct Woken(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// A socket wakes at most twice, for reading and for writing, before it is polled again.
    connections: Vec<ClientId>,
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

    pub fn poll_any(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state();
        if !state.connections.is_empty() {
            return Poll::Ready(());
        }
        state.host = Some(cx.waker().clone());
        Poll::Pending
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        let mut state = self.1.state();
        state.connections.push(self.0);
        let host = mem::take(&mut state.host);
        drop(state);
        if let Some(host) = host {
            host.wake();
        }
    }
}
