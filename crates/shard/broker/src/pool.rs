//! The worker threads, which take what they can off the engine's.

use std::{io, num::NonZeroUsize, thread};

use tokio::{
    net::TcpStream,
    runtime::{Builder, Runtime},
    task::coop,
};
use tokio_util::task::AbortOnDropHandle;
use topicmesh_net::{Stream, Tls};

/// The engine's thread could not keep more of them busy.
const MAX_THREADS: usize = 8;

/// With one core it has no threads.
pub struct Pool(Option<Runtime>);

impl Pool {
    /// The default is the container's CPU limit, or else the machine's cores.
    pub fn start(cores: Option<NonZeroUsize>) -> io::Result<Self> {
        let threads = cores.map_or_else(thread::available_parallelism, Ok)?.get().min(MAX_THREADS);
        let start = || {
            Builder::new_multi_thread()
                .worker_threads(threads)
                .thread_name("worker")
                .enable_time()
                .build()
        };
        (threads > 1).then(start).transpose().map(Self)
    }

    pub fn threads(&self) -> usize {
        self.0.as_ref().map_or(0, |runtime| runtime.metrics().num_workers())
    }

    /// There must be threads.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        // tokio would make sockets look full or empty after 128 operations.
        self.0.as_ref().expect("it has threads").spawn(coop::unconstrained(async { work() }));
    }

    /// A handshake costs as much as delivering thousands of messages.
    pub async fn accept(&self, tls: Tls, socket: TcpStream) -> io::Result<Stream> {
        let handshake = async move { tls.accept(socket).await };
        match &self.0 {
            Some(runtime) => AbortOnDropHandle::new(runtime.spawn(handshake)).await?,
            None => handshake.await,
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Dropping a runtime waits for its threads, which a task must not.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
