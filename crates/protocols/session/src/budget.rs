//! Memory that clients can make a shard hold, bounded over all connections together.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

/// The bound on each of half-received messages, open transactions and unsent deliveries. Frames
/// that wait for their channel get a quarter as much.
#[derive(Clone, Debug)]
pub struct Budget {
    pub(crate) partial: Pool,
    pub(crate) transactions: Pool,
    pub(crate) deliveries: Pool,
    pub(crate) held: Pool,
}

impl Budget {
    pub fn new(bytes: usize, transaction_bytes: usize) -> Self {
        Self {
            partial: Pool::new(bytes),
            transactions: Pool::new(transaction_bytes),
            deliveries: Pool::new(bytes),
            held: Pool::new(bytes / 4),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limit: usize,
    used: AtomicUsize,
    /// A bit for each class of size that some account overdraws in.
    overdrafts: AtomicU64,
}

impl Pool {
    fn new(limit: usize) -> Self {
        Self(Arc::new(Shared { limit, used: 0.into(), overdrafts: 0.into() }))
    }

    pub(crate) fn open_account(&self) -> Account {
        Account { pool: self.0.clone(), bytes: 0, overdraft: 0 }
    }
}

/// One connection's part of a pool, which is given back when it is dropped.
#[derive(Debug)]
pub struct Account {
    pool: Arc<Shared>,
    bytes: usize,
    /// Its bit of the pool's `overdrafts`, or 0.
    overdraft: u64,
}

impl Account {
    /// What a connection may hold even if the pool is full, so that heavy users cannot stop light ones.
    const ASSURED_BYTES: usize = 64 << 10;

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn limit(&self) -> usize {
        self.pool.limit
    }

    pub fn has_room(&self) -> bool {
        self.bytes < Self::ASSURED_BYTES || !self.is_pool_full()
    }

    /// For the deliveries' account: how much output may be unsent before deliveries pause. Once slow
    /// consumers have filled the pool, each connection goes on in small steps.
    #[inline]
    pub(crate) fn buffer_bytes(&self) -> usize {
        if self.is_pool_full() { 8 << 10 } else { 512 << 10 }
    }

    #[inline]
    pub(crate) fn is_pool_full(&self) -> bool {
        self.pool.used.load(Relaxed) >= self.pool.limit
    }

    /// A pool that is full of half-received messages would never empty, so some connections may go
    /// past the limit to finish what they have begun: one for each class of size, so that large
    /// messages hold up no smaller ones. The classes grow fourfold, which bounds their sum.
    pub(crate) fn has_room_or_overdraws(&mut self, rest_bytes: usize) -> bool {
        if self.has_room() {
            return true;
        }
        let class = 1 << (self.bytes + rest_bytes).ilog2().div_ceil(2);
        if self.overdraft < class {
            self.end_overdraft();
            self.overdraft = class & !self.pool.overdrafts.fetch_or(class, Relaxed);
        }
        self.overdraft != 0
    }

    fn end_overdraft(&mut self) {
        self.pool.overdrafts.fetch_and(!mem::take(&mut self.overdraft), Relaxed);
    }

    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.pool.used.fetch_add(bytes, Relaxed);
    }

    pub fn set(&mut self, bytes: usize) {
        match bytes.checked_sub(self.bytes) {
            Some(more) => self.add(more),
            None => self.remove(self.bytes - bytes),
        }
    }

    pub fn remove(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.pool.used.fetch_sub(bytes, Relaxed);
        if self.overdraft != 0 && self.has_room() {
            self.end_overdraft();
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.remove(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_account_of_each_size_overdraws_a_full_pool() {
        let pool = Pool::new(1 << 20);
        let [mut first, mut second, mut smaller, modest] = [(); 4].map(|()| pool.open_account());
        first.add(1 << 20);
        second.add(1 << 20);
        smaller.add(1 << 17);
        assert!(modest.has_room());
        assert!(first.has_room_or_overdraws(15 << 20));
        assert!(!second.has_room_or_overdraws(15 << 20));
        assert!(smaller.has_room_or_overdraws(2 << 20));
        assert!(!smaller.has_room_or_overdraws(15 << 20));
        drop(first);
        assert!(!second.has_room());
        assert!(second.has_room_or_overdraws(15 << 20));
    }
}
