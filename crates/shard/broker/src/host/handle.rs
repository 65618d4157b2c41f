//! How other tasks get at the host.

use std::{
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tokio::sync::{mpsc, oneshot};
use topicmesh_admin::OPENING;
use topicmesh_engine::{QueueInfo, VhostId};

use super::Host;
use super::{GuardedShard, Until};
use std::mem;

/// Runs at the start of a turn, and must be quick: every client waits for it.
pub type Errand = Box<dyn FnOnce(&mut Host) + Send>;

/// Errands run in the order that they were sent. Those sent to a host that has ended are dropped,
/// since the process is about to end too.
#[derive(Clone)]
pub struct Handle {
    errands: mpsc::Sender<Errand>,
    is_open: Arc<AtomicBool>,
}

/// The shard cannot do this now, because it is in the state that the text names.
#[derive(Clone, Copy, Debug)]
pub struct Unavailable(pub &'static str);

impl Handle {
    pub const CAPACITY: usize = 1024;

    pub fn new() -> (Self, mpsc::Receiver<Errand>) {
        let (errands, queue) = mpsc::channel(Self::CAPACITY);
        (Self { errands, is_open: Arc::default() }, queue)
    }

    pub(super) fn open(&self) {
        self.is_open.store(true, Relaxed);
    }

    pub async fn tell(&self, errand: impl FnOnce(&mut Host) + Send + 'static) {
        let _ = self.errands.send(Box::new(errand)).await;
    }

    /// For threads outside the runtime.
    pub fn tell_blocking(&self, errand: impl FnOnce(&mut Host) + Send + 'static) {
        let _ = self.errands.blocking_send(Box::new(errand));
    }

    /// For destructors. The errand is dropped if the queue is full.
    pub fn try_tell(&self, errand: impl FnOnce(&mut Host) + Send + 'static) {
        let _ = self.errands.try_send(Box::new(errand));
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Host) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        if !self.is_open.load(Relaxed) {
            return Err(Unavailable(OPENING));
        }
        let (reply, answer) = oneshot::channel();
        self.tell(|host| drop(reply.send(question(host)))).await;
        answer.await.map_err(|_| Unavailable("stopping"))
    }

    /// Asks a question that may need messages from the disk. No turn waits for those: it is asked
    /// again once they have been read.
    pub async fn look<T, F>(&self, mut question: F) -> Result<T, Unavailable>
    where
        T: Send + 'static,
        F: FnMut(&mut GuardedShard) -> T + Send + 'static,
    {
        loop {
            let attempt = move |host: &mut Host| {
                let answer = question(&mut host.shard);
                match mem::take(&mut host.shard.1).last {
                    None => Ok(answer),
                    Some(read) => Err((question, host.callers.wait(Until::Read(read)))),
                }
            };
            let over;
            (question, over) = match self.ask(attempt).await? {
                Ok(answer) => return Ok(answer),
                Err(again) => again,
            };
            let _ = over.await;
        }
    }
}

/// Visits the queues whose names follow `after`, a few in each turn so that clients do not notice.
/// Their `oldest_ms` takes [`with_ages`].
pub async fn scan_queues(
    host: &Handle,
    vhost: VhostId,
    mut after: Option<String>,
    mut visit: impl FnMut(QueueInfo) -> ControlFlow<()>,
) -> Result<(), Unavailable> {
    const PER_TURN: usize = 256;
    loop {
        let queues =
            host.ask(move |host| host.shard.queues(vhost, after.as_deref(), PER_TURN)).await?;
        after = queues.get(PER_TURN - 1).map(|last| last.declaration.name.clone());
        if queues.into_iter().try_for_each(&mut visit).is_break() || after.is_none() {
            return Ok(());
        }
    }
}

/// As [`scan_queues`], for all of them, in every virtual host.
pub async fn scan_all_queues(
    host: &Handle,
    mut visit: impl FnMut(QueueInfo),
) -> Result<(), Unavailable> {
    for vhost in host.ask(|host| host.shard.vhosts().map(|it| it.id).collect::<Vec<_>>()).await? {
        scan_queues(host, vhost, None, |queue| {
            visit(queue);
            ControlFlow::Continue(())
        })
        .await?;
    }
    Ok(())
}

/// Looks the queues up again, with their oldest messages. Each may take a read from the disk.
pub async fn with_ages(
    host: &Handle,
    queues: Vec<QueueInfo>,
) -> Result<Vec<QueueInfo>, Unavailable> {
    const PER_TURN: usize = 16;
    let mut found = Vec::new();
    for some in queues.chunks(PER_TURN) {
        let names: Vec<_> =
            some.iter().map(|queue| (queue.vhost.id, queue.declaration.name.clone())).collect();
        let look = move |shard: &mut GuardedShard| {
            names.iter().filter_map(|(vhost, name)| shard.queue(*vhost, name)).collect::<Vec<_>>()
        };
        found.extend(host.look(look).await?);
    }
    Ok(found)
}
