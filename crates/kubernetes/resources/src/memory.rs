//! What those who start a shard must know about its memory.

/// The program, its stacks, and the check of a password, which takes 19 MiB.
pub const FIXED_BYTES: u64 = 32 << 20;
/// A message is in memory several times on its way, and must leave most of the rest to other uses.
const MESSAGES: u64 = 14;

/// The environment of a broker. Left to itself, glibc comes to keep buffers of up to 32 MiB
/// on its heaps, among small ones that pin them, so that memory creeps up with large messages. It
/// would also give each thread a heap of its own, and every one of those would grow to the peak.
pub const ALLOCATOR_SETTING: (&str, &str) = (
    "GLIBC_TUNABLES",
    "glibc.malloc.mmap_threshold=2097152:glibc.malloc.trim_threshold=8388608:glibc.malloc.arena_max=1",
);

/// The same for a forwarder. It keeps almost nothing, but holds megabytes of packs for a peer that
/// has paused, and their memory must not stay on its heap afterwards.
pub const FORWARDER_ALLOCATOR_SETTING: (&str, &str) = (
    ALLOCATOR_SETTING.0,
    "glibc.malloc.mmap_threshold=262144:glibc.malloc.trim_threshold=2097152:glibc.malloc.arena_max=1",
);

/// The least limit for a broker that takes messages of this size.
pub fn limit_for(message_bytes: u64) -> u64 {
    FIXED_BYTES + MESSAGES * message_bytes
}

pub fn largest_message(limit_bytes: u64) -> u64 {
    limit_bytes.saturating_sub(FIXED_BYTES) / MESSAGES
}
