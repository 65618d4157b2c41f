//! How the container's memory limit is shared out, so that the parts together fit it.

use topicmesh_resources::memory::{FIXED_BYTES, largest_message};

/// A container without a limit is told its node's memory, which is not all ours.
const MAX_SHARE_BYTES: u64 = 512 << 20;
/// The largest message may be in memory this often beyond the shares: half received, on its way to
/// the disk, cached, and on its way to a consumer.
const MESSAGE_COPIES: u64 = 4;
/// Of the limit, for each connection. One takes about an eighth of this.
const CONNECTION_BYTES: u64 = 32 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Shares {
    /// For the log's caches, and batches on their way to the disk.
    pub log_bytes: u64,
    /// For half-received messages, and as much for unsent deliveries.
    pub client_bytes: u64,
    pub transaction_bytes: u64,
    /// For queues, exchanges, bindings, last values, dead letters and the index of backlogs.
    pub table_bytes: u64,
    pub message_bytes: u64,
    pub connections: u64,
}

impl Shares {
    /// `message_bytes` is the largest message that the address would take.
    pub fn new(limit_bytes: Option<u64>, message_bytes: u64) -> Self {
        let Some(limit_bytes) = limit_bytes else {
            return Self {
                log_bytes: 48 << 20,
                client_bytes: 256 << 20,
                transaction_bytes: 256 << 20,
                table_bytes: 8 << 30,
                message_bytes,
                connections: u64::MAX,
            };
        };
        let share = |parts: u64| (limit_bytes / parts).clamp(2 << 20, MAX_SHARE_BYTES);
        let (log_bytes, client_bytes, transaction_bytes) = (share(8), share(16), share(8));
        let message_bytes = message_bytes.min(largest_message(limit_bytes));
        let buffer_bytes = log_bytes + 2 * client_bytes + transaction_bytes;
        let rest_bytes =
            limit_bytes.saturating_sub(FIXED_BYTES + buffer_bytes + MESSAGE_COPIES * message_bytes);
        Self {
            log_bytes,
            client_bytes,
            transaction_bytes,
            // Below 128 MiB that is more than is left, and counts on the buffers not all being full.
            table_bytes: rest_bytes.clamp(limit_bytes / 8, limit_bytes / 2),
            message_bytes,
            connections: limit_bytes / CONNECTION_BYTES,
        }
    }
}
