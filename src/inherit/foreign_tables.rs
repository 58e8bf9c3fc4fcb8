//! Keeps a clone from reaching the real data behind its foreign tables, by a setting that its owner can take back.

use std::ffi::CString;

use crate::pg::base::error::{Code, Error};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::scoped;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::roles;
use crate::pg::catalog::settings::Settings;

/// A list of the words `view` and `foreign-table`.
pub const SETTING: &str = "restrict_nonsystem_relation_kind";

pub fn restrict(clone: &mut Attributes) {
    if !scoped::exists(SETTING) {
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, "this server cannot keep a clone from using foreign tables")
            .hint("Update PostgreSQL to 15.8, 16.4 or a later release.")
            .raise();
    }
    // A role's own value counts before a database's, and its value for one database before both.
    let of_roles = Settings::read(Some(DatabaseOid(0))).into_iter().filter(|row| row.get(SETTING).is_some());
    for row in of_roles.filter(|row| row.role.is_none_or(roles::lock)) {
        if clone.settings_of(row.role).get(SETTING).is_none() {
            clone.settings_of(row.role).set(SETTING, row.get(SETTING));
        }
    }
    clone.settings_of(None);
    for row in clone.settings.iter_mut().filter(|row| row.role.is_none() || row.get(SETTING).is_some()) {
        row.set(SETTING, Some(if restricts_views(row) { b"view, foreign-table" } else { b"foreign-table" }));
    }
}

pub fn allow(clone: &mut Attributes) {
    clone.settings.iter_mut().for_each(|row| row.set(SETTING, restricts_views(row).then_some(b"view")));
}

pub fn is_restricted(database: DatabaseOid) -> bool {
    Settings::of(database, None).get(SETTING).is_some_and(|kinds| includes(kinds, "foreign-table"))
}

pub fn is_session_restricted() -> bool {
    let name = CString::new(SETTING).expect("it has no zero byte");
    scoped::exists(SETTING) && includes(scoped::value_of(&name).as_bytes(), "foreign-table")
}

fn restricts_views(row: &Settings) -> bool {
    row.get(SETTING).is_some_and(|kinds| includes(kinds, "view"))
}

fn includes(kinds: &[u8], kind: &str) -> bool {
    String::from_utf8_lossy(kinds).to_lowercase().contains(kind)
}
