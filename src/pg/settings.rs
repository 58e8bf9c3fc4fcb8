//! The extension's settings.

use std::ffi::CString;
use std::time::Duration;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum, pg_sys};

#[derive(Clone, Copy, PartialEq, Eq, PostgresGucEnum)]
enum WalRecord {
    #[name = c"auto"]
    Auto,
    #[name = c"stock"]
    Stock,
}

static WAL_RECORD: GucSetting<WalRecord> = GucSetting::<WalRecord>::new(WalRecord::Auto);
static MAX_PAUSE: GucSetting<i32> = GucSetting::<i32>::new(500);
static MAX_SPARE_FOLDERS: GucSetting<i32> = GucSetting::<i32>::new(8);
static INTERCEPT: GucSetting<bool> = GucSetting::<bool>::new(false);
static ORIGIN: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);

pub fn define() {
    GucRegistry::define_enum_guc(
        c"pg_clone.wal_record",
        c"Chooses the WAL records for clones and drops.",
        c"auto uses pg_clone's own when it is preloaded. stock uses PostgreSQL's, for standbys without the library.",
        &WAL_RECORD,
        GucContext::Suset,
        GucFlags::default(),
    );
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
        c"Sets how many folders of dropped clones are kept for the next clone of the same source.",
        c"Folders are kept only when pg_clone writes its own WAL records. 0 keeps none.",
        &MAX_SPARE_FOLDERS,
        0,
        1000,
        GucContext::Suset,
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
    GucRegistry::define_string_guc(
        c"pg_clone.origin",
        c"Shows where this database was cloned from.",
        c"pg_clone sets this for each clone, and reads it from the catalog alone.",
        &ORIGIN,
        GucContext::Suset,
        GucFlags::default(),
    );
    #[cfg(feature = "fault-points")]
    crate::fault::define();
    // SAFETY: every setting with this prefix has been defined.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"pg_clone".as_ptr()) }
}

/// Whose WAL records describe clones and drops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Records {
    Own,
    Stock,
}

pub fn records() -> Records {
    if super::shared::get().is_some() && WAL_RECORD.get() == WalRecord::Auto { Records::Own } else { Records::Stock }
}

pub fn max_pause() -> Duration {
    Duration::from_millis(MAX_PAUSE.get() as u64)
}

pub fn max_spare_folders() -> usize {
    MAX_SPARE_FOLDERS.get() as usize
}

pub fn intercept() -> bool {
    INTERCEPT.get()
}
