//! The SQL functions for orphans.

use std::path::Path;

use pgrx::iter::{SetOfIterator, TableIterator};
use pgrx::name;

use super::orphans;
use crate::pg::base::error::{Result, or_raise};
use crate::pg::base::text::Text;
use crate::pg::function::export;
use crate::session::caller;

export!(pg_clone_orphan_folders, remove_clone_orphans);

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

fn remove_clone_orphans() -> SetOfIterator<'static, Text> {
    let paths = or_raise(|| caller::run(c"remove_clone_orphans()", |_| orphans::remove()));
    SetOfIterator::new(paths.into_iter().map(|path| Text::new(path.as_os_str().as_encoded_bytes())))
}

/// `None` if the folder has gone meanwhile.
pub fn measure(folder: &Path) -> Result<Option<(Text, i64)>> {
    Ok(orphans::bytes_in(folder)?.map(|bytes| (Text::new(folder.as_os_str().as_encoded_bytes()), bytes as i64)))
}
