//! The functions that remove databases and folders.

use pgrx::datum::Interval;
use pgrx::iter::SetOfIterator;

use super::arguments::{self, name, required};
use crate::commands::{drop, expiry};
use crate::folders::orphans;
use crate::lineage;
use crate::pg::base::error::{Error, or_raise};
use crate::pg::base::text::Text;
use crate::pg::catalog::roles;
use crate::pg::function::export;
use crate::session::caller;

export!(drop_clone, set_clone_expiry, drop_expired_clones, remove_clone_orphans, repair_clone_lineage);

fn drop_clone(target: Option<Text>, force: Option<bool>, if_exists: Option<bool>) -> bool {
    or_raise(|| {
        caller::run(c"drop_clone()", |_| {
            drop::drop_clone(&name("target", target)?, required("force", force)?, required("if_exists", if_exists)?)
        })
    })
}

fn set_clone_expiry(target: Option<Text>, expires_in: Option<Interval>) {
    or_raise(|| {
        caller::run(c"set_clone_expiry()", |_| expiry::set(&name("target", target)?, arguments::expiry(expires_in)?))
    });
}

fn drop_expired_clones() -> SetOfIterator<'static, Text> {
    let names = or_raise(|| caller::run(c"drop_expired_clones()", |_| Ok(expiry::drop_expired())));
    SetOfIterator::new(names.into_iter().map(|name| name.text().clone()))
}

fn remove_clone_orphans() -> SetOfIterator<'static, Text> {
    let paths = or_raise(|| caller::run(c"remove_clone_orphans()", |_| orphans::remove()));
    SetOfIterator::new(paths.into_iter().map(|path| Text::new(path.as_os_str().as_encoded_bytes())))
}

fn repair_clone_lineage() {
    or_raise(|| {
        caller::run(c"repair_clone_lineage()", |_| {
            if !roles::is_superuser() {
                return Err(Error::permission_denied("must be superuser to repair the lineage of every database")
                    .hint("Ask a superuser."));
            }
            lineage::repair_all();
            lineage::schedules::seal_all();
            Ok(())
        })
    });
}
