//! The SQL functions for spare folders.

use checked::checked;
use pgrx::iter::TableIterator;
use pgrx::pg_sys::Oid;
use pgrx::{name, pg_extern};

use super::spare::Spare;
use super::{keep_ready, state};
use crate::folders::state::measure;
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::text::Text;
use crate::session::arguments::{name, required};
use crate::session::caller;

#[checked]
#[pg_extern(sql = false)]
fn keep_ready(source: Option<Text>, clones: Option<i32>) {
    or_raise(|| {
        let (source, clones) = (name("source", source)?, required("clones", clones)?);
        let clones = usize::try_from(clones)
            .map_err(|_| Error::invalid_argument("clones must not be negative").hint("Pass 0 to keep none ready."))?;
        caller::run(c"keep_ready()", |_| keep_ready::keep_ready(&source, clones))
    });
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_spare_states() -> TableIterator<
    'static,
    (name!(path, Text), name!(source_oid, Oid), name!(method, Text), name!(logical_bytes, i64), name!(ready, bool)),
> {
    TableIterator::new(spare_rows())
}

fn spare_rows() -> Vec<(Text, Oid, Text, i64, bool)> {
    let row = |spare: Spare| {
        let (source, method) = (spare.origin.source.oid(), if spare.origin.is_copy { "copy" } else { "reflink" });
        let is_ready = keep_ready::is_ready(&spare);
        Ok(measure(&spare.path())?.map(|(path, bytes)| (path, source, Text::new(method), bytes, is_ready)))
    };
    let spares = state::spares().into_iter().filter(Spare::is_kept);
    or_raise(|| spares.map(row).filter_map(Result::transpose).collect())
}
