//! Ends a standby's session whose database the primary has replaced or dropped, before it runs another statement.
//!
//! Replay ends sessions only at a drop record. A restore with `keep_as` writes none, and a primary can fail between a
//! commit and its drop record. The session would go on reading old data, and after a promotion its writes would be lost.

use std::ffi::CStr;
use std::sync::OnceLock;

use pgrx::pg_sys;

use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::process::backends;
use crate::pg::wal::recovery;

/// The name that the client has asked for. On a primary it stays unset, since no database in use loses its name there.
static ASKED_FOR: OnceLock<Name> = OnceLock::new();

pub(super) fn note_login(database: Name) {
    if recovery::in_progress() {
        ASKED_FOR.get_or_init(|| database);
    }
}

pub(super) fn is_possible() -> bool {
    ASKED_FOR.get().is_some()
}

pub(super) fn end_if_so() {
    let own = DatabaseOid::current();
    // SAFETY: reads the state of the transaction.
    let can_read = own != DatabaseOid(0) && unsafe { pg_sys::IsTransactionState() };
    let Some(name) = ASKED_FOR.get().filter(|name| can_read && !has_name(own, name)) else { return };
    // A database that has only been renamed is as good as before.
    if Database::find(name).is_none() && Database::by_oid(own).is_some_and(|database| database.allows_connections) {
        return;
    }
    Error::new(Code::ERRCODE_DATABASE_DROPPED, format!("database \"{name}\" has been replaced or dropped"))
        .hint("Connect again.")
        .warn();
    backends::terminate(backends::own_pid());
    clock::check_for_interrupts();
}

/// This runs for each statement, so it asks the catalog cache.
fn has_name(database: DatabaseOid, name: &Name) -> bool {
    // SAFETY: we are in a transaction. The result is null, or a C string that is ours to free.
    unsafe {
        pg_sys::AcceptInvalidationMessages();
        let found = pg_sys::get_database_name(database.oid());
        let is_same = !found.is_null() && CStr::from_ptr(found) == CStr::from_ptr(name.as_ptr());
        if !found.is_null() {
            pg_sys::pfree(found.cast());
        }
        is_same
    }
}
