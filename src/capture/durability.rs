//! Step 6: makes a logged clone safe to commit. Its files become durable, and any checkpoint that it needs has
//! happened.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::point::CapturePoint;
use super::source::Source;
use super::staged::StagedClone;
use crate::fault;
use crate::pg::base::error::Result;
use crate::pg::server::shared;
use crate::pg::storage::lost_writes;
use crate::pg::wal;
use crate::survey::changes;

/// Polling cannot tell a slow checkpoint from a failed one. After this long, request one and wait for it, which can.
const LONGEST_WATCH: Duration = Duration::from_secs(30);

pub fn run(source: &Source, staged: &mut StagedClone, point: &CapturePoint) -> Result<()> {
    rule_out_lost_writes(source, staged, point)?;
    let checkpoint: Option<fn() -> wal::Lsn> = if staged.wal_mode.replays_by_copying() {
        // Replay would copy a newer source, so crash recovery must never meet the record of a committed clone.
        Some(wal::checkpoint_completed)
    } else if predates_checkpoint(source, point) {
        None
    } else {
        // A cloned page keeps its LSN. If that is past the start of the last checkpoint, the page's first change logs no
        // full-page image, and a torn write could not be repaired.
        Some(wal::checkpoint_begun)
    };
    if checkpoint.is_some() {
        wal::request_checkpoint();
    }
    staged.sync()?;
    fault::point("synced");
    if let Some(position) = checkpoint
        && !source
            .reporter
            .wait_until("a checkpoint", Instant::now() + LONGEST_WATCH, || position() >= point.record.end)
    {
        wal::checkpoint();
    }
    if let Some((shared, fingerprint)) = shared::get().zip(point.facts.fingerprint) {
        shared.note_checkpointed(fingerprint);
    }
    fault::point("checkpointed");
    Ok(())
}

/// A clone gets what is on disk, which is stale if the disk has lost a write. Finding that out stops the server. Recovery
/// then repairs the source, but could not repair a clone that had been committed.
fn rule_out_lost_writes(source: &Source, staged: &StagedClone, point: &CapturePoint) -> Result<()> {
    // Without preloading, each clone waits for a whole checkpoint.
    let Some(shared) = shared::get() else { return Ok(()) };
    // An earlier clone has looked at the files of a known fingerprint.
    if wal::fsync_is_on() && !point.facts.fingerprint.is_some_and(|fingerprint| shared.is_checkpointed(fingerprint)) {
        for (tablespace, _) in staged.mirrors() {
            lost_writes::stop_at_any(&tablespace.folder(source.database.oid))?;
        }
    }
    let suspected = shared.suspected_losses.load(SeqCst);
    if suspected > shared.ruled_out_losses.load(SeqCst) {
        wal::checkpoint();
        shared.ruled_out_losses.fetch_max(suspected, SeqCst);
    }
    Ok(())
}

/// Whether a checkpoint has begun since the source last changed. A known fingerprint saves reading the WAL again.
fn predates_checkpoint(source: &Source, point: &CapturePoint) -> bool {
    let begun = wal::checkpoint_begun();
    let is_known = shared::get()
        .zip(point.facts.fingerprint)
        .is_some_and(|(shared, fingerprint)| shared.is_checkpointed(fingerprint));
    begun >= point.record.end
        || point.is_untouched && (is_known || changes::are_none(begun..point.start, source.database.oid))
}
