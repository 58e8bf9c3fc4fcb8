//! A database's encoding and locale, and the checks that `CREATE DATABASE` makes of them.

use std::ffi::CStr;

use pgrx::{IntoDatum, pg_sys};

use super::database::Database;
use crate::pg::base::text::Text;

impl Database {
    pub fn encoding(&self) -> i32 {
        self.row.get(c"encoding")
    }

    /// Raises PostgreSQL's error if the current role could not create a database with this encoding and locale.
    pub fn require_matching_encoding(&self) {
        let [collate, ctype] = [c"datcollate", c"datctype"].map(|column| self.row.get::<Text>(column));
        // SAFETY: both are C strings.
        unsafe { pg_sys::check_encoding_locale_matches(self.encoding(), collate.as_ptr(), ctype.as_ptr()) }
    }

    /// The version to record for a copy. `template0` has none, and its copies get the one that is installed.
    pub fn collation_version_of_copy(&self) -> Option<Text> {
        self.text(c"datcollversion").or_else(|| self.installed_collation_version())
    }

    /// `CREATE DATABASE` refuses such a template.
    pub fn has_outdated_collation(&self) -> bool {
        self.text(c"datcollversion").is_some_and(|recorded| Some(recorded) != self.installed_collation_version())
    }

    fn installed_collation_version(&self) -> Option<Text> {
        // SAFETY: the function takes an OID, and returns text or NULL.
        unsafe {
            pgrx::direct_function_call(pg_sys::pg_database_collation_actual_version, &[self.oid.oid().into_datum()])
        }
    }

    /// Whether this option of `CREATE DATABASE` asks for what a copy of this database has anyway.
    pub fn has_locale_option(&self, option: &[u8], value: &Text) -> bool {
        let is = |column| self.text(column).as_ref() == Some(value);
        // PostgreSQL 17 renamed the column.
        let is_locale = || is(c"datlocale") || is(c"daticulocale");
        let provider = self.row.get::<i8>(c"datlocprovider") as u8;
        match option {
            b"lc_collate" => is(c"datcollate"),
            b"lc_ctype" => is(c"datctype"),
            b"locale" => is(c"datcollate") && is(c"datctype") && (provider == b'c' || is_locale()),
            b"icu_locale" => provider == b'i' && is_locale(),
            b"builtin_locale" => provider == b'b' && is_locale(),
            b"icu_rules" => is(c"daticurules"),
            b"collation_version" => is(c"datcollversion"),
            b"locale_provider" => matches!(
                (provider, &value.as_bytes().to_ascii_lowercase()[..]),
                (b'c', b"libc") | (b'i', b"icu") | (b'b', b"builtin")
            ),
            _ => false,
        }
    }

    /// `None` for NULL, and for a column that this major lacks.
    fn text(&self, column: &CStr) -> Option<Text> {
        self.row.has(column).then(|| self.row.nullable(column)).flatten()
    }
}
