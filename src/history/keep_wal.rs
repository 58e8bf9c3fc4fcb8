//! Keeps the WAL for the snapshots of schedules with `keep_wal`, in one physical replication slot.

use std::cell::LazyCell;
use std::ffi::CStr;
use std::fs;
use std::path::Path;

use clone_format::lineage::History;
use cowfs::Volume;
use pgrx::PgLogLevel;

use super::snapshots;
use crate::clone::expiry;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::server::{settings, shared};
use crate::pg::wal::segments::WalFiles;
use crate::pg::wal::{self, Lsn, slots};
use crate::store::{lineage, schedules};

const SLOT: &CStr = c"pg_clone_keep_wal";

/// For a run of such a schedule, before its snapshot. The slot then stays until the process ends.
pub fn before_snapshot() -> Result<()> {
    if !wal::holds_every_change() {
        return Err(Error::wrong_state("keep_wal needs a wal_level of replica or logical")
            .hint("Change it, and restart the server."));
    }
    let running = Lock::running_with_kept_wal(Mode::AccessShare);
    running.acquire();
    running.keep_for_session();
    Lock::kept_wal().acquire();
    create()
}

/// For whoever has run or removed any schedule, which may have needed less WAL than is kept.
pub fn tend_if_kept() {
    if slots::position(SLOT).is_some() {
        tend();
    }
}

/// Whether no moment to come could be reached from a schedule's newest snapshot, because the source has been replaced, the
/// server promoted, restored or upgraded, or the limit reached. Each of those makes this true once.
pub fn needs_snapshot(source: DatabaseOid, newest: &Database) -> bool {
    let files = LazyCell::new(WalFiles::of_history);
    let is_in_reach = || snapshots::within_reach(&files).iter().any(|start| start.snapshot.oid == newest.oid);
    let lineage = lineage::of(newest.oid);
    // At most once for each checkpoint, however low the limit is.
    let is_given_up = |history: History| {
        slots::position(SLOT) > Some(wal::pages().after_header(history.checkpoint))
            && wal::checkpoint_completed() >= history.finished
            && !files.has_archive()
    };
    lineage.history.is_some_and(is_given_up)
        || lineage.origin.is_some_and(|origin| {
            (origin.source_oid, origin.source_identity) != (source.0, lineage::of(source).identity)
                || Some(origin.created) < expiry::writable_since() && !is_in_reach()
        })
}

fn create() -> Result<()> {
    // PostgreSQL has invalidated it, at max_slot_wal_keep_size or for being idle.
    if slots::position(SLOT) == Some(0) {
        slots::remove(SLOT);
    }
    if slots::position(SLOT).is_none() {
        if slots::free() == 0 {
            return Err(Error::new(
                Code::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
                "keep_wal needs a replication slot, and none is free",
            )
            .hint("Raise max_replication_slots, and restart the server."));
        }
        roles::while_being(roles::BOOTSTRAP, || slots::create(SLOT));
    }
    Ok(())
}

/// The earliest position that the slot may keep, if it keeps the WAL from `now`.
fn limit(now: Lsn) -> Lsn {
    let (end, free) = (wal::end(), Volume::of("pg_wal".as_ref()).map_or(0, |volume| volume.free_bytes));
    let room = (end.saturating_sub(now) + free.saturating_sub(settings::min_free_space())) / 2;
    // Recovery needs the WAL from the last checkpoint anyway.
    end.saturating_sub(room.min(settings::max_keep_wal_size())).min(wal::checkpoint_completed())
}

/// For a postmaster that is starting. Nothing would move the slot of a primary that has become a standby.
pub fn give_up_on_standby() {
    if Path::new("standby.signal").exists() {
        let _ = fs::remove_dir_all(Path::new("pg_replslot").join(&*SLOT.to_string_lossy()));
    }
}

/// For the launcher of a primary, which cannot read the catalogs.
pub fn is_over_limit() -> bool {
    slots::position(SLOT).is_some_and(|now| now != 0 && now < limit(now))
}

/// Moves the slot to the oldest snapshot whose WAL is within the limit, or drops it if no schedule wants it.
pub fn tend() {
    Lock::kept_wal().acquire();
    let is_running = !Lock::running_with_kept_wal(Mode::AccessExclusive).try_acquire();
    let mut wanting = schedules::all();
    wanting.retain(|(_, schedule)| schedule.keeps_wal && wal::holds_every_change() && shared::get().is_some());
    if wanting.is_empty() && !is_running {
        return slots::remove(SLOT);
    }
    if let Err(error) = create() {
        return error.report(PgLogLevel::LOG);
    }
    let Some(now) = slots::position(SLOT) else { return };
    let mut starts = snapshots::all(lineage::of_all());
    starts.retain(|start| {
        wanting
            .iter()
            .any(|(source, schedule)| (*source, Some(&schedule.name)) == (start.source, start.schedule.as_ref()))
    });
    // The slot's position is that of a record, and a checkpoint's can be that of the page header before it.
    let needs = starts.iter().map(|start| wal::pages().after_header(start.history.checkpoint));
    let (limit, needs): (_, Vec<_>) = (limit(now), needs.filter(|&position| position >= now).collect());
    // A snapshot that is being taken is not among those yet.
    let least = if is_running { limit } else { wal::checkpoint_completed() };
    let wanted = needs.iter().copied().filter(|&position| position >= limit).fold(least, Lsn::min);
    if wanted > now {
        roles::while_being(roles::BOOTSTRAP, || slots::advance(SLOT, wanted));
    }
    if needs.iter().any(|&position| position < wanted) {
        Error::news("pg_clone no longer keeps the WAL of its oldest scheduled snapshots")
            .hint("To keep more, raise pg_clone.max_keep_wal_size, or free some disk space.")
            .report(PgLogLevel::LOG);
    }
}
