//! Step 5: one attempt to capture the source at an instant with no open writer.
//!
//! Safety does not rest on writers being paused. The WAL proves that logged relations did not change during the
//! attempt, and file versions prove it of the other files.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use cowfs::mirror::Listed;

use super::edits::Edits;
use super::obstacle::Obstacle;
use super::source::Source;
use super::staged::StagedClone;
use super::uncommitted::Uncommitted;
use super::{outside, record, stock_record, writers};
use crate::fault;
use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{PageAddress, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::lifecycle::Dependencies;
use crate::pg::process::{lock, transaction};
use crate::pg::server::backups;
use crate::pg::server::gate::Gate;
use crate::pg::storage::buffers;
use crate::pg::wal::{self, Lsn};
use crate::survey::changes::Watch;
use crate::survey::pass::Pass;
use crate::survey::{self, SourceFacts, SourceFolder, Survey, tablespaces};

pub struct AttemptContext<'a> {
    /// Where the WAL ended just before the source was seen to have no writer.
    pub start: Lsn,
    pub pass: Pass,
    pub is_in_use: bool,
    /// Whether nobody else is connected to the source, or can connect.
    pub is_locked_idle: bool,
    pub gate: Option<Gate>,
    /// Set to how long the gate was closed.
    pub pause: &'a mut Duration,
}

pub struct CapturePoint {
    pub record: Range<Lsn>,
    /// Whether the WAL is silent about the source from the start of the attempt to the record.
    pub is_untouched: bool,
    /// The pages that readers have pruned in that time. The clone holds each as it was before, or as it was after.
    pub pruned: BTreeSet<PageAddress>,
    pub facts: SourceFacts,
    pub row: Database,
    pub dependencies: Dependencies,
    /// Whether a page can lack a change that is in the WAL before the record, without meaning anything else.
    pub is_inexact: bool,
    /// Where the last checkpoint before the attempt began.
    pub checkpoint: Lsn,
    /// A transaction with an earlier ID had begun by the record.
    pub next_id: u32,
    /// Whether the files were mirrored while the source changed.
    pub is_to_be_replayed: bool,
    /// Set once that is done, which comes after step 6.
    pub replayed: Option<Replayed>,
}

/// What is left to do to files that the WAL has brought to the record.
pub struct Replayed {
    pub edits: Edits,
    pub uncommitted: Uncommitted,
    pub paused: Duration,
}

pub fn take(
    source: &Source,
    staged: &mut StagedClone,
    context: AttemptContext,
) -> Result<Result<CapturePoint, Obstacle>> {
    let mut watch = Watch::from(context.start, source.database.oid);
    let checkpoint = wal::checkpoint_begun().min(context.start);
    let logged = mirror_and_log(source, staged, &context, &mut watch)?;
    // CREATE INDEX CONCURRENTLY has no ID, and logs its pages before it writes them.
    let is_maintained = context.is_in_use
        && source.options.is_for_snapshot
        && lock::relation_locks(source.database.oid).iter().any(|lock| lock.maintains);
    // Let writers go on. The checks below read only the WAL before our record, which they cannot change.
    *context.pause = context.gate.map_or(Duration::ZERO, |gate| gate.closed_for());
    let Ok(mut point) = logged else { return Ok(logged) };
    fault::point("logged");

    let is_backing_up = backups::any_running();
    if is_backing_up || !watch.is_quiet_until(point.record.start) {
        record::withdraw(staged)?;
        return Ok(Err(if is_backing_up { Obstacle::Backup } else { Obstacle::Changed }));
    }
    point.is_inexact = is_maintained || !watch.pruned.is_empty();
    (point.is_untouched, point.pruned, point.checkpoint) = (!watch.saw_anything, watch.pruned, checkpoint);
    fault::point("validated");
    Ok(Ok(point))
}

fn mirror_and_log(
    source: &Source,
    staged: &mut StagedClone,
    context: &AttemptContext,
    watch: &mut Watch,
) -> Result<Result<CapturePoint, Obstacle>> {
    fault::point("quiet");
    let (facts, left_out) = match staged.known_facts() {
        Some(facts) => {
            // A ready folder needs none of these steps, but a test can still stop the clone at each.
            fault::point("written_out");
            fault::point("flushed");
            fault::point("mirrored");
            (facts, Vec::new())
        }
        None => match mirror(source, staged, context)? {
            Ok(survey) => {
                // The files' versions say nothing of the changes that are only in buffers.
                let facts = survey::facts(&survey);
                let fingerprint = facts.fingerprint.filter(|_| context.pass.flushes_all());
                (SourceFacts { fingerprint, ..facts }, survey::left_out(&survey))
            }
            Err(obstacle) => return Ok(Err(obstacle)),
        },
    };
    // Check the WAL once before logging too. A record that has to be withdrawn makes every standby clone and drop for
    // nothing.
    log(source, staged, facts, left_out, || !context.is_in_use || watch.is_quiet_until(wal::end()))
}

/// Reads the source's catalog rows, and then, if `is_worth_it`, names the folders and logs the clone's record. `left_out` has
/// what lies in the source's folders and is no file.
pub fn log(
    source: &Source,
    staged: &mut StagedClone,
    facts: SourceFacts,
    left_out: Vec<String>,
    is_worth_it: impl FnOnce() -> bool,
) -> Result<Result<CapturePoint, Obstacle>> {
    // Read the source's catalog rows now, while it cannot change. Later rows could lack a role that owns a cloned
    // table, and that role could then be dropped.
    let row = Database::by_oid(source.database.oid).expect("the source is locked");
    // The caller's right to the data can have ended while it waited.
    source.options.check(&row)?;
    outside::require_none_listed(&row, "clone", left_out)?;
    let Some(dependencies) = Dependencies::read_and_lock(row.oid) else { return Ok(Err(Obstacle::Tablespace)) };
    let default = staged.mirrors().find(|&(tablespace, _)| tablespace == row.tablespace);
    tablespaces::require_reachable(&row, default.expect("the survey has found the default folder").1)?;
    if !is_worth_it() {
        return Ok(Err(Obstacle::Changed));
    }
    // A standby can have connected meanwhile. A backup's stream looks like one, and the backup is dealt with below.
    if !backups::any_running() {
        stock_record::require_safe(&row, "clone")?;
    }
    staged.place()?;
    fault::point("placed");
    let was_backing_up = backups::any_running();
    let checkpoint = wal::checkpoint_begun();
    let record = record::log(&source.database, staged)?;
    if was_backing_up {
        record::withdraw(staged)?;
        return Ok(Err(Obstacle::Backup));
    }

    let (pruned, next_id) = (BTreeSet::new(), transaction::next_id());
    Ok(Ok(CapturePoint {
        record,
        is_untouched: false,
        pruned,
        facts,
        row,
        dependencies,
        checkpoint,
        next_id,
        is_inexact: false,
        is_to_be_replayed: false,
        replayed: None,
    }))
}

/// The last pass. Afterwards, only the WAL is left to show a change.
fn mirror(source: &Source, staged: &mut StagedClone, context: &AttemptContext) -> Result<Result<Survey, Obstacle>> {
    let Some(survey) = flush_and_survey(source, staged, &context.pass)? else { return Ok(Err(Obstacle::Unsettled)) };
    if !context.is_locked_idle && survey.values().any(|folder| !folder.listing.has_reliable_times()) {
        return Ok(Err(Obstacle::Unsettled));
    }
    fault::point("flushed");
    if !staged.refresh(&survey, &context.pass, context.gate.is_some())? {
        return Ok(Err(Obstacle::Unsettled));
    }
    fault::point("mirrored");
    for (&tablespace, folder) in &survey {
        // A copy, unlike a reflink, can catch a page half-written.
        let is_watched = |file: &Listed| folder.bypasses_log(file) || staged.has_just_copied(tablespace, &file.name);
        if folder.listing.has_reliable_times() && !folder.listing.is_unchanged(is_watched)? {
            return Ok(Err(Obstacle::Changed));
        }
    }
    Ok(Ok(survey))
}

/// Lists the source at an instant when its files hold all that the pass does not copy from buffers. The version of each file that is copied or
/// bypasses the WAL is settled, so it will show any later write. `None` if the source keeps changing.
fn flush_and_survey(source: &Source, staged: &mut StagedClone, pass: &Pass) -> Result<Option<Survey>> {
    let oid = source.database.oid;
    for _ in 0..12 {
        staged.flush(pass);
        fault::point("written_out");
        let survey = staged.survey_at_rest()?;
        let is_settled = |(&tablespace, folder): (&TablespaceOid, &SourceFolder)| {
            let is_watched = |file: &Listed| folder.bypasses_log(file) || staged.copies_file(tablespace, &file.name);
            !folder.listing.has_reliable_times()
                || folder.listing.files.iter().all(|file| file.is_settled || !is_watched(file))
        };
        if !survey.iter().all(is_settled) {
            clock::nap(Duration::from_millis(1));
            continue;
        }
        // Check for writers first, and then for dirty unlogged pages. A transaction that wrote such a page has ended by
        // the first check. The page is then in the listed file, or is still dirty, or has changed the file's version.
        if !writers::now(oid).is_empty() {
            return Ok(None);
        }
        let has_unlogged = survey.values().any(|folder| !folder.unlogged.is_empty());
        if !(has_unlogged && buffers::dirty_pages().any(|page| page.address.database == oid && !page.is_logged)) {
            return Ok(Some(survey));
        }
    }
    Ok(None)
}
