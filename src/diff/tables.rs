//! Tells which tables and columns of two databases are the same, and what of them the caller may compare.
//!
//! Relatives share their tables' OIDs, which a rename keeps. What no OID pairs is paired by name.

use std::collections::{HashMap, HashSet};

use diffing::columns;
use diffing::pairing::{NEW, OLD};
use pgrx::pg_sys::Oid;

use super::new_names::NewNames;
use super::table::Refusal;
use super::table::description::{Access, Column, Description};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::{Name, Text};

/// A table on either side, each with its place among its side's.
pub type Pair<'a> = [Option<(usize, &'a Description)>; 2];

/// A column's place among those of either side's table.
pub type ColumnPair = [Option<usize>; 2];

/// In the order of their names, which are the new ones, except as [`leave_names_to_dropped`] says.
///
/// A partition is part of its table. So one that stands alone on the other side is there only, as far as rows go.
pub fn pairs(tables: &[Vec<Description>; 2]) -> Vec<(&Text, Pair<'_>)> {
    let mut pairs: Vec<Pair> = tables[OLD].iter().enumerate().map(|old| [Some(old), None]).collect();
    let by_oid: HashMap<_, _> = tables[OLD].iter().enumerate().map(|(place, old)| (old.oid(), place)).collect();
    let by_name: HashMap<_, _> = tables[OLD].iter().enumerate().map(|(place, old)| (old.name(), place)).collect();
    let (known, others): (Vec<_>, Vec<_>) =
        tables[NEW].iter().enumerate().partition(|(_, new)| by_oid.contains_key(&new.oid()));
    for new @ (_, table) in known.into_iter().chain(others) {
        match by_oid.get(&table.oid()).or(by_name.get(table.name())).filter(|&&old| pairs[old][NEW].is_none()) {
            Some(&old) => pairs[old][NEW] = Some(new),
            None => pairs.push([None, Some(new)]),
        }
    }
    let by_old_name = leave_names_to_dropped(&mut pairs);
    let named = pairs.into_iter().enumerate().filter_map(|(at, pair)| {
        let stands_alone = pair.iter().flatten().any(|(_, table)| !table.is_partition);
        let pair @ [old, new] = pair.map(|table| table.filter(|(_, table)| !(stands_alone && table.is_partition)));
        Some((if by_old_name.contains(&at) { old.or(new) } else { new.or(old) }?.1.name(), pair))
    });
    let mut named: Vec<_> = named.collect();
    named.sort_by_key(|&(name, _)| name);
    named
}

/// A table that has taken a dropped one's name goes by its old name, and so does one that has taken that. Returns their
/// places. If an added table has the last of these names, there are too few, and these tables are paired by name instead.
fn leave_names_to_dropped(pairs: &mut [Pair]) -> HashSet<usize> {
    let by_new_name: HashMap<_, _> =
        pairs.iter().enumerate().filter_map(|(at, pair)| Some((pair[NEW]?.1.name(), at))).collect();
    let mut by_old_name = HashSet::new();
    for dropped in Vec::from_iter((0..pairs.len()).filter(|&at| pairs[at][NEW].is_none())) {
        let heir = |&at: &usize| by_new_name.get(pairs[at][OLD]?.1.name()).copied();
        let chain = Vec::from_iter(std::iter::successors(Some(dropped), heir));
        if chain.iter().any(|&at| pairs[at][OLD].is_none()) {
            chain.windows(2).for_each(|step| pairs[step[0]][NEW] = pairs[step[1]][NEW].take());
        }
        by_old_name.extend(chain);
    }
    by_old_name
}

/// One side's table, as far as privileges go.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub database: &'a Name,
    pub oid: Oid,
    pub access: &'a Result<Access, Refusal>,
}

impl<'a> Version<'a> {
    pub fn of(database: &'a Name, table: &'a Description) -> Self {
        Self { database, oid: table.oid(), access: &table.access }
    }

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

/// What the caller can read of a table on either side, and which columns are the same.
pub struct Columns<'a> {
    pub accesses: [Option<&'a Access>; 2],
    pub pairs: Vec<ColumnPair>,
    pub new_names: NewNames,
}

impl<'a> Columns<'a> {
    /// An error says why the caller cannot read the table. `is_shared` is as for [`columns::pair`].
    pub fn of(
        table: &Text,
        versions: [Option<Version<'a>>; 2],
        mut is_shared: impl FnMut(u32) -> bool,
    ) -> Result<Self> {
        let [old, new] = versions.map(|version| version.map(|version| version.access(table)).transpose());
        let accesses = [old?, new?];
        require_same_policy(table, accesses)?;
        let [old, new] = accesses.map(|access| {
            let all = access.into_iter().flat_map(|access| &access.columns);
            Vec::from_iter(all.map(|it| columns::Column {
                number: it.number,
                name: it.name.as_bytes(),
                writer: it.writer,
            }))
        });
        let is_one_table = versions[OLD].zip(versions[NEW]).is_some_and(|(old, new)| old.oid == new.oid);
        let pairs = columns::pair([&old, &new], is_one_table, &mut is_shared);
        let (columns, mut new_names) = (Self { accesses, pairs, new_names: NewNames::default() }, NewNames::default());
        for [old, new] in columns.pairs.iter().map(|&pair| columns.get(pair)) {
            old.zip(new).inspect(|(old, new)| new_names.add([&old.inner_names, &new.inner_names], &mut is_shared));
        }
        Ok(Self { new_names, ..columns })
    }

    pub fn get(&self, pair: ColumnPair) -> [Option<&'a Column>; 2] {
        [OLD, NEW].map(|side| Some(&self.accesses[side]?.columns[pair[side]?]))
    }

    /// For `rows_in`: the caller may read each of the new side's columns, and the old side's have their types.
    pub fn require_convertible(&self, table: &Text, databases: [&Name; 2]) -> Result<()> {
        for [old, new] in self.pairs.iter().map(|&pair| self.get(pair)) {
            let Some(new) = new else { continue };
            let ([there, here], subject) = (databases, format!("column \"{}\" of table {table}", new.name));
            let is_renamed = |old: &Column| {
                old.type_layout == new.type_layout
                    && self.new_names.explain_fields([&old.inner_names, &new.inner_names])
            };
            if let Some(old) = old.filter(|old| old.type_name != new.type_name && !is_renamed(old)) {
                let message = format!("{subject} has different types in the two databases");
                return Err(Error::new(Code::ERRCODE_DATATYPE_MISMATCH, message)
                    .detail(format!("In \"{here}\" it is {}. In \"{there}\" it is {}.", new.type_name, old.type_name))
                    .hint("row_diff gives the rows as JSON, whatever their columns."));
            }
            let closed =
                [(Some(new), here), (old, there)].into_iter().find(|(it, _)| it.is_some_and(|it| !it.is_readable));
            if let Some((_, database)) = closed {
                return Err(Error::permission_denied(format!(
                    "permission denied for {subject} in database \"{database}\""
                ))
                .hint("rows_in needs SELECT on every column. row_diff gives those that you can read."));
            }
        }
        Ok(())
    }
}

fn require_same_policy(table: &Text, [old, new]: [Option<&Access>; 2]) -> Result<()> {
    // Otherwise a row that only one side hides would pass for added or removed.
    if old.zip(new).is_some_and(|(old, new)| old.policy != new.policy) {
        return Err(Error::permission_denied(format!(
            "row security on table {table} differs between the two databases"
        ))
        .hint("Ask a role that bypasses row security, such as the table's owner."));
    }
    Ok(())
}

/// Whether the table, or a partition, has other files in the two.
pub fn is_rewritten([a, b]: [&Description; 2]) -> bool {
    let by_oid: HashMap<_, _> = a.members.iter().map(|member| (member.oid, member.relfilenode)).collect();
    let by_name: HashMap<_, _> = a.members.iter().map(|member| (&member.name, member.relfilenode)).collect();
    b.members
        .iter()
        .any(|new| by_oid.get(&new.oid).or(by_name.get(&new.name)).is_some_and(|&old| old != new.relfilenode))
}
