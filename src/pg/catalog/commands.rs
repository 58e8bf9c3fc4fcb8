//! Statements of pg_clone's own that change the catalogs, run by PostgreSQL's own code.

use pgrx::pg_sys::{self, Oid};
use pgrx::{PgList, Spi};

use super::{Catalog, Key, Value};
use crate::pg::base::encoding::Encoding;
use crate::pg::base::scoped;
use crate::pg::base::text::{Name, Text};
use crate::pg::process::transaction;

const SUBSCRIPTIONS: Catalog = Catalog::new(6100, 6114);

/// The transaction must have a snapshot.
pub fn run(sql: &str) {
    let sql = Encoding::UTF8.import(sql.as_bytes());
    // SAFETY: SPI is connected, and a failed statement raises its own error.
    scoped::with(&scoped::CANONICAL, || Spi::connect_mut(|_| unsafe { pg_sys::SPI_execute(sql.as_ptr(), false, 0) }));
}

/// Runs a `CREATE DATABASE`, which SPI refuses. The transaction must commit soon, since an abort would leave the files.
pub fn create_database(sql: &str) {
    let sql = Encoding::UTF8.import(sql.as_bytes());
    // SAFETY: the statement's type is checked before the cast, and its text outlives the call.
    unsafe {
        let parsed = PgList::<pg_sys::RawStmt>::from_pg(pg_sys::pg_parse_query(sql.as_ptr()));
        let statement = (*parsed.head().expect("there is a statement")).stmt;
        assert!((*statement).type_ == pg_sys::NodeTag::T_CreatedbStmt);
        pg_sys::createdb(pg_sys::make_parsestate(std::ptr::null_mut()), statement.cast());
    }
    transaction::see_own_changes();
}

/// Each subscription of the server, with its OID and whether it is enabled. This needs no connection to a database.
pub fn subscriptions() -> Vec<(Name, Oid, bool)> {
    SUBSCRIPTIONS.map(&[], |row| (row.get(c"subname"), row.get(c"oid"), row.get(c"subenabled")))
}

/// No statement has the connection string, so no log or statistics can show it. Before release 16, none could give the
/// subscription to a role that is no superuser.
pub fn configure_subscription(subscription: Oid, connection: Text, owner: Oid) {
    let values = [Value::new(c"subconninfo", connection), Value::new(c"subowner", owner)];
    SUBSCRIPTIONS.update_each(&[Key::Oid(c"oid", subscription)], |row| Some(row.with(&values)));
    // SAFETY: the subscription exists. The role is locked, and raises an error if it has gone.
    unsafe { pg_sys::changeDependencyOnOwner(SUBSCRIPTIONS.table, subscription, owner) }
}
