//! Prints the definitions of objects, with PostgreSQL's deparsers.

use std::collections::BTreeMap;

use diffing::objects::Address;
use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use super::handover::Handover;
use crate::pg::base::text::Text;
use crate::pg::catalog::{inventory, query};

macro_rules! queries {
    ($($catalog:literal),+ $(,)?) => {
        [$(($catalog, include_str!(concat!("definitions/", $catalog, ".sql")))),+]
    };
}

/// For the objects in `$1`, each gives a row for the object and one for each of its columns: the OID, the column's number,
/// the definition, the owner, the privileges, and the letter by which `acldefault` knows the kind. `$2` is
/// the catalog, and `$3` says to hide the options that lead to other systems. The others are those of a [`Printing`]: `$4` says
/// to leave out what a branch loses, `$5` and `$6` are the new and the old owner, `$7` the objects that keep theirs, `$8`
/// the role that the branch is shared with, and `$9` the role that only this side is shared with.
const QUERIES: [(&str, &str); 13] = queries![
    "pg_class",
    "pg_constraint",
    "pg_default_acl",
    "pg_extension",
    "pg_foreign_server",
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
    SELECT relname::text, min(attname::text) FILTER (WHERE attname ~ 'name$' AND atttypid = 'name'::regtype) AS name,
           min(attname::text) FILTER (WHERE attname ~ 'namespace$') AS schema,
           min(attname::text) FILTER (WHERE attname ~ 'owner$') AS owner
    FROM pg_class JOIN pg_attribute ON attrelid = oid
    WHERE oid < 10000 AND relkind = 'r' AND NOT relisshared
      AND relname NOT IN ('pg_attrdef', 'pg_enum', 'pg_largeobject_metadata')
    GROUP BY relname
    HAVING bool_or(attname = 'oid')";

/// A handover passes these over if its grantor cannot become their owner.
const OWNERS_THAT_CAN_STAY: &str = "
    SELECT oid, 'server ' || srvname AS name, srvowner AS owner FROM pg_foreign_server
    UNION ALL SELECT oid, 'publication ' || pubname, pubowner FROM pg_publication
    UNION ALL SELECT oid, concat(defaclobjtype, defaclnamespace::regnamespace), defaclrole FROM pg_default_acl";

/// An object, and a column's number or 0.
pub type Part = (Address, i32);

#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub address: Address,
    /// A column's number, or -1 for the order of a relation's columns.
    pub part: i32,
    /// Such as `table`, or `comment`.
    pub object_type: Text,
    pub object: Text,
    /// That of the object which a comment or privileges are on.
    pub kind: Text,
    pub text: Text,
    /// What only the object's own `RENAME` changes.
    pub own_name: Option<Text>,
    /// With its name.
    pub schema: Option<(Address, Text)>,
    /// The objects that the text can name, apart from that schema.
    pub references: Vec<Part>,
    /// Changes with those parts of the text in which a new word need not be another object's new name.
    pub stamp: Option<Text>,
    /// For a column, the transaction that has written its row.
    pub writer: Option<u32>,
}

impl Definition {
    /// Whether another object's definition says all about it.
    pub fn is_implied(&self) -> bool {
        self.text.as_bytes().is_empty()
    }
}

/// How one side is printed, so that a handover is no change.
#[derive(Serialize, Deserialize)]
pub struct Printing {
    pub handover: Option<Handover>,
    /// What this role was given counts as an object's default privileges, on both sides.
    pub shared_with: Option<Oid>,
    pub keep_owners: Vec<Oid>,
    /// The role that has shared this side, if the other is printed as if it had been shared too.
    pub shared_by: Option<Oid>,
}

/// An object that a handover can pass over.
#[derive(Serialize, Deserialize)]
pub struct Owned {
    pub oid: Oid,
    name: Text,
    pub owner: Oid,
}

impl Owned {
    pub fn all() -> Vec<Self> {
        let read = |row: query::Columns| Self { oid: row.get("oid"), name: row.get("name"), owner: row.get("owner") };
        query::select(OWNERS_THAT_CAN_STAY, &[], read)
    }

    /// After pg_upgrade only the name tells.
    pub fn has_stayed_in(&self, others: &[Self]) -> bool {
        others.iter().any(|other| other.owner == self.owner && (other.oid == self.oid || other.name == self.name))
    }
}

fn unshared_by(owner: Oid) -> Vec<Definition> {
    let (catalog, kind) = (inventory::catalog_named("pg_default_acl").to_u32(), Text::new("default acl"));
    query::select(include_str!("definitions/unshared.sql"), &[owner.into()], |row| Definition {
        address: (catalog, row.get::<Oid>("oid").to_u32()),
        part: 0,
        object_type: kind.clone(),
        object: row.get("identity"),
        kind: kind.clone(),
        text: row.get("definition"),
        own_name: None,
        schema: None,
        references: Vec::new(),
        stamp: None,
        writer: None,
    })
}

/// Its name, and those of its columns that have an object's name, schema and owner.
struct Catalog(String, [Option<String>; 3]);

/// The catalogs that hold the current database's objects, by OID.
pub struct Catalogs(BTreeMap<u32, Catalog>);

impl Catalogs {
    pub fn find() -> Self {
        let found = query::select(OTHER_CATALOGS, &[], |row| {
            let columns = ["name", "schema", "owner"].map(|it| row.nullable::<Text>(it).map(|name| name.to_string()));
            Catalog(row.get::<Text>("relname").to_string(), columns)
        });
        Self(found.into_iter().map(|catalog| (inventory::catalog_named(&catalog.0).to_u32(), catalog)).collect())
    }

    pub fn oids(&self) -> Vec<Oid> {
        self.0.keys().map(|&oid| oid.into()).collect()
    }

    /// The objects must be in order. Those that exist only as part of another have no definition.
    pub fn define(&self, objects: &[Address], hides_options: bool, printing: &Printing) -> Vec<Definition> {
        let (mut definitions, handover) = (printing.shared_by.map_or(Vec::new(), unshared_by), printing.handover);
        for objects in objects.chunk_by(|one, next| one.0 == next.0) {
            let Some((&class, catalog)) = self.0.get_key_value(&objects[0].0) else { continue };
            let arguments = [
                Vec::from_iter(objects.iter().map(|&(_, oid)| Oid::from(oid))).into(),
                Oid::from(class).into(),
                hides_options.into(),
                handover.is_some_and(|it| it.from.is_none()).into(),
                handover.and_then(|it| it.to).into(),
                handover.and_then(|it| it.from).into(),
                printing.keep_owners.clone().into(),
                printing.shared_with.into(),
                handover.and_then(|it| it.unshared).into(),
            ];
            let rows = query::select(&catalog.query(), &arguments, |row| {
                let schema =
                    row.nullable("schema").map(|oid: Oid| (pg_sys::NamespaceRelationId.to_u32(), oid.to_u32()));
                let numbers: Vec<Oid> = row.nullable("used").unwrap_or_default();
                let references =
                    numbers.chunks_exact(3).map(|it| ((it[0].to_u32(), it[1].to_u32()), it[2].to_u32() as i32));
                Some(Definition {
                    address: (class, row.get::<Oid>("oid").to_u32()),
                    part: row.get("part"),
                    object_type: row.get("object_type"),
                    object: row.nullable("identity")?,
                    kind: row.get("kind"),
                    text: row.get("definition"),
                    own_name: row.nullable("own_name"),
                    schema: schema.zip(row.nullable("schema_name")),
                    references: references.filter(|&(address, _)| Some(address) != schema).collect(),
                    stamp: row.nullable("stamp"),
                    writer: row.nullable::<Oid>("writer").map(Oid::to_u32),
                })
            });
            definitions.extend(rows.into_iter().flatten());
        }
        definitions
    }
}

impl Catalog {
    fn query(&self) -> String {
        let Self(catalog, [name, schema, owner]) = self;
        let [schema, owner] = [schema, owner].map(|column| column.as_deref().unwrap_or("NULL"));
        let objects = QUERIES.iter().find(|(name, _)| name == catalog).map(|&(_, query)| query.to_owned());
        let objects = objects.unwrap_or_else(|| OTHER_QUERY.replace("{catalog}", catalog).replace("{owner}", owner));
        let own = name.as_ref().map_or("SELECT NULL::text, NULL::oid, NULL::text".into(), |name| {
            let stamp = stamp(catalog);
            format!("SELECT {name}::text, {schema}::oid, {stamp} FROM {catalog} c WHERE c.oid = object.oid AND part = 0 OFFSET 0")
        });
        include_str!("definitions/every.sql").replace("{objects}", &objects).replace("{own}", &own)
    }
}

/// See [`Definition::stamp`]. Neither a handover nor the rename of another object changes these.
fn stamp(catalog: &str) -> &'static str {
    match catalog {
        "pg_class" => {
            "(SELECT concat(xmin, ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND relkind = 'v' ORDER BY attnum))
              FROM pg_rewrite WHERE ev_class = c.oid AND rulename = '_RETURN')"
        }
        "pg_type" => {
            "concat(ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = c.oid ORDER BY enumsortorder), typdefaultbin,
                    ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = typrelid AND typtype = 'c' ORDER BY attnum))"
        }
        "pg_proc" => "hashtextextended(concat(prosrc, prosqlbody, proargnames, proargdefaults, proconfig), 0)::text",
        "pg_constraint" | "pg_policy" | "pg_rewrite" | "pg_trigger" => "xmin::text",
        _ => "NULL::text",
    }
}
