//! Decides what of a table the caller may compare, and by which key.

use std::collections::{BTreeSet, HashMap};

use super::table::Refusal;
use super::table::description::{Access, Description};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::{Name, Text};

/// One side's table, as far as privileges go.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub database: &'a Name,
    pub access: &'a Result<Access, Refusal>,
}

impl<'a> Version<'a> {
    fn access(self, table: &Text) -> Result<&'a Access> {
        let place = format!("table {table} in database \"{}\"", self.database);
        let unsupported = || Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, format!("cannot read {place}"));
        self.access.as_ref().map_err(|refusal| match refusal {
            Refusal::NoPrivilege => Error::permission_denied(format!("permission denied for {place}"))
                .hint("You need SELECT on it, and USAGE on its schema, in both databases."),
            Refusal::UsersCode => unsupported()
                .detail("A policy or a virtual column could run that database's code as you, or uses SESSION_USER.")
                .hint("The table's owner is not subject to its policies. For a virtual column, query a clone instead."),
            Refusal::Unlogged => unsupported()
                .detail("It is unlogged, and its rows are not in its files.")
                .hint("On a standby, ask the primary. After a crash, read a clone of the snapshot."),
        })
    }
}

/// What the caller can read in each of the versions.
fn accesses<'a>(table: &Text, versions: &[Version<'a>]) -> Result<Vec<&'a Access>> {
    let accesses = versions.iter().map(|version| version.access(table)).collect::<Result<Vec<_>>>()?;
    // Otherwise a row that only one side hides would pass for added or removed.
    if accesses.windows(2).any(|pair| pair[0].policy != pair[1].policy) {
        return Err(Error::permission_denied(format!(
            "row security on table {table} differs between the two databases"
        ))
        .hint("Ask a role that bypasses row security, such as the table's owner."));
    }
    Ok(accesses)
}

/// The columns that the caller may not read on one side, and so gets from neither.
pub fn hidden_columns<'a>(table: &Text, versions: &[Version<'a>]) -> Result<BTreeSet<&'a Text>> {
    let columns = accesses(table, versions)?.into_iter().flat_map(|access| &access.columns);
    Ok(columns.filter(|column| !column.is_readable).map(|column| &column.name).collect())
}

/// In the order of their names, which both sides share.
pub fn columns_except(table: &Description, hidden: &BTreeSet<&Text>) -> Vec<Text> {
    let names = table.access.iter().flat_map(|access| &access.columns).map(|column| &column.name);
    names.collect::<BTreeSet<_>>().difference(hidden).map(|&name| name.clone()).collect()
}

/// Empty unless the tables have the same key, and the caller may read it.
pub fn shared_key(tables: &[&Description], hidden: &BTreeSet<&Text>) -> Vec<Text> {
    let keys: BTreeSet<BTreeSet<_>> = tables.iter().map(|table| table.key.iter().collect()).collect();
    let key = keys.first().filter(|key| keys.len() == 1 && key.is_disjoint(hidden));
    key.into_iter().flatten().map(|&name| name.clone()).collect()
}

/// Whether the table, or a partition, has other files in the two.
pub fn is_rewritten([a, b]: [&Description; 2]) -> bool {
    let files: HashMap<_, _> = a.members.iter().map(|member| (&member.name, member.relfilenode)).collect();
    b.members.iter().any(|member| files.get(&member.name).is_some_and(|&file| file != member.relfilenode))
}

/// The first version's columns, in order, if the caller may read all, and the other version has just the same.
pub fn matching_columns(table: &Text, versions: [Version; 2]) -> Result<Vec<Text>> {
    let accesses = accesses(table, &versions)?;
    for (one, other) in [(0, 1), (1, 0)] {
        let [here, there] = [one, other].map(|side| versions[side].database);
        for column in &accesses[one].columns {
            let subject = format!("column \"{}\" of table {table}", column.name);
            let mismatch = |message| {
                Error::new(Code::ERRCODE_DATATYPE_MISMATCH, message)
                    .hint("row_diff gives the rows as JSON, whatever their columns.")
            };
            let Some(twin) = accesses[other].columns.iter().find(|twin| twin.name == column.name) else {
                return Err(mismatch(format!("{subject} is in database \"{here}\", and not in \"{there}\"")));
            };
            if twin.type_name != column.type_name {
                let (ours, theirs) = (&column.type_name, &twin.type_name);
                return Err(mismatch(format!("{subject} has different types in the two databases"))
                    .detail(format!("In \"{here}\" it is {ours}. In \"{there}\" it is {theirs}.")));
            }
            if !column.is_readable {
                return Err(Error::permission_denied(format!(
                    "permission denied for {subject} in database \"{here}\""
                ))
                .hint("rows_in needs SELECT on every column. row_diff gives those that you can read."));
            }
        }
    }
    Ok(accesses[0].columns.iter().map(|column| column.name.clone()).collect())
}
