//! Refuses a database in which the owner of a branch could have code run with other rights than its own.

use std::collections::HashSet;

use pgrx::pg_sys;

use super::code::{self, Function};
use super::shares::Shares;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::catalog::objects::{Address, Dependency, STATISTICS_OBJECT};

pub fn require_none(shares: &Shares, functions: &[Function]) -> Result<()> {
    let hazard = untrusted_function(shares, functions)
        .or_else(|| use_of_given_object(shares))
        .or_else(|| expression_under_autovacuum(shares, functions))
        .or_else(|| choice_for_another_type(shares))
        .or_else(|| converting_foreign_key(shares));
    hazard.map_or(Ok(()), |(object, reason)| {
        Err(Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, format!("cannot hand over {object} safely"))
            .detail(reason)
            .hint("Drop or change it in the source, or in a copy from which you then make the branches."))
    })
}

type Hazard = Option<(Address, String)>;

/// An extension says who may call its functions. For any other, that was said of the source's users only.
fn untrusted_function(shares: &Shares, functions: &[Function]) -> Hazard {
    let members = shares.members_of_extensions();
    let untrusted = functions.iter().filter(|function| function.is_untrusted).map(|function| function.address);
    let function = { untrusted }.find(|&function| !members.contains(&function) && !shares.is_constructor(function))?;
    Some((function, "It is written in an untrusted language, and is no member of an extension.".into()))
}

/// Autovacuum and foreign keys act on a table as its owner, and call whatever its indexes, defaults and triggers use.
fn use_of_given_object(shares: &Shares) -> Hazard {
    const HOLD_NO_CODE: [pg_sys::Oid; 4] = [
        pg_sys::NamespaceRelationId,
        pg_sys::ExtensionRelationId,
        pg_sys::ForeignServerRelationId,
        pg_sys::PublicationRelationId,
    ];
    let Dependency { object, on, .. } = shares.dependencies.iter().find(|Dependency { object, on, .. }| {
        shares.stays(*object) && shares.is_given(*on) && !HOLD_NO_CODE.contains(&on.catalog)
    })?;
    Some((
        *object,
        format!("It stays with an extension or the system, and uses {on}, which the branch's owner could change."),
    ))
}

/// A function that is not compiled looks names up when it runs, in schemas that are handed over.
fn expression_under_autovacuum(shares: &Shares, functions: &[Function]) -> Hazard {
    let mut interpreted: HashSet<_> =
        functions.iter().filter(|found| !found.is_compiled).map(|found| found.address).collect();
    let is_operator_of =
        |found: &&Dependency| found.object.catalog == pg_sys::OperatorRelationId && interpreted.contains(&found.on);
    let operators: Vec<_> = shares.dependencies.iter().filter(is_operator_of).map(|found| found.object).collect();
    interpreted.extend(operators);
    let Dependency { object, on, .. } = shares.dependencies.iter().find(|Dependency { object, on, .. }| {
        [pg_sys::RelationRelationId, STATISTICS_OBJECT].contains(&object.catalog)
            && shares.stays(*object)
            && interpreted.contains(on)
    })?;
    Some((*object, format!("Autovacuum would call {on} for it as a role other than the branch's owner.")))
}

/// PostgreSQL would choose these for the tables of the system, and in the script of a trusted extension.
fn choice_for_another_type(shares: &Shares) -> Hazard {
    let uses_given_function = |object| {
        let is_function = |on: Address| on.catalog == pg_sys::ProcedureRelationId;
        shares
            .dependencies
            .iter()
            .any(|found| found.object == object && is_function(found.on) && shares.is_given(found.on))
    };
    let (object, _) = code::chosen_by_type().into_iter().find(|(object, types)| {
        !shares.stays(*object)
            && !types.iter().any(|&found| shares.is_given(found))
            && (shares.is_given(*object) || uses_given_function(*object))
    })?;
    Some((object, "The branch's owner could change what it does for types that belong to others.".into()))
}

fn converting_foreign_key(shares: &Shares) -> Hazard {
    let key = code::converting_foreign_keys(|table| shares.stays(table)).into_iter().find(|&key| !shares.stays(key))?;
    Some((
        key,
        "It references an extension's table from a column of another type, and casts run as that table's owner.".into(),
    ))
}
