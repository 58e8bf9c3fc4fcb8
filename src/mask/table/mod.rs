//! Reads a table's values as text, and writes a table anew with masked ones.
//!
//! Rows come straight from the pages, so no policy hides one, and no hint bit unshares a table that is kept.
#![allow(unsafe_code)]

mod expression;
pub mod read;
pub mod rewrite;
pub mod values;

use std::ops::Range;

use pgrx::pg_sys::{self, Oid};

use crate::diff::table::Open;
use crate::pg::base::text::Text;

/// `None` if the table has gone.
pub fn open(table: u32) -> Option<Open> {
    // SAFETY: any OID is allowed. The lock stays until the transaction ends.
    unsafe {
        let relation = pg_sys::try_relation_open(table.into(), pg_sys::AccessShareLock as i32);
        (!relation.is_null()).then(|| pg_sys::relation_close(relation, pg_sys::NoLock as i32))?;
    }
    Some(Open::new(table.into()))
}

pub fn block_count(table: &Open) -> u32 {
    // SAFETY: the table is open.
    unsafe { pg_sys::RelationGetNumberOfBlocksInFork(table.raw(), pg_sys::ForkNumber::MAIN_FORKNUM) }
}

/// At most so many blocks, evenly spread.
pub fn sample(table: &Open, most: u32) -> Vec<Range<u32>> {
    let count = block_count(table);
    if count <= most {
        return Vec::from([Range { start: 0, end: count }]);
    }
    let block = |step| (u64::from(step) * u64::from(count - 1) / u64::from(most - 1)) as u32;
    (0..most).map(|step| block(step)..block(step) + 1).collect()
}

/// Runs a statement in the open transaction. As in a foreign key's check, row security is not forced on a table's owner.
pub fn execute(statement: &Text) {
    let (mut role, mut context) = (Oid::INVALID, 0);
    // SAFETY: the statement is a C string. After an error, the abort puts the context back.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&raw mut role, &raw mut context);
        pg_sys::SetUserIdAndSecContext(role, context | pg_sys::SECURITY_NOFORCE_RLS as i32);
        pg_sys::SPI_connect();
        assert!(pg_sys::SPI_execute(statement.as_ptr(), false, 0) >= 0, "a failed statement raises its own error");
        pg_sys::SPI_finish();
        pg_sys::SetUserIdAndSecContext(role, context);
    }
}

/// Runs `work` in a transaction that is rolled back.
pub fn rolled_back(work: impl FnOnce()) {
    // SAFETY: the worker is connected, and in no transaction.
    unsafe {
        pg_sys::StartTransactionCommand();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        work();
        pg_sys::PopActiveSnapshot();
        pg_sys::AbortCurrentTransaction();
    }
}

/// In bytes.
pub fn maintenance_memory() -> usize {
    // SAFETY: reads a setting.
    unsafe { pg_sys::maintenance_work_mem as usize * 1024 }
}
