//! Brings a spare folder up to date ahead of a clone, with the passes of step 3. Only the preparer does this.
//!
//! It holds no lock and no transaction while it works on files, so nothing waits for it. A mistake in the order of its
//! steps would be a silently wrong clone: see [`Pass::begin`] and [`Pass::run`].

use std::ffi::CStr;

use clone_format::file_name::{belongs_in_clone, is_useful_in_clone};
use cowfs::Volume;
use cowfs::mirror::{Mirror, Options, Progress, Sharing};

use crate::fault;
use crate::folders::notes::Notes;
use crate::folders::spares::{Spare, State, Taken};
use crate::folders::{pending, recycling};
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::pg::process::{backends, worker};
use crate::pg::server::shared::Shared;
use crate::pg::storage::buffers;
use crate::pg::wal::{self, Lsn};
use crate::survey::changes::{Changes, Follower};
use crate::survey::{self, SourceFolder, Survey};

/// Refreshes a spare. One that cannot be refreshed is discarded.
pub fn refresh(shared: &Shared, spare: Spare) -> Result<()> {
    let busy = Spare { state: State::Busy, ..spare };
    busy.write_index_file(None)?;
    let outcome = spare.take(&busy.path(), options()).and_then(|taken| {
        let Some(Taken { mirror, notes }) = taken else { return Ok(false) };
        let Some(pass) = Pass::begin(shared, spare.source, notes.refreshed_at)? else { return Ok(false) };
        pass.run(shared, busy, mirror)
    });
    finish(busy, outcome)
}

/// Makes one more spare. False if the source is being changed, or the disk has no room for one.
pub fn add(shared: &Shared, source: DatabaseOid) -> Result<bool> {
    let Some(pass) = Pass::begin(shared, source, None)? else { return Ok(false) };
    let busy = Spare::new(source, survey::probe_reflinks(source)?.is_some(), State::Busy);
    let (listing, volume) = (&pass.folder().listing, Volume::of(&TablespaceOid::DEFAULT.root())?);
    let bytes = if busy.is_copy { listing.bytes() } else { 0 };
    let is_affordable = pass.is_requested || recycling::is_affordable(bytes, volume);
    if !volume.suits_reuse() || recycling::is_short_after(volume, bytes) || !is_affordable {
        return Ok(false);
    }
    busy.write_index_file(None)?;
    let mirror = Mirror::create(&busy.path(), listing, options());
    let outcome = mirror.map_err(Into::into).and_then(|mirror| pass.run(shared, busy, mirror));
    let is_added = matches!(outcome, Ok(true));
    finish(busy, outcome).map(|()| is_added)
}

fn finish(busy: Spare, outcome: Result<bool>) -> Result<()> {
    if !matches!(outcome, Ok(true)) {
        busy.remove()?;
    }
    outcome.map(drop)
}

fn options() -> Options {
    Options { durable: wal::fsync_is_on(), reusable: true }
}

struct Pass {
    survey: Survey,
    changes: Option<Changes>,
    refreshed_at: Option<Lsn>,
    /// The source's count of sessions, if none of them was still connected.
    idle_after: Option<u64>,
    is_requested: bool,
}

impl Pass {
    /// Writes the source out, and lists it. `None` if it is gone, or is being dropped or moved.
    ///
    /// The count of sessions is read first. Each session that it counts has then either ended, so that the flush writes
    /// its changes, or is seen to be connected. Any other session raises the count before it can change anything.
    fn begin(shared: &Shared, source: DatabaseOid, refreshed_at: Option<Lsn>) -> Result<Option<Self>> {
        let (sessions, is_requested) = (shared.ready.sessions_so_far(source), shared.ready.requested(source) > 0);
        let is_idle = backends::in_database(source).next().is_none();
        worker::in_transaction(|| {
            let is_usable =
                |row: &Database| row.oid == source && !row.is_invalid() && row.tablespace == TablespaceOid::DEFAULT;
            // `CREATE DATABASE` raises the count before it writes, so the flush must follow its commit.
            if !Database::all().iter().any(is_usable) {
                return Ok(None);
            }
            // An idle source is compared by its extent maps. Unlike the WAL's ranges, that leaves the versions settled.
            let mut follower = Follower::new(source, refreshed_at.filter(|_| !is_idle));
            // Writing out a source in use costs its users, so that is done only on request.
            let is_followed = is_idle || is_requested;
            let changes = is_followed.then(|| follower.changes_until(wal::end())).flatten();
            if is_followed {
                buffers::flush(|page| page.database == source, check_for_interrupts);
            }
            // The lock keeps a drop or a move from removing files while they are listed.
            let survey = pending::unless_in_progress(source, || {
                fault::point("ready_locked");
                let wanted = if is_idle { is_useful_in_clone } else { belongs_in_clone };
                Database::all()
                    .iter()
                    .find(|row| is_usable(row))
                    .map(|row| survey::take(row, wanted, &follower.dropped))
            });
            let Some(survey) = survey.flatten().transpose()? else { return Ok(None) };
            let refreshed_at = follower.refreshed_at.filter(|_| is_followed);
            Ok(Some(Self { survey, changes, refreshed_at, idle_after: is_idle.then_some(sessions), is_requested }))
        })
    }

    fn folder(&self) -> &SourceFolder {
        &self.survey[&TablespaceOid::DEFAULT]
    }

    /// Mirrors the listed files, makes them durable, and gives the spare back. False if it is of no use.
    fn run(&self, shared: &Shared, busy: Spare, mut mirror: Mirror) -> Result<bool> {
        let SourceFolder { listing, unlogged } = self.folder();
        // Following a source that changes keeps its blocks shared, which fragments it. So that too needs a request.
        if !self.is_requested && !mirror.matches(listing) {
            let notes = Notes::of(busy.source, mirror.manifest(shared.token));
            return Ok(busy.turn(State::Behind, Some(&notes))?.is_some());
        }
        if busy.is_copy && recycling::is_short_after(Volume::of(mirror.path())?, mirror.growth(listing)) {
            return Ok(false);
        }
        fault::point("ready_listed");
        let sharing = if busy.is_copy { Sharing::Never } else { Sharing::Always };
        let known = |name: &CStr| self.changes.as_ref()?.ranges(TablespaceOid::DEFAULT, unlogged, name);
        if mirror.refresh(listing, sharing, &known, &Progress::default(), &mut check_for_interrupts)?.is_some() {
            return Ok(false);
        }
        shared.note_removed_files();
        // A file that has vanished is missing, and a copy can have caught a page half-written.
        let is_exact = mirror.is_current(listing) && listing.is_unchanged(|file| mirror.has_just_copied(&file.name))?;
        fault::point("ready_mirrored");
        if options().durable {
            mirror.sync(None, &mut check_for_interrupts)?;
        }
        fault::point("ready_synced");

        let is_whole = is_exact && self.survey.len() == 1 && listing.others.is_empty();
        let whole = is_whole.then(|| survey::facts(&self.survey));
        let notes =
            Notes { refreshed_at: self.refreshed_at, whole, ..Notes::of(busy.source, mirror.manifest(shared.token)) };
        let state = self.idle_after.filter(|_| is_exact).map_or(State::Behind, State::Refreshed);
        Ok(busy.turn(state, Some(&notes))?.is_some())
    }
}
