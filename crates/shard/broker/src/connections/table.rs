//! Connections by id, without hashing: an id is a serial number above the index of a slot.

use topicmesh_engine::ClientId;

use super::Connection;

const SLOT_BITS: u32 = 24;
const NO_SLOT: u64 = (1 << SLOT_BITS) - 1;

/// Numbers start at random among these, so that one from before a restart names nobody after it.
const FIRST_SERIALS: std::ops::Range<u64> = 100_000_000_000..900_000_000_000;

pub struct Table {
    slots: Vec<Option<Box<Connection>>>,
    free: Vec<usize>,
    serial: u64,
}

/// What people are shown of an id. It counts up, and never repeats.
pub fn serial(id: ClientId) -> u64 {
    id.0 >> SLOT_BITS
}

fn slot(id: ClientId) -> usize {
    (id.0 & NO_SLOT) as usize
}

impl Default for Table {
    fn default() -> Self {
        let offset =
            u64::from_le_bytes(crate::random()) % (FIRST_SERIALS.end - FIRST_SERIALS.start);
        Self { slots: Vec::new(), free: Vec::new(), serial: FIRST_SERIALS.start + offset }
    }
}

impl Table {
    pub fn insert(&mut self, make: impl FnOnce(ClientId) -> Connection) -> &mut Connection {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let connection = make(self.next_id(slot as u64));
        self.slots[slot].insert(Box::new(connection))
    }

    /// For a client of the shard that has no socket.
    pub fn socketless_id(&mut self) -> ClientId {
        self.next_id(NO_SLOT)
    }

    pub fn get(&mut self, id: ClientId) -> Option<&mut Connection> {
        self.slots.get_mut(slot(id))?.as_deref_mut().filter(|connection| connection.id == id)
    }

    pub fn remove(&mut self, id: ClientId) -> Option<Box<Connection>> {
        let connection = self.slots.get_mut(slot(id))?.take_if(|connection| connection.id == id)?;
        self.free.push(slot(id));
        Some(connection)
    }

    pub fn iter(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.slots.iter_mut().filter_map(Option::as_deref_mut)
    }

    fn next_id(&mut self, slot: u64) -> ClientId {
        self.serial += 1;
        ClientId(self.serial << SLOT_BITS | slot)
    }
}
