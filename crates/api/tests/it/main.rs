mod address;
mod manifest;
mod users;
