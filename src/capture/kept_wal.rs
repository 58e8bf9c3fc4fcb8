//! Keeps the WAL that a call is going to read, in a temporary replication slot.

use crate::folders::pending::{self, Work};
use crate::pg::catalog::roles;
use crate::pg::wal::{self, Lsn, slots};

/// Others need slots too, as a base backup does.
const LEFT_FREE: usize = 2;

/// Until the transaction ends. Without a slot to spare, a checkpoint can still remove the WAL.
pub fn keep_from(position: Lsn) {
    // PostgreSQL ends the process whose slot passes its limit.
    if slots::limit().is_some_and(|limit| wal::end().saturating_sub(position) > limit / 2) {
        return;
    }
    if slots::position(&slots::own_name()).is_none() {
        if slots::free() <= LEFT_FREE {
            return;
        }
        pending::add(Work::Slot);
        roles::while_being(roles::BOOTSTRAP, || slots::create(&slots::own_name(), true));
    }
    slots::set_own_back(position);
}

/// For a caller that has read what it needs.
pub fn release() {
    slots::remove(&slots::own_name());
    pending::remove(Work::Slot);
}
