//! Follows a lineage back to the databases that it comes from.

use clone_format::lineage::{Kind, Lineage, Origin};

use super::{grants, lineage};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;

/// The source as it is now, after a rename or a restore. Of a snapshot that has been replaced, that is the new one.
pub fn of(lineage: &Lineage) -> Option<Database> {
    let origin = lineage.origin.as_ref()?;
    let same = lineage::of_all()
        .into_iter()
        .find(|(_, other)| other.identity == origin.source_identity && other.kind != Kind::Replaced);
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

/// The lineages of this clone and of its sources, back to the one that was copied from `ancestor`. `None` if none was, or if
/// one of those databases has been dropped, restored or reset since.
pub fn path_to(clone: &Lineage, ancestor: DatabaseOid) -> Option<Vec<Lineage>> {
    let (mut path, mut origin) = (vec![clone.clone()], clone.origin.clone()?);
    while origin.source_oid != ancestor.0 {
        let source = lineage::of(DatabaseOid(origin.source_oid));
        // Each source is older than its clone, which also ends the loop.
        origin = copied_from(source.clone()).filter(|older| older.lsn < origin.lsn)?;
        path.push(source);
    }
    Some(path)
}

/// Its origin, its source's, and so on, for as long as those databases exist and have not been reset since.
pub fn origins(lineage: &Lineage, all: &[(Database, Lineage)]) -> Vec<Origin> {
    let earlier = |origin: &Origin| {
        let mut sources = all.iter().filter(|(_, other)| other.identity == origin.source_identity);
        sources.find_map(|(_, source)| source.origin.clone().filter(|older| older.lsn < origin.lsn))
    };
    std::iter::successors(lineage.origin.clone(), earlier).collect()
}

/// The identities of the databases that its contents have come through, the latest last.
pub fn ancestors(lineage: &Lineage, all: &[(Database, Lineage)]) -> Vec<u32> {
    if !lineage.ancestors.is_empty() {
        return lineage.ancestors.clone();
    }
    origins(lineage, all).iter().rev().map(|origin| origin.source_identity).collect()
}

/// Whether a branch, finished or not, began as this snapshot, or a copy of such a branch is left. A restore can make that a
/// branch of it again, and only a cascade from the snapshot recalls it. Neither needs a grantee's own snapshots to pile up.
pub fn has_branches(snapshot: &Lineage) -> bool {
    let all = lineage::of_all();
    let needs_it = |other: &Lineage| match snapshot.limits {
        Some(_) => other.is_branch && other.base() == Some(snapshot.identity),
        None => other.has_cut_off_contents() && ancestors(other, &all).contains(&snapshot.identity),
    };
    all.iter().any(|(_, other)| other.kind != Kind::Database && needs_it(other))
}

/// What `keep_as` has kept names its successor as its source, but is no copy of it. No other snapshot has an identity
/// apart from its OID.
fn copied_from(lineage: Lineage) -> Option<Origin> {
    lineage.origin.filter(|_| lineage.kind != Kind::Snapshot || lineage.identity == lineage.oid)
}
