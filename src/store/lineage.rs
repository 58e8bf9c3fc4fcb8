//! Stores each database's lineage twice.
//!
//! The copy that counts is in a protected row. The other is the database's setting `pg_clone.origin`, for sessions that have
//! not loaded the library, and for pg_upgrade. Release 0.1.0 and pg_upgrade leave only the setting, which therefore counts
//! until [`adopt`] has run. After that, a setting without a protected row can only restrict its database.

use std::collections::HashMap;

use clone_format::lineage::{Kind, Limits, Lineage, Origin};

use super::rows::Row;
use crate::folders::pending::{self, Work};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::catalog::settings::Settings;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::server::settings;

pub(super) const ORIGIN: &str = "pg_clone.origin";

/// This entry of `template1`'s protected row says that [`adopt`] has run. pg_upgrade creates that database again, and so
/// removes the entry even if the new cluster had one.
pub(super) const ADOPTED: &str = "pg_clone.lineage";
const TEMPLATE1: DatabaseOid = DatabaseOid(1);

/// A lineage counts only in the database whose OID it names.
fn parse(row: &Settings) -> Option<Lineage> {
    Lineage::parse(row.get(ORIGIN)?).filter(|lineage| lineage.oid == row.database.0)
}

/// The lineages that count among these rows, by database.
fn select(read: impl FnOnce() -> Vec<Settings>) -> HashMap<u32, Lineage> {
    // Asked before the rows are read, so that an adoption that commits in between hides no lineage.
    let settings_count = !is_adopted();
    let rows = read();
    let of_role = |role| rows.iter().filter(move |row| row.role == role).filter_map(parse);
    let mut lineages: HashMap<_, _> = of_role(Some(Row::MAIN.0)).map(|lineage| (lineage.oid, lineage)).collect();
    for setting in of_role(None) {
        lineages.entry(setting.oid).or_insert_with(|| if settings_count { setting } else { restrictions_in(setting) });
    }
    lineages
}

/// Either somebody has deleted the protected row, or the owner has made the setting up. So it counts only as far as it
/// binds this database and its owner: masked data stays masked, a draft stays unusable, and a grant's limits hold.
fn restrictions_in(setting: Lineage) -> Lineage {
    let owner = Database::by_oid(DatabaseOid(setting.oid)).map(|database| database.owner);
    let is_owners = |role: u32| owner.is_some_and(|owner| roles::while_being(owner, || roles::acts_as(role.into())));
    let limits =
        setting.limits.map(|limits| Limits { role: if is_owners(limits.role) { limits.role } else { 0 }, ..limits });
    let (kind, expires) = match (setting.kind, limits) {
        (Kind::Unfinished, _) => (Kind::Unfinished, Some(0)),
        (_, Some(limits)) => (Kind::Clone, limits.until),
        _ => (Kind::Database, None),
    };
    let (masked_from, is_cut_off) = (setting.masked_from, setting.is_cut_off || setting.is_branch);
    // Whatever is of the kind `Clone` has an origin. This one names no database, which marks the lineage as unproven.
    let origin = (kind != Kind::Database).then(Origin::default);
    let is_branch = limits.is_some();
    Lineage {
        kind,
        origin,
        expires,
        is_branch,
        limits,
        masked_from,
        is_cut_off,
        ..Lineage::of_plain_database(setting.oid)
    }
}

pub fn of(database: DatabaseOid) -> Lineage {
    let stored = select(|| Settings::read(Some(database))).remove(&database.0);
    let lineage = stored.unwrap_or(Lineage::of_plain_database(database.0));
    match lineage.expires_as.as_ref().and_then(|_| Database::by_oid(database)) {
        Some(database) => under_name_of(&database, lineage),
        None => lineage,
    }
}

/// A rename is how a clone takes the real database's place, so it ends an expiry that no grant imposes. A session that has
/// not loaded the library can rename too.
fn under_name_of(database: &Database, lineage: Lineage) -> Lineage {
    if lineage.expires_as.as_ref().is_none_or(|name| name == database.name.text().as_bytes()) {
        return lineage;
    }
    Lineage { expires: lineage.limits.and_then(|limits| limits.until), ..lineage }
}

pub fn of_all() -> Vec<(Database, Lineage)> {
    loop {
        let databases = Database::all();
        let mut found = select(|| Settings::read(None));
        // A clone that was dropped between the two reads would pass for a plain database.
        let is_gone =
            |database: &Database| !found.contains_key(&database.oid.0) && Database::by_oid(database.oid).is_none();
        if databases.iter().any(is_gone) {
            continue;
        }
        let with_lineage = |database: Database| {
            let lineage = found.remove(&database.oid.0).unwrap_or(Lineage::of_plain_database(database.oid.0));
            let lineage = under_name_of(&database, lineage);
            (database, lineage)
        };
        return databases.into_iter().map(with_lineage).collect();
    }
}

/// The protected copy, as `pg_clone.origin` shows it.
pub fn stored_value(database: DatabaseOid) -> Option<Text> {
    Row::MAIN.of(database).get(ORIGIN).map(Text::new)
}

/// The database must have its row, under the name that it is to keep.
pub fn store(lineage: &Lineage) {
    let can_be_kept = lineage.expires.is_some() && matches!(lineage.kind, Kind::Clone | Kind::Snapshot);
    let row = can_be_kept.then(|| Database::by_oid(DatabaseOid(lineage.oid))).flatten();
    let lineage = Lineage { expires_as: row.map(|row| row.name.text().as_bytes().into()), ..lineage.clone() };
    for role in [Some(Row::MAIN.0), None] {
        Settings::of(DatabaseOid(lineage.oid), role).put(ORIGIN, Some(lineage.to_string().as_bytes()));
    }
    pending::add(Work::Lineage { expires: lineage.expires });
}

/// Gives a database that lacks its protected row one with what its setting stands for.
pub fn protect(database: DatabaseOid) {
    let lineage = of(database);
    if stored_value(database).is_none() && lineage != Lineage::of_plain_database(database.0) {
        Row::MAIN.of(database).put(ORIGIN, Some(lineage.to_string().as_bytes()));
    }
}

/// Makes the setting agree with the protected copy again, after `RESET ALL` or the restore of a dump.
pub fn repair_setting(database: DatabaseOid) {
    if let Some(stored) = stored_value(database) {
        Settings::of(database, None).put(ORIGIN, Some(stored.as_bytes()));
    }
}

fn is_adopted() -> bool {
    Row::MAIN.of(TEMPLATE1).get(ADOPTED).is_some()
}

/// Protects the lineages that are only settings, and then lets owners set that setting. The caller must be a superuser.
pub fn adopt() {
    if is_adopted() {
        return;
    }
    Lock::all_lineage().acquire();
    if is_adopted() {
        return;
    }
    let is_plain = |(database, lineage): &(Database, Lineage)| *lineage == Lineage::of_plain_database(database.oid.0);
    for (database, _) in of_all().into_iter().filter(|found| !is_plain(found)) {
        if stored_value(database.oid).is_none() && hold(&database) {
            protect(database.oid);
        }
    }
    Row::MAIN.of(TEMPLATE1).put(ADOPTED, Some(b"protected"));
    settings::grant_origin_to_public();
}

/// Runs [`adopt`], and makes every setting agree with the protected rows. Of a setting without such a row, it protects the
/// restrictions and removes the rest, which an owner can have made up and pg_upgrade would make count.
pub fn repair_all() {
    adopt();
    for (database, lineage) in of_all() {
        // Earlier releases stored an expiry without the name.
        let lacks_name = lineage.expires.is_some_and(|time| time > 0) && lineage.expires_as.is_none();
        let lacks_row = stored_value(database.oid).is_none() && lineage != Lineage::of_plain_database(lineage.oid);
        if (lacks_name || lacks_row) && hold(&database) {
            store(&of(database.oid));
        }
    }
    let is_astray = |database: &Database| {
        let (setting, stored) = (Settings::of(database.oid, None), stored_value(database.oid));
        stored.map_or(parse(&setting).is_some(), |stored| setting.get(ORIGIN) != Some(stored.as_bytes()))
    };
    for database in Database::all().into_iter().filter(is_astray).filter(hold) {
        Settings::of(database.oid, None).put(ORIGIN, stored_value(database.oid).as_ref().map(Text::as_bytes));
    }
}

/// Keeps a database from being dropped, and pg_clone from changing its lineage. False if it has gone.
fn hold(database: &Database) -> bool {
    Lock::name(&database.name, Mode::AccessExclusive).acquire();
    Lock::database(database.oid, Mode::AccessShare).acquire();
    Database::by_oid(database.oid).is_some()
}
