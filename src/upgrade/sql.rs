//! The SQL functions for upgrades.

use super::steps;
use crate::pg::base::error::{Error, or_raise};
use crate::pg::catalog::roles;
use crate::pg::function::export;
use crate::session::caller;
use crate::store::{lineage, schedules};

export!(prepare_clone_upgrade, finish_clone_upgrade, repair_clone_lineage);

fn prepare_clone_upgrade() {
    or_raise(|| caller::run(c"prepare_clone_upgrade()", |_| steps::prepare()));
}

fn finish_clone_upgrade() {
    or_raise(|| caller::run(c"finish_clone_upgrade()", |_| steps::finish().map(|()| schedules::seal_all())));
}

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
