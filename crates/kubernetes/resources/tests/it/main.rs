mod address;
mod generated;
mod manifest;
mod reference;
mod stored;
mod users;
