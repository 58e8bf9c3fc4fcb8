//! The settings of databases and roles, where pg_clone also stores its own facts.

use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{FromDatum, IntoDatum};

use super::{Key, Row, SETTINGS, Value, roles};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::function::texts::Texts;

/// One row of pg_db_role_setting.
pub struct Settings {
    pub database: DatabaseOid,
    /// `None` for the settings of every role.
    pub role: Option<Oid>,
    /// Each is `name=value`.
    pub entries: Vec<Text>,
}

impl Settings {
    /// Those of one database, or of all.
    pub fn read(database: Option<DatabaseOid>) -> Vec<Self> {
        let key = database.map(|database| Key::Oid(c"setdatabase", database.oid()));
        SETTINGS.map(key.as_slice(), Self::from_row)
    }

    /// The database's rows that `ALTER DATABASE` and `ALTER ROLE` can reach: those for every role, or for one that exists.
    pub fn of_users(database: DatabaseOid) -> Vec<Self> {
        let mut rows = Self::read(Some(database));
        rows.retain(|row| row.role.is_none_or(|role| roles::name(role).is_some()));
        rows
    }

    /// The row of this database and role, which is empty if there is none.
    pub fn of(database: DatabaseOid, role: Option<Oid>) -> Self {
        let keys = [Key::Oid(c"setdatabase", database.oid()), Key::Oid(c"setrole", role.unwrap_or(Oid::INVALID))];
        SETTINGS.map(&keys, Self::from_row).pop().unwrap_or(Self { database, role, entries: Vec::new() })
    }

    fn from_row(row: Row) -> Self {
        Self {
            database: row.get::<Oid>(c"setdatabase").into(),
            role: Some(row.get(c"setrole")).filter(|&role| role != Oid::INVALID),
            // SAFETY: the column holds an array of text.
            entries: row.datum(c"setconfig").map_or_else(Vec::new, |array| unsafe { from_array(array) }),
        }
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.entries.iter().find_map(|entry| value_of(entry, name))
    }

    /// For messages, which must not show values: they can be secrets.
    pub fn names(&self) -> impl Iterator<Item = Text> {
        self.entries.iter().map(|entry| Text::new(split(entry.as_bytes()).0))
    }

    pub fn remove(&mut self, name: &str) {
        self.set(name, None);
    }

    /// Sets or removes one entry.
    pub fn set(&mut self, name: impl AsRef<[u8]>, value: Option<&[u8]>) {
        let name = name.as_ref();
        self.entries.retain(|entry| !split(entry.as_bytes()).0.eq_ignore_ascii_case(name));
        self.entries.extend(value.map(|value| Text::new([name, b"=", value].concat())));
    }

    /// The same, and stores the row if that changes it.
    pub fn put(mut self, name: &str, value: Option<&[u8]>) {
        if self.get(name) != value {
            self.set(name, value);
            self.write();
        }
    }

    /// Inserts the row, or replaces it.
    pub(super) fn write(&self) {
        let (database, role) = (self.database.oid(), self.role.unwrap_or(Oid::INVALID));
        SETTINGS.delete(&[Key::Oid(c"setdatabase", database), Key::Oid(c"setrole", role)]);
        if !self.entries.is_empty() {
            // pgrx would turn the invalid OID, which stands for every role, into NULL.
            let entries = Value { column: c"setconfig", datum: Some(self.to_array().into()) };
            SETTINGS.insert([SETTINGS.new_row(&[
                Value::new(c"setdatabase", database),
                Value { column: c"setrole", datum: Some(role.into()) },
                entries,
            ])]);
        }
    }

    /// Keeps the entries that the current role could set itself.
    pub fn keep_settable(&mut self) {
        // SAFETY: resetting an array returns the entries that the role may not reset, or null if there are none.
        let forbidden = unsafe {
            let kept = pg_sys::GUCArrayReset(self.to_array());
            if kept.is_null() { Vec::new() } else { from_array(kept.into()) }
        };
        self.entries.retain(|entry| !forbidden.contains(entry));
    }

    fn to_array(&self) -> *mut pg_sys::ArrayType {
        let mut datums: Vec<_> = self.entries.iter().cloned().filter_map(IntoDatum::into_datum).collect();
        // SAFETY: the datums are text, with that type's length and alignment.
        unsafe {
            pg_sys::construct_array(datums.as_mut_ptr(), datums.len() as i32, pg_sys::TEXTOID, -1, false, b'i' as _)
        }
    }
}

/// An entry's name and value.
pub fn split(entry: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = entry.splitn(2, |&byte| byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

/// The entry's value, if it has this name in any letter case.
fn value_of<'a>(entry: &'a Text, name: &str) -> Option<&'a [u8]> {
    let (its_name, value) = split(entry.as_bytes());
    value.filter(|_| its_name.eq_ignore_ascii_case(name.as_bytes()))
}

/// # Safety
/// `array` must be an array of text.
pub(super) unsafe fn from_array(array: Datum) -> Vec<Text> {
    // SAFETY: the caller's promise.
    unsafe { Texts::from_datum(array, false) }.into_iter().flat_map(|texts| texts.0).flatten().collect()
}
