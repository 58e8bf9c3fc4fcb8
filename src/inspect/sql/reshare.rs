//! The functions that move a database's files onto other blocks, and the one that tells when that is due.

use std::time::Instant;

use checked::checked;
use pgrx::datum::Interval;
use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use crate::inspect::{fragmentation, reshare};
use crate::pg::base::error::or_raise;
use crate::pg::base::text::Text;
use crate::pg::function::call::{Call, ResultRow};
use crate::session::arguments::name;

#[checked]
#[pg_extern(sql = false)]
fn defragment_database(database: Option<Text>, call: Call<'_>) -> ResultRow {
    let began = Instant::now();
    let report = or_raise(|| reshare::defragment(&name("database", database)?));
    let [files, extents_before, extents_after, copied_bytes] =
        [report.files, report.extents_before, report.extents_after, report.copied_bytes].map(|count| count as i64);
    call.row((files, extents_before, extents_after, copied_bytes, elapsed(began)))
}

#[checked]
#[pg_extern(sql = false)]
fn share_blocks(source: Option<Text>, target: Option<Text>, call: Call<'_>) -> ResultRow {
    let began = Instant::now();
    let report = or_raise(|| reshare::share(&name("source", source)?, &name("target", target)?));
    let [files, compared_bytes, shared_bytes] =
        [report.files, report.compared_bytes, report.shared_bytes].map(|count| count as i64);
    call.row((files, compared_bytes, shared_bytes, elapsed(began)))
}

#[checked]
#[pg_extern(sql = false)]
fn excess_extents(database: Oid) -> Option<i64> {
    or_raise(|| fragmentation::excess_extents(database.into())).map(|count| count as i64)
}

fn elapsed(began: Instant) -> Interval {
    Interval::from_micros(began.elapsed().as_micros() as i64)
}
