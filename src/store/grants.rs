//! Stores who may branch a source, beside its lineage, where no statement can change it and no clone inherits it.

use clone_format::grants::Grants;

use super::rows::Row;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::catalog::settings::Settings;

const GRANTS: &str = "pg_clone.grants";

/// `DROP ROLE` knows nothing of grants, so those of roles that have gone are left out here.
fn parse(row: &Settings) -> Option<Grants> {
    let mut grants = Grants::parse(row.get(GRANTS)?)?;
    grants.list.retain(|grant| roles::name(grant.role.into()).is_some());
    Some(grants)
}

pub fn of(source: DatabaseOid) -> Option<Grants> {
    parse(&Row::MAIN.of(source))
}

pub fn all() -> Vec<(Database, Grants)> {
    let with_source = |row: Settings| parse(&row).and_then(|grants| Some((Database::by_oid(row.database)?, grants)));
    Row::MAIN.of_all().filter_map(with_source).collect()
}

/// The database that has these grants now.
pub fn source_of(key: u32) -> Option<Database> {
    all().into_iter().find(|(_, grants)| grants.key == key).map(|(source, _)| source)
}

pub fn store(source: DatabaseOid, grants: Option<&Grants>) {
    Row::MAIN.of(source).put(GRANTS, grants.map(Grants::to_string).as_ref().map(String::as_bytes));
}

pub(super) fn hand_over(old: DatabaseOid, new: DatabaseOid) {
    store(new, of(old).as_ref());
    store(old, None);
}
