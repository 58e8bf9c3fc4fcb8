//! What a comparison has to know of a table before it reads a row.

use std::io::Write;

use pgrx::pg_sys::{self, AclMode, AclResult, FormData_pg_attribute, Oid};
use serde::{Deserialize, Serialize};

use super::expression::Expression;
use super::listing::{Listed, Member};
use super::{Open, Refusal, name_of, types};
use crate::pg::base::ids::TablespaceOid;
use crate::pg::base::memory::Scratch;
use crate::pg::base::text::Text;
use crate::pg::catalog::{inventory, roles};

#[derive(Serialize, Deserialize)]
pub struct Description {
    /// The table, and then its partitions.
    pub members: Vec<Member>,
    pub access: Result<Access, Refusal>,
    /// Empty if the table has no key.
    pub key: Vec<Text>,
    /// The members that hold rows. Empty without access.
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
    /// With the definitions of the types that it is made of.
    pub type_name: Text,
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
    /// All that decides which rows a page stands for: equal pages hold equal rows if this is equal too. `None` if that
    /// cannot be told.
    pub meaning: Option<Text>,
}

impl Description {
    pub fn of(Listed { members, is_readable, key }: Listed, is_emptied: bool) -> Self {
        let mut described = Self { members, access: Err(Refusal::NoPrivilege), key: Vec::new(), parts: Vec::new() };
        if is_readable {
            // SAFETY: the description holds none of PostgreSQL's memory.
            described.access = unsafe { Scratch::new().run(|| described.fill(&key, is_emptied)) };
        }
        described
    }

    pub fn name(&self) -> &Text {
        &self.members[0].name
    }

    fn fill(&mut self, key: &[i16], is_emptied: bool) -> Result<Access, Refusal> {
        let root = Open::new(self.members[0].oid);
        let (mut access, columns) = (Access::to(&root)?, root.columns());
        // The listing has checked the privileges on each large object instead.
        if root.class().oid == inventory::catalog_named("pg_largeobject")
            && !access.columns.iter().any(|column| column.is_readable)
        {
            access.columns.iter_mut().for_each(|column| column.is_readable = true);
        }
        self.key = columns.iter().filter(|column| key.contains(&column.attnum)).map(name_of).collect();
        // Policies can depend on the time, and on settings.
        let meaning = meaning_of_columns(&root).filter(|_| access.policy.is_none());
        let stored = self.members.iter().filter(|member| member.relfilenode != Oid::INVALID);
        self.parts = stored.map(|member| Part::of(member, meaning.as_deref(), is_emptied)).collect::<Result<_, _>>()?;
        Ok(access)
    }
}

impl Access {
    pub(super) fn to(table: &Open) -> Result<Self, Refusal> {
        let (oid, role, select) = (table.class().oid, roles::current(), pg_sys::ACL_SELECT as AclMode);
        // SAFETY: the table is locked, so it and its columns exist.
        let may_read = |column: &FormData_pg_attribute| unsafe {
            pg_sys::pg_class_aclcheck(oid, role, select) == AclResult::ACLCHECK_OK
                || pg_sys::pg_attribute_aclcheck(oid, column.attnum, role, select) == AclResult::ACLCHECK_OK
        };
        let describe = |column| {
            Expression::of_virtual_column(table, &column)?;
            Ok(Column { name: name_of(&column), type_name: types::name(&column), is_readable: may_read(&column) })
        };
        Ok(Self {
            columns: table.columns().into_iter().map(describe).collect::<Result<_, _>>()?,
            policy: Expression::of_policies(table)?.map(|condition| condition.text(table)),
        })
    }
}

fn meaning_of_columns(table: &Open) -> Option<Vec<u8>> {
    let mut meaning = Vec::new();
    for column in table.columns() {
        diffing::json::push_string(&mut meaning, name_of(&column).as_bytes());
        types::push_meaning(&mut meaning, column.atttypid)?;
        if let Some(expression) = Expression::of_virtual_column(table, &column).ok()? {
            meaning.extend(expression.text(table).as_bytes());
        }
    }
    Some(meaning)
}

impl Part {
    fn of(member: &Member, columns: Option<&[u8]>, is_emptied: bool) -> Result<Self, Refusal> {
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
        let meaning = columns.filter(|_| table.is_heap()).map(|columns| Text::new([columns, &places(&table)].concat()));
        let (tablespace, relfilenode) = (TablespaceOid(tablespace.to_u32()), class.relfilenode.to_u32());
        Ok(Self {
            oid: member.oid,
            relfilenode,
            tablespace,
            blocks,
            has_toast: has_blocks(class.reltoastrelid),
            meaning,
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

/// Where each column lies in a row, and what it holds in the rows that are older than it.
fn places(table: &Open) -> Vec<u8> {
    let mut places = Vec::new();
    for column in table.columns() {
        diffing::json::push_string(&mut places, name_of(&column).as_bytes());
        _ = write!(places, "{}", column.attnum);
        let mut is_null = true;
        // SAFETY: the column is the table's, and the value has its type.
        unsafe {
            let value = pg_sys::getmissingattr(table.layout(), column.attnum.into(), &raw mut is_null);
            if !is_null {
                diffing::json::push_string(&mut places, types::Output::of(column.atttypid).call(value));
            }
        }
    }
    places
}
