//! Gives the objects of the current database to another role.
//!
//! This writes the catalogs itself. `REASSIGN OWNED` would give away databases and tablespaces too, and refuses the
//! objects of the first superuser. `ALTER … OWNER TO` would fire the database's event triggers.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use crate::pg::base::version;
use crate::pg::catalog::acl::Privileges;
use crate::pg::catalog::objects::{self, Address, COLUMNS, FUNCTIONS, LARGE_OBJECT, RELATIONS, SCHEMAS};
use crate::pg::catalog::{Catalog, Key, Row, Value};

pub const TYPES: Catalog = Catalog::new(1247, 2703);
pub const LARGE_OBJECTS: Catalog = Catalog::new(2995, 2996);
pub const DEFAULT_PRIVILEGES: Catalog = Catalog::new(826, 828);

/// A catalog whose objects have owners, and the names of its columns.
pub struct Owned {
    pub catalog: Catalog,
    owner: &'static CStr,
    schema: Option<&'static CStr>,
    pub privileges: Option<&'static CStr>,
}

pub const fn owned(
    catalog: Catalog,
    owner: &'static CStr,
    schema: Option<&'static CStr>,
    privileges: Option<&'static CStr>,
) -> Owned {
    Owned { catalog, owner, schema, privileges }
}

/// Languages, foreign-data wrappers and event triggers have owners too, but are for superusers only.
pub const OWNED: [Owned; 16] = [
    owned(SCHEMAS, c"nspowner", Some(c"oid"), Some(c"nspacl")),
    owned(RELATIONS, c"relowner", Some(c"relnamespace"), Some(c"relacl")),
    owned(TYPES, c"typowner", Some(c"typnamespace"), Some(c"typacl")),
    owned(FUNCTIONS, c"proowner", Some(c"pronamespace"), Some(c"proacl")),
    owned(Catalog::new(3456, 3085), c"collowner", Some(c"collnamespace"), None),
    owned(Catalog::new(2607, 2670), c"conowner", Some(c"connamespace"), None),
    owned(Catalog::new(2617, 2688), c"oprowner", Some(c"oprnamespace"), None),
    owned(Catalog::new(2616, 2687), c"opcowner", Some(c"opcnamespace"), None),
    owned(Catalog::new(2753, 2755), c"opfowner", Some(c"opfnamespace"), None),
    owned(Catalog::new(3381, 3380), c"stxowner", Some(c"stxnamespace"), None),
    owned(Catalog::new(3602, 3712), c"cfgowner", Some(c"cfgnamespace"), None),
    owned(Catalog::new(3600, 3605), c"dictowner", Some(c"dictnamespace"), None),
    owned(Catalog::new(3079, 3080), c"extowner", None, None),
    owned(Catalog::new(1417, 113), c"srvowner", None, Some(c"srvacl")),
    owned(Catalog::new(6104, 6110), c"pubowner", None, None),
    owned(LARGE_OBJECTS, c"lomowner", None, Some(c"lomacl")),
];

pub struct Object {
    pub address: Address,
    pub owner: Oid,
    /// For a schema, its own OID.
    pub schema: Option<Oid>,
    /// Whether it always has another object's owner, as an index has its table's.
    pub is_dependent: bool,
}

impl Owned {
    /// Leaves out what initdb has made, except the schemas. A large object can have any OID.
    fn keys(&self) -> &'static [Key<'static>] {
        if [SCHEMAS.table, LARGE_OBJECTS.table].contains(&self.catalog.table) {
            &[]
        } else {
            &[Key::AfterInitdb(c"oid")]
        }
    }

    pub fn object(&self, row: &Row) -> Object {
        let (table, letter) = (self.catalog.table, |column| row.get::<i8>(column) as u8);
        let catalog = if table == LARGE_OBJECTS.table { LARGE_OBJECT } else { table };
        let is_dependent = if table == RELATIONS.table {
            b"iItc".contains(&letter(c"relkind"))
        } else if table == TYPES.table {
            let is_row_of_table = |relation| !b"\0c".contains(&objects::kind_of(relation));
            let oid = |column| row.datum(column).map_or(0, |datum| datum.value() as u32);
            oid(c"typsubscript") == pg_sys::F_ARRAY_SUBSCRIPT_HANDLER && letter(c"typtype") == b'b'
                || letter(c"typtype") == b'm' && version::MULTIRANGES_ARE_DEPENDENT
                || is_row_of_table(oid(c"typrelid").into())
        } else {
            false
        };
        let (address, schema) = (Address { catalog, oid: row.get(c"oid") }, self.schema.map(|column| row.get(column)));
        Object { address, owner: row.get(self.owner), schema, is_dependent }
    }
}

/// Every object with an owner, except the large objects, of which there can be millions.
pub fn all() -> Vec<Object> {
    let listed = OWNED.iter().filter(|owned| owned.catalog.table != LARGE_OBJECTS.table);
    listed.flat_map(|owned| owned.catalog.map(owned.keys(), |row| owned.object(&row))).collect()
}

/// Gives `new` the wanted objects, and what their old owners could do with them. Nobody else may be in the database.
pub fn give(new: Oid, mut is_wanted: impl FnMut(&Object) -> bool) {
    let mut old_owners = HashMap::new();
    for owned in &OWNED {
        owned.catalog.update_each(owned.keys(), |row| {
            let object = Some(owned.object(row)).filter(|object| object.owner != new && is_wanted(object))?;
            if !object.is_dependent {
                objects::record_owner(object.address, new);
            }
            if object.address.catalog == RELATIONS.table && !object.is_dependent {
                old_owners.insert(object.address.oid, object.owner);
            }
            Some(with_owner(row, Some(owned.owner), owned.privileges, object.owner, new))
        });
    }
    COLUMNS.update_each(&[Key::AfterInitdb(c"attrelid")], |row| {
        row.datum(c"attacl")?;
        Some(with_owner(row, None, Some(c"attacl"), *old_owners.get(&row.get::<Oid>(c"attrelid"))?, new))
    });
}

/// Makes the default privileges of the wanted roles those of `new`. Where several roles have some for one schema and type
/// of object, those of `new` stay, or else the oldest. The others are dropped.
pub fn give_default_privileges(new: Oid, is_wanted: impl Fn(Oid) -> bool) {
    let scope = |row: &Row| (row.get::<Oid>(c"defaclnamespace"), row.get::<i8>(c"defaclobjtype"));
    let own = DEFAULT_PRIVILEGES.map(&[], |row| (row.get::<Oid>(c"defaclrole") == new).then(|| scope(&row)));
    let (mut taken, mut surplus) = (own.into_iter().flatten().collect::<HashSet<_>>(), Vec::new());
    DEFAULT_PRIVILEGES.update_each(&[Key::AfterInitdb(c"oid")], |row| {
        let old = Some(row.get(c"defaclrole")).filter(|&old| old != new && is_wanted(old))?;
        let address = Address { catalog: DEFAULT_PRIVILEGES.table, oid: row.get(c"oid") };
        if !taken.insert(scope(row)) {
            surplus.push(address);
            return None;
        }
        objects::record_owner(address, new);
        Some(with_owner(row, Some(c"defaclrole"), Some(c"defaclacl"), old, new))
    });
    surplus.into_iter().for_each(Address::drop);
}

fn with_owner(row: &Row, owner: Option<&'static CStr>, acl: Option<&'static CStr>, old: Oid, new: Oid) -> Row {
    let privileges = acl.and_then(|column| Some((column, Privileges::of(row, column)?.with_new_owner(old, new))));
    let privileges = privileges.iter().map(|(column, list)| Value { column, datum: Some(list.datum()) });
    row.with(&privileges.chain(owner.map(|column| Value::new(column, new))).collect::<Vec<_>>())
}
