//! Keeps a schedule from publishing a table or a column that its rules were not written for.

use std::ffi::CStr;

use clone_format::columns::Columns;
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::tables::Set;
use crate::job::worker::export_job;
use crate::job::{self, Job, Link, Rights};
use crate::pg::base::error::{Error, Result};
use crate::pg::base::text::Text;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{columns, visit};
use crate::pg::process::worker;

/// Those that another database has now.
pub fn columns_of(database: &Database) -> Result<Columns> {
    Ok(job::caller::run(database.oid, &ListColumns { is_closed: !database.allows_connections })?.remove(0))
}

#[derive(Serialize, Deserialize)]
struct ListColumns {
    is_closed: bool,
}

export_job!(pg_clone_list_columns => ListColumns);

impl Job for ListColumns {
    type Reply = Columns;
    const RIGHTS: Rights = Rights::Superuser;
    const ACTIVITY: &'static CStr = c"pg_clone: listing columns";

    fn run(self, caller: &Link<Columns>) -> Result<()> {
        if self.is_closed {
            visit::leave_no_statistics();
        }
        caller.reply(&worker::in_transaction(|| columns::names(|_, _| true)));
        Ok(())
    }
}

/// Fails if the database that is being masked has any but the `known` ones, outside the `emptied` tables.
pub fn refuse(known: &Columns, emptied: &Set, allows_partitions: bool) -> Result<()> {
    let is_wanted =
        |table: Oid, is_partition| !(emptied.contains(&table.to_u32()) || is_partition && allows_partitions);
    let new = worker::in_transaction(|| columns::names(is_wanted)).beyond(known);
    if new.is_empty() {
        return Ok(());
    }
    let names = Text::new(new.join(&b", "[..]));
    Err(Error::wrong_state(format!("tables or columns are newer than the schedule's rules: {names}"))
        .detail("The snapshot would have their real values.")
        .hint("Make the rules cover them if need be, and call schedule_snapshots again, which accepts them."))
}
