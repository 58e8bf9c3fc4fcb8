//! The SQL functions that make, replace, list and drop databases.

use std::collections::HashMap;
use std::ffi::CStr;
use std::time::{Duration, Instant};

use checked::checked;
use pgrx::datum::{Interval, TimestampWithTimeZone as Time};
use pgrx::iter::{SetOfIterator, TableIterator};
use pgrx::pg_sys::Oid;
use pgrx::{name, pg_extern};

use super::{cascade, drop, expiry, promote, restore};
use crate::capture::method::Method;
use crate::capture::source::Report;
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::text::{Name, Text};
use crate::pg::function::call::{Call, ResultRow};
use crate::pg::wal;
use crate::session::arguments::{self, name, optional_name, required};
use crate::session::caller::{self, Caller};
use crate::store::lineage;

#[checked]
#[pg_extern(sql = false)]
fn restore_database(
    target: Option<Text>,
    snapshot: Option<Text>,
    force: Option<bool>,
    keep_as: Option<Text>,
    call: Call<'_>,
) -> ResultRow {
    run(&call, c"restore_database()", |caller| {
        let (target, snapshot, keep_as) =
            (name("target", target)?, name("snapshot", snapshot)?, optional_name("keep_as", keep_as)?);
        Ok((restore::restore(caller, &target, &snapshot, required("force", force)?, keep_as.as_ref())?, target))
    })
}

/// Runs the operation, and shapes a `pg_clone_result`.
pub fn run(call: &Call, function: &CStr, operation: impl FnOnce(&Caller) -> Result<(Report, Name)>) -> ResultRow {
    let began = Instant::now();
    let (report, database) = or_raise(|| caller::run(function, operation));
    result_row(call, &database, Some(report), began)
}

/// Without a report, no files were made, and the columns about them are NULL.
pub fn result_row(call: &Call, database: &Name, report: Option<Report>, began: Instant) -> ResultRow {
    let method = report.map(|report| match report.method {
        Method::Reflink => "reflink",
        Method::Copy => "copy",
        Method::Mixed => "mixed",
    });
    let interval = |duration: Duration| Interval::from_micros(duration.as_micros() as i64);
    let count = |field: fn(Report) -> u64| report.map(|report| field(report) as i64);
    call.row((
        database.text().clone(),
        method,
        count(|report| report.files),
        count(|report| report.logical_bytes),
        count(|report| report.copied_bytes),
        report.map(|report| interval(report.paused)),
        interval(began.elapsed()),
    ))
}

#[checked]
#[pg_extern(sql = false)]
fn promote_clone(
    target: Option<Text>,
    replacing: Option<Text>,
    force: Option<bool>,
    keep_as: Option<Text>,
    discard_writes: Option<bool>,
    call: Call<'_>,
) -> ResultRow {
    let began = Instant::now();
    or_raise(|| {
        let (target, replacing) = (name("target", target)?, optional_name("replacing", replacing)?);
        let (force, keep_as) = (required("force", force)?, optional_name("keep_as", keep_as)?);
        let discards = required("discard_writes", discard_writes)?;
        caller::run(c"promote_clone()", |_| match (&replacing, &keep_as) {
            (Some(replacing), keep_as) => promote::promote_over(&target, replacing, force, discards, keep_as.as_ref()),
            (None, None) => promote::promote(&target),
            (None, Some(_)) => Err(Error::invalid_argument("keep_as needs a database to keep")
                .hint("Pass replacing too, or leave out keep_as.")),
        })?;
        Ok(result_row(&call, replacing.as_ref().unwrap_or(&target), None, began))
    })
}

#[checked]
#[pg_extern(sql = false)]
fn drop_clone(target: Option<Text>, force: Option<bool>, if_exists: Option<bool>, cascade: Option<bool>) -> bool {
    or_raise(|| {
        caller::run(c"drop_clone()", |_| {
            let drop = if required("cascade", cascade)? { cascade::drop_all } else { drop::drop_clone };
            drop(&name("target", target)?, required("force", force)?, required("if_exists", if_exists)?)
        })
    })
}

#[checked]
#[pg_extern(sql = false)]
fn set_clone_expiry(target: Option<Text>, expires_in: Option<Interval>) {
    or_raise(|| {
        caller::run(c"set_clone_expiry()", |_| expiry::set(&name("target", target)?, arguments::expiry(expires_in)?))
    });
}

#[checked]
#[pg_extern(sql = false)]
fn drop_expired_clones() -> SetOfIterator<'static, Text> {
    let names = or_raise(|| caller::run(c"drop_expired_clones()", |_| Ok(expiry::drop_expired())));
    SetOfIterator::new(names.into_iter().map(|name| name.text().clone()))
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_lineages() -> TableIterator<
    'static,
    (
        name!(database, Text),
        name!(oid, Oid),
        name!(owner, Oid),
        name!(kind, Text),
        name!(source, Option<Text>),
        name!(source_oid, Option<Oid>),
        name!(created_at, Option<Time>),
        name!(created_lsn, Option<Text>),
        name!(expires_at, Option<Time>),
    ),
> {
    let all = lineage::of_all();
    let by_identity: HashMap<_, _> = all.iter().map(|(database, lineage)| (lineage.identity, database)).collect();
    let rows = all.iter().map(|(database, lineage)| {
        let origin = lineage.origin.as_ref();
        // A source that still exists is shown as it is now, after any rename or restore.
        let source = origin.filter(|origin| !origin.source_name.is_empty()).map(|origin| {
            match by_identity.get(&origin.source_identity) {
                Some(source) => (source.name.text().clone(), source.oid.oid()),
                None => (Text::new(&origin.source_name), origin.source_oid.into()),
            }
        });
        let (source, source_oid) = source.unzip();
        (
            database.name.text().clone(),
            database.oid.oid(),
            database.owner,
            Text::new(lineage.kind.name()),
            source,
            source_oid,
            origin.and_then(|origin| clock::to_sql(origin.created)),
            origin.map(|origin| Text::new(wal::describe(origin.lsn))),
            lineage.expires.and_then(clock::to_sql),
        )
    });
    TableIterator::new(rows.collect::<Vec<_>>())
}
