//! Puts a clone of a snapshot in the place of its database.

use clone_format::lineage::{Kind, Lineage, Origin};

use super::caller::Caller;
use super::clone::{How, Report, Source};
use super::pending::{self, Work};
use super::snapshot::require_snapshot_of;
use super::{drop, inherit, lineage};
use crate::error::{Code, Error, Result};
use crate::fault;
use crate::pg::database::Database;
use crate::pg::lock::{Lock, Mode};
use crate::pg::text::Name;
use crate::pg::{lifecycle, replication};

pub fn restore(caller: &Caller, target: &Name, snapshot: &Name, force: bool, keep_as: Option<&Name>) -> Result<Report> {
    drop::check(&Database::named(target)?, "restore")?;
    Lock::name(target).acquire();
    let snapshot = Source::open(caller, snapshot, How::DEFAULT)?;
    let check = |target: &Database| require_snapshot_of(&snapshot.database, target).and_then(|()| check_target(target));
    check(&Database::named(target)?)?;
    keep_as.map(|name| snapshot.reserve_free_name(name)).transpose()?;

    // The target goes on serving until its replacement is ready.
    let files = snapshot.clone_files()?;
    Lock::door(target, Mode::AccessExclusive).acquire();
    let old = drop::lock(target, "restore", check)?;
    drop::evict(&old, force)?;
    fault::point("evicted");

    // Some forms of ALTER DATABASE take no lock.
    let old = Database::by_oid(old.oid).expect("the target is locked");
    let (attributes, lineage) = (inherit::unchanged(&old), lineage::of(old.oid));
    match keep_as {
        None => drop::retire(&old),
        Some(name) => {
            lifecycle::set_aside(&old, name.clone(), false);
            pending::add(Work::Retired(old.oid));
            let (source_name, source_oid) = (target.text().as_bytes().into(), files.oid.0);
            let origin = Origin { source_name, source_oid, source_identity: lineage.identity, ..files.origin.clone() };
            // The old identity moves to the new OID, which leaves that OID free to be this one's.
            lineage::store(&Lineage {
                oid: old.oid.0,
                identity: files.oid.0,
                kind: Kind::Snapshot,
                origin: Some(origin),
                expires: None,
            });
        }
    }
    let lineage = Lineage { oid: files.oid.0, ..lineage };
    Ok(files.publish(attributes, &lineage))
}

fn check_target(target: &Database) -> Result<()> {
    let name = &target.name;
    if replication::slots(target.oid).all > 0 {
        return Err(Error::in_use(format!("cannot restore database \"{name}\": it has a logical replication slot"))
            .detail("A restore gives the database a new OID, and a slot belongs to the old one.")
            .hint("Drop the slot first."));
    }
    if target.is_invalid() {
        return Err(Error::new(
            Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            format!("cannot restore invalid database \"{name}\""),
        )
        .hint("Drop it with DROP DATABASE, and clone the snapshot under its name."));
    }
    Ok(())
}
