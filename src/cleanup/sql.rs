//! The SQL functions for orphans.

use checked::checked;
use pgrx::iter::{SetOfIterator, TableIterator};
use pgrx::{name, pg_extern};

use super::orphans;
use crate::folders::state::measure;
use crate::pg::base::error::or_raise;
use crate::pg::base::text::Text;
use crate::session::caller;

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_orphan_folders() -> TableIterator<'static, (name!(path, Text), name!(logical_bytes, i64))> {
    let rows = || {
        orphans::find()?
            .iter()
            .flat_map(|orphan| &orphan.folders)
            .filter_map(|folder| measure(folder).transpose())
            .collect()
    };
    TableIterator::new(or_raise::<Vec<_>>(rows))
}

#[checked]
#[pg_extern(sql = false)]
fn remove_clone_orphans() -> SetOfIterator<'static, Text> {
    let paths = or_raise(|| caller::run(c"remove_clone_orphans()", |_| orphans::remove()));
    SetOfIterator::new(paths.into_iter().map(|path| Text::new(path.as_os_str().as_encoded_bytes())))
}
