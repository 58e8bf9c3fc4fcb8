//! Finds the settings that a clone has been given since it was made, so that a promotion keeps them.

use std::collections::BTreeMap;

use clone_format::lineage::{Checksums, Lineage};
use pgrx::PgLogLevel;
use pgrx::pg_sys::Oid;

use crate::inherit::{self, foreign_tables};
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{roles, settings};
use crate::store::{self, lineage, sources};

/// A role, which is 0 for every role, and a setting's name in lower case.
type Key = (u32, Vec<u8>);

/// `None` for a setting that is reset.
type Values = BTreeMap<Key, Option<Vec<u8>>>;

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

/// Stands for the checksum of a setting that a database was not given, so that it does not count as reset there.
const WITHHELD: u32 = 0;

/// The `inherited` of a database that is `given` these attributes in the place of those of `source`.
pub fn baseline(source: &Database, given: &Attributes) -> Checksums {
    let withheld = values(&Attributes::of(source)).into_keys().map(|key| (key, WITHHELD)).collect::<Vec<_>>();
    withheld.into_iter().chain(values(given).into_iter().map(|(key, value)| (key, checksum(value)))).collect()
}

/// Settings that a database takes from the one whose contents it gets.
#[derive(Default)]
pub struct Changes(Values);

impl Changes {
    /// What has been set or reset in a clone, and in the clones and snapshots between it and the `replaced` database. Refuses
    /// if both sides have changed one setting, unless the caller `discards` the replaced database's changes.
    pub fn in_clone(clone: &Database, replaced: &Database, discards: bool) -> Result<Self> {
        let own = lineage::of(clone.oid);
        let path = sources::path_to(&own, replaced.oid).unwrap_or_else(|| vec![own]);
        let inherited = &path.last().expect("it begins with the clone").inherited;
        // A reset leaves a clone with older settings than its source's, which nobody has chosen.
        let chosen = Vec::from_iter(path.iter().flat_map(changed_in));
        let (mut changes, mut conflicts) = compare(clone, replaced, inherited);
        [&mut changes, &mut conflicts].into_iter().for_each(|set| set.retain(|key, _| chosen.contains(key)));
        if !conflicts.is_empty() && !discards {
            let (clone, replaced, names) = (&clone.name, &replaced.name, describe(conflicts.keys()));
            return Err(Error::wrong_state(format!("both \"{clone}\" and \"{replaced}\" have changed: {names}"))
                .hint("Give them the same value, or pass discard_writes => true to take the clone's."));
        }
        changes.extend(conflicts);
        Ok(Self(changes))
    }

    /// Undoes what a promotion has carried over, when what it has `kept` is restored. Later changes stay.
    pub fn undone(kept: &Database, target: &Database) -> Self {
        let inherited = lineage::of(kept.oid).inherited;
        let (mut changes, _) = compare(kept, target, &inherited);
        changes.retain(|key, _| inherited.contains_key(key));
        Self(changes)
    }

    pub fn apply(&self, attributes: &mut Attributes) {
        for ((role, name), value) in &self.0 {
            let row = attributes.settings_of(Some(Oid::from(*role)).filter(|_| *role != 0));
            row.set(name, value.as_deref());
        }
        if !self.0.is_empty() {
            let (name, settings) = (&attributes.name, describe(self.0.keys()));
            Error::news(format!("database \"{name}\" takes these settings with its new contents: {settings}"))
                .report(PgLogLevel::NOTICE);
        }
    }
}

/// The values in which `new` differs both from `base` and from `old`: first where `old` is as `base`, and then the others.
fn compare(new: &Database, old: &Database, base: &Checksums) -> (Values, Values) {
    let sides = [new, old].map(inherit::unchanged);
    let [new, old] = sides.each_ref().map(values);
    let keys = new.keys().chain(base.keys()).filter(|key| !is_as(base, &new, key) && new.get(key) != old.get(key));
    keys.map(|key| (key.clone(), new.get(key).map(|value| value.to_vec()))).partition(|(key, _)| is_as(base, &old, key))
}

/// The settings that have been set or reset in a database since it was made.
fn changed_in(lineage: &Lineage) -> Vec<Key> {
    let Some(attributes) = Database::by_oid(DatabaseOid(lineage.oid)).as_ref().map(Attributes::of) else {
        return Vec::new();
    };
    let now = values(&attributes);
    now.keys().chain(lineage.inherited.keys()).filter(|key| !is_as(&lineage.inherited, &now, key)).cloned().collect()
}

fn is_as(base: &Checksums, values: &BTreeMap<Key, &[u8]>, key: &Key) -> bool {
    values.get(key).map_or(WITHHELD, |value| checksum(value)) == base.get(key).copied().unwrap_or(WITHHELD)
}

fn checksum(value: &[u8]) -> u32 {
    crc32fast::hash(value).max(WITHHELD + 1)
}

/// Values can be secrets, and an error reaches the server's log.
fn describe<'a>(keys: impl Iterator<Item = &'a Key>) -> String {
    let one = |(role, name): &Key| match roles::name((*role).into()) {
        Some(role) => format!("{} for role \"{role}\"", Text::new(name)),
        None => Text::new(name).to_string(),
    };
    keys.map(one).collect::<Vec<_>>().join(", ")
}
