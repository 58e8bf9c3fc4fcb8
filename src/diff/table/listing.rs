//! Lists and locks a database's tables, and takes the snapshot with which they are read.

use std::collections::HashSet;
use std::ffi::c_char;

use diffing::columns::Writers;
use pgrx::PgList;
use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use super::view;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::catalog::{query, roles};
use crate::policy::reading::BranchRight;
use crate::store::lineage;

#[derive(Clone, Serialize, Deserialize)]
pub struct TableName {
    /// Those to look in, in order.
    pub(super) schemas: Vec<Text>,
    pub(super) table: Text,
    /// See [`Self::follow_renames`].
    pub oids: Vec<Oid>,
}

impl TableName {
    /// Reads a name as SQL spells it. Without a schema it is looked for in those of `search_path`, which need not exist in
    /// the current database.
    pub fn parse(name: &Text) -> Result<Self> {
        let split = "SELECT unnest(parse_ident($1))::name::text AS part";
        let parts: Vec<Text> = query::select(split, &[name.clone().into()], |row| row.get("part"));
        match &parts[..] {
            [table] => Ok(Self { schemas: search_path(), table: table.clone(), oids: Vec::new() }),
            [schema, table] => Ok(Self { schemas: vec![schema.clone()], table: table.clone(), oids: Vec::new() }),
            _ => Err(Error::new(Code::ERRCODE_INVALID_NAME, format!("\"{name}\" is not the name of a table"))
                .hint("Write it as schema.table, as table_diff does.")),
        }
    }

    /// Adds those of [`names`], from all sides, that have this name. With each come the tables that have its other name.
    pub fn follow_renames(&mut self, tables: &[(Oid, Text)]) {
        let (mut names, mut count) = (HashSet::<_>::from_iter(self.spellings()), None);
        while count.replace(names.len() + self.oids.len()) != Some(names.len() + self.oids.len()) {
            for (oid, name) in tables {
                if self.oids.contains(oid) {
                    names.insert(name.clone());
                } else if names.contains(name) {
                    self.oids.push(*oid);
                }
            }
        }
    }

    /// The [`Member::name`] that it would have in each of its schemas.
    pub fn spellings(&self) -> Vec<Text> {
        let spell = "SELECT format('%I.%I', unnest($1), $2) AS name";
        query::select(spell, &[self.schemas.clone().into(), self.table.clone().into()], |row| row.get("name"))
    }
}

/// Each table's OID and [`Member::name`]. They are not locked.
pub fn names() -> Vec<(Oid, Text)> {
    let find = "SELECT c.oid, format('%I.%I', nspname, relname) AS name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                WHERE relkind IN ('r', 'p', 'm') AND c.oid >= 16384";
    query::select(find, &[], |row| (row.get("oid"), row.get("name")))
}

fn search_path() -> Vec<Text> {
    let mut names = std::ptr::null_mut();
    // SAFETY: the setting has been checked to be such a list. The names point into its copy, and are copied in turn.
    let mut schemas: Vec<_> = unsafe {
        pg_sys::SplitIdentifierString(pg_sys::pstrdup(pg_sys::namespace_search_path), b',' as _, &raw mut names);
        PgList::<c_char>::from_pg(names).iter_ptr().map(|name| Text::from_ptr(name)).collect()
    };
    for own in schemas.iter_mut().filter(|schema| schema.as_bytes() == b"$user") {
        *own = roles::describe(roles::current());
    }
    let catalog = Text::new("pg_catalog");
    if !schemas.contains(&catalog) {
        schemas.insert(0, catalog);
    }
    schemas
}

/// A table, or a partition of one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub oid: Oid,
    /// As SQL spells it, with its schema.
    pub name: Text,
    /// 0 if it is partitioned.
    pub relfilenode: Oid,
}

pub struct Listed {
    /// The table, and then its partitions.
    pub(super) members: Vec<Member>,
    /// Whether the current role may read any of its columns. Only then is it locked.
    pub(super) is_readable: bool,
    /// The caller's right to it, if that is what a branch would give.
    pub(super) given: Option<BranchRight>,
    pub(super) is_partition: bool,
    /// The numbers of the columns of its primary key, or else of its replica identity.
    pub(super) key: Vec<i16>,
}

/// Replaces the active snapshot.
///
/// In `READ COMMITTED` the snapshot is newer than every lock. With an older one, a table that has been rewritten since would look empty.
pub fn lock(only: Option<&TableName>, right: Option<BranchRight>) -> Vec<Listed> {
    let mut locked = HashSet::new();
    loop {
        // SAFETY: nothing uses the old snapshot any more.
        unsafe {
            pg_sys::PopActiveSnapshot();
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        }
        let (tables, before) = (list(only, right), locked.len());
        let members = tables.iter().filter(|table| table.is_readable).flat_map(|table| &table.members);
        for member in members.filter(|member| locked.insert(member.oid)) {
            // SAFETY: any OID may be locked.
            unsafe { pg_sys::LockRelationOid(member.oid, pg_sys::AccessShareLock as i32) };
        }
        if locked.len() == before {
            tables.iter().filter(|table| table.is_readable && view::keeps_snapshot()).for_each(require_current);
            return tables;
        }
    }
}

/// Once a transaction has written, its queries of the catalogs use its own snapshot, which can be old.
fn require_current(Listed { members, .. }: &Listed) {
    // SAFETY: any OID may be looked up.
    let (root, kind) = (members[0].oid, |oid| unsafe { pg_sys::get_rel_relkind(oid) } as u8);
    let has_its_partitions = || {
        let now = query::select("SELECT relid::oid FROM pg_partition_tree($1)", &[root.into()], |row| row.get("relid"));
        let now: HashSet<_> = now.into_iter().filter(|&oid| kind(oid) != pg_sys::RELKIND_FOREIGN_TABLE).collect();
        now == members.iter().map(|member| member.oid).collect()
    };
    if kind(root) == 0 || kind(root) == pg_sys::RELKIND_PARTITIONED_TABLE && !has_its_partitions() {
        let message =
            format!("table {} has been dropped or repartitioned since the transaction began", members[0].name);
        Error::new(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, message).hint("Try again in a new transaction.").raise();
    }
}

/// As a query does, this goes by the newest catalogs, whatever the transaction's snapshot.
fn list(only: Option<&TableName>, right: Option<BranchRight>) -> Vec<Listed> {
    let arguments = [
        only.map(|name| name.schemas.clone()).into(),
        only.map(|name| name.table.clone()).into(),
        only.map(|name| name.oids.clone()).into(),
        right.map(|right| right.by).into(),
        Text::new(if pg_sys::PG_VERSION_NUM < 160_000 { "MEMBER" } else { "SET" }).into(),
    ];
    let mut tables = Vec::<Listed>::new();
    with_newest_catalogs(|| {
        query::select(include_str!("listing.sql"), &arguments, |row| {
            let (relfilenode, holds) =
                (row.nullable("relfilenode").unwrap_or(Oid::INVALID), |column| row.nullable(column) == Some(true));
            let member = Member { oid: row.get("member"), name: row.get("name"), relfilenode };
            match tables.last_mut().filter(|_| !holds("is_root")) {
                Some(table) => table.members.push(member),
                None => tables.push(Listed {
                    members: vec![member],
                    is_readable: holds("is_readable") || holds("is_given"),
                    given: right.filter(|_| holds("is_given")),
                    is_partition: holds("is_partition"),
                    key: row.nullable("key").unwrap_or_default(),
                }),
            }
        })
    });
    tables
}

/// In `READ COMMITTED` the active snapshot is the newest.
fn with_newest_catalogs<T>(work: impl FnOnce() -> T) -> T {
    if !view::keeps_snapshot() {
        return work();
    }
    // SAFETY: we are in a transaction. After an error the abort pops the snapshot.
    unsafe {
        pg_sys::PushActiveSnapshot(pg_sys::GetLatestSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        result
    }
}

/// Those of the catalogs in which adding a column leaves a row.
pub fn writers() -> Writers {
    let find = "SELECT id::text::oid AS id
                FROM (SELECT xmin FROM pg_attribute UNION SELECT xmin FROM pg_class UNION SELECT xmin FROM pg_depend) found (id)";
    let find_makers =
        "SELECT id::text::oid AS id FROM (SELECT DISTINCT xmin FROM pg_depend WHERE objid >= 16384) found (id)";
    let [ids, makers] = [find, find_makers]
        .map(|find| query::select(find, &[], |row| row.get::<Oid>("id").to_u32()).into_iter().collect());
    // SAFETY: no precondition.
    let has_wrapped = unsafe { pg_sys::ReadNextFullTransactionId() }.value > u32::MAX.into();
    Writers { ids, makers, is_unordered: has_wrapped || lineage::of(DatabaseOid::current()).was_replayed }
}
