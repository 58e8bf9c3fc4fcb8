//! Follows a lineage back to the databases that it comes from.

use clone_format::lineage::{Kind, Lineage, Origin};

use super::{grants, lineage};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;

/// The source as it is now, after a rename or a restore. Of a snapshot that has been replaced, that is the new one.
pub fn of(lineage: &Lineage) -> Option<Database> {
    let origin = lineage.origin.as_ref()?;
    let same = lineage::of_all().into_iter().find(|(_, other)| other.identity == origin.source_identity);
    let snapshot_of = |lineage: &Lineage| {
        lineage.origin.as_ref().filter(|_| lineage.kind == Kind::Snapshot).map(|origin| origin.source_identity)
    };
    // A grant lets a role take any free name, so a branch is nobody's successor.
    let successor = Name::new(Text::new(&origin.source_name)).and_then(|name| Database::find(&name)).filter(|named| {
        let its = lineage::of(named.oid);
        let follows =
            |(_, old): &(Database, Lineage)| snapshot_of(old).is_some() && snapshot_of(old) == snapshot_of(&its);
        its.limits.is_none() && !its.is_branch && same.as_ref().is_none_or(follows)
    });
    successor.or(same.map(|(source, _)| source)).or_else(|| grants::source_of(lineage.limits?.grants))
}

/// When `ancestor` was copied for this clone, or for the snapshot or clone that this one was made from.
/// `None` if it was not, or if one of those databases has been dropped, restored or reset since.
pub fn copied_at(clone: &Lineage, ancestor: DatabaseOid) -> Option<Origin> {
    let mut origin = clone.origin.clone()?;
    while origin.source_oid != ancestor.0 {
        // Each source is older than its clone, which also ends the loop.
        origin = copied_from(lineage::of(DatabaseOid(origin.source_oid))).filter(|older| older.lsn < origin.lsn)?;
    }
    Some(origin)
}

/// What `keep_as` has kept names its successor as its source, but is no copy of it. No other snapshot has an identity
/// apart from its OID.
fn copied_from(lineage: Lineage) -> Option<Origin> {
    lineage.origin.filter(|_| lineage.kind != Kind::Snapshot || lineage.identity == lineage.oid)
}
