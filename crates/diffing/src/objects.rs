//! Tells from the versions of catalog rows which objects can have different definitions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The OID of an object's catalog, and its own.
pub type Address = (u32, u32);

/// A database's objects at one instant.
#[derive(Default, Serialize, Deserialize)]
pub struct Inventory {
    /// Each object once, in order, with a hash of the versions of its catalog rows.
    versions: Vec<(Address, u64)>,
    /// The second object's definition can change when the first one's rows do. In order.
    influences: Vec<(Address, Address)>,
    /// Of the objects that influence others by their names alone, as schemas do.
    names: BTreeMap<Address, Vec<u8>>,
}

impl Inventory {
    /// An object can have any number of rows, in any order.
    pub fn new(mut rows: Vec<(Address, u64)>, mut influences: Vec<(Address, Address)>) -> Self {
        rows.sort_by_key(|&(object, _)| object);
        rows.dedup_by(|next, last| {
            last.1 = if next.0 == last.0 { last.1.wrapping_add(next.1) } else { return false };
            true
        });
        influences.sort_unstable();
        influences.dedup();
        Self { versions: rows, influences, names: BTreeMap::new() }
    }

    /// Says that nothing but the names of these objects shows in the definitions of others.
    pub fn with_names(self, names: BTreeMap<Address, Vec<u8>>) -> Self {
        Self { names, ..self }
    }

    /// Leaves out the versions of these objects, and of all that they influence.
    pub fn without(mut self, objects: Vec<Address>) -> Self {
        let left_out = influenced(objects, &[&self], |_| true);
        self.versions.retain(|(object, _)| !left_out.contains(object));
        self
    }

    pub fn has(&self, object: Address) -> bool {
        self.versions.binary_search_by_key(&object, |&(object, _)| object).is_ok()
    }

    /// Every object that is not among these has the same definition in both.
    pub fn suspects(&self, other: &Self) -> BTreeSet<Address> {
        let keeps_name = |object| self.names.get(&object).is_some_and(|name| other.names.get(&object) == Some(name));
        influenced(self.differing(other), &[self, other], |object| !keeps_name(object))
    }

    /// Every object that is not among these had one definition all the time until `later`. Equal names do not prove that,
    /// since a name can have been changed and changed back.
    pub fn unsettled(&self, later: &Self) -> BTreeSet<Address> {
        influenced(self.differing(later), &[self, later], |_| true)
    }

    fn differing(&self, other: &Self) -> Vec<Address> {
        let (mut ours, mut theirs, mut differing) = (&self.versions[..], &other.versions[..], Vec::new());
        while let (Some(one), Some(another)) = (ours.first(), theirs.first()) {
            if one != another {
                differing.push(one.min(another).0);
            }
            (ours, theirs) = (&ours[usize::from(one <= another)..], &theirs[usize::from(another <= one)..]);
        }
        differing.extend(ours.iter().chain(theirs).map(|&(object, _)| object));
        differing
    }
}

fn influenced(
    mut pending: Vec<Address>,
    inventories: &[&Inventory],
    passes_on: impl Fn(Address) -> bool,
) -> BTreeSet<Address> {
    let mut found = BTreeSet::new();
    while let Some(object) = pending.pop() {
        if found.insert(object) && passes_on(object) {
            for Inventory { influences, .. } in inventories {
                let from_here = &influences[influences.partition_point(|&(cause, _)| cause < object)..];
                pending.extend(from_here.iter().take_while(|&&(cause, _)| cause == object).map(|&(_, effect)| effect));
            }
        }
    }
    found
}

/// Whether two lists of identifiers, quoted as in SQL and joined by commas, have those that they share in one order.
pub fn keep_order(lists: [&[u8]; 2]) -> bool {
    let [one, another] = lists.map(|list| {
        let mut is_quoted = false;
        let names = list.split(move |&byte| {
            is_quoted ^= byte == b'"';
            byte == b',' && !is_quoted
        });
        names.map(<[u8]>::trim_ascii).collect::<Vec<_>>()
    });
    one.iter().filter(|name| another.contains(name)).eq(another.iter().filter(|name| one.contains(name)))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn address() -> impl Strategy<Value = Address> {
        (0..2u32, 0..8u32)
    }

    #[test]
    fn only_shared_names_count_for_the_order() {
        assert!(keep_order([b"a, b, c", b"d, a, c"]));
        assert!(!keep_order([b"a, b, c", b"b, c, a"]));
        assert!(keep_order([br#""x, b", a, b"#, br#""y, b, a", a, b"#]));
    }

    #[test]
    fn leaving_an_object_out_takes_what_it_influences() {
        let rows = (1..5).map(|oid| ((0, oid), 0)).collect();
        let inventory = Inventory::new(rows, vec![((0, 1), (0, 2)), ((0, 2), (0, 3))]).without(vec![(0, 2)]);
        assert_eq!([1, 2, 3, 4].map(|oid| inventory.has((0, oid))), [true, false, false, true]);
    }

    #[test]
    fn a_name_that_both_have_shields_others_but_may_have_changed_in_between() {
        let (schema, table) = ((0, 1), (1, 1));
        let [first, granted, renamed] = [(0, "a"), (1, "a"), (2, "b")].map(|(version, name)| {
            Inventory::new(vec![(schema, version), (table, 0)], vec![(schema, table)])
                .with_names([(schema, name.into())].into())
        });
        assert_eq!(first.suspects(&granted), [schema].into());
        assert_eq!(first.suspects(&renamed), [schema, table].into());
        assert_eq!(first.unsettled(&granted), [schema, table].into());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn suspects_are_what_a_differing_row_reaches_on_either_side(
            shared in vec((address(), any::<u64>()), 0..30),
            own in [vec((address(), any::<u64>()), 0..3), vec((address(), any::<u64>()), 0..3)],
            influences in [vec((address(), address()), 0..8), vec((address(), address()), 0..8)],
        ) {
            let mut expected: BTreeSet<_> = own.iter().flatten().map(|&(object, _)| object).collect();
            for &(cause, effect) in influences.iter().flatten().cycle().take(16 * 16) {
                if expected.contains(&cause) {
                    expected.insert(effect);
                }
            }
            let a = Inventory::new([&shared[..], &own[0]].concat(), influences[0].clone());
            let b = Inventory::new(shared.iter().chain(&own[1]).rev().copied().collect(), influences[1].clone());
            prop_assert_eq!(&a.suspects(&b), &expected);
            prop_assert_eq!(&b.suspects(&a), &expected);
        }
    }
}
