//! The functions that make databases.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use pgrx::datum::Interval;

use super::arguments::{self, name, optional_name, required};
use crate::capture::method::Method;
use crate::capture::source::Report;
use crate::commands::keep_ready;
use crate::commands::{clone, restore, snapshot};
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::text::{Name, Text};
use crate::pg::function::call::{Call, ResultRow};
use crate::pg::function::export;
use crate::session::caller::{self, Caller};

export!(clone_database, snapshot_database, restore_database, keep_ready);

#[allow(clippy::too_many_arguments)]
fn clone_database(
    source: Option<Text>,
    target: Option<Text>,
    owner: Option<Text>,
    reflink: Option<Text>,
    wait: Option<Interval>,
    expires_in: Option<Interval>,
    foreign_tables: Option<bool>,
    call: Call<'_>,
) -> ResultRow {
    make(&call, c"clone_database()", |caller| {
        let (source, target, owner) =
            (name("source", source)?, name("target", target)?, optional_name("owner", owner)?);
        let (options, expires) = (arguments::options(reflink, wait)?, arguments::expiry(expires_in)?);
        let foreign_tables = required("foreign_tables", foreign_tables)?;
        Ok((clone::clone(caller, &source, &target, owner.as_ref(), options, expires, foreign_tables)?, target))
    })
}

fn snapshot_database(
    source: Option<Text>,
    snapshot: Option<Text>,
    replace: Option<bool>,
    reflink: Option<Text>,
    wait: Option<Interval>,
    expires_in: Option<Interval>,
    call: Call<'_>,
) -> ResultRow {
    make(&call, c"snapshot_database()", |caller| {
        let (source, snapshot, replace) =
            (name("source", source)?, name("snapshot", snapshot)?, required("replace", replace)?);
        let (options, expires) = (arguments::options(reflink, wait)?, arguments::expiry(expires_in)?);
        Ok((snapshot::snapshot(caller, &source, &snapshot, replace, options, expires)?, snapshot))
    })
}

fn restore_database(
    target: Option<Text>,
    snapshot: Option<Text>,
    force: Option<bool>,
    keep_as: Option<Text>,
    call: Call<'_>,
) -> ResultRow {
    make(&call, c"restore_database()", |caller| {
        let (target, snapshot, keep_as) =
            (name("target", target)?, name("snapshot", snapshot)?, optional_name("keep_as", keep_as)?);
        Ok((restore::restore(caller, &target, &snapshot, required("force", force)?, keep_as.as_ref())?, target))
    })
}

/// Runs the operation, and shapes a `pg_clone_result`.
fn make(call: &Call, function: &CStr, operation: impl FnOnce(&Caller) -> Result<(Report, Name)>) -> ResultRow {
    let began = Instant::now();
    let (report, database) = or_raise(|| caller::run(function, operation));
    result_row(call, &database, Some(report), began)
}

/// Without a report, no files were made, and the columns about them are NULL.
pub(super) fn result_row(call: &Call, database: &Name, report: Option<Report>, began: Instant) -> ResultRow {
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

fn keep_ready(source: Option<Text>, clones: Option<i32>) {
    or_raise(|| {
        let (source, clones) = (name("source", source)?, required("clones", clones)?);
        let clones = usize::try_from(clones)
            .map_err(|_| Error::invalid_argument("clones must not be negative").hint("Pass 0 to keep none ready."))?;
        caller::run(c"keep_ready()", |_| keep_ready::keep_ready(&source, clones))
    });
}
