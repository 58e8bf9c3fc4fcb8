//! Settings that hold for one piece of work, as with a function's `SET` clause.

use std::ffi::CStr;

use pgrx::pg_sys::{self, GucAction, GucContext, GucSource};

use super::text::Text;
use super::version;

/// With these, catalog queries find PostgreSQL's own objects, and equal values and definitions print alike, and in full,
/// in every database. A database's owner can set all of them.
pub const CANONICAL: [(&CStr, &CStr); 12] = [
    (c"search_path", c"pg_catalog, pg_temp"),
    (c"DateStyle", c"ISO, YMD"),
    (c"IntervalStyle", c"postgres"),
    (c"extra_float_digits", c"3"),
    (c"bytea_output", c"hex"),
    (c"quote_all_identifiers", c"off"),
    (c"standard_conforming_strings", c"on"),
    (c"array_nulls", c"on"),
    (c"transform_null_equals", c"off"),
    (c"row_security", c"on"),
    (c"max_parallel_workers_per_gather", c"0"),
    (c"jit", c"off"),
];

/// Only within a transaction, and for settings that any user may change.
pub fn with<T>(settings: &[(&CStr, &CStr)], work: impl FnOnce() -> T) -> T {
    // SAFETY: names and values are copied. After an error, the abort puts the settings back.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in settings {
            let (context, source, action) =
                (GucContext::PGC_USERSET, GucSource::PGC_S_SESSION, GucAction::GUC_ACTION_SAVE);
            pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false);
        }
        let result = work();
        pg_sys::AtEOXact_GUC(true, level);
        result
    }
}

pub fn exists(name: &str) -> bool {
    // SAFETY: returns null for a setting that is missing.
    unsafe { !pg_sys::GetConfigOption(Text::new(name).as_ptr(), true, false).is_null() }
}

/// The value of a setting that exists.
pub fn value_of(name: &CStr) -> Text {
    // SAFETY: raises an error unless the setting exists, and otherwise returns a C string.
    unsafe { Text::from_ptr(pg_sys::GetConfigOption(name.as_ptr(), false, false)) }
}

/// The settings such as `app.tenant` that no library defines, and that this session has given itself.
pub fn custom_of_session() -> Vec<(Text, Text)> {
    let is_wanted = |setting: &&pg_sys::config_generic| {
        setting.flags as u32 & pg_sys::GUC_CUSTOM_PLACEHOLDER != 0 && setting.source >= GucSource::PGC_S_CLIENT
    };
    // SAFETY: no setting is defined or removed while the list is read, and each has a name.
    unsafe {
        let wanted = version::all_settings().iter().map(|&setting| &*setting).filter(is_wanted);
        wanted.map(|setting| (Text::from_ptr(setting.name), value_of(CStr::from_ptr(setting.name)))).collect()
    }
}
