//! The SQL functions that clone a database, as it is or as it was, and that show how far back they reach.

use std::ffi::CStr;
use std::time::Instant;

use checked::checked;
use pgrx::datum::{Interval, TimestampWithTimeZone as Time};
use pgrx::iter::TableIterator;
use pgrx::pg_sys::TransactionId;
use pgrx::{name, pg_extern};

use super::make::{self, Past, Target};
use super::moment::Moment;
use super::snapshots;
use crate::capture::method::Reflink;
use crate::capture::source::CloneOptions;
use crate::clone::sql::{result_row, run};
use crate::clone::{self, snapshot};
use crate::draft;
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result, or_raise};
use crate::pg::base::text::Text;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::function::call::{Call, ResultRow};
use crate::pg::server::shared;
use crate::pg::wal::segments::WalFiles;
use crate::pg::wal::{self, recovery};
use crate::session::arguments::{self, name, optional_name, required};

#[checked]
#[pg_extern(sql = false)]
#[allow(clippy::too_many_arguments)]
fn clone_database(
    source: Option<Text>,
    target: Option<Text>,
    owner: Option<Text>,
    reflink: Option<Text>,
    wait: Option<Interval>,
    expires_in: Option<Interval>,
    foreign_tables: Option<bool>,
    as_of: Option<Time>,
    before_xid: Option<TransactionId>,
    call: Call<'_>,
) -> ResultRow {
    or_raise(|| {
        let (source, name, owner) = (name("source", source)?, name("target", target)?, optional_name("owner", owner)?);
        let (options, expires) = (options(reflink, wait)?, arguments::expiry(expires_in)?);
        let uses_foreign_tables = required("foreign_tables", foreign_tables)?;
        let Some(moment) = moment(&call, 7, as_of, before_xid)? else {
            return Ok(run(&call, c"clone_database()", |caller| {
                Ok((
                    clone::make::clone(caller, &source, &name, owner.as_ref(), options, expires, uses_foreign_tables)?,
                    name,
                ))
            }));
        };
        let target = Target::Clone { owner, uses_foreign_tables };
        let past = Past { source, name, moment, target, reflink: options.reflink, wait: options.wait, expires };
        run_for_past(&call, c"clone_database() for an earlier moment", &past)
    })
}

#[checked]
#[pg_extern(sql = false)]
#[allow(clippy::too_many_arguments)]
fn snapshot_database(
    source: Option<Text>,
    snapshot: Option<Text>,
    replace: Option<bool>,
    reflink: Option<Text>,
    wait: Option<Interval>,
    expires_in: Option<Interval>,
    as_of: Option<Time>,
    before_xid: Option<TransactionId>,
    call: Call<'_>,
) -> ResultRow {
    or_raise(|| {
        let (source, name, replaces) =
            (name("source", source)?, name("snapshot", snapshot)?, required("replace", replace)?);
        let (options, expires) = (options(reflink, wait)?, arguments::expiry(expires_in)?);
        let Some(moment) = moment(&call, 6, as_of, before_xid)? else {
            return Ok(run(&call, c"snapshot_database()", |caller| {
                Ok((snapshot::snapshot(caller, &source, &name, replaces, options, expires)?, name))
            }));
        };
        let target = Target::Snapshot { replaces };
        let past = Past { source, name, moment, target, reflink: options.reflink, wait: options.wait, expires };
        run_for_past(&call, c"snapshot_database() for an earlier moment", &past)
    })
}

fn run_for_past(call: &Call, function: &CStr, past: &Past) -> Result<ResultRow> {
    let began = Instant::now();
    if shared::get().is_none() {
        return Err(Error::wrong_state("as_of and before_xid need pg_clone to be preloaded").hint(
            "Put pg_clone in shared_preload_libraries, and take a snapshot. Later moments can then be reached.",
        ));
    }
    if !wal::holds_every_change() {
        return Err(Error::wrong_state("as_of and before_xid need a wal_level of replica or logical")
            .hint("Change it, restart the server, and take a snapshot. Later moments can then be reached."));
    }
    make::check(&Database::named(&past.source)?)?;
    Ok(result_row(call, &past.name, draft::call(function, past)?.pop(), began))
}

/// The two are the call's arguments from the place `first`.
fn moment(call: &Call, first: usize, as_of: Option<Time>, before_xid: Option<TransactionId>) -> Result<Option<Moment>> {
    let lost = (first..).zip(["as_of", "before_xid"]).find(|&(place, _)| call.has_found_null(place));
    if let Some((_, parameter)) = lost.filter(|_| as_of.is_none() && before_xid.is_none()) {
        return Err(Error::new(
            Code::ERRCODE_NULL_VALUE_NOT_ALLOWED,
            format!("the expression for {parameter} gives NULL"),
        )
        .detail("The clone would be of the present.")
        .hint("Check that its subquery finds a row. For rows that have been deleted, pass a time as as_of."));
    }
    match (as_of, before_xid) {
        (Some(_), Some(_)) => {
            Err(Error::invalid_argument("as_of and before_xid exclude each other").hint("Pass one of them."))
        }
        (Some(time), _) if !time.is_finite() => Err(Error::invalid_argument("as_of must be finite")
            .hint("pg_clone_history shows the moments that can be reached.")),
        _ => Ok(as_of
            .map(|time| Moment::AsOf(clock::from_sql(time)))
            .or(before_xid.map(|id| Moment::Before(id.into_inner())))),
    }
}

fn options(reflink: Option<Text>, wait: Option<Interval>) -> Result<CloneOptions> {
    let text = required("reflink", reflink)?;
    let reflink = match &text.as_bytes().to_ascii_lowercase()[..] {
        b"auto" => Reflink::Auto,
        b"always" => Reflink::Always,
        b"never" => Reflink::Never,
        _ => {
            return Err(Error::invalid_argument(format!("invalid value for reflink: \"{text}\""))
                .hint("Use 'auto', 'always' or 'never'."));
        }
    };
    Ok(CloneOptions { reflink, wait: arguments::duration("wait", required("wait", wait)?)?, ..CloneOptions::DEFAULT })
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_histories() -> TableIterator<
    'static,
    (name!(database, Text), name!(earliest, Option<Time>), name!(latest, Option<Time>), name!(wal_bytes, i64)),
> {
    let can_clone = shared::get().is_some() && !recovery::in_progress();
    let starts = if can_clone { snapshots::within_reach(&WalFiles::of_history()) } else { Vec::new() };
    let rows = snapshots::earliest(&starts).into_iter().filter_map(|start| {
        let source = Database::by_oid(start.source).filter(|source| roles::acts_as(source.owner))?;
        let bytes = wal::end().saturating_sub(start.history.checkpoint) as i64;
        Some((source.name.text().clone(), clock::to_sql(start.created), clock::to_sql(start.latest()), bytes))
    });
    TableIterator::new(rows.collect::<Vec<_>>())
}
