//! Carries out `CREATE DATABASE … TEMPLATE` and `DROP DATABASE` on the fast path.
//!
//! A statement that pg_clone cannot carry out is left to PostgreSQL, which may succeed, and whose errors users know.

use std::time::{Duration, Instant};

use clone_format::lineage::{Kind, Lineage};
use pgrx::PgLogLevel;

use super::drop;
use crate::capture::source::{CloneOptions, Source};
use crate::capture::{self, UnpublishedClone};
use crate::cleanup::finish;
use crate::inherit::migrated;
use crate::pg::base::error::Result;
use crate::pg::base::text::Name;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::catalog::tablespace::Tablespace;
use crate::pg::process::backends;
use crate::pg::process::lock::{Lock, LockedDatabase, Mode};
use crate::pg::server::backups;
use crate::pg::server::statement::{CreateDatabase, Statement};
use crate::policy;
use crate::session::caller::{self, Caller};
use crate::session::progress::Reporter;
use crate::session::{eviction, names};

/// Time for a session to exit whose client has just disconnected, on a machine that is busy running tests.
const GRACE: Duration = Duration::from_secs(2);

pub fn run(statement: Statement) -> Result<bool> {
    match statement {
        Statement::Create(create) => caller::run(c"CREATE DATABASE", |caller| Ok(create_database(caller, create))),
        Statement::Drop { name, force } => drop_database(&name, force),
    }
}

fn create_database(caller: &Caller, create: CreateDatabase) -> bool {
    let Ok(owner) = create.owner.as_ref().map_or(Ok(roles::current()), policy::named_owner) else { return false };
    let clone = clone_template(caller, &create).unwrap_or_else(|obstacle| {
        obstacle.explaining("pg_clone leaves CREATE DATABASE to PostgreSQL".into()).report(PgLogLevel::DEBUG1);
        None
    });
    let Some(clone) = clone else {
        finish::abandon();
        return false;
    };
    let CreateDatabase { name, allows_connections, is_template, connection_limit, .. } = create;
    let attributes = Attributes { allows_connections, is_template, connection_limit, ..Attributes::plain(name, owner) };
    let lineage =
        Lineage { inherited: migrated::baseline(&clone.source, &attributes), ..clone.lineage(Kind::Clone, None) };
    clone.publish(attributes, &lineage);
    true
}

fn clone_template(caller: &Caller, create: &CreateDatabase) -> Result<Option<UnpublishedClone>> {
    let is_possible = |template: &Database| {
        policy::check_source(template).is_ok()
            && changes_nothing(create, template)
            && !template.has_outdated_collation()
    };
    let may_begin = Database::find(&create.template).is_some_and(|template| is_possible(&template))
        && !backups::any_running()
        && Lock::name(&create.name, Mode::AccessExclusive).try_acquire();
    if !may_begin {
        return Ok(None);
    }
    // PostgreSQL waits for a locked template without limit too.
    let template = Database::lock_named(&create.template, Mode::AccessShare, policy::check_source, Lock::wait)?;
    names::require_free(&create.name)?;
    if !is_possible(&template) || !is_deserted(&template) {
        return Ok(None);
    }
    let options = CloneOptions { wait: GRACE, warns_of_copy: false, ..CloneOptions::DEFAULT };
    capture::clone_files(&Source::open(caller, &create.template, options, &[])?).map(Some)
}

/// Whether each option that could make the new database differ from its template asks for the template's own value.
fn changes_nothing(create: &CreateDatabase, template: &Database) -> bool {
    let is_templates = |name: &Name| {
        Tablespace::all()
            .iter()
            .any(|found| found.name == *name && found.oid == template.tablespace && found.is_usable())
    };
    create.encoding.is_none_or(|encoding| encoding == template.encoding())
        && create.tablespace.as_ref().is_none_or(is_templates)
        && create.other_options.iter().all(|(option, value)| template.has_locale_option(option, value))
}

fn drop_database(name: &Name, force: bool) -> Result<bool> {
    let Some(found) = Database::find(name) else { return Ok(false) };
    let is_plain =
        |database: &Database| policy::check_drop(database, "drop").is_ok() && policy::require_clone(database).is_ok();
    if !is_plain(&found) {
        return Ok(false);
    }
    let locked = LockedDatabase::acquire(found.oid);
    let Some(database) = Database::by_oid(found.oid).filter(|database| database.name == *name && is_plain(database))
    else {
        return Ok(false);
    };
    let sessions = || backends::in_database(database.oid).collect::<Vec<_>>();
    if force && eviction::terminate(&database, &sessions()).is_err() || !is_deserted(&database) {
        return Ok(false);
    }
    if eviction::evict(&database, false).is_err() {
        return Ok(false);
    }
    Ok(Database::try_lock_row(locked).filter(is_plain).inspect(drop::remove).is_some())
}

fn is_deserted(database: &Database) -> bool {
    let reporter = Reporter::new(format!("checking database \"{}\"", database.name));
    reporter.wait_until("its sessions to end", Instant::now() + GRACE, || {
        backends::in_database(database.oid).all(|session| session.is_autovacuum())
    })
}
