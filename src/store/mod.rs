//! All that pg_clone stores about databases.

pub mod carried;
pub mod followers;
pub mod grants;
pub mod lineage;
pub mod requests;
mod rows;
pub mod schedules;
pub mod series;
pub mod sources;

use crate::pg::base::ids::DatabaseOid;

/// The settings of a database that pg_clone sets, and that no other database inherits.
pub const OWN_SETTINGS: [&str; 2] = [lineage::ORIGIN, carried::CARRIED];

/// What belongs to a database's name goes to the database that takes its place.
pub fn hand_over(old: DatabaseOid, new: DatabaseOid) {
    requests::hand_over(old, new);
    schedules::hand_over(old, new);
    followers::hand_over(old, new);
    grants::hand_over(old, new);
}
