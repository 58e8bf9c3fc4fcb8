//! Prints the definitions of objects, with PostgreSQL's deparsers.

use std::collections::BTreeMap;

use diffing::objects::Address;
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use crate::pg::base::text::Text;
use crate::pg::catalog::{inventory, query};

macro_rules! queries {
    ($($catalog:literal),+ $(,)?) => {
        [$(($catalog, include_str!(concat!("definitions/", $catalog, ".sql")))),+]
    };
}

/// For the objects in `$1`, each gives a row for the object and one for each of its columns: the OID, the column's number,
/// the definition, the owner, the privileges, and the letter by which `acldefault` knows the kind. `$2` is
/// the catalog, and `$3` says to hide the options that lead to other systems.
const QUERIES: [(&str, &str); 11] = queries![
    "pg_class",
    "pg_constraint",
    "pg_extension",
    "pg_namespace",
    "pg_policy",
    "pg_proc",
    "pg_rewrite",
    "pg_statistic_ext",
    "pg_trigger",
    "pg_type",
    "pg_user_mapping",
];

/// The objects of every other catalog are shown as their rows, so a kind that a later major adds is listed too.
const OTHER_QUERY: &str = include_str!("definitions/other.sql");

const OTHER_CATALOGS: &str = "
    SELECT relname::text FROM pg_class JOIN pg_attribute ON attrelid = oid AND attname = 'oid'
    WHERE oid < 10000 AND relkind = 'r' AND NOT relisshared
      AND relname NOT IN ('pg_attrdef', 'pg_enum', 'pg_largeobject_metadata')";

#[derive(Serialize, Deserialize)]
pub struct Definition {
    /// Such as `table`, or `comment`.
    pub object_type: Text,
    pub object: Text,
    /// That of the object which a comment or privileges are on.
    pub kind: Text,
    pub text: Text,
}

/// The catalogs that hold the current database's objects, by OID.
pub struct Catalogs(BTreeMap<u32, String>);

impl Catalogs {
    pub fn find() -> Self {
        let names = query::select(OTHER_CATALOGS, &[], |row| row.get::<Text>("relname").to_string());
        Self(names.into_iter().map(|name| (inventory::catalog_named(&name).to_u32(), name)).collect())
    }

    pub fn oids(&self) -> Vec<Oid> {
        self.0.keys().map(|&oid| oid.into()).collect()
    }

    /// The objects must be in order. Those that exist only as part of another have no definition.
    pub fn define(&self, objects: &[Address], hides_options: bool) -> Vec<Definition> {
        let mut definitions = Vec::new();
        for objects in objects.chunk_by(|one, next| one.0 == next.0) {
            if let Some(name) = self.0.get(&objects[0].0) {
                definitions.extend(define(name, objects.iter().map(|&(_, oid)| oid.into()).collect(), hides_options));
            }
        }
        definitions
    }
}

fn define(catalog: &str, oids: Vec<Oid>, hides_options: bool) -> Vec<Definition> {
    let own = QUERIES.iter().find(|&&(name, _)| name == catalog).map(|&(_, query)| query.to_owned());
    let objects = own.unwrap_or_else(|| OTHER_QUERY.replace("{catalog}", catalog));
    let text = include_str!("definitions/every.sql").replace("{objects}", &objects);
    let arguments = [oids.into(), inventory::catalog_named(catalog).into(), hides_options.into()];
    let rows = query::select(&text, &arguments, |row| {
        let (object_type, object) = (row.get("object_type"), row.nullable("identity")?);
        Some(Definition { object_type, object, kind: row.get("kind"), text: row.get("definition") })
    });
    rows.into_iter().flatten().collect()
}
