//! What dropping several databases together would free.

use std::collections::{BTreeMap, BTreeSet};

use clone_format::file_name::KEPT_FOLDERS;
use cowfs::{Volume, extents};

use super::databases::Visible;
use crate::fault;
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::query;
use crate::store::lineage;

/// How often a name is looked up again for the database that has taken it.
const LOOK_UPS: usize = 3;

/// Does not flush. Spare folders do not count as holding a block, since they are given up. `None` without extent maps.
///
/// A schedule drops and renames its snapshots at any time. One that has gone since the statement began frees nothing.
pub fn bytes(names: &[Name]) -> Result<Option<u64>> {
    let look_up = |is_first: bool| {
        let wanted = names.iter().filter(|name| Database::find(name).is_some() || is_first && !has_existed(name));
        wanted.map(Visible::named).collect::<Result<Vec<_>>>()
    };
    let mut databases = look_up(true)?;
    let mut look_ups = 1..LOOK_UPS;
    loop {
        fault::point("reclaimable_named");
        let (bytes, before) = (of(|oid| databases.iter().any(|named| named.oid == oid))?, databases.len());
        // The figure for a database that was being removed would be too small.
        databases.retain(|database| Database::is_intact(database.oid));
        if databases.len() == before {
            return Ok(bytes);
        }
        if look_ups.next().is_some() {
            databases = look_up(false)?;
        }
    }
}

fn has_existed(name: &Name) -> bool {
    !query::select("SELECT FROM pg_database WHERE datname = $1::name", &[name.text().clone().into()], |_| ()).is_empty()
}

/// The same for any databases, with no check of privileges.
pub fn of(is_going: impl Fn(DatabaseOid) -> bool) -> Result<Option<u64>> {
    let (going, mut staying): (Vec<_>, Vec<_>) =
        lineage::of_all().into_iter().partition(|(database, _)| is_going(database.oid));
    // A source has most of its clones' blocks, which spares a look at the other databases.
    let sources: BTreeSet<_> =
        going.iter().filter_map(|(_, lineage)| Some(lineage.origin.as_ref()?.source_identity)).collect();
    staying.sort_by_key(|(_, lineage)| !sources.contains(&lineage.identity));

    let mut file_systems = BTreeMap::<_, Vec<_>>::new();
    for tablespace in TablespaceOid::on_disk()?.into_iter().filter(|tablespace| tablespace.root().exists()) {
        file_systems.entry(Volume::of(&tablespace.root())?.device).or_default().push(tablespace);
    }
    let on_one = |tablespaces: &Vec<TablespaceOid>| {
        let [going, staying] = [&going, &staying].map(|side| {
            let folders = side
                .iter()
                .flat_map(|(database, _)| tablespaces.iter().map(|tablespace| tablespace.folder(database.oid)));
            let folders =
                folders.flat_map(|folder| KEPT_FOLDERS.map(|name| folder.join(name)).into_iter().chain([folder]));
            folders.filter(|folder| folder.exists()).collect::<Vec<_>>()
        });
        extents::reclaimable(&going, &staying, &mut check_for_interrupts)
    };
    Ok(file_systems.values().map(on_one).sum::<cowfs::Result<_>>()?)
}
