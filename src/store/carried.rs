//! Takes the protected rows through pg_upgrade, which keeps only the settings of real roles.
//!
//! They travel in the database's setting `pg_clone.carried`, which only a superuser can set.

use clone_format::carried::Carried;

use super::lineage::ADOPTED;
use super::rows::Row;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::settings::{self, Settings};

pub(super) const CARRIED: &str = "pg_clone.carried";

/// This entry of a protected row says that the database has been packed in this very cluster.
const PACKED: &str = "pg_clone.upgrade";

pub fn is_packed(database: DatabaseOid) -> bool {
    Row::MAIN.of(database).get(PACKED).is_some()
}

pub fn carried(database: DatabaseOid) -> Option<Carried> {
    Carried::parse(Settings::of(database, None).get(CARRIED)?).filter(|carried| carried.oid == database.0)
}

pub fn pack(database: DatabaseOid, closed_with_limit: Option<i32>) {
    let mut entries = Vec::new();
    for (Row(role), mut row) in Row::ALL.map(|row| (row, row.of(database))) {
        // These two describe the cluster, and not the database.
        [ADOPTED, PACKED].into_iter().for_each(|name| row.remove(name));
        entries.extend(row.entries.iter().map(|entry| (role.to_u32(), entry.as_bytes().to_vec())));
    }
    let is_needed = !entries.is_empty() || closed_with_limit.is_some();
    let value = Carried { oid: database.0, closed_with_limit, entries }.to_string();
    Settings::of(database, None).put(CARRIED, is_needed.then_some(value.as_bytes()));
    Row::MAIN.of(database).put(PACKED, is_needed.then_some(b"prepared"));
}

/// Puts back each entry that is missing. If the upgrade has not happened, an entry is missing because it was removed.
pub fn unpack(database: DatabaseOid) {
    for (role, entry) in
        carried(database).filter(|_| !is_packed(database)).into_iter().flat_map(|carried| carried.entries)
    {
        let (row, (name, value)) = (Row(role.into()), settings::split(&entry));
        let name = String::from_utf8_lossy(name);
        if Row::ALL.contains(&row) && row.of(database).get(&name).is_none() {
            row.of(database).put(&name, value);
        }
    }
    Settings::of(database, None).put(CARRIED, None);
    Row::MAIN.of(database).put(PACKED, None);
}
