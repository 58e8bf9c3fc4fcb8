//! What a comparison has to know of a table before it reads a row.

use std::collections::HashMap;

use pgrx::pg_sys::{self, AclMode, AclResult, FormData_pg_attribute, Oid};
use serde::{Deserialize, Serialize};

use super::expression::Expression;
use super::listing::{Listed, Member};
use super::{Open, Refusal, name_of, types, writer_of};
use crate::diff::new_names::InnerNames;
use crate::pg::base::ids::TablespaceOid;
use crate::pg::base::memory::Scratch;
use crate::pg::base::text::Text;
use crate::pg::catalog::{inventory, roles};
use crate::policy::reading::BranchRight;

#[derive(Serialize, Deserialize)]
pub struct Description {
    /// The table, and then its partitions.
    pub members: Vec<Member>,
    pub access: Result<Access, Refusal>,
    pub is_partition: bool,
    /// Whether the current role reads it as its owner would.
    pub as_owner: bool,
    /// Empty if the table has no key.
    pub key: Vec<Text>,
    /// The members that hold rows. Empty without a privilege on it.
    pub parts: Vec<Part>,
}

/// What the current role can read of a table.
#[derive(Serialize, Deserialize)]
pub struct Access {
    pub columns: Vec<Column>,
    /// The condition that row security sets.
    pub policy: Option<Text>,
}

#[derive(Serialize, Deserialize)]
pub struct Column {
    pub name: Text,
    pub number: i16,
    /// The transaction that has written its row in pg_attribute.
    pub writer: u32,
    pub is_generated: bool,
    /// With the definitions of the types that it is made of.
    pub type_name: Text,
    /// The same, but no rename changes it.
    pub type_layout: Text,
    pub inner_names: InnerNames,
    pub is_readable: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub oid: Oid,
    pub relfilenode: u32,
    pub tablespace: TablespaceOid,
    /// No later block has a row that the snapshot sees.
    pub blocks: u32,
    /// Whether its TOAST table has a block. Only the speed depends on this.
    pub has_toast: bool,
    /// The highest number that a column has had in it.
    pub last_column: i16,
    /// In the order of the table's. `None` if it is not a heap.
    pub columns: Option<Vec<StoredColumn>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct StoredColumn {
    pub name: Text,
    pub number: i16,
    /// All that decides which values a page has in it, beside its number. `None` if that cannot be told.
    pub meaning: Option<Text>,
}

impl Description {
    pub fn of(Listed { members, is_readable, given, is_partition, key }: Listed, is_emptied: bool) -> Self {
        let (access, as_owner) = (Err(Refusal::NoPrivilege), given.is_some_and(|right| right.is_owner));
        let mut described = Self { members, access, is_partition, as_owner, key: Vec::new(), parts: Vec::new() };
        if is_readable {
            // SAFETY: the description holds none of PostgreSQL's memory.
            described.access = unsafe { Scratch::new().run(|| described.fill(given, &key, is_emptied)) };
        }
        described
    }

    pub fn name(&self) -> &Text {
        &self.members[0].name
    }

    pub fn oid(&self) -> Oid {
        self.members[0].oid
    }

    fn fill(&mut self, given: Option<BranchRight>, key: &[i16], is_emptied: bool) -> Result<Access, Refusal> {
        let root = Open::new(self.oid());
        let columns = root.columns();
        let meanings: Vec<_> = columns.iter().map(|column| (name_of(column), meaning_of(&root, column))).collect();
        let stored = self.members.iter().filter(|member| member.relfilenode != Oid::INVALID);
        self.parts = stored.map(|member| Part::of(member, &meanings, is_emptied)).collect::<Result<_, _>>()?;
        let mut access = Access::to(&root, self.as_owner)?;
        // The listing has checked the privileges on each large object instead.
        let is_by_object = self.oid() == inventory::catalog_named("pg_largeobject")
            && !access.columns.iter().any(|column| column.is_readable);
        if given.is_some() || is_by_object {
            access.columns.iter_mut().for_each(|column| column.is_readable = true);
        }
        self.key = columns.iter().filter(|column| key.contains(&column.attnum)).map(name_of).collect();
        Ok(access)
    }
}

impl Access {
    pub(super) fn to(table: &Open, as_owner: bool) -> Result<Self, Refusal> {
        let (oid, role, select) = (table.class().oid, roles::current(), pg_sys::ACL_SELECT as AclMode);
        // SAFETY: the table is locked, so it and its columns exist.
        let may_read = |column: &FormData_pg_attribute| unsafe {
            pg_sys::pg_class_aclcheck(oid, role, select) == AclResult::ACLCHECK_OK
                || pg_sys::pg_attribute_aclcheck(oid, column.attnum, role, select) == AclResult::ACLCHECK_OK
        };
        let describe = |column| {
            Expression::of_virtual_column(table, &column)?;
            Ok(Column {
                name: name_of(&column),
                number: column.attnum,
                writer: writer_of(&column),
                is_generated: column.attgenerated != 0,
                type_name: types::name(&column),
                type_layout: types::layout(&column),
                inner_names: types::inner_names(&column),
                is_readable: may_read(&column),
            })
        };
        Ok(Self {
            columns: table.columns().into_iter().map(describe).collect::<Result<_, _>>()?,
            policy: Expression::of_policies(table, as_owner)?.map(|condition| condition.text(table)),
        })
    }
}

fn meaning_of(table: &Open, column: &FormData_pg_attribute) -> Option<Vec<u8>> {
    let mut meaning = Vec::new();
    types::push_meaning(&mut meaning, column.atttypid)?;
    if let Some(expression) = Expression::of_virtual_column(table, column).ok()? {
        // It names other columns, so it means the same only if they all do.
        meaning.extend(expression.text(table).as_bytes());
        for stored in table.columns().iter().filter(|other| other.attgenerated as u8 != b'v') {
            diffing::json::push_string(&mut meaning, name_of(stored).as_bytes());
            meaning.extend(stored.attnum.to_string().as_bytes());
        }
    }
    Some(meaning)
}

/// Each column's name, and its [`meaning_of`].
type Meanings = [(Text, Option<Vec<u8>>)];

impl Part {
    fn of(member: &Member, meanings: &Meanings, is_emptied: bool) -> Result<Self, Refusal> {
        let table = Open::new(member.oid);
        let class = table.class();
        // SAFETY: the table is open, and has files.
        let (blocks, default) = unsafe {
            if class.relpersistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED
                && (is_emptied || pg_sys::RecoveryInProgress())
            {
                return Err(Refusal::Unlogged);
            }
            let blocks = pg_sys::RelationGetNumberOfBlocksInFork(table.raw(), pg_sys::ForkNumber::MAIN_FORKNUM);
            (blocks, pg_sys::MyDatabaseTableSpace)
        };
        let tablespace = if class.reltablespace == Oid::INVALID { default } else { class.reltablespace };
        let columns = table.is_heap().then(|| stored_columns(&table, meanings));
        let (tablespace, relfilenode) = (TablespaceOid(tablespace.to_u32()), class.relfilenode.to_u32());
        Ok(Self {
            oid: member.oid,
            relfilenode,
            tablespace,
            blocks,
            has_toast: has_blocks(class.reltoastrelid),
            last_column: class.relnatts,
            columns,
        })
    }
}

/// Waits for no lock: a TOAST table that somebody is rewriting counts as having blocks.
fn has_blocks(toast: Oid) -> bool {
    let lock = pg_sys::AccessShareLock as i32;
    // SAFETY: a locked table keeps its TOAST table, which has files, and is locked while it is open.
    toast != Oid::INVALID
        && unsafe {
            !pg_sys::ConditionalLockRelationOid(toast, lock) || {
                let blocks =
                    pg_sys::RelationGetNumberOfBlocksInFork(Open::new(toast).raw(), pg_sys::ForkNumber::MAIN_FORKNUM);
                pg_sys::UnlockRelationOid(toast, lock);
                blocks > 0
            }
        }
}

/// Adds to each column where it lies in a row, and what it holds in the rows that are older than it.
fn stored_columns(part: &Open, meanings: &Meanings) -> Vec<StoredColumn> {
    let own: HashMap<_, _> = part.columns().into_iter().map(|column| (name_of(&column), column)).collect();
    let stored = meanings.iter().map(|(name, meaning)| {
        let (column, mut meaning) = (&own[name], meaning.clone());
        if let Some((meaning, value)) = meaning.as_mut().zip(part.missing_value(column)) {
            // SAFETY: the value has the column's type.
            diffing::json::push_string(meaning, unsafe { types::Output::of(column.atttypid).call(value) });
        }
        StoredColumn { name: name.clone(), number: column.attnum, meaning: meaning.map(Text::new) }
    });
    stored.collect()
}
