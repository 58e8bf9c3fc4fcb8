//! The forms of `CREATE DATABASE` and `DROP DATABASE` that pg_clone can carry out.

use std::ffi::CStr;

use pgrx::pg_sys::{self, DefElem, NodeTag};
use pgrx::{IntoDatum, PgList};

use crate::pg::base::text::{Name, Text};

pub enum Statement {
    Create(CreateDatabase),
    Drop { name: Name, force: bool },
}

pub struct CreateDatabase {
    pub name: Name,
    pub template: Name,
    pub owner: Option<Name>,
    pub tablespace: Option<Name>,
    pub encoding: Option<i32>,
    /// Those of the locale, `STRATEGY`, `OID`, and any that PostgreSQL does not know.
    pub other_options: Vec<(Vec<u8>, Text)>,
    pub allows_connections: bool,
    pub is_template: bool,
    pub connection_limit: i32,
}

impl Statement {
    /// `None` for any other form, and wherever PostgreSQL would refuse the statement whatever it names.
    ///
    /// # Safety
    /// `node` must be one of the two statements.
    pub unsafe fn parse(node: *mut pg_sys::Node, context: pg_sys::ProcessUtilityContext::Type) -> Option<Self> {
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

/// The template that a `CREATE DATABASE` names.
///
/// # Safety
/// `node` must be a utility statement.
pub unsafe fn template(node: *mut pg_sys::Node) -> Option<Name> {
    // SAFETY: the cast follows the node's tag, and only an option that has a value is read.
    unsafe {
        let list =
            ((*node).type_ == NodeTag::T_CreatedbStmt).then(|| (*node.cast::<pg_sys::CreatedbStmt>()).options)?;
        let (_, option) =
            options(list).into_iter().find(|&(key, option)| key == b"template" && !(*option).arg.is_null())?;
        Name::new(Text::from_ptr(pg_sys::defGetString(option)))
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
    let find = |key: &[u8]| options.iter().find(|option| option.0 == key).map(|option| option.1);
    if !options.iter().all(|&(key, option)| find(key) == Some(option)) {
        return None;
    }
    // SAFETY: the caller's promise. Only options that have a value are read, and one of the wrong type raises
    // PostgreSQL's own error.
    unsafe {
        let has_value = |option: &*mut DefElem| !(**option).arg.is_null();
        let given = |key: &[u8]| find(key).filter(has_value);
        let as_text = |option| Text::from_ptr(pg_sys::defGetString(option));
        let as_name = |option| Name::new(as_text(option));
        let as_encoding = |option: *mut DefElem| match (*(*option).arg).type_ {
            NodeTag::T_Integer => Some(pg_sys::defGetInt32(option)),
            _ => pgrx::direct_function_call(pg_sys::PG_char_to_encoding, &[as_name(option)?.into_datum()]),
        };
        let optional_name = |key| given(key).map_or(Some(None), |option| as_name(option).map(Some));
        let mut other_options = Vec::new();
        for &(key, option) in options {
            match key {
                b"template" | b"owner" | b"encoding" | b"tablespace" => {}
                b"allow_connections" | b"is_template" | b"connection_limit" => {}
                // DEFAULT asks for the template's value.
                b"locale" | b"lc_collate" | b"lc_ctype" | b"locale_provider" if !has_value(&option) => {}
                _ => other_options.push((key.to_vec(), as_text(Some(option).filter(has_value)?))),
            }
        }
        Some(CreateDatabase {
            name,
            template: as_name(given(b"template")?)?,
            owner: optional_name(b"owner")?,
            tablespace: optional_name(b"tablespace")?,
            encoding: given(b"encoding").map(|option| as_encoding(option).unwrap_or(-1)),
            other_options,
            allows_connections: given(b"allow_connections").is_none_or(|option| pg_sys::defGetBoolean(option)),
            is_template: given(b"is_template").is_some_and(|option| pg_sys::defGetBoolean(option)),
            connection_limit: Some(given(b"connection_limit").map_or(-1, |option| pg_sys::defGetInt32(option)))
                .filter(|&limit| limit >= -1)?,
        })
    }
}
