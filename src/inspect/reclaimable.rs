//! What dropping several databases together would free.

use std::collections::{BTreeMap, BTreeSet};

use cowfs::{Volume, extents};

use super::databases::Visible;
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::Result;
use crate::pg::base::ids::TablespaceOid;
use crate::store::lineage;

/// Does not flush. Spare folders do not count as holding a block, since they are given up. `None` without extent maps.
pub fn bytes(databases: &[Visible]) -> Result<Option<u64>> {
    let (going, mut staying): (Vec<_>, Vec<_>) = lineage::of_all()
        .into_iter()
        .partition(|(database, _)| databases.iter().any(|named| named.oid == database.oid));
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
            folders.filter(|folder| folder.exists()).collect::<Vec<_>>()
        });
        extents::reclaimable(&going, &staying, &mut check_for_interrupts)
    };
    let bytes = file_systems.values().map(on_one).sum::<cowfs::Result<_>>()?;
    databases.iter().try_for_each(Visible::confirm).map(|()| bytes)
}
