//! Followers: databases that hold a copy of one on another server, which is called production here.
//!
//! A fresh copy is made by pg_dump and pg_restore in a draft, which then takes the follower's place. With the method `dump`,
//! every refresh is one. With `logical`, a subscription goes on from the dump's snapshot, and a refresh only adds what
//! production's schema has gained, waits for the subscription, and copies what that does not carry. If any of this cannot be
//! done, it makes a fresh copy.
//!
//! Production's schema and data reach this server only through sessions that log in without privileges.

mod archive;
mod catch_up;
mod copy;
mod login;
mod prerequisites;
pub mod refresh;
mod schema;
pub mod sequences;
mod sql;
mod status;
mod subscription;
mod survey;
mod task;
mod unreplicated;
pub mod watcher;

use crate::pg::server::followers::Handlers;

pub const HANDLERS: Handlers = Handlers {
    refuses_writes: login::refuses_writes,
    before_applying: catch_up::before_applying,
    before_applied_commit: sequences::keep_ahead,
    before_drop_database: refresh::before_drop,
};
