//! Message properties and field tables, in the encoding of AMQP 0-9-1.
//!
//! This is the common form of a message's metadata. Bindings match on it, the admin routes show it,
//! and every other protocol converts to and from it. So it is apart from the frames and methods of
//! `amqp091`.
//!
//! [`PropertyList`] and [`RawTable`] read in place and allocate nothing. [`Properties`] is the same
//! as owned values.

mod dialect;
mod list;
mod owned;
mod primitives;
mod table;

pub use dialect::Amqp091Dialect;
pub use list::{Property, PropertyList};
pub use owned::{Field, Properties, engine_table, engine_value, lossy};
pub use primitives::{Malformed, Put, Reader};
pub use table::{MAX_DEPTH, RawField, RawTable};
