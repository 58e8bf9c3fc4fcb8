//! The extension's settings.

use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;
use std::time::Duration;

use pgrx::pg_guard;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;

static MAX_PAUSE: GucSetting<i32> = GucSetting::<i32>::new(500);
static MAX_SPARE_FOLDERS: GucSetting<i32> = GucSetting::<i32>::new(8);
static MAX_READY_FOLDERS: GucSetting<i32> = GucSetting::<i32>::new(64);
static MIN_FREE_SPACE: GucSetting<i32> = GucSetting::<i32>::new(0);
static MAX_KEEP_WAL_SIZE: GucSetting<i32> = GucSetting::<i32>::new(8192);
static EXPIRY_GRACE: GucSetting<i32> = GucSetting::<i32>::new(3600);
static CARRIED: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);
static INTERCEPT: GucSetting<bool> = GucSetting::<bool>::new(false);
static REQUIRE_UNLOGGED_ROWS: GucSetting<bool> = GucSetting::<bool>::new(true);
static REQUIRE_DUMPED_SNAPSHOTS: GucSetting<bool> = GucSetting::<bool>::new(true);
static ORIGIN: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);
static STORED_ORIGIN: OnceLock<fn(DatabaseOid) -> Option<Text>> = OnceLock::new();

/// The limit of `pg_clone.max_spare_folders`, and that of `pg_clone.max_ready_folders`.
pub const MOST_FOLDERS: usize = 1000;
pub const ORIGIN_NAME: &CStr = c"pg_clone.origin";

/// `stored_origin` gives what `pg_clone.origin` shows in a database, whatever anybody has set it to.
pub fn define(stored_origin: fn(DatabaseOid) -> Option<Text>) {
    STORED_ORIGIN.get_or_init(|| stored_origin);
    GucRegistry::define_int_guc(
        c"pg_clone.max_pause",
        c"Sets the longest time for which one attempt at a clone holds the source's writers.",
        c"Writers are paused only when pg_clone is preloaded.",
        &MAX_PAUSE,
        1,
        3_600_000,
        GucContext::Suset,
        GucFlags::UNIT_MS,
    );
    GucRegistry::define_int_guc(
        c"pg_clone.max_spare_folders",
        c"Sets how many folders are kept for the next clones of their sources, besides those of keep_ready.",
        c"Folders are kept only when pg_clone is preloaded. 0 keeps none.",
        &MAX_SPARE_FOLDERS,
        0,
        MOST_FOLDERS as i32,
        GucContext::Suset,
        GucFlags::default(),
    );
    GucRegistry::define_int_guc(
        c"pg_clone.max_ready_folders",
        c"Sets how many folders keep_ready can be asked for, for all sources together.",
        c"",
        &MAX_READY_FOLDERS,
        0,
        MOST_FOLDERS as i32,
        GucContext::Sighup,
        GucFlags::default(),
    );
    GucRegistry::define_int_guc(
        c"pg_clone.min_free_space",
        c"Sets the free disk space below which new clones are refused, and spare folders are given up.",
        c"0 refuses none.",
        &MIN_FREE_SPACE,
        0,
        i32::MAX,
        GucContext::Suset,
        GucFlags::UNIT_MB,
    );
    GucRegistry::define_int_guc(
        c"pg_clone.max_keep_wal_size",
        c"Sets how much WAL is kept for the schedules that have keep_wal.",
        c"They also keep no more than the free space that this leaves.",
        &MAX_KEEP_WAL_SIZE,
        0,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_MB,
    );
    GucRegistry::define_int_guc(
        c"pg_clone.expiry_grace",
        c"Sets how long after its start or promotion the server keeps what was due to be dropped by then.",
        c"This leaves time to take a clone or a snapshot out of a restored backup.",
        &EXPIRY_GRACE,
        0,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_S,
    );
    GucRegistry::define_string_guc(
        c"pg_clone.carried",
        c"Takes a database's grants and schedules through pg_upgrade.",
        c"prepare_clone_upgrade sets this, and finish_clone_upgrade removes it.",
        &CARRIED,
        GucContext::Suset,
        GucFlags::default(),
    );
    GucRegistry::define_bool_guc(
        c"pg_clone.require_unlogged_rows",
        c"Refuses a snapshot that has lost the rows of its unlogged tables.",
        c"A failover or the restore of a base backup loses them.",
        &REQUIRE_UNLOGGED_ROWS,
        GucContext::Userset,
        GucFlags::default(),
    );
    GucRegistry::define_bool_guc(
        c"pg_clone.require_dumped_snapshots",
        c"Makes the restore of a pg_dumpall that has left out snapshots raise an error.",
        c"It can be turned off for the dump, or for the restore.",
        &REQUIRE_DUMPED_SNAPSHOTS,
        GucContext::Userset,
        GucFlags::default(),
    );
    GucRegistry::define_bool_guc(
        c"pg_clone.intercept",
        c"Lets pg_clone carry out CREATE DATABASE ... TEMPLATE and DROP DATABASE.",
        c"This has an effect only when pg_clone is preloaded.",
        &INTERCEPT,
        GucContext::Suset,
        GucFlags::default(),
    );
    // SAFETY: the hook returns a C string, and is guarded.
    unsafe {
        GucRegistry::define_string_guc_with_hooks(
            ORIGIN_NAME,
            c"Shows where this database was cloned from.",
            c"pg_clone sets this for each clone, and reads it from the catalog alone.",
            &ORIGIN,
            GucContext::Suset,
            GucFlags::default(),
            None,
            None,
            Some(show_origin),
        )
    };
    // SAFETY: every setting with this prefix has been defined.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"pg_clone".as_ptr()) }
}

#[pg_guard]
unsafe extern "C-unwind" fn show_origin() -> *const c_char {
    let database = DatabaseOid::current();
    // SAFETY: catalogs are read only in a transaction, with a database. The result is a copy, which PostgreSQL frees.
    unsafe {
        let can_read = pg_sys::IsTransactionState() && database != DatabaseOid(0);
        let stored = STORED_ORIGIN.get().filter(|_| can_read).and_then(|stored| stored(database));
        let value = stored.unwrap_or_else(|| Text::new(ORIGIN.get().unwrap_or_default().as_bytes()));
        pg_sys::pstrdup(value.as_ptr()).cast_const()
    }
}

/// Lets every role give `pg_clone.origin` a value, as restoring a dump of a clone does. The caller must be a superuser.
pub fn grant_origin_to_public() {
    pgrx::Spi::run("GRANT SET ON PARAMETER pg_clone.origin TO PUBLIC")
        .expect("a failed statement raises its own error");
}

pub fn max_pause() -> Duration {
    Duration::from_millis(MAX_PAUSE.get() as u64)
}

pub fn max_spare_folders() -> usize {
    MAX_SPARE_FOLDERS.get() as usize
}

pub fn max_ready_folders() -> usize {
    MAX_READY_FOLDERS.get() as usize
}

/// In bytes.
pub fn min_free_space() -> u64 {
    (MIN_FREE_SPACE.get() as u64) << 20
}

/// In bytes.
pub fn max_keep_wal_size() -> u64 {
    (MAX_KEEP_WAL_SIZE.get() as u64) << 20
}

/// In microseconds.
pub fn expiry_grace() -> i64 {
    i64::from(EXPIRY_GRACE.get()) * 1_000_000
}

pub fn require_unlogged_rows() -> bool {
    REQUIRE_UNLOGGED_ROWS.get()
}

pub fn intercept() -> bool {
    INTERCEPT.get() && super::shared::get().is_some()
}
