//! Carries out `CREATE DATABASE … TEMPLATE` and `DROP DATABASE` on the fast path.
//!
//! Whenever a statement would fail or have to wait, it is left to PostgreSQL, so that the errors are PostgreSQL's own.

use std::time::{Duration, Instant};

use clone_format::lineage::Kind;

use super::clone::{self, How, Source};
use super::progress::Reporter;
use super::{caller, drop, inherit};
use crate::error::Result;
use crate::pg::attributes::Attributes;
use crate::pg::database::Database;
use crate::pg::lock::{Lock, Mode};
use crate::pg::statement::{self, CreateDatabase, Statement};
use crate::pg::text::Name;
use crate::pg::{backends, roles};

/// Time for a session to exit whose client has just disconnected, on a machine that is busy running tests.
const GRACE: Duration = Duration::from_secs(2);

pub fn run(statement: Statement) -> Result<bool> {
    match statement {
        Statement::Create(create) => create_database(create),
        Statement::Drop { name, force } => drop_database(&name, force),
    }
}

fn create_database(create: CreateDatabase) -> Result<bool> {
    let Some(template) = Database::find(&create.template) else { return Ok(false) };
    let Ok(owner) = create.owner.as_ref().map_or(Ok(roles::current()), inherit::named_owner) else { return Ok(false) };
    let is_plain = roles::may_create_databases()
        && clone::check_source(&template).is_ok()
        && create.encoding.is_none_or(|encoding| encoding == template.encoding())
        && statement::keeps_collation_version(&template)
        && Database::find(&create.name).is_none();
    if !is_plain || !is_deserted(&template) {
        return Ok(false);
    }
    caller::run(c"CREATE DATABASE", |caller| {
        let source = Source::open(caller, &create.template, How { warns_of_copy: false, ..How::DEFAULT })?;
        source.reserve_free_name(&create.name)?;
        let files = source.clone_files()?;
        let CreateDatabase { name, allows_connections, is_template, connection_limit, .. } = create;
        let lineage = files.lineage(Kind::Clone, None);
        files.publish(
            Attributes { allows_connections, is_template, connection_limit, ..Attributes::plain(name, owner) },
            &lineage,
        );
        Ok(true)
    })
}

fn drop_database(name: &Name, force: bool) -> Result<bool> {
    let Some(found) = Database::find(name) else { return Ok(false) };
    let is_plain = |database: &Database| drop::check(database, "drop").is_ok() && drop::require_clone(database).is_ok();
    if !is_plain(&found) {
        return Ok(false);
    }
    Lock::database(found.oid, Mode::AccessExclusive).acquire();
    let Some(database) = Database::by_oid(found.oid).filter(|database| database.name == *name && is_plain(database))
    else {
        return Ok(false);
    };
    if force {
        backends::terminate_all(database.oid);
    }
    let is_deserted = is_deserted(&database);
    if is_deserted {
        drop::evict(&database, false)?;
        drop::remove(&database);
    }
    Ok(is_deserted)
}

fn is_deserted(database: &Database) -> bool {
    let reporter = Reporter::new(format!("checking database \"{}\"", database.name));
    reporter.wait_until("its sessions to end", Instant::now() + GRACE, || {
        backends::in_database(database.oid).all(|session| session.is_autovacuum())
    })
}
