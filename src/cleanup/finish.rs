//! Completes the transaction's pending work when it commits, and undoes it when it aborts.

use std::sync::atomic::Ordering::SeqCst;

use pgrx::PgLogLevel;

use crate::fault;
use crate::folders::marker::FolderMarker;
use crate::folders::pending::{self, Work};
use crate::folders::removal;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::server::callbacks::Event;
use crate::pg::server::shared;
use crate::pg::wal::{replication, slots};
use crate::pool::recycling;

pub fn on_event(event: Event) -> Result<()> {
    match event {
        Event::AboutToPrepare if !pending::all().is_empty() => {
            let message = "cannot PREPARE a transaction that has cloned, dropped or changed a database with pg_clone";
            Err(Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
                .detail("Only this session knows which files to remove when the transaction ends.")
                .hint("Call pg_clone's functions in a transaction of their own."))
        }
        Event::AboutToPrepare => Ok(()),
        Event::AboutToCommit => before_commit(),
        Event::Committed(ended) => {
            fault::point("after_commit");
            pending::take_since(0).into_iter().for_each(|work| ended.never_raise(|| after_commit(work)));
            Ok(())
        }
        Event::Aborted(first, ended) => {
            cowfs::pool::halt();
            pending::take_since(first).into_iter().for_each(|work| ended.never_raise(|| undo(work)));
            Ok(())
        }
    }
}

/// Removes the files of a clone that has no catalog rows yet, in a transaction that has done nothing else and goes on.
pub fn abandon() {
    pending::take_since(0).into_iter().map(undo).filter_map(Result::err).for_each(Error::warn);
}

fn before_commit() -> Result<()> {
    let (mut now, mut later) = (Vec::new(), Vec::new());
    for work in pending::all() {
        let Work::Dropped(database, wal_mode) = work else { continue };
        // If the server crashes before the folder is gone for good, the marker makes it an orphan of pg_clone's.
        let marker = FolderMarker::on(database.oid());
        if !marker.exists() {
            marker.make()?;
            marker.sync()?;
        }
        if wal_mode.drops_before_commit() { now.push(database) } else { later.push(database) }
    }
    // Dropping a slot can fail, which is too late to report after the commit.
    later.into_iter().for_each(replication::drop_slots);
    removal::drop_before_commit(&now)?;
    fault::point("before_commit");
    Ok(())
}

fn after_commit(work: Work) -> Result<()> {
    match work {
        Work::Logged(database, wal_mode) if !wal_mode.keeps_folders() => FolderMarker::on(database).remove()?,
        Work::Dropped(database, wal_mode) if !wal_mode.drops_before_commit() => {
            removal::drop_after_commit(database, recycling::take_over)?
        }
        Work::Lineage { expires: Some(time) } => {
            _ = shared::get().map(|shared| shared.next_expiry.fetch_min(time, SeqCst))
        }
        Work::Requests => {
            // The worker that drops expired clones also reads the requests and the schedules.
            shared::get()
                .inspect(|shared| shared.next_expiry.store(0, SeqCst))
                .inspect(|shared| shared.launcher.wake());
        }
        Work::Slot => slots::release(),
        Work::Log(line) => Error::news(line).report(PgLogLevel::LOG),
        _ => {}
    }
    Ok(())
}

fn undo(work: Work) -> Result<()> {
    match work {
        Work::Folder(path) => Ok(cowfs::remove_folder(&path)?),
        Work::Slot => {
            slots::release();
            Ok(())
        }
        Work::Building(database) => removal::remove_folders(database),
        Work::Logged(database, wal_mode) => removal::withdraw(database, wal_mode, || Ok(())),
        _ => Ok(()),
    }
}
