//! Step 6: makes a logged clone safe to commit. Its files become durable, and recovery can repair any of its pages.

use std::collections::{BTreeSet, HashSet};
use std::ffi::CStr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::images;
use super::point::CapturePoint;
use super::source::Source;
use super::staged::StagedClone;
use crate::fault;
use crate::pg::base::error::Result;
use crate::pg::base::ids::PageAddress;
use crate::pg::server::shared;
use crate::pg::storage::lost_writes;
use crate::pg::{storage, wal};
use crate::survey::recent;

/// Polling cannot tell a slow checkpoint from a failed one. After this long, request one and wait for it, which can.
const LONGEST_WATCH: Duration = Duration::from_secs(30);

pub fn run(source: &Source, staged: &mut StagedClone, point: &CapturePoint) -> Result<()> {
    rule_out_lost_writes(source, staged, point)?;
    // Replay would copy a newer source, so crash recovery must never meet the stock record of a committed clone.
    let needs_whole_checkpoint = staged.wal_mode.replays_by_copying();
    let recent = if needs_whole_checkpoint { None } else { recent_pages(source, point) };
    if needs_whole_checkpoint {
        wal::request_checkpoint();
    }

    // A checkpoint that begins after these images must sync the pages, so the requests come first.
    let unsynced = staged.unsynced_pages();
    for pages in unsynced.chunk_by(|&one, &next| images::is_same_file(one, next)) {
        storage::request_sync(PageAddress { database: staged.oid, ..pages[0] });
    }
    // Replay takes a page that a reader has pruned meanwhile in its later state, and the clone may have the earlier one.
    let pages: BTreeSet<_> = unsynced.iter().chain(&point.pruned).chain(recent.iter().flatten()).copied().collect();
    staged.rewritten_bytes = images::log(&pages, staged.oid)?;
    staged.sync()?;
    fault::point("synced");

    if recent.is_none() {
        if !needs_whole_checkpoint && wal::checkpoint_begun() < point.record.end {
            wal::request_checkpoint();
        }
        let position = if needs_whole_checkpoint { wal::checkpoint_completed } else { wal::checkpoint_begun };
        if !source
            .reporter
            .wait_until("a checkpoint", Instant::now() + LONGEST_WATCH, || position() >= point.record.end)
        {
            wal::checkpoint();
        }
    }
    if let Some((shared, fingerprint)) = shared::get().zip(point.facts.fingerprint)
        && recent.is_none_or(|pages| pages.is_empty())
    {
        shared.checkpointed.insert(fingerprint);
    }
    fault::point("checkpointed");
    Ok(())
}

/// A cloned page keeps its LSN. If that is past the start of the last checkpoint, the page's first change logs no full-page
/// image, and a torn write could not be repaired. These are those pages. `None` if a checkpoint has to begin instead.
fn recent_pages(source: &Source, point: &CapturePoint) -> Option<Vec<PageAddress>> {
    let is_known =
        shared::get().zip(point.facts.fingerprint).is_some_and(|(shared, it)| shared.checkpointed.contains(it));
    // The edits have the image of each page that has changed since the attempt's checkpoint.
    if point.is_to_be_replayed || point.is_untouched && is_known || wal::checkpoint_begun() >= point.record.end {
        return Some(Vec::new());
    }
    // A promoted standby goes by its last restartpoint, which can be older than the checkpoint that a replayed clone relied on.
    if shared::get()?.last_replayed_clone.load(SeqCst) > wal::checkpoint_begun() {
        return None;
    }
    recent::pages_to_log(source.database.oid, point.record.start)
}

/// A clone gets what is on disk, which is stale if the disk has lost a write. Finding that out stops the server. Recovery
/// then repairs the source, but could not repair a clone that had been committed.
fn rule_out_lost_writes(source: &Source, staged: &StagedClone, point: &CapturePoint) -> Result<()> {
    // Without preloading, each clone waits for a whole checkpoint.
    let Some(shared) = shared::get() else { return Ok(()) };
    // An earlier clone has looked at the files of a known fingerprint.
    if wal::fsync_is_on()
        && !point.facts.fingerprint.is_some_and(|fingerprint| shared.written_back.contains(fingerprint))
    {
        for (tablespace, mirror) in staged.mirrors() {
            let unwritten: HashSet<_> = mirror.unwritten_in_source().map(CStr::to_bytes).collect();
            lost_writes::stop_at_any(&tablespace.folder(source.database.oid), |name| unwritten.contains(name))?;
        }
    }
    let suspected = shared.suspected_losses.load(SeqCst);
    if suspected > shared.ruled_out_losses.load(SeqCst) {
        wal::checkpoint();
        shared.ruled_out_losses.fetch_max(suspected, SeqCst);
    }
    point.facts.fingerprint.inspect(|&fingerprint| shared.written_back.insert(fingerprint));
    Ok(())
}
