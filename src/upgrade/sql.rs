//! The SQL functions for upgrades.

use checked::checked;
use pgrx::pg_extern;

use super::steps;
use crate::pg::base::error::{Error, or_raise};
use crate::pg::catalog::roles;
use crate::session::caller;
use crate::store::{lineage, schedules};

#[checked]
#[pg_extern(sql = false)]
fn prepare_clone_upgrade() {
    or_raise(|| caller::run(c"prepare_clone_upgrade()", |_| steps::prepare()));
}

#[checked]
#[pg_extern(sql = false)]
fn finish_clone_upgrade() {
    or_raise(|| caller::run(c"finish_clone_upgrade()", |_| steps::finish().map(|()| schedules::seal_all())));
}

#[checked]
#[pg_extern(sql = false)]
fn repair_clone_lineage() {
    or_raise(|| {
        caller::run(c"repair_clone_lineage()", |_| {
            if !roles::is_superuser() {
                return Err(Error::permission_denied("must be superuser to repair the lineage of every database")
                    .hint("Ask a superuser."));
            }
            lineage::repair_all();
            schedules::seal_all();
            Ok(())
        })
    });
}

/// Snapshots keep the declarations of releases 0.1.0 and 0.2.0, and pg_upgrade looks up their symbols. Those returned
/// rows, so the check refuses every call.
#[checked]
#[pg_extern(sql = false)]
fn pg_clone_spare_folders() {}
