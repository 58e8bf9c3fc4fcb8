//! The SQL functions for schedules.

use checked::checked;
use clone_format::schedule::{Masking, Schedule, Status};
use pgrx::datum::{Interval, TimestampWithTimeZone as Time};
use pgrx::iter::TableIterator;
use pgrx::pg_sys::Oid;
use pgrx::{name, pg_extern};

use super::setup;
use crate::mask::sql::masking;
use crate::pg::base::clock;
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Error, or_raise};
use crate::pg::base::text::Text;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::function::json::Json;
use crate::pg::function::texts::Texts;
use crate::session::arguments::{self, name, required};
use crate::session::caller;
use crate::store::schedules;

#[checked]
#[pg_extern(sql = false)]
#[allow(clippy::too_many_arguments)]
fn schedule_snapshots(
    source: Option<Text>,
    snapshot: Option<Text>,
    every: Option<Interval>,
    keep: Option<i32>,
    script: Option<Text>,
    empty: Option<Texts>,
    starting: Option<Time>,
    defragment: Option<bool>,
    rules: Option<Json>,
    keep_wal: Option<bool>,
) {
    or_raise(|| {
        let (source, snapshot) = (name("source", source)?, name("name", snapshot)?);
        let every = arguments::duration("every", required("every", every)?)?;
        if every.as_secs() == 0 {
            return Err(
                Error::invalid_argument("every must be at least one second").hint("Pass an interval such as '1 day'.")
            );
        }
        let keep = u32::try_from(required("keep", keep)?).ok().filter(|&keep| keep > 0).ok_or_else(|| {
            Error::invalid_argument("keep must be at least 1").hint("It counts the newest snapshot too.")
        })?;
        if starting.is_some_and(|time| !time.is_finite()) {
            return Err(
                Error::invalid_argument("starting must be finite").hint("Pass the time of any one run, or NULL.")
            );
        }
        let schedule = Schedule {
            name: snapshot.text().as_bytes().into(),
            role: roles::current().to_u32(),
            starting: starting.map(clock::from_sql).unwrap_or_else(|| {
                schedules::find(snapshot.text().as_bytes()).map_or_else(clock::now, |(_, earlier)| earlier.starting)
            }),
            every: every.as_micros() as i64,
            keep,
            defragments: required("defragment", defragment)?,
            keeps_wal: required("keep_wal", keep_wal)?,
            masking: masking(script, empty, rules, None)?.map(Masking::Open),
            status: Status::default(),
        };
        if schedule.keeps_wal && schedule.masking.is_some() {
            return Err(Error::invalid_argument("keep_wal cannot be combined with masking")
                .detail("A masked snapshot is never rolled forward, since the WAL has the real data.")
                .hint("Keep the WAL with a second schedule that does not mask."));
        }
        setup::set(&source, schedule)
    });
}

#[checked]
#[pg_extern(sql = false)]
fn unschedule_snapshots(snapshot: Option<Text>) {
    or_raise(|| caller::run(c"unschedule_snapshots()", |_| setup::remove(&name("name", snapshot)?)));
}

#[checked]
#[pg_extern(sql = false)]
fn snapshot_at(source: Option<Text>, moment: Option<Time>) -> Option<Text> {
    let found = or_raise(|| setup::snapshot_at(&name("source", source)?, clock::from_sql(required("moment", moment)?)));
    found.map(|name| name.text().clone())
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_schedule_rules(name: Option<Text>) -> Option<Text> {
    let (_, schedule) = schedules::find(name?.as_bytes()).filter(|(_, found)| roles::acts_as(found.role.into()))?;
    let Masking::Open(rules) = schedule.masking? else { return None };
    // What cannot be converted would make the whole view fail.
    let (encoding, (json, _)) = (Encoding(rules.encoding), rules.columns?);
    (encoding == Encoding::of_database() || json.is_ascii()).then(|| Text::new(json))
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_schedule_keeps_wal(name: Option<Text>) -> Option<bool> {
    Some(schedules::find(name?.as_bytes())?.1.keeps_wal)
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_schedule_states() -> TableIterator<
    'static,
    (
        name!(name, Text),
        name!(source, Text),
        name!(role, Oid),
        name!(every, Interval),
        name!(keep, i32),
        name!(script, Option<Text>),
        name!(empty, Option<Vec<Text>>),
        name!(defragment, bool),
        name!(last_success, Option<Time>),
        name!(last_duration, Option<Interval>),
        name!(failures, i64),
        name!(last_error_at, Option<Time>),
        name!(last_error, Option<Text>),
        name!(due_at, Option<Time>),
        name!(next_run, Option<Time>),
    ),
> {
    let rows = schedules::all().into_iter().filter_map(|(source, schedule)| {
        let (source, status, is_own) =
            (Database::by_oid(source)?, schedule.status, roles::acts_as(schedule.role.into()));
        let rules = match &schedule.masking {
            Some(Masking::Open(rules)) if is_own => Some(rules),
            _ => None,
        };
        let show = |bytes: &Vec<u8>| rules.map(|rules| Encoding(rules.encoding).show(bytes));
        let message = || schedules::last_error(&schedule).filter(|_| is_own);
        Some((
            Text::new(&schedule.name),
            source.name.text().clone(),
            schedule.role.into(),
            Interval::from_micros(schedule.every),
            schedule.keep as i32,
            rules.and_then(|rules| show(rules.script.as_ref()?)),
            rules.filter(|rules| !rules.empty.is_empty()).and_then(|rules| rules.empty.iter().map(show).collect()),
            schedule.defragments,
            status.success.and_then(|(time, _)| clock::to_sql(time)),
            status.success.map(|(_, length)| Interval::from_micros(length)),
            schedule.failures().into(),
            status.failures.and_then(|(_, time)| clock::to_sql(time)),
            status.failures.map(|_| message().unwrap_or_else(|| Text::new("the run failed: see the server's log"))),
            clock::to_sql(status.due),
            clock::to_sql(status.next_run),
        ))
    });
    TableIterator::new(rows.collect::<Vec<_>>())
}
