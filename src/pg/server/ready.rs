//! What the backends and the preparer share about folders that are made ahead of a clone.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};

use pgrx::pg_sys;

use crate::pg::base::clock;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::process::backends;
use crate::pg::wal::{self, Lsn};

/// The most sources that `keep_ready` can be asked for, and the most folders.
pub const MOST_REQUESTS: usize = 1000;

/// A source that is cloned this often with no session in between, each time within so many microseconds of the last,
/// gets ready folders without being asked.
const REPEATED_CLONES: u32 = 3;
const REPEATED_WITHIN: i64 = 60_000_000;

/// All zeros is a valid start.
#[repr(C)]
pub struct Ready {
    /// By a hash of the database. See [`Self::sessions_so_far`].
    sessions: [AtomicU64; 4096],
    /// By the same hash. See [`Self::note_new_files`].
    new_files_at: [AtomicU64; 4096],
    /// The source in the high half and the number of folders in the low, up to the first 0.
    requests: [AtomicU64; MOST_REQUESTS],
    recent: [RecentClones; 64],
    /// Set when there may be work for a preparer.
    pub is_wanted: AtomicBool,
    pub launcher: Process,
    pub preparer: Process,
}

#[repr(C)]
struct RecentClones {
    source: AtomicU32,
    count: AtomicU32,
    sessions: AtomicU64,
    last_at: AtomicI64,
}

impl Ready {
    /// A number that grows whenever any process connects to the database, autovacuum included, and sometimes when one
    /// connects to another. Its data changes in no other way than that and [`Self::note_new_files`].
    pub fn sessions_so_far(&self, database: DatabaseOid) -> u64 {
        self.sessions[database.0 as usize % self.sessions.len()].load(SeqCst)
    }

    /// Called at the end of every transaction. A process's first is the one in which it connects, and writes no data.
    pub(super) fn count_own_session(&self) {
        static IS_COUNTED: AtomicBool = AtomicBool::new(false);
        let database = DatabaseOid::current();
        if !IS_COUNTED.load(Relaxed) && database != DatabaseOid(0) {
            IS_COUNTED.store(true, Relaxed);
            self.sessions[database.0 as usize % self.sessions.len()].fetch_add(1, SeqCst);
        }
    }

    /// Called when a database is made or altered. A dropped database's OID can be given out again, and a database can
    /// leave its tablespace and come back. It then has other files, with no session and no record of their blocks.
    pub(super) fn note_new_files(&self, database: DatabaseOid) {
        let place = database.0 as usize % self.sessions.len();
        self.new_files_at[place].fetch_max(wal::end(), SeqCst);
        self.sessions[place].fetch_add(1, SeqCst);
    }

    /// Whether the database still has the files that it had when the WAL ended here.
    pub fn has_same_files_since(&self, database: DatabaseOid, position: Lsn) -> bool {
        self.new_files_at[database.0 as usize % self.sessions.len()].load(SeqCst) < position
    }

    /// What `keep_ready` has been asked for: each source with its number of folders.
    pub fn requests(&self) -> impl Iterator<Item = (DatabaseOid, usize)> {
        let words = self.requests.iter().map(|request| request.load(SeqCst)).take_while(|&word| word != 0);
        words.map(|word| (DatabaseOid((word >> 32) as u32), word as u32 as usize))
    }

    pub fn requested(&self, source: DatabaseOid) -> usize {
        self.requests().find(|request| request.0 == source).map_or(0, |request| request.1)
    }

    /// Only one process at a time may call this.
    pub fn set_requests(&self, requests: &[(DatabaseOid, usize)]) {
        let words = requests.iter().map(|&(source, folders)| u64::from(source.0) << 32 | folders as u64);
        self.requests.iter().zip(words.chain([0])).for_each(|(request, word)| request.store(word, SeqCst));
    }

    /// Two backends at once can miscount, which only makes a folder sooner or later.
    pub fn note_clone(&self, source: DatabaseOid) {
        let recent = &self.recent[source.0 as usize % self.recent.len()];
        let earlier =
            if recent.source.load(SeqCst) == source.0 && self.goes_on(recent) { recent.count.load(SeqCst) } else { 0 };
        recent.source.store(source.0, SeqCst);
        recent.sessions.store(self.sessions_so_far(source), SeqCst);
        recent.last_at.store(clock::now(), SeqCst);
        recent.count.store(earlier.saturating_add(1), SeqCst);
        if earlier >= REPEATED_CLONES - 1 || self.requested(source) > 0 {
            self.call_preparer();
        }
    }

    /// The unchanging sources that are being cloned again and again.
    pub fn in_demand(&self) -> impl Iterator<Item = DatabaseOid> {
        let repeated =
            self.recent.iter().filter(|recent| recent.count.load(SeqCst) >= REPEATED_CLONES && self.goes_on(recent));
        repeated.map(|recent| DatabaseOid(recent.source.load(SeqCst)))
    }

    fn goes_on(&self, recent: &RecentClones) -> bool {
        recent.sessions.load(SeqCst) == self.sessions_so_far(DatabaseOid(recent.source.load(SeqCst)))
            && clock::now() - recent.last_at.load(SeqCst) < REPEATED_WITHIN
    }

    /// Wakes the preparer, or has the launcher start one. This never waits.
    pub fn call_preparer(&self) {
        self.is_wanted.store(true, SeqCst);
        if self.preparer.is_running() { self.preparer.wake() } else { self.launcher.wake() }
    }
}

/// A background worker that others can wake.
#[repr(C)]
pub struct Process {
    number: AtomicUsize,
    pid: AtomicI32,
}

impl Process {
    /// Makes the caller this process. False if another one is.
    pub fn begin(&self) -> bool {
        let earlier = self.pid.load(SeqCst);
        let is_free = earlier == 0 || !backends::all().any(|backend| backend.pid == earlier);
        let is_ours = is_free && self.pid.compare_exchange(earlier, backends::own_pid(), SeqCst, SeqCst).is_ok();
        if is_ours {
            self.number.store(backends::own_number().expect("a worker has an entry"), SeqCst);
        }
        is_ours
    }

    pub fn is_running(&self) -> bool {
        let pid = self.pid.load(SeqCst);
        // SAFETY: a stored number, or 0, is that of an entry in the array. A process gives up its latch when it ends.
        pid != 0 && unsafe { (&raw const (*self.entry()).procLatch.owner_pid).read_volatile() } == pid
    }

    /// If it has ended, this wakes another process for nothing, which every process allows for.
    pub fn wake(&self) {
        // SAFETY: the latch lies in shared memory.
        unsafe { pg_sys::SetLatch(&raw mut (*self.entry()).procLatch) }
    }

    fn entry(&self) -> *mut pg_sys::PGPROC {
        // SAFETY: a stored number, or 0, is that of an entry in the array.
        unsafe { (*pg_sys::ProcGlobal).allProcs.add(self.number.load(SeqCst)) }
    }
}
