//! Roles, and what the current one may do.

use pgrx::pg_sys::{self, Oid};

use super::{Catalog, Key};
use crate::pg::base::text::{Name, Text};
use crate::pg::base::version;

pub fn current() -> Oid {
    // SAFETY: reads a variable of the backend.
    unsafe { pg_sys::GetUserId() }
}

/// The role that has logged in, whatever `SET ROLE` has done since.
pub fn of_session() -> Oid {
    // SAFETY: reads a variable of the backend.
    unsafe { pg_sys::GetSessionUserId() }
}

pub fn find(name: &Name) -> Option<Oid> {
    // SAFETY: the name is a C string.
    Some(unsafe { pg_sys::get_role_oid(name.as_ptr(), true) }).filter(|&oid| oid != Oid::INVALID)
}

/// `None` if there is no such role.
pub fn name(role: Oid) -> Option<Text> {
    // SAFETY: with `noerr`, a missing role gives a null pointer, and any other a C string.
    unsafe { std::ptr::NonNull::new(pg_sys::GetUserNameFromId(role, true)).map(|name| Text::from_ptr(name.as_ptr())) }
}

/// For messages.
pub fn describe(role: Oid) -> Text {
    name(role).unwrap_or_else(|| Text::new(role.to_u32().to_string()))
}

/// The superuser that initdb has made.
pub const BOOTSTRAP: Oid = Oid::from_u32(pg_sys::BOOTSTRAP_SUPERUSERID);

/// PostgreSQL caches what roles may do until the backend next takes a lock, and a call can wait for long after that.
fn forget_stale_rights() {
    // SAFETY: we are in a transaction, and any look at a catalog could do the same.
    unsafe { pg_sys::AcceptInvalidationMessages() }
}

pub fn is_superuser() -> bool {
    forget_stale_rights();
    // SAFETY: no precondition inside a transaction.
    unsafe { pg_sys::superuser() }
}

pub fn has_superuser(role: Oid) -> bool {
    // SAFETY: any OID is allowed inside a transaction.
    unsafe { pg_sys::superuser_arg(role) }
}

/// The current role outside of any function that runs as its owner.
pub fn outermost() -> Oid {
    // SAFETY: reads a variable of the backend.
    unsafe { pg_sys::GetOuterUserId() }
}

/// Runs `work` as another role, with no check. The work must not run users' code, or end the transaction.
pub fn while_being<T>(role: Oid, work: impl FnOnce() -> T) -> T {
    let (mut before, mut context) = (Oid::INVALID, 0);
    // SAFETY: after an error, the abort puts the role back.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&raw mut before, &raw mut context);
        pg_sys::SetUserIdAndSecContext(role, context | pg_sys::SECURITY_LOCAL_USERID_CHANGE as i32);
        let result = work();
        pg_sys::SetUserIdAndSecContext(before, context);
        result
    }
}

/// For a worker that has connected as a superuser, and runs no users' code.
pub fn become_for_session(role: Oid) {
    // SAFETY: we are in a transaction, which reading the role needs.
    unsafe { pg_sys::SetSessionAuthorization(role, pg_sys::superuser_arg(role)) }
}

/// Whether the current role has the privileges of `role`, and so counts as the owner of its objects.
pub fn acts_as(role: Oid) -> bool {
    forget_stale_rights();
    // SAFETY: any OID is allowed.
    unsafe { pg_sys::has_privs_of_role(current(), role) }
}

/// Whether the current role may give objects to `role`.
pub fn may_become(role: Oid) -> bool {
    forget_stale_rights();
    version::member_can_set_role(current(), role)
}

/// Whether the current role may end a session of `role`, by the rule of `DROP DATABASE … WITH (FORCE)`.
pub fn may_terminate(role: Oid) -> bool {
    // SAFETY: any OID is allowed.
    let is_superusers = unsafe { pg_sys::superuser_arg(role) };
    is_superuser() || !is_superusers && (acts_as(role) || acts_as(pg_sys::ROLE_PG_SIGNAL_BACKEND.into()))
}

pub fn may_create_databases() -> bool {
    let catalog = Catalog::new(1260, 2677);
    is_superuser() || catalog.map(&[Key::Oid(c"oid", current())], |row| row.get::<bool>(c"rolcreatedb")) == [true]
}

/// Keeps the role from being dropped, which would miss the rows that are about to name it. False if it has gone.
pub fn lock(role: Oid) -> bool {
    crate::pg::process::lock::Lock::role(role).acquire();
    name(role).is_some()
}
