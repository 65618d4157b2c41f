mod address;
mod generated;
mod manifest;
mod reference;
mod users;
