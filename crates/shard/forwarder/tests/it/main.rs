//! The forwarder against servers that misbehave on cue. Its tests with real brokers are in the
//! `topicmesh` package, which has the binary.

mod discovery;
mod links;
mod scripted;

use topicmesh_testbed::DEADLINE;

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.expect("this should have happened by now")
}
