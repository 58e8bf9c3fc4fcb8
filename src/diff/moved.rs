//! The objects that are called otherwise on the two sides.
//!
//! Another object can have taken such a name. So two definitions that read alike can mean different objects, and their
//! dependencies decide.

use std::collections::{BTreeMap, BTreeSet};

use diffing::objects::Address;
use diffing::pairing::{NEW, OLD};
use pgrx::pg_sys;

use super::definitions::{Definition, Part};
use crate::pg::base::text::Text;

/// Each with its old and its new qualified name.
pub struct Moved<'a>(BTreeMap<Part, [&'a Text; 2]>);

impl<'a> Moved<'a> {
    pub fn among(same: &[[&'a Definition; 2]]) -> Self {
        let moved = same.iter().filter(|[old, new]| new.object_type == new.kind && old.object != new.object);
        Self(moved.map(|&[old, new]| ((new.address, new.part), [&old.object, &new.object])).collect())
    }

    /// That of these which the definition is of, or else its relation.
    pub fn subject_of(&self, it: &Definition) -> Option<Part> {
        self.of((it.address, it.part)).next()
    }

    fn of(&self, part: Part) -> impl Iterator<Item = Part> {
        [part, (part.0, 0)].into_iter().filter(|part| self.0.contains_key(part))
    }

    /// Whether it has had its own `RENAME` or `SET SCHEMA`. After pg_upgrade one schema has two OIDs.
    pub fn is_renamed(&self, [old, new]: [&Definition; 2]) -> bool {
        let has_other_schema = old.schema.as_ref().zip(new.schema.as_ref()).is_some_and(|(old, new)| {
            old.0 != new.0 && (old.1 != new.1 || [old.0, new.0].iter().any(|&schema| self.0.contains_key(&(schema, 0))))
        });
        new.object_type == new.kind && (old.own_name != new.own_name || has_other_schema)
    }

    /// For definitions whose texts are equal.
    pub fn refer_alike(&self, pair: [&Definition; 2]) -> bool {
        let [old, new] = pair.map(|it| self.used_by(it));
        let new_names: BTreeSet<_> = new.iter().map(|part| self.0[part][NEW]).collect();
        // Objects that have swapped their names have also swapped their places in an equal text.
        old == new && !old.iter().any(|part| new_names.contains(self.0[part][OLD]))
    }

    /// For definitions whose texts differ in words that are old and new names.
    pub fn refer_to_the_same(&self, pair: [&Definition; 2]) -> bool {
        let [old, new] = pair.map(|it| {
            let lasting = it.references.iter().filter(|&&(address, _)| outlasts_upgrades(address));
            (self.used_by(it), BTreeSet::from_iter(lasting))
        });
        old == new
    }

    fn used_by(&self, it: &Definition) -> BTreeSet<Part> {
        it.references.iter().flat_map(|&part| self.of(part)).collect()
    }
}

/// Whether pg_upgrade keeps the object's OID.
pub fn outlasts_upgrades((catalog, oid): Address) -> bool {
    oid < pg_sys::FirstNormalObjectId || [pg_sys::RelationRelationId, pg_sys::TypeRelationId].contains(&catalog.into())
}
