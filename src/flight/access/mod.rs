//! Who is calling: users, sessions, and the check that every call passes.

pub mod sessions;
pub mod transport;
pub mod users;
