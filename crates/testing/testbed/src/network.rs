//! A network between an address's processes, whose links can be cut.
//!
//! Each node has a run directory of its own, in which the other nodes' ports are our proxies'.

use std::{
    collections::BTreeSet,
    io,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    pin::pin,
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::watch,
};
use topicmesh_net::run_dir::{self, ShardAddresses};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// A broker with its forwarder.
    Shard(usize),
    Registry,
}

/// Who dials whom.
type Link = (Node, Node);
/// Reads where a node listens, from its run directory.
type Port = fn(&Path, u32) -> Option<String>;

pub struct Network {
    root: PathBuf,
    cuts: watch::Sender<BTreeSet<Link>>,
    runtime: Runtime,
}

impl Network {
    pub(crate) fn new(root: PathBuf, shards: usize) -> anyhow::Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let network = Self { root, cuts: watch::Sender::default(), runtime };
        for from in (0..shards).map(Node::Shard) {
            let dir = network.run_dir(from);
            let registry =
                network.proxy((from, Node::Registry), |dir, _| run_dir::registry(dir))?;
            run_dir::publish_registry(&dir, &registry)?;
            for to in (0..shards).filter(|&to| Node::Shard(to) != from) {
                let link = (from, Node::Shard(to));
                let addresses = ShardAddresses {
                    amqp: None,
                    relay: network.proxy(link, |dir, i| Some(run_dir::shard(dir, i)?.relay))?,
                    grpc: network.proxy(link, |dir, i| Some(run_dir::shard(dir, i)?.grpc))?,
                    http: String::new(),
                };
                run_dir::publish_shard(&dir, to as u32, &addresses)?;
            }
        }
        Ok(network)
    }

    /// Nothing passes between the two sides, and no socket is closed: they only fall silent.
    pub fn cut(&self, one_side: &[Node], other_side: &[Node]) {
        let pairs = one_side.iter().flat_map(|&a| other_side.iter().map(move |&b| (a, b)));
        self.cuts.send_modify(|cuts| cuts.extend(pairs.flat_map(|(a, b)| [(a, b), (b, a)])));
    }

    /// What was held up arrives now, however stale.
    pub fn heal(&self) {
        self.cuts.send_modify(BTreeSet::clear);
    }

    pub(crate) fn run_dir(&self, node: Node) -> PathBuf {
        self.root.join(match node {
            Node::Shard(shard) => format!("shard-{shard}"),
            Node::Registry => "registry".to_owned(),
        })
    }

    /// Gives the proxy's `host:port`.
    fn proxy(&self, link: Link, port: Port) -> io::Result<String> {
        let listener = self.runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let (address, dir) = (listener.local_addr()?, self.run_dir(link.1));
        let (cuts, ordinal) =
            (self.cuts.subscribe(), if let Node::Shard(i) = link.1 { i } else { 0 });
        self.runtime.spawn(async move {
            loop {
                let (caller, _) = topicmesh_net::accept(&listener).await;
                // The node has new ports each time that it starts.
                let target = port(&dir, ordinal as u32);
                tokio::spawn(while_whole(link, cuts.clone(), pass_on(caller, target)));
            }
        });
        Ok(address.to_string())
    }
}

async fn pass_on(mut caller: TcpStream, target: Option<String>) -> io::Result<()> {
    let mut called = TcpStream::connect(target.ok_or(io::ErrorKind::NotConnected)?).await?;
    called.set_nodelay(true)?;
    copy_bidirectional(&mut caller, &mut called).await.map(drop)
}

/// Lets `work` get on only while the link is not cut.
async fn while_whole(link: Link, mut cuts: watch::Receiver<BTreeSet<Link>>, work: impl Future) {
    let mut work = pin!(work);
    while cuts.wait_for(|cuts| !cuts.contains(&link)).await.is_ok() {
        tokio::select! {
            biased;
            _ = cuts.wait_for(|cuts| cuts.contains(&link)) => {}
            _ = &mut work => return,
        }
    }
}
