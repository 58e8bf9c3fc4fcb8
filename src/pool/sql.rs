//! The SQL functions for spare folders.

use std::time::Duration;

use checked::checked;
use pgrx::iter::TableIterator;
use pgrx::pg_sys::Oid;
use pgrx::{name, pg_extern};

use super::keep_ready;
use crate::folders::spares;
use crate::folders::state::measure;
use crate::pg::base::clock;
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

/// The declaration of release 0.1.0, which lacks `ready`.
#[checked]
#[pg_extern(sql = false)]
fn pg_clone_spare_folders()
-> TableIterator<'static, (name!(path, Text), name!(source_oid, Oid), name!(method, Text), name!(logical_bytes, i64))> {
    TableIterator::new(spare_rows().into_iter().map(|(path, source, method, bytes, _)| (path, source, method, bytes)))
}

fn spare_rows() -> Vec<(Text, Oid, Text, i64, bool)> {
    let row = |spare: spares::Spare| {
        Ok(measure(&spare.path())?
            .map(|(path, bytes)| (path, spare.source.oid(), Text::new(spare.method()), bytes, spare.is_ready())))
    };
    or_raise(|| {
        // The preparer renames the folders that it works on, which hides them from a listing that began before.
        let mut tries = 0;
        loop {
            let listed: Vec<_> =
                spares::all()?.into_iter().filter(|spare| spare.state != spares::State::Discarded).collect();
            let rows = listed.iter().copied().map(row).filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
            tries += 1;
            if rows.len() == listed.len() || tries == 10 {
                return Ok(rows);
            }
            clock::nap(Duration::from_millis(10));
        }
    })
}
