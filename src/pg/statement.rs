//! The forms of `CREATE DATABASE` and `DROP DATABASE` that pg_clone can carry out.

use std::ffi::CStr;

use pgrx::pg_sys::{self, DefElem, NodeTag};
use pgrx::{FromDatum, IntoDatum, PgList};

use super::database::Database;
use super::text::{Name, Text};

pub enum Statement {
    Create(CreateDatabase),
    Drop { name: Name, force: bool },
}

pub struct CreateDatabase {
    pub name: Name,
    pub template: Name,
    pub owner: Option<Name>,
    pub encoding: Option<i32>,
    pub allows_connections: bool,
    pub is_template: bool,
    pub connection_limit: i32,
}

impl Statement {
    /// `None` for any other form, and wherever PostgreSQL would refuse the statement whatever it names.
    ///
    /// # Safety
    /// `node` must be one of the two statements.
    pub(super) unsafe fn parse(node: *mut pg_sys::Node, context: pg_sys::ProcessUtilityContext::Type) -> Option<Self> {
        // SAFETY: each cast follows the node's tag, and both statements list their options as `DefElem`s.
        unsafe {
            let is_top_level = context == pg_sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL;
            if pg_sys::XactReadOnly || pg_sys::IsBinaryUpgrade || pg_sys::IsInTransactionBlock(is_top_level) {
                return None;
            }
            let (statement, command) = if (*node).type_ == NodeTag::T_CreatedbStmt {
                let node = &*node.cast::<pg_sys::CreatedbStmt>();
                (
                    Self::Create(parse_create(Name::new(Text::from_ptr(node.dbname))?, &options(node.options))?),
                    c"CREATE DATABASE",
                )
            } else {
                let node = &*node.cast::<pg_sys::DropdbStmt>();
                let options = options(node.options);
                let name = Name::new(Text::from_ptr(node.dbname))
                    .filter(|_| options.iter().all(|&(key, _)| key == b"force"))?;
                (Self::Drop { name, force: !options.is_empty() }, c"DROP DATABASE")
            };
            // This also makes a pipeline commit right after the statement.
            pg_sys::PreventInTransactionBlock(is_top_level, command.as_ptr());
            Some(statement)
        }
    }
}

/// Whether `CREATE DATABASE` would take over the template's collation version. Otherwise it refuses, or records a new one.
pub fn keeps_collation_version(template: &Database) -> bool {
    // SAFETY: the function takes an OID and returns text or NULL, which is also what the column holds.
    unsafe {
        let actual = pgrx::direct_function_call(
            pg_sys::pg_database_collation_actual_version,
            &[template.oid.oid().into_datum()],
        );
        actual == template.row.datum(c"datcollversion").and_then(|version| Text::from_datum(version, false))
    }
}

/// # Safety
/// `list` must hold `DefElem`s, and outlive the result.
unsafe fn options<'a>(list: *mut pg_sys::List) -> Vec<(&'a [u8], *mut DefElem)> {
    // SAFETY: the caller's promise.
    unsafe {
        PgList::<DefElem>::from_pg(list)
            .iter_ptr()
            .map(|option| (CStr::from_ptr((*option).defname).to_bytes(), option))
            .collect()
    }
}

/// # Safety
/// The options must come from [`options`].
unsafe fn parse_create(name: Name, options: &[(&[u8], *mut DefElem)]) -> Option<CreateDatabase> {
    let known = [&b"template"[..], b"owner", b"encoding", b"allow_connections", b"is_template", b"connection_limit"];
    let find = |key: &[u8]| options.iter().find(|option| option.0 == key).map(|option| option.1);
    // SAFETY: the caller's promise. Each option has a value, and one of the wrong type raises PostgreSQL's own error.
    unsafe {
        if !options
            .iter()
            .all(|&(key, option)| known.contains(&key) && find(key) == Some(option) && !(*option).arg.is_null())
        {
            return None;
        }
        let as_name = |option| Name::new(Text::from_ptr(pg_sys::defGetString(option)));
        let as_encoding =
            |option| pgrx::direct_function_call(pg_sys::PG_char_to_encoding, &[as_name(option)?.into_datum()]);
        Some(CreateDatabase {
            name,
            template: as_name(find(b"template")?)?,
            owner: match find(b"owner") {
                Some(option) => Some(as_name(option)?),
                None => None,
            },
            encoding: find(b"encoding").map(|option| as_encoding(option).unwrap_or(-1)),
            allows_connections: find(b"allow_connections").is_none_or(|option| pg_sys::defGetBoolean(option)),
            is_template: find(b"is_template").is_some_and(|option| pg_sys::defGetBoolean(option)),
            connection_limit: Some(find(b"connection_limit").map_or(-1, |option| pg_sys::defGetInt32(option)))
                .filter(|&limit| limit >= -1)?,
        })
    }
}
