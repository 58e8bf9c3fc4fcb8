//! Turns `as_of` or `before_xid` into the snapshot to begin with, and the place in the WAL to stop at.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::snapshots::{self, Start, Use};
use crate::capture::kept_wal;
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result};
use crate::pg::catalog::database::Database;
use crate::pg::process::transaction;
use crate::pg::wal::records::{self, Gap, Subject};
use crate::pg::wal::segments::{Segments, WalFiles};
use crate::pg::wal::{self, Lsn};
use crate::redo::Refusal;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Moment {
    /// In microseconds since 1970. What has committed at that very time counts.
    AsOf(i64),
    /// Just before this transaction, or the one that it is part of, has ended.
    Before(u32),
}

pub struct Route {
    pub start: Start,
    /// The snapshot has not been written to before this.
    pub checked: Lsn,
    /// Replay stops here at the latest.
    pub end: Lsn,
    pub time: i64,
}

/// The WAL that the route needs stays, as far as a slot can be had.
pub fn route(source: &Database, moment: Moment, files: &WalFiles) -> Result<Route> {
    let (now, last) = (clock::now(), wal::end());
    wal::flush(last);
    let mut starts = snapshots::within_reach(files);
    starts.retain(|start| start.source == source.oid);
    let range =
        |start: &Start| format!("from {} to {}", clock::describe(start.created), clock::describe(start.latest()));
    let ranges: Vec<_> = snapshots::earliest(&starts).into_iter().map(range).collect();
    let outside = |what: String| out_of_reach(source, &what, &ranges);
    let unreadable = |gap| Refusal::Gap(gap).explain(&format!("cannot clone database \"{}\" as it was", source.name));
    let keep = |start: &Start| {
        if files.is_in_pg_wal(start.history.checkpoint) {
            kept_wal::keep_from(start.history.checkpoint);
        }
    };

    let (end, time, what) = match moment {
        Moment::AsOf(time) => {
            starts.retain(|start| start.created <= time && time <= now);
            let future = if time > now { ", which is in the future" } else { "" };
            (last, time, format!("at {}{future}", clock::describe(time)))
        }
        Moment::Before(id) => {
            require_ended(id)?;
            let what = format!("before transaction {id}");
            // One that had begun by a capture point had also ended, unless it was left out.
            let is_later = |start: &&Start| !transaction::precedes(id, start.history.next_xid);
            let first = starts.iter().rfind(is_later).or(starts.first()).inspect(|start| keep(start));
            let found = first
                .filter(|start| is_later(start) || start.history.is_edited)
                .map(|start| end_of(id, start.lsn, last, files));
            let found = found.transpose().map_err(unreadable)?.flatten();
            let (end, time) = found.ok_or_else(|| outside(what.clone()))?;
            starts.retain(|start| start.lsn <= end);
            (end, time - 1, what)
        }
    };
    starts.retain(|start| start.until.is_none_or(|until| time <= until));
    let mut written = None;
    while let Some(start) = starts.pop() {
        keep(&start);
        match start.use_since(None, files)?.map_err(unreadable)? {
            (Use::Written, _) => _ = written.get_or_insert(start),
            (_, checked) => return Ok(Route { start, checked, end, time }),
        }
    }
    Err(written.map_or_else(|| outside(what), |start| has_changed(source, &start.snapshot)))
}

fn require_ended(id: u32) -> Result<()> {
    let refuse = |cause: &str| Error::invalid_argument(format!("transaction {id} {cause}"));
    if id < pgrx::pg_sys::FirstNormalTransactionId.into_inner() || !transaction::precedes(id, transaction::next_id()) {
        return Err(refuse("has not run on this server").hint("Pass the xmin of a row that the mistake has written."));
    }
    if transaction::is_in_progress(id) {
        return Err(refuse("has not ended").hint("A clone without before_xid lacks it too."));
    }
    Ok(())
}

/// Where the transaction's last record begins, and its time.
fn end_of(id: u32, start: Lsn, end: Lsn, files: &WalFiles) -> Result<Option<(Lsn, i64)>, Gap> {
    records::read(&mut Segments::new(files.clone(), end), start, |record| match record.subject() {
        Subject::End(end) if end.ids.contains(&id) => ControlFlow::Break((record.after, end.time)),
        _ => ControlFlow::Continue(()),
    })
}

fn out_of_reach(source: &Database, what: &str, ranges: &[String]) -> Error {
    let error = Error::invalid_argument(format!("database \"{}\" cannot be cloned as it was {what}", source.name));
    if ranges.is_empty() {
        return error
            .detail("No moment can be reached. That takes an earlier snapshot, not masked and not itself of an earlier moment, and the WAL since then.")
            .hint("A schedule with keep_wal => true keeps both, within pg_clone.max_keep_wal_size.");
    }
    error
        .detail(format!("The moments {} can be reached.", ranges.join(", and ")))
        .hint("Choose one of those. A time without a zone is in the session's TimeZone.")
}

pub fn has_changed(source: &Database, snapshot: &Database) -> Error {
    let message =
        format!("cannot clone database \"{}\" as it was: snapshot \"{}\" has changed", source.name, snapshot.name);
    Error::wrong_state(message)
        .detail("It has been opened and written to, or vacuumed to prevent wraparound, so the WAL no longer fits it.")
        .hint("Choose a moment after a later snapshot.")
}
