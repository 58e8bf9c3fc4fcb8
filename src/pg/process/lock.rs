//! Heavyweight locks. They are held until the transaction ends, unless released.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::AssertUnwindSafe;
use std::time::Instant;

use pgrx::pg_sys::{self, LockTagType, Oid};

use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Mode {
    AccessShare = pg_sys::AccessShareLock,
    Share = pg_sys::ShareLock,
    Exclusive = pg_sys::ExclusiveLock,
    AccessExclusive = pg_sys::AccessExclusiveLock,
}

/// Tells the kinds of pg_clone's own locks apart. `pg_locks` shows the number as `objsubid`.
enum Purpose {
    Name = 0x6c01,
    Login,
    SharedCatalogsOnly,
    AllLineage,
    Requests,
    Branches,
    Statistics,
    Schedules,
    RunningSchedule,
    Scheduler,
    Following,
    Watching,
    NextTicket,
    Ticket,
    KeptWal,
}

#[derive(Clone, Copy)]
pub struct Lock(pg_sys::LOCKTAG, Mode);

impl Lock {
    /// The lock that connecting to, copying and dropping a database take.
    pub fn database(database: DatabaseOid, mode: Mode) -> Self {
        Self::shared_object(pg_sys::DatabaseRelationId, database.oid(), mode)
    }

    /// Keeps a role from being dropped.
    pub fn role(role: Oid) -> Self {
        Self::shared_object(pg_sys::AuthIdRelationId, role, Mode::AccessShare)
    }

    /// Keeps every tablespace from being dropped. `DROP TABLESPACE` locks only the catalog, and not the tablespace.
    pub fn tablespaces() -> Self {
        Self::new(LockTagType::LOCKTAG_RELATION, [0, pg_sys::TableSpaceRelationId.to_u32(), 0], 0, Mode::Share)
    }

    /// The lock that every update of a row of pg_database takes first.
    pub fn database_row((block, offset): (u32, u16)) -> Self {
        Self::new(LockTagType::LOCKTAG_TUPLE, [0, pg_sys::DatabaseRelationId.to_u32(), block], offset, Mode::Exclusive)
    }

    /// The right to remove the statistics of a database that stays.
    pub fn statistics(database: DatabaseOid) -> Self {
        Self::private(Purpose::Statistics, &database, Mode::Exclusive)
    }

    /// Keeps VACUUM from advancing the database's `datfrozenxid` and `datminmxid`.
    pub fn frozen_ids(database: DatabaseOid) -> Self {
        Self::new(LockTagType::LOCKTAG_DATABASE_FROZEN_IDS, [database.0, 0, 0], 0, Mode::Share)
    }

    /// The right to create, drop or replace the database of this name, among pg_clone's own callers.
    pub fn name(name: &Name, mode: Mode) -> Self {
        Self::private(Purpose::Name, name, mode)
    }

    /// A client that logs in takes this in share mode, before it looks its database up. A restore takes it exclusively.
    pub fn login(name: &Name, mode: Mode) -> Self {
        Self::private(Purpose::Login, name, mode)
    }

    /// A backend holds this, exclusively, to tell others that its transaction has written shared catalogs only.
    pub fn shared_catalogs_only(pid: i32, mode: Mode) -> Self {
        Self::private(Purpose::SharedCatalogsOnly, &pid, mode)
    }

    /// The right to change the lineage of databases that the caller has not named.
    pub fn all_lineage() -> Self {
        Self::private(Purpose::AllLineage, &(), Mode::AccessExclusive)
    }

    /// The right to copy the requests of `keep_ready` to shared memory.
    pub fn requests() -> Self {
        Self::private(Purpose::Requests, &(), Mode::AccessExclusive)
    }

    /// The right to add to the branches that this role has under grants.
    pub fn branches_of(role: Oid) -> Self {
        Self::private(Purpose::Branches, &role, Mode::AccessExclusive)
    }

    /// The right to change the schedules of this source.
    pub fn schedules_of(source: DatabaseOid) -> Self {
        Self::private(Purpose::Schedules, &source, Mode::AccessExclusive)
    }

    /// The worker that runs the schedule of this name holds this.
    pub fn running(schedule: &[u8]) -> Self {
        Self::private(Purpose::RunningSchedule, &schedule, Mode::AccessExclusive)
    }

    /// One of the places for such workers.
    pub fn scheduler(place: u32) -> Self {
        Self::private(Purpose::Scheduler, &place, Mode::AccessExclusive)
    }

    /// The right to draw a ticket.
    pub fn next_ticket() -> Self {
        Self::private(Purpose::NextTicket, &(), Mode::AccessExclusive)
    }

    /// A call's place in the queue for background workers.
    pub fn ticket(number: u64) -> Self {
        let fields = [0, (number >> 32) as u32, number as u32];
        Self::new(LockTagType::LOCKTAG_ADVISORY, fields, Purpose::Ticket as u16, Mode::AccessShare)
    }

    /// The right to refresh the follower of this identity, or with 0 to create and drop the roles that followers need.
    pub fn following(identity: u32) -> Self {
        Self::private(Purpose::Following, &identity, Mode::AccessExclusive)
    }

    /// The worker that looks at this follower's slot holds this.
    pub fn watching(follower: DatabaseOid) -> Self {
        Self::private(Purpose::Watching, &follower, Mode::AccessExclusive)
    }

    /// The right to make, move or drop the slot of `keep_wal`.
    pub fn kept_wal() -> Self {
        Self::private(Purpose::KeptWal, &0, Mode::AccessExclusive)
    }

    /// Each run of a schedule with `keep_wal` shares this.
    pub fn running_with_kept_wal(mode: Mode) -> Self {
        Self::private(Purpose::KeptWal, &1, mode)
    }

    /// The right to count the free replication slots, and take one.
    pub fn free_slots() -> Self {
        Self::private(Purpose::KeptWal, &2, Mode::AccessExclusive)
    }

    /// An advisory lock in no database, which SQL's own advisory locks cannot collide with.
    fn private(purpose: Purpose, key: &impl Hash, mode: Mode) -> Self {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        let hash = hasher.finish();
        Self::new(LockTagType::LOCKTAG_ADVISORY, [0, (hash >> 32) as u32, hash as u32], purpose as u16, mode)
    }

    fn shared_object(catalog: Oid, object: Oid, mode: Mode) -> Self {
        Self::new(LockTagType::LOCKTAG_OBJECT, [0, catalog.to_u32(), object.to_u32()], 0, mode)
    }

    fn new(kind: LockTagType::Type, fields: [u32; 3], last: u16, mode: Mode) -> Self {
        let tag = pg_sys::LOCKTAG {
            locktag_field1: fields[0],
            locktag_field2: fields[1],
            locktag_field3: fields[2],
            locktag_field4: last,
            locktag_type: kind as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        };
        Self(tag, mode)
    }

    /// Waits for the lock as any statement would.
    pub fn acquire(self) {
        self.request(false);
    }

    /// [`Self::acquire`], for a caller that takes a way to wait that can fail.
    pub fn wait<E>(self) -> Result<(), E> {
        self.acquire();
        Ok(())
    }

    pub fn try_acquire(self) -> bool {
        self.request(true)
    }

    /// Waits in the lock's queue, where the deadlock detector sees the wait. At the deadline it raises `refusal` in the
    /// place of PostgreSQL's lock timeout. It returns that error only if there was no time to wait at all.
    pub fn acquire_by(self, deadline: Instant, refusal: impl Fn() -> Error) -> Result<()> {
        if self.try_acquire() {
            return Ok(());
        }
        let left = deadline.saturating_duration_since(Instant::now()).as_millis().min(i32::MAX as u128) as i32;
        // SAFETY: reads a setting.
        let users_timeout = unsafe { pg_sys::LockTimeout };
        if left == 0 {
            return Err(refusal());
        }
        if (1..left).contains(&users_timeout) {
            return self.wait();
        }
        // SAFETY: the setting is read only when a wait begins, and is put back however this one ends.
        let set_timeout = |milliseconds| unsafe { pg_sys::LockTimeout = milliseconds };
        let refusal = AssertUnwindSafe(refusal);
        set_timeout(left);
        pgrx::PgTryBuilder::new(|| self.wait())
            .catch_when(Code::ERRCODE_LOCK_NOT_AVAILABLE, move |_| {
                set_timeout(users_timeout);
                (*refusal)().raise()
            })
            .finally(|| set_timeout(users_timeout))
            .execute()
    }

    /// The pids of the backends that hold the lock. Logins, which hold a database's lock for an instant, do not count.
    pub fn holders(self) -> Vec<i32> {
        let fields = |tag: pg_sys::LOCKTAG| {
            (tag.locktag_type, tag.locktag_field1, tag.locktag_field2, tag.locktag_field3, tag.locktag_field4)
        };
        all_locks(|lock| {
            let is_held = lock.holdMask & !(1 << pg_sys::RowExclusiveLock) != 0;
            (is_held && fields(lock.locktag) == fields(self.0)).then_some(lock.pid)
        })
    }

    fn request(self, at_once: bool) -> bool {
        // SAFETY: the tag is complete. Whoever held the lock may have changed catalogs that this backend has cached.
        unsafe {
            let result = for_the_transaction(|| pg_sys::LockAcquire(&raw const self.0, self.1 as i32, false, at_once));
            pg_sys::AcceptInvalidationMessages();
            result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
        }
    }

    /// Keeps a lock that the transaction holds until the process ends, or a transaction aborts.
    pub fn keep_for_session(self) {
        static AT_EXIT: std::sync::Once = std::sync::Once::new();
        // SAFETY: the tag is complete. The callback runs after any transaction has aborted, while the process has its locks.
        unsafe {
            AT_EXIT.call_once(|| pg_sys::on_shmem_exit(Some(release_session_locks), 0.into()));
            pg_sys::LockAcquire(&raw const self.0, self.1 as i32, true, false);
        }
    }

    /// Undoes [`Self::keep_for_session`].
    pub fn release_for_session(self) {
        // SAFETY: releasing a lock that is not held only warns.
        unsafe { pg_sys::LockRelease(&raw const self.0, self.1 as i32, true) };
    }

    /// Undoes one successful request.
    pub fn release(self) {
        // SAFETY: releasing a lock that is not held only warns.
        for_the_transaction(|| unsafe { pg_sys::LockRelease(&raw const self.0, self.1 as i32, false) });
    }
}

/// Undoes every [`Lock::keep_for_session`].
pub fn release_kept() {
    // SAFETY: no precondition.
    unsafe { pg_sys::LockReleaseSession(pg_sys::DEFAULT_LOCKMETHOD as _) }
}

/// When a process ends outside a transaction, PostgreSQL releases only the session locks that SQL can take.
#[pgrx::pg_guard]
extern "C-unwind" fn release_session_locks(_code: i32, _argument: pg_sys::Datum) {
    release_kept();
}

/// Proves that this process has taken the database's exclusive lock, so that no session can enter it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LockedDatabase(pub DatabaseOid);

impl LockedDatabase {
    /// Does not wait if the transaction has the lock already.
    pub fn acquire(database: DatabaseOid) -> Self {
        Lock::database(database, Mode::AccessExclusive).acquire();
        Self(database)
    }

    pub fn try_acquire(database: DatabaseOid) -> Option<Self> {
        Lock::database(database, Mode::AccessExclusive).try_acquire().then_some(Self(database))
    }

    pub fn oid(self) -> DatabaseOid {
        self.0
    }
}

/// Makes the transaction, and not the running statement, the owner of the locks that `action` takes.
///
/// A cursor that fails in a later savepoint loses its locks, while
/// what it did before that savepoint still commits.
fn for_the_transaction<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: we are in a transaction. After an error, whoever handles it sets the owner.
    unsafe {
        let statement = (&raw mut pg_sys::CurrentResourceOwner).replace(pg_sys::CurTransactionResourceOwner);
        let result = action();
        pg_sys::CurrentResourceOwner = statement;
        result
    }
}

/// A lock that a backend holds on a relation.
pub struct RelationLock {
    pub pid: i32,
    pub relation: u32,
    /// Stronger than reading takes.
    pub writes: bool,
    /// As strong as VACUUM, building an index and rewriting a table take.
    pub maintains: bool,
    /// Stronger than VACUUM takes, except while it truncates a table.
    pub stops_writers: bool,
}

pub fn relation_locks(database: DatabaseOid) -> Vec<RelationLock> {
    all_locks(|lock| {
        let is_relation = u32::from(lock.locktag.locktag_type) == LockTagType::LOCKTAG_RELATION;
        (is_relation && lock.locktag.locktag_field1 == database.0).then_some(RelationLock {
            pid: lock.pid,
            relation: lock.locktag.locktag_field2,
            writes: lock.holdMask >= 1 << pg_sys::RowShareLock,
            maintains: lock.holdMask >= 1 << pg_sys::ShareUpdateExclusiveLock,
            stops_writers: lock.holdMask >= 1 << pg_sys::ShareLock,
        })
    })
}

/// The number and the pid for each holder of a [`Lock::ticket`].
pub fn tickets() -> Vec<(u64, i32)> {
    all_locks(|&pg_sys::LockInstanceData { locktag: tag, pid, .. }| {
        let is_ticket = u32::from(tag.locktag_type) == LockTagType::LOCKTAG_ADVISORY
            && tag.locktag_field4 == Purpose::Ticket as u16;
        is_ticket.then_some((u64::from(tag.locktag_field2) << 32 | u64::from(tag.locktag_field3), pid))
    })
}

/// What pg_locks shows.
fn all_locks<T>(select: impl FnMut(&pg_sys::LockInstanceData) -> Option<T>) -> Vec<T> {
    // SAFETY: the status is a private copy with `nelements` locks, freed once it has been read.
    unsafe {
        let status = pg_sys::GetLockStatusData();
        let locks = std::slice::from_raw_parts((*status).locks, (*status).nelements as usize);
        let selected = locks.iter().filter_map(select).collect();
        pg_sys::pfree((*status).locks.cast());
        pg_sys::pfree(status.cast());
        selected
    }
}
