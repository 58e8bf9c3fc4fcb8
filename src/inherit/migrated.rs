//! Finds the settings that a clone has been given since it was made, so that a promotion keeps them.

use std::collections::{BTreeMap, BTreeSet};

use clone_format::lineage::{Checksums, Kind};
use pgrx::PgLogLevel;
use pgrx::pg_sys::Oid;

use crate::inherit::{self, foreign_tables};
use crate::pg::base::error::{Error, Result};
use crate::pg::base::text::Text;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{roles, settings};
use crate::store::{self, lineage};

/// A role, which is 0 for every role, and a setting's name in lower case.
type Key = (u32, Vec<u8>);

fn values(attributes: &Attributes) -> BTreeMap<Key, &[u8]> {
    let mut values = BTreeMap::new();
    for row in &attributes.settings {
        for (name, value) in row.entries.iter().map(|entry| settings::split(entry.as_bytes())) {
            let name = name.to_ascii_lowercase();
            if store::OWN_SETTINGS.iter().chain([&foreign_tables::SETTING]).all(|own| own.as_bytes() != name) {
                values.insert((row.role.map_or(0, Oid::to_u32), name), value.unwrap_or_default());
            }
        }
    }
    values
}

/// A new clone's `inherited`. What it was not `given` is left out, or it would count as reset in the clone.
pub fn baseline(source: &Database, given: &Attributes) -> Checksums {
    let (lineage, offered) = (lineage::of(source.oid), Attributes::of(source));
    let (offered, given) = (values(&offered), values(given));
    let mut baseline = lineage.inherited;
    if lineage.kind == Kind::Database {
        baseline = offered.iter().map(|(key, value)| (key.clone(), crc32fast::hash(value))).collect();
    }
    baseline.retain(|key, _| given.contains_key(key) || !offered.contains_key(key));
    baseline
}

/// The settings in which a clone differs from the database that it replaces, because of what was set or reset in the clone.
pub struct Changes(BTreeMap<Key, Option<Vec<u8>>>);

impl Changes {
    /// Refuses if both have changed one setting, unless the caller `discards` the replaced database's changes.
    pub fn find(clone: &Database, replaced: &Database, discards: bool) -> Result<Self> {
        let (inherited, sides) = (lineage::of(clone.oid).inherited, [clone, replaced].map(inherit::unchanged));
        let [new, old] = sides.each_ref().map(values);
        let has_changed = |side: &BTreeMap<Key, &[u8]>, key: &Key| {
            side.get(key).map(|value| crc32fast::hash(value)) != inherited.get(key).copied()
        };
        let mut keys: BTreeSet<_> = new.keys().chain(inherited.keys()).collect();
        keys.retain(|&key| has_changed(&new, key) && new.get(key) != old.get(key));
        let conflicts = describe(keys.iter().copied().filter(|key| has_changed(&old, key)));
        if !conflicts.is_empty() && !discards {
            let (clone, replaced) = (&clone.name, &replaced.name);
            return Err(Error::wrong_state(format!("both \"{clone}\" and \"{replaced}\" have changed: {conflicts}"))
                .hint("Give them the same value, or pass discard_writes => true to take the clone's."));
        }
        Ok(Self(keys.into_iter().map(|key| (key.clone(), new.get(key).map(|value| value.to_vec()))).collect()))
    }

    pub fn apply(&self, attributes: &mut Attributes) {
        for ((role, name), value) in &self.0 {
            let row = attributes.settings_of(Some(Oid::from(*role)).filter(|_| *role != 0));
            row.set(name, value.as_deref());
        }
        if !self.0.is_empty() {
            let (name, settings) = (&attributes.name, describe(self.0.keys()));
            Error::news(format!("database \"{name}\" takes these settings from the clone: {settings}"))
                .report(PgLogLevel::NOTICE);
        }
    }
}

/// Values can be secrets, and an error reaches the server's log.
fn describe<'a>(keys: impl Iterator<Item = &'a Key>) -> String {
    let one = |(role, name): &Key| match roles::name((*role).into()) {
        Some(role) => format!("{} for role \"{role}\"", Text::new(name)),
        None => Text::new(name).to_string(),
    };
    keys.map(one).collect::<Vec<_>>().join(", ")
}
