//! Tells which columns of two tables are the same.
//!
//! A column keeps its number when it is renamed. But if two copies of a table each gain a column, those get one number too.
//! So a number counts under two names only with proof that the column is older than the parting of the two databases.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::pairing::{NEW, OLD};

/// The transactions that have written a database's catalog rows.
#[derive(Serialize, Deserialize)]
pub struct Writers {
    pub ids: BTreeSet<u32>,
    /// Those that have made users' objects.
    pub makers: BTreeSet<u32>,
    /// Whether an earlier ID proves nothing: IDs have wrapped around, or a transaction was open when the database was copied.
    pub is_unordered: bool,
}

impl Writers {
    /// A transaction writes in one database, so one that both have is older than their parting.
    pub fn shared_with(mut self, other: &Self) -> Self {
        self.ids.retain(|id| other.ids.contains(id));
        self.makers.retain(|id| other.makers.contains(id));
        Self { is_unordered: self.is_unordered || other.is_unordered, ..self }
    }

    /// Whether it is one of these, or began before one, and so had ended when the databases parted.
    pub fn reach(&self, id: u32) -> bool {
        if self.is_unordered { self.ids.contains(&id) } else { self.ids.last().is_some_and(|&last| id <= last) }
    }
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub number: i16,
    pub name: &'a [u8],
    /// The transaction that has written its catalog row.
    pub writer: u32,
}

/// Each column once, by its place on either side. The columns must be in the order of their numbers. `is_shared` says
/// whether a transaction is older than the parting, and is asked only if a column may have been renamed.
pub fn pair(
    columns: [&[Column]; 2],
    is_one_table: bool,
    mut is_shared: impl FnMut(u32) -> bool,
) -> Vec<[Option<usize>; 2]> {
    let [old, new] = columns;
    let twin = |at: usize| Some((at, new.binary_search_by_key(&old[at].number, |column| column.number).ok()?));
    let twins: Vec<_> = (0..old.len()).filter(|_| is_one_table).filter_map(twin).collect();
    let keeps_name = |&(a, b): &(usize, usize)| old[a].name == new[b].name;
    // Numbers are given out in order, so all before a shared column are shared too.
    let proven = (!twins.iter().all(keeps_name))
        .then(|| twins.iter().rposition(|&(a, b)| is_shared(old[a].writer) || is_shared(new[b].writer)))
        .flatten();
    let (mut partners, mut is_taken) = (vec![None; old.len()], vec![false; new.len()]);
    for (_, &(a, b)) in twins.iter().enumerate().filter(|&(at, twin)| Some(at) <= proven || keeps_name(twin)) {
        (partners[a], is_taken[b]) = (Some(b), true);
    }
    for (column, partner) in old.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
        *partner = (0..new.len()).find(|&b| !is_taken[b] && new[b].name == column.name);
        partner.inspect(|&b| is_taken[b] = true);
    }
    let added = (0..new.len()).filter(|&b| !is_taken[b]).map(|b| [None, Some(b)]);
    let pairs: Vec<_> = partners.into_iter().enumerate().map(|(a, b)| [Some(a), b]).chain(added).collect();
    debug_assert!([OLD, NEW].iter().all(|&side| pairs.iter().flat_map(|it| it[side]).count() == columns[side].len()));
    pairs
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const PARTING: u32 = 10;

    /// Adds, drops and renames columns of a table that has had four. A name is one byte.
    fn altered(changes: &[(u8, usize, u8)]) -> Vec<(i16, [u8; 1], u32)> {
        let (mut columns, mut last): (Vec<_>, _) = ((1..=4).map(|number| (number, [number as u8], 1)).collect(), 4);
        for &(kind, at, name) in changes {
            let is_free = columns.iter().all(|column| column.1 != [name]);
            match kind {
                0 if is_free => {
                    last += 1;
                    columns.push((last, [name], PARTING + 1));
                }
                1 if at < columns.len() => _ = columns.remove(at),
                2 if is_free && at < columns.len() => columns[at] = (columns[at].0, [name], PARTING + 1),
                _ => {}
            }
        }
        columns
    }

    #[test]
    fn only_ids_that_have_an_order_prove_earlier_ones() {
        let writers = |ids: [u32; 3], is_unordered| Writers { ids: ids.into(), makers: BTreeSet::new(), is_unordered };
        for (is_unordered, expected) in [(false, [true, true, false, false]), (true, [false, true, false, false])] {
            let shared = writers([1, 5, 7], false).shared_with(&writers([1, 5, 6], is_unordered));
            assert_eq!([3, 5, 6, 7].map(|id| shared.reach(id)), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn two_names_are_one_column_only_if_it_was_renamed(changes in [(); 2].map(|()| vec((0..3u8, 0..6usize, 1..8u8), 0..6))) {
            let tables = changes.each_ref().map(|changes| altered(changes));
            let [old, new] = tables.each_ref().map(|table| {
                Vec::from_iter(table.iter().map(|(number, name, writer)| Column { number: *number, name, writer: *writer }))
            });
            let pairs = pair([&old, &new], true, |id| id <= PARTING);
            for (a, one) in old.iter().enumerate() {
                for (b, other) in new.iter().enumerate() {
                    let is_paired = pairs.contains(&[Some(a), Some(b)]);
                    let is_same = one.number == other.number && one.number <= 4;
                    let are_alone = pairs.contains(&[Some(a), None]) && pairs.contains(&[None, Some(b)]);
                    prop_assert!(!is_paired || is_same || one.name == other.name);
                    prop_assert!(is_paired || !is_same || one.writer.min(other.writer) > PARTING);
                    prop_assert!(!are_alone || one.name != other.name);
                }
            }
        }
    }
}
