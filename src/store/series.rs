//! A schedule's snapshots: which of them it is done with, and which of them a grant on the newest covers.

use std::cmp::Reverse;

use clone_format::lineage::{Kind, Lineage};
use clone_format::schedule::Schedule;

use super::{lineage, schedules};
use crate::pg::base::clock;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;

/// Beside the newest snapshot.
const MOST_EXTRA: u32 = 8;

/// The snapshot that has its schedule's name now, if that is a later one which was made under the same rules. The source can
/// have been reset in between, from real data to masked data, or to data that was masked in another way.
pub fn newest(snapshot: &Lineage) -> Option<Database> {
    let (series, name) = (snapshot.series?, Name::new(Text::new(snapshot.schedule.as_ref()?))?);
    Database::find(&name).filter(|newest| {
        let its = lineage::of(newest.oid);
        (its.oid != snapshot.oid && its.series == Some(series) && its.masked_from == snapshot.masked_from)
            && (its.masked_from.is_none() || its.ancestors == snapshot.ancestors)
    })
}

/// The names that the schedule can give this snapshot when a later one takes its own.
pub fn older_names(schedule: &Schedule, lineage: &Lineage) -> impl Iterator<Item = Name> {
    let created = lineage.origin.as_ref().map_or(0, |origin| origin.created);
    schedule.older_names(clock::in_utc(created)).filter_map(|name| Name::new(Text::new(name)))
}

/// One that has been given another name, or an expiry or none, is no longer the schedule's own.
pub fn is_older_of(schedule: &Schedule, database: &Database, lineage: &Lineage) -> bool {
    lineage.kind == Kind::Snapshot
        && lineage.schedule.as_ref() == Some(&schedule.name)
        && older_names(schedule, lineage).any(|name| name == database.name)
}

/// Whether this is the newest snapshot of one of the source's schedules, and names an identity that has gone. So it does once
/// the source has been promoted in the place of another database.
pub fn is_newest_before_promotion(snapshot: &Database, source: DatabaseOid) -> bool {
    let (Lineage { kind, schedule, origin, .. }, name) = (lineage::of(snapshot.oid), snapshot.name.text().as_bytes());
    (kind, schedule.as_deref()) == (Kind::Snapshot, Some(name))
        && schedules::find(name).is_some_and(|(own, _)| own == source)
        && origin.is_some_and(|origin| lineage::of_all().iter().all(|(_, it)| it.identity != origin.source_identity))
}

/// Those of its own snapshots that are beyond the number that it keeps.
pub fn surplus(schedule: &Schedule) -> Vec<(Database, Lineage)> {
    let mut older = lineage::of_all();
    let newest = older.iter().find(|(database, _)| database.name.text().as_bytes() == schedule.name);
    let source = newest.and_then(|(_, lineage)| Some(lineage.origin.as_ref()?.source_identity));
    let newest = newest.map(|(_, lineage)| lineage).filter(|lineage| lineage.schedule.as_ref() == Some(&schedule.name));
    // A promotion gives the source another identity, and the series goes on.
    let series = newest.and_then(|newest| newest.series);
    let (mut regular, mut extra) =
        (schedule.keep - u32::from(newest.is_some_and(|newest| !newest.is_extra)), MOST_EXTRA);
    older.retain(|(database, lineage)| {
        is_older_of(schedule, database, lineage)
            && (lineage.origin.as_ref().is_some_and(|origin| Some(origin.source_identity) == source)
                || series.is_some() && lineage.series == series)
    });
    older.sort_by_key(|(_, lineage)| Reverse(lineage.origin.as_ref().map(|origin| origin.created)));
    // An extra one takes no regular one's place, and goes with the one before it.
    older.retain(|(_, lineage)| {
        let has_room = regular > 0;
        let left = if lineage.is_extra { &mut extra } else { &mut regular };
        !has_room || left.checked_sub(1).map(|fewer| *left = fewer).is_none()
    });
    older
}

/// The name of the schedule that would have dropped this snapshot, if nothing needed it.
pub fn rotated_out_of(database: &Database) -> Option<Text> {
    let name = lineage::of(database.oid).schedule.filter(|name| name != database.name.text().as_bytes())?;
    let (_, schedule) = schedules::find(&name)?;
    surplus(&schedule).iter().any(|(other, _)| other.oid == database.oid).then(|| Text::new(name))
}
