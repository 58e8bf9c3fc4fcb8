//! The functions that look at extent maps, and those behind the size views.

mod databases;
mod relations;
mod reshare;
mod storage;

use checked::checked;
use cowfs::extents::{Sharing, Usage};
use pgrx::pg_extern;

use crate::pg::base::text::Text;
use crate::pg::function::call::{Call, ResultRow};

/// Converts a size for SQL. No file is too large for that.
fn bigint(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

fn figure(usage: &Usage, pick: fn(Sharing) -> u64) -> Option<i64> {
    usage.sharing.map(pick).map(bigint)
}

/// A value of the type `pg_clone_sizes`.
fn sizes<State>(call: &Call<State>, usage: &Usage) -> ResultRow {
    let (logical, pending) = (bigint(usage.logical), bigint(usage.pending));
    let shared = figure(usage, |sharing| sharing.shared);
    let exclusive = figure(usage, |sharing| sharing.exclusive);
    let reserved = figure(usage, |sharing| sharing.reserved);
    let extents = figure(usage, |sharing| sharing.extents);
    let compressed = figure(usage, |sharing| sharing.compressed);
    call.row((logical, shared, exclusive, reserved, pending, extents, compressed, usage.cached.map(bigint)))
}

/// Shared catalogs keep each name in the encoding of the database that it was made from.
#[checked]
#[pg_extern(sql = false)]
fn label(name: Text) -> Text {
    Text::new(name.to_string())
}
