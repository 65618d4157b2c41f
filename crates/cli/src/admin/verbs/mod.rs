//! One module for each verb: its arguments, its examples and its `run`.

mod addresses;
pub mod backup;
pub mod compact;
pub mod connections;
pub mod console;
pub mod dead_letters;
pub mod groups;
pub mod last_values;
pub mod publish;
pub mod recover;
pub mod restore;
pub mod status;
pub mod subscriptions;
pub mod tail;
