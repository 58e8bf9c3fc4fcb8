//! Finds the labels of enums and the fields of composite types that have been renamed, which changes no row.
//!
//! A label keeps its OID, and a field its number. The old side prints what is compared under the new side's names.

use std::collections::{BTreeMap, BTreeSet};

use diffing::columns;
use serde::{Deserialize, Serialize};

use crate::pg::base::text::Text;

/// The names within a column's type, by the OIDs of the types that it is made of.
#[derive(Default, Serialize, Deserialize)]
pub struct InnerNames {
    /// Each by its own OID.
    pub labels: BTreeMap<u32, BTreeMap<u32, Text>>,
    /// Each with its number, and the transaction that has written its catalog row. In order.
    pub fields: BTreeMap<u32, Vec<(i16, Text, u32)>>,
}

/// By the OID of the type, and the old name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NewNames(BTreeMap<u32, BTreeMap<Text, Text>>);

impl NewNames {
    /// `is_shared` is as for [`columns::pair`].
    pub fn add(&mut self, [old, new]: [&InnerNames; 2], mut is_shared: impl FnMut(u32) -> bool) {
        for (&of, [old, new]) in in_both([&old.labels, &new.labels]) {
            let shared = new.iter().filter(|(oid, _)| old.contains_key(oid));
            let taken: BTreeSet<_> = shared.map(|(_, label)| label).collect();
            for (oid, label) in old {
                // A value that the new side lacks must not pass for the one that has its label there.
                let missing = || taken.contains(label).then(|| Text::new([label.as_bytes(), b" (missing)"].concat()));
                new.get(oid).cloned().or_else(missing).inspect(|new| self.insert(of, label, new));
            }
        }
        for (&of, both @ [old, new]) in in_both([&old.fields, &new.fields]) {
            let [a, b] = both.map(|fields| {
                let fields = fields.iter().map(|&(number, ref name, writer)| (number, name.as_bytes(), writer));
                Vec::from_iter(fields.map(|(number, name, writer)| columns::Column { number, name, writer }))
            });
            for [a, b] in columns::pair([&a, &b], true, &mut is_shared) {
                a.zip(b).inspect(|&(a, b)| self.insert(of, &old[a].1, &new[b].1));
            }
        }
    }

    fn insert(&mut self, of: u32, old: &Text, new: &Text) {
        if old != new {
            self.0.entry(of).or_default().insert(old.clone(), new.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn within(&self, of: u32) -> Option<&BTreeMap<Text, Text>> {
        self.0.get(&of)
    }

    pub fn of<'a>(&'a self, of: u32, old: &'a Text) -> &'a Text {
        self.within(of).and_then(|names| names.get(old)).unwrap_or(old)
    }

    /// Whether each old field's new name is that of the field in its place.
    pub fn explain_fields(&self, [old, new]: [&InnerNames; 2]) -> bool {
        in_both([&old.fields, &new.fields])
            .all(|(&of, [old, new])| old.iter().map(|it| self.of(of, &it.1)).eq(new.iter().map(|it| &it.1)))
    }
}

fn in_both<T>([old, new]: [&BTreeMap<u32, T>; 2]) -> impl Iterator<Item = (&u32, [&T; 2])> {
    old.iter().filter_map(move |(of, old)| Some((of, [old, new.get(of)?])))
}
