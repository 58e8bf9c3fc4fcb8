//! The folders of a clone that is being made: one mirror for each tablespace that the source uses.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use clone_format::file_name::{belongs_in_clone, is_useful_in_clone};
use cowfs::mirror::{Listing, Mirror, Options, Progress, Sharing};
use cowfs::pool::Errand;
use cowfs::reflink::{self, Refusal};
use cowfs::{Context, Volume, pool};

use super::changes::Changes;
use super::{Report, Source};
use crate::error::{Code, Error, Result};
use crate::fault;
use crate::ops::claims::{self, Claim};
use crate::ops::pending::{self, Work};
use crate::ops::progress::size;
use crate::ops::{record, removal, spares};
use crate::pg::database::{Database, DatabaseOid};
use crate::pg::lock::{Lock, Mode};
use crate::pg::settings::{self, Records};
use crate::pg::storage::Descriptors;
use crate::pg::tablespace::TablespaceOid;
use crate::pg::wal::{self, Lsn};
use crate::pg::{backends, clock, lifecycle};

const MOST_FILES: usize = 1_000_000;
const MOST_TABLESPACES: usize = 100;

/// As in `cp --reflink`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reflink {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Reflink,
    Copy,
    Mixed,
}

/// The source's folders that are not empty.
pub type Listings = BTreeMap<TablespaceOid, Listing>;

pub struct Folder {
    pub mirror: Mirror,
    /// Whether reflinks are tried.
    shares: bool,
}

pub struct Nursery<'a> {
    source: &'a Source,
    pub oid: DatabaseOid,
    pub records: Records,
    pub folders: BTreeMap<TablespaceOid, Folder>,
    /// Why something had to be copied.
    pub refusal: Option<Refusal>,
    options: Options,
    /// Makes the claim durable while the files are mirrored.
    claim_sync: Option<Errand>,
    _descriptors: Descriptors,
}

impl<'a> Nursery<'a> {
    pub fn new(source: &'a Source) -> Result<Self> {
        let records = settings::records();
        let tablespaces = TablespaceOid::on_disk()?.len().min(MOST_TABLESPACES);
        let _descriptors = Descriptors::reserve(2 * pool::MAX_THREADS + 3 * tablespaces + 2);
        let reusable = records == Records::Own
            && settings::max_spare_folders() > 0
            && Volume::of(&TablespaceOid::DEFAULT.root())?.is_well_known();
        let options = Options { durable: wal::fsync_is_on(), reusable };
        let (oid, claim_sync) = claim_oid(records)?;
        Ok(Self { source, oid, records, folders: BTreeMap::new(), refusal: None, options, claim_sync, _descriptors })
    }

    pub fn list(&self) -> Result<Listings> {
        self.list_only(belongs_in_clone)
    }

    /// For the quiet moment. Where folders are reused, the first connection is most of what a clone costs, so this takes
    /// the relation cache's file too, as `CREATE DATABASE` does. Only a session that is still there can have outdated
    /// it and not yet removed it, and whatever a later one does shows in the log.
    pub fn list_at_rest(&self) -> Result<Listings> {
        let is_deserted = backends::in_database(self.source.database.oid).next().is_none();
        self.list_only(if self.options.reusable && is_deserted { is_useful_in_clone } else { belongs_in_clone })
    }

    fn list_only(&self, wanted: fn(&[u8]) -> bool) -> Result<Listings> {
        let Database { oid, name, tablespace: default, .. } = &self.source.database;
        let mut listings = Listings::new();
        for tablespace in TablespaceOid::on_disk()? {
            let listing = Listing::of(&tablespace.folder(*oid), wanted, &mut clock::check_for_interrupts)?;
            listings.extend(listing.filter(|listing| !listing.files.is_empty()).map(|listing| (tablespace, listing)));
            if listings.len() > MOST_TABLESPACES
                || listings.values().map(|listing| listing.files.len()).sum::<usize>() > MOST_FILES
            {
                return Err(Error::new(
                    Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                    format!("database \"{name}\" is past pg_clone's limits"),
                )
                .detail(format!("A source can have {MOST_FILES} files in {MOST_TABLESPACES} tablespaces."))
                .hint("Use CREATE DATABASE ... TEMPLATE."));
            }
        }
        if let Some(missing) =
            record::KEY_FILES.iter().find(|file| listings.get(default).and_then(|listing| listing.find(file)).is_none())
        {
            return Err(Error::new(Code::ERRCODE_DATA_CORRUPTED, format!("database \"{name}\" is damaged"))
                .detail(format!("Its file {missing:?} is missing."))
                .hint("If it is a clone that recovery could not make, drop it."));
        }
        Ok(listings)
    }

    /// Gives each listed tablespace a folder, finds out whether it can share blocks, and whether a copy would fit.
    pub fn prepare(&mut self, listings: &Listings) -> Result<()> {
        for (_, unused) in self.folders.extract_if(.., |tablespace, _| !listings.contains_key(tablespace)) {
            cowfs::remove_folder(unused.mirror.path())?;
        }
        let mut to_copy = BTreeMap::new();
        for (&tablespace, listing) in listings {
            if !self.folders.contains_key(&tablespace) {
                let folder = self.new_folder(tablespace, listing, listings.len() == 1)?;
                self.folders.insert(tablespace, folder);
            }
            if let Folder { mirror, shares: false } = &self.folders[&tablespace] {
                let volume = Volume::of(mirror.path())?;
                let needed = to_copy.entry(volume.device).or_insert(0);
                *needed += mirror.growth(listing);
                if *needed > volume.free_bytes {
                    return Err(self.no_room(*needed, volume));
                }
            }
        }
        Ok(())
    }

    fn new_folder(&mut self, tablespace: TablespaceOid, listing: &Listing, is_only: bool) -> Result<Folder> {
        let mut shares = self.source.how.reflink != Reflink::Never;
        if let Some(sample) = shares.then(|| listing.sample()).flatten()
            && let Some(refusal) = reflink::probe_with(&sample, &tablespace.root())?
        {
            self.note(refusal)?;
            shares = false;
        }
        let path = claims::aside(tablespace, self.oid);
        let may_reuse = self.options.reusable && is_only && tablespace == TablespaceOid::DEFAULT;
        let spare =
            if may_reuse { spares::take(self.source.database.oid, !shares, &path, self.options)? } else { None };
        Ok(Folder { mirror: spare.map_or_else(|| Mirror::create(&path, listing, self.options), Ok)?, shares })
    }

    /// Returns false if a file would have had to be copied while writers are paused.
    pub fn refresh(&mut self, listings: &Listings, changes: Option<&Changes>, is_paused: bool) -> Result<bool> {
        self.prepare(listings)?;
        let stale = || listings.iter().flat_map(|(tablespace, listing)| self.folders[tablespace].mirror.stale(listing));
        let (files, bytes) = (stale().count(), stale().map(|file| file.size()).sum());
        let (progress, source) = (Progress::default(), self.source);
        let mut tick = || {
            let (files_done, bytes_done) = (progress.files.load(Relaxed), progress.bytes.load(Relaxed));
            source.reporter.tick(|| format!("{files_done} of {files} files, {} of {}", size(bytes_done), size(bytes)));
        };
        for (&tablespace, listing) in listings {
            let folder = self.folders.get_mut(&tablespace).expect("prepared above");
            let sharing = match folder.shares {
                false if is_paused => return Ok(false),
                false => Sharing::Never,
                true if is_paused || source.how.reflink == Reflink::Always => Sharing::Always,
                true => Sharing::WherePossible,
            };
            let known = |name: &CStr| changes?.ranges(tablespace, listing, name);
            if let Some(refusal) = folder.mirror.refresh(listing, sharing, &known, &progress, &mut tick)? {
                self.note(refusal)?;
                if is_paused {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn note(&mut self, refusal: Refusal) -> Result<()> {
        self.refusal.get_or_insert(refusal);
        if self.source.how.reflink != Reflink::Always {
            return Ok(());
        }
        let message = format!("cannot clone database \"{}\" with reflinks: {refusal}", self.source.database.name);
        Err(Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .hint("Pass reflink => 'auto' to copy it, or move it to XFS or btrfs."))
    }

    fn no_room(&self, needed: u64, volume: Volume) -> Error {
        let cause = self.refusal.map_or("reflink is 'never'".into(), |refusal| refusal.to_string());
        Error::new(
            Code::ERRCODE_DISK_FULL,
            format!("a copy of database \"{}\" would not fit on the disk", self.source.database.name),
        )
        .detail(format!(
            "It needs {}, and {} are free. It would be a copy because {cause}.",
            size(needed),
            size(volume.free_bytes)
        ))
        .hint("Free some disk space, or clone with reflinks on XFS or btrfs.")
    }

    /// Whether some file has to be copied, as far as is known.
    pub fn copies(&self) -> bool {
        self.refusal.is_some() || self.source.how.reflink == Reflink::Never
    }

    /// Whether this file is a copy, or is about to be.
    pub fn copies_file(&self, tablespace: TablespaceOid, name: &CStr) -> bool {
        self.folders.get(&tablespace).is_some_and(|folder| !folder.shares || folder.mirror.is_copy(name))
    }

    /// Gives the folders their real names. A base backup that begins after this has them whole.
    pub fn place(&mut self) -> Result<()> {
        self.claim_sync.take().map(Errand::finish).transpose()?;
        Ok(self
            .folders
            .iter_mut()
            .try_for_each(|(tablespace, folder)| folder.mirror.move_to(&tablespace.folder(self.oid)))?)
    }

    /// Tells replay to make the clone. The range is that of the last record.
    pub fn log(&self) -> Result<Range<Lsn>> {
        let source = &self.source.database;
        let own =
            (self.records == Records::Own).then(|| record::describe(source, self.oid, self.mirrors())).transpose()?;
        pending::remove(Work::Building(self.oid));
        pending::add(Work::Logged(self.oid, self.records));
        let stock = || {
            self.folders
                .keys()
                .map(|&tablespace| wal::log_stock_copy(source.oid, self.oid, tablespace))
                .fold(0..0, |_, last| last)
        };
        Ok(own.map_or_else(stock, |record| wal::log(&record)))
    }

    /// Withdraws a logged attempt. The files are kept for the next, under a new OID.
    pub fn start_over(&mut self) -> Result<()> {
        let (old, dropped_at) = (self.oid, removal::log(self.oid, self.records)?);
        (self.oid, self.claim_sync) = claim_oid(self.records)?;
        for (&tablespace, folder) in &mut self.folders {
            folder.mirror.move_to(&claims::aside(tablespace, self.oid))?;
            std::fs::create_dir(tablespace.folder(old)).at("create folder", &tablespace.folder(old))?;
        }
        removal::withdraw(old, self.records, dropped_at)?;
        pending::remove(Work::Logged(old, self.records));
        Lock::database(old, Mode::AccessExclusive).release();
        Ok(())
    }

    pub fn mirrors(&self) -> impl Iterator<Item = (TablespaceOid, &Mirror)> {
        self.folders.iter().map(|(&tablespace, folder)| (tablespace, &folder.mirror))
    }

    pub fn sync(&mut self) -> Result<()> {
        let reporter = &self.source.reporter;
        for folder in self.folders.values_mut().filter(|_| self.options.durable) {
            folder
                .mirror
                .sync(Some(claims::CLAIMS.as_ref()), &mut || reporter.tick(|| "making the files durable".into()))?;
        }
        match self.mirrors().collect::<Vec<_>>()[..] {
            [(TablespaceOid::DEFAULT, mirror)] if self.options.reusable => {
                spares::prepare(self.oid, self.source.database.oid, mirror)
            }
            _ => Ok(()),
        }
    }

    pub fn report(&self, paused: Duration) -> Report {
        let mirrors = || self.mirrors().map(|(_, mirror)| mirror);
        let method = match (mirrors().any(Mirror::has_reflinks), mirrors().any(Mirror::has_copies)) {
            (_, false) => Method::Reflink,
            (false, true) => Method::Copy,
            (true, true) => Method::Mixed,
        };
        Report {
            method,
            files: mirrors().flat_map(Mirror::files).count() as u64,
            logical_bytes: mirrors().flat_map(Mirror::files).map(|(_, size)| size).sum(),
            copied_bytes: mirrors().map(Mirror::copied_bytes).sum(),
            paused,
        }
    }
}

/// Chooses an OID that nothing uses, locks it, and claims it on disk.
fn claim_oid(records: Records) -> Result<(DatabaseOid, Option<Errand>)> {
    let tablespaces = TablespaceOid::on_disk()?;
    let oid = loop {
        clock::check_for_interrupts();
        let Some(oid) = clone_format::oid::for_clone(lifecycle::next_oid(), wal::timeline()).map(DatabaseOid) else {
            continue;
        };
        let has_folder =
            |&tablespace: &TablespaceOid| tablespace.folder(oid).exists() || claims::aside(tablespace, oid).exists();
        let is_free =
            Database::by_oid(oid).is_none() && !Claim::on(oid).exists() && !tablespaces.iter().any(has_folder);
        if is_free && Lock::database(oid, Mode::AccessExclusive).try_acquire() {
            break oid;
        }
    };
    // After a crash the counter goes back to what the log holds. If it gave out an orphan's OID again, replaying that
    // orphan's removal would empty the new clone.
    wal::flush(wal::end());
    pending::add(Work::Building(oid));
    Claim::on(oid).make()?;
    // No folder may outlive its claim. Replaying the stock record makes the folder and no claim, and a tablespace on
    // another file system reaches the disk in its own time. Otherwise the claim is synced with the files.
    let is_urgent = wal::fsync_is_on() && (records == Records::Stock || tablespaces.len() > 1);
    let sync = is_urgent.then(|| Errand::start(|| cowfs::sync_folder(claims::CLAIMS.as_ref()))).transpose()?;
    fault::point("claimed");
    Ok((oid, sync))
}
