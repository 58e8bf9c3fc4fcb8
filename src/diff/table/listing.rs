//! Lists and locks a database's tables, and takes the snapshot with which they are read.

use std::collections::HashSet;
use std::ffi::c_char;

use pgrx::PgList;
use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::Text;
use crate::pg::catalog::{query, roles};

#[derive(Clone, Serialize, Deserialize)]
pub struct TableName {
    /// Those to look in, in order.
    pub(super) schemas: Vec<Text>,
    pub(super) table: Text,
}

impl TableName {
    /// Reads a name as SQL spells it. Without a schema it is looked for in those of `search_path`, which need not exist in
    /// the current database.
    pub fn parse(name: &Text) -> Result<Self> {
        let split = "SELECT unnest(parse_ident($1))::name::text AS part";
        let parts: Vec<Text> = query::select(split, &[name.clone().into()], |row| row.get("part"));
        match &parts[..] {
            [table] => Ok(Self { schemas: search_path(), table: table.clone() }),
            [schema, table] => Ok(Self { schemas: vec![schema.clone()], table: table.clone() }),
            _ => Err(Error::new(Code::ERRCODE_INVALID_NAME, format!("\"{name}\" is not the name of a table"))
                .hint("Write it as schema.table, as table_diff does.")),
        }
    }

    /// The [`Member::name`] that it would have in each of its schemas.
    pub fn spellings(&self) -> Vec<Text> {
        let spell = "SELECT format('%I.%I', unnest($1), $2) AS name";
        query::select(spell, &[self.schemas.clone().into(), self.table.clone().into()], |row| row.get("name"))
    }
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
    /// The numbers of the columns of its primary key, or else of its replica identity.
    pub(super) key: Vec<i16>,
}

/// Replaces the active snapshot.
///
/// In `READ COMMITTED` the snapshot is newer than every lock. With an older one, a table that has been rewritten since would look empty.
pub fn lock(only: Option<&TableName>) -> Vec<Listed> {
    let mut locked = HashSet::new();
    loop {
        // SAFETY: nothing uses the old snapshot any more.
        unsafe {
            pg_sys::PopActiveSnapshot();
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        }
        let (tables, before) = (list(only), locked.len());
        let members = tables.iter().filter(|table| table.is_readable).flat_map(|table| &table.members);
        for member in members.filter(|member| locked.insert(member.oid)) {
            // SAFETY: any OID may be locked.
            unsafe { pg_sys::LockRelationOid(member.oid, pg_sys::AccessShareLock as i32) };
        }
        if locked.len() == before {
            return tables;
        }
    }
}

fn list(only: Option<&TableName>) -> Vec<Listed> {
    let arguments = [only.map(|name| name.schemas.clone()).into(), only.map(|name| name.table.clone()).into()];
    let mut tables = Vec::<Listed>::new();
    query::select(include_str!("listing.sql"), &arguments, |row| {
        let (relfilenode, is_root) = (row.nullable("relfilenode").unwrap_or(Oid::INVALID), row.get::<bool>("is_root"));
        let member = Member { oid: row.get("member"), name: row.get("name"), relfilenode };
        match tables.last_mut().filter(|_| !is_root) {
            Some(table) => table.members.push(member),
            None => {
                let (is_readable, key) =
                    (row.nullable("is_readable") == Some(true), row.nullable("key").unwrap_or_default());
                tables.push(Listed { members: vec![member], is_readable, key });
            }
        }
    });
    tables
}
