//! The login links that this process has given out, and that nobody has used yet.

use std::{
    collections::VecDeque,
    sync::{Mutex, PoisonError},
};

/// Past this the oldest is forgotten. Each is good for only a minute.
const MAX_OPEN: usize = 1024;

#[derive(Default)]
pub struct Tickets(Mutex<VecDeque<u64>>);

impl Tickets {
    pub fn issue(&self, id: u64) {
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        open.truncate(MAX_OPEN - 1);
        open.push_front(id);
    }

    /// True only the first time.
    pub fn redeem(&self, id: u64) -> bool {
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        open.iter().position(|&it| it == id).and_then(|index| open.remove(index)).is_some()
    }
}
