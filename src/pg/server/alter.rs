//! The statements that alter a database, and that pg_clone has to know of.

use std::ffi::{CStr, c_char};

use pgrx::PgList;
use pgrx::pg_sys::{self, NodeTag, ObjectType};

use crate::pg::base::text::{Name, Text};

/// What a statement has just done to the database of this name.
pub enum Alteration {
    Renamed(Name),
    /// Any change to its settings, and whether it asks to remove `pg_clone.origin` by name.
    Configured(Name, bool),
}

impl Alteration {
    /// # Safety
    /// `node` must be a utility statement.
    pub unsafe fn of(node: *mut pg_sys::Node) -> Option<Self> {
        // SAFETY: each cast follows the node's tag. A RESET of one setting has a name.
        unsafe {
            match (*node).type_ {
                NodeTag::T_RenameStmt => {
                    let rename = &*node.cast::<pg_sys::RenameStmt>();
                    (rename.renameType == ObjectType::OBJECT_DATABASE).then(|| name(rename.newname))?.map(Self::Renamed)
                }
                NodeTag::T_AlterDatabaseSetStmt => {
                    let alter = &*node.cast::<pg_sys::AlterDatabaseSetStmt>();
                    let removes_origin = (*alter.setstmt).kind == pg_sys::VariableSetKind::VAR_RESET
                        && CStr::from_ptr((*alter.setstmt).name) == super::settings::ORIGIN_NAME;
                    name(alter.dbname).map(|name| Self::Configured(name, removes_origin))
                }
                _ => None,
            }
        }
    }
}

/// Whether a statement of this type can alter a database.
pub fn is_possible(statement: NodeTag) -> bool {
    use NodeTag::*;
    matches!(
        statement,
        T_RenameStmt
            | T_AlterDatabaseStmt
            | T_AlterDatabaseSetStmt
            | T_AlterRoleSetStmt
            | T_AlterOwnerStmt
            | T_GrantStmt
    )
}

/// The databases that the statement looks up by name, and then alters without checking that they still have that name.
///
/// # Safety
/// `node` must be a utility statement.
pub unsafe fn targets(node: *mut pg_sys::Node) -> Vec<Name> {
    // SAFETY: each cast follows the node's tag, and a database is always named by a string.
    unsafe {
        let string = |node: *mut pg_sys::String| name((*node).sval);
        match (*node).type_ {
            NodeTag::T_AlterDatabaseStmt => Vec::from_iter(name((*node.cast::<pg_sys::AlterDatabaseStmt>()).dbname)),
            NodeTag::T_AlterDatabaseSetStmt => {
                Vec::from_iter(name((*node.cast::<pg_sys::AlterDatabaseSetStmt>()).dbname))
            }
            NodeTag::T_AlterRoleSetStmt => Vec::from_iter(name((*node.cast::<pg_sys::AlterRoleSetStmt>()).database)),
            NodeTag::T_AlterOwnerStmt => match &*node.cast::<pg_sys::AlterOwnerStmt>() {
                alter if alter.objectType == ObjectType::OBJECT_DATABASE => Vec::from_iter(string(alter.object.cast())),
                _ => Vec::new(),
            },
            NodeTag::T_GrantStmt => match &*node.cast::<pg_sys::GrantStmt>() {
                grant if grant.objtype == ObjectType::OBJECT_DATABASE => {
                    PgList::from_pg(grant.objects).iter_ptr().filter_map(string).collect()
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }
}

/// # Safety
/// `string` must be null or a C string.
unsafe fn name(string: *const c_char) -> Option<Name> {
    // SAFETY: the caller's promise.
    (!string.is_null()).then(|| Name::new(unsafe { Text::from_ptr(string) }))?
}
