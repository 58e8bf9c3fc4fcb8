//! A logical follower's subscription, and its slot and publication on production. All three have one name.
//!
//! The slot is temporary until the copy has its name and a subscription, and it is dropped before that subscription is. So
//! whatever fails or crashes, production keeps WAL only for a subscription that the watcher finds.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::time::{Duration, Instant};

use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::survey::{self, Relation};
use super::task::{self, Task, as_superuser, identifier, literal};
use crate::job::worker::export_job;
use crate::job::{self, Job, Link, Rights};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::catalog::commands;
use crate::pg::process::libpq::Connection;
use crate::pg::process::worker;
use crate::pg::server::followers;
use crate::session::progress::size;

pub const PREFIX: &str = "pg_clone_";

/// How long cleaning up waits for production.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Runs statements of pg_clone's own in a follower. They create extensions while it is still empty, or else touch only
/// subscriptions, so they run no code of production's.
#[derive(Serialize, Deserialize)]
struct Administer {
    sql: String,
    /// A subscription that the statements create, with its connection string and owner.
    subscription: Option<(String, Vec<u8>, Oid)>,
}

export_job!(pg_clone_administer_follower => Administer);

impl Job for Administer {
    type Reply = ();
    const RIGHTS: Rights = Rights::Superuser;
    const ACTIVITY: &'static CStr = c"pg_clone: setting up a follower";

    fn run(self, _: &Link<()>) -> Result<()> {
        worker::in_transaction(|| {
            commands::run(&format!("SET client_min_messages = error; {}", self.sql));
            if let Some((name, connection, owner)) = self.subscription {
                let (oid, _) = find(&name).expect("it has just been created");
                commands::configure_subscription(oid, Text::new(connection), owner);
            }
        });
        Ok(())
    }
}

pub fn administer(database: DatabaseOid, sql: String) {
    as_superuser(|| job::caller::run(database, &Administer { sql, subscription: None }));
}

/// Its OID, and whether it is enabled. Needs a transaction.
pub fn find(name: &str) -> Option<(Oid, bool)> {
    let found = commands::subscriptions().into_iter().find(|(its, ..)| its.text().as_bytes() == name.as_bytes());
    found.map(|(_, oid, is_enabled)| (oid, is_enabled))
}

/// Two servers that follow one production, even copies of each other, never choose the same.
pub fn new_name() -> String {
    format!("{PREFIX}{}", task::random())
}

pub fn publication_of<'a>(name: &str, tables: impl Iterator<Item = &'a Relation>) -> String {
    let tables: Vec<_> = tables.map(|table| format!("ONLY {}", table.name)).collect();
    let tables = if tables.is_empty() { String::new() } else { format!(" FOR TABLE {}", tables.join(", ")) };
    format!("CREATE PUBLICATION {}{tables}", identifier(name))
}

/// Also drops the publications that crashes have left. They have no slot, and no session holds their advisory lock, as this
/// one does from here on.
pub fn publish<'a>(production: &Connection, name: &str, tables: impl Iterator<Item = &'a Relation>) -> Result<()> {
    let locked = production.query(&format!(
        "BEGIN; SELECT pg_advisory_lock(hashtextextended('{name}', 0));
         SELECT pubname FROM pg_publication
         WHERE CASE WHEN pubname ~ '^{PREFIX}[0-9a-f]{{32}}$' AND pg_has_role(pubowner, 'USAGE')
                    THEN pg_try_advisory_xact_lock(hashtextextended(pubname::text, 0)) END"
    ))?;
    let slots = production.query("SELECT slot_name FROM pg_replication_slots")?;
    for left in locked.iter().filter(|publication| !slots.contains(publication)) {
        production.run(&format!("DROP PUBLICATION IF EXISTS {}", left.text(0)))?;
    }
    // A statement that still waits for a lock when the call is cancelled must not commit later.
    production.run(&publication_of(name, tables))?;
    production.run("COMMIT")
}

/// The names of the publication's tables, by their OIDs.
pub fn published(production: &Connection, publication: &str) -> Result<BTreeMap<u32, String>> {
    let rows = production.query(&format!(
        "SELECT c.oid, c.oid::regclass FROM pg_publication_tables JOIN pg_namespace n ON nspname = schemaname
         JOIN pg_class c ON (relnamespace, relname) = (n.oid, tablename) WHERE pubname = {}",
        literal(publication)
    ))?;
    Ok(rows.iter().map(|row| (row.number(0), row.text(1).into())).collect())
}

/// The slot lasts as long as the session that this returns. So does its snapshot, until the session's next command.
pub fn create_temporary_slot(production: &Connection, name: &str) -> Result<(Connection, String)> {
    let sender = task::open("production", &production.parameters().with("replication", "database"))?;
    let slot =
        sender.row(&format!("CREATE_REPLICATION_SLOT {name}_copy TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"))?;
    Ok((sender, slot.text(2).into()))
}

/// Subscribes from where the temporary slot is. The tables have their rows up to there.
pub fn begin<'a>(
    task: &Task,
    production: &Connection,
    database: DatabaseOid,
    name: &str,
    tables: impl Iterator<Item = &'a Relation>,
) -> Result<()> {
    let sql = format!(
        "CREATE SUBSCRIPTION {name} CONNECTION '' PUBLICATION {} WITH (connect = false, streaming = off{}); {}",
        identifier(task.follower.publication.as_deref().unwrap_or(name)),
        if survey::own_major() < 16 { "" } else { ", password_required = false" },
        adding(name, 'r', tables)
    );
    // A superuser's apply worker evaluates index expressions before it becomes the table's owner.
    let subscription = Some((name.into(), task.connection()?.as_bytes().into(), task.owner));
    as_superuser(|| job::caller::run(database, &Administer { sql, subscription }));
    production.run(&format!("SELECT pg_copy_logical_replication_slot('{name}_copy', '{name}', false)"))?;
    administer(database, format!("ALTER SUBSCRIPTION {name} ENABLE"));
    Ok(())
}

/// The statement that adds tables to a subscription: in state `r` they are ready, and in state `i` PostgreSQL copies them
/// first. `REFRESH PUBLICATION` cannot run in a transaction, and would add those too that a refresh copies.
pub fn adding<'a>(name: &str, state: char, tables: impl Iterator<Item = &'a Relation>) -> String {
    let tables: Vec<_> = tables.map(|table| literal(&table.name)).collect();
    format!(
        "INSERT INTO pg_subscription_rel (srsubid, srrelid, srsubstate)
         SELECT oid, unnest(ARRAY[{}]::regclass[]), '{state}' FROM pg_subscription WHERE subname = '{name}'",
        tables.join(", ")
    )
}

/// The condition on production for the slots that PostgreSQL makes to copy new tables. One stays if that fails.
fn is_for_new_table(name: &str) -> String {
    let subscription = worker::in_transaction(|| find(name)).map_or(0, |(oid, _)| oid.to_u32());
    format!("slot_name ~ '^pg_{subscription}_sync_[0-9]+_{}$'", followers::system_identifier())
}

/// Removes all three. What it cannot remove from production, it warns of.
pub fn end(task: &Task, database: Option<DatabaseOid>, name: &str) {
    let database = database.filter(|_| worker::in_transaction(|| find(name)).is_some());
    database.inspect(|&database| administer(database, format!("ALTER SUBSCRIPTION {name} DISABLE")));
    if let Err(error) = task.production().and_then(|production| remove_from(production, task, name)) {
        let publication =
            task.follower.publication.as_ref().map_or(format!(" DROP PUBLICATION {name};"), |_| "".into());
        error
            .explaining(format!("replication slot \"{name}\" may be left on production, and keep its WAL"))
            .hint(format!(
                "Run this there: SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
                 WHERE slot_name = '{name}' OR {};{publication}",
                is_for_new_table(name)
            ))
            .warn();
    }
    let sql = format!("ALTER SUBSCRIPTION {name} SET (slot_name = NONE); DROP SUBSCRIPTION {name}");
    database.inspect(|&database| administer(database, sql));
}

/// Drops the subscription, and touches nothing on production. PostgreSQL would drop the slots of tables that are not ready.
pub fn forget(database: DatabaseOid, name: &str) {
    let sql = format!(
        "ALTER SUBSCRIPTION {name} DISABLE; ALTER SUBSCRIPTION {name} SET (slot_name = NONE);
         UPDATE pg_subscription_rel SET srsubstate = 'r'; DROP SUBSCRIPTION {name}"
    );
    if worker::in_transaction(|| find(name)).is_some() {
        administer(database, sql);
    }
}

/// Whether this server is a backup or a standby of one that still streams from the slot. The slot of one that has died can
/// stay active for a while, but confirms nothing.
pub fn is_originals(task: &Task) -> bool {
    let Some(stored) = task.follower.subscription.as_ref().filter(|it| it.server != followers::incarnation()) else {
        return false;
    };
    let Ok(mut production) = task.production() else { return false };
    production.patience = Some(PATIENCE);
    let sql =
        format!("SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE active AND slot_name = '{}'", stored.name);
    let confirmed = || production.query(&sql).ok()?.pop();
    let Some(before) = confirmed() else { return false };
    let has_moved = || confirmed().is_some_and(|now| now != before);
    production.run("SELECT pg_logical_emit_message(true, 'pg_clone', '')").is_ok()
        && task.reporter.wait_until("a sign of the server that has the slot", Instant::now() + PATIENCE, has_moved)
}

pub fn remove_from(mut production: Connection, task: &Task, name: &str) -> Result<()> {
    production.patience = Some(PATIENCE);
    let dropped = match task.follower.publication {
        Some(_) => Ok(()),
        None => production.run(&format!("DROP PUBLICATION IF EXISTS {name}")),
    };
    let sql = format!(
        "SELECT CASE WHEN active THEN pg_terminate_backend(active_pid)::text WHEN NOT temporary THEN pg_drop_replication_slot(slot_name)::text END
         FROM pg_replication_slots WHERE slot_name IN ('{name}', '{name}_copy') OR {}",
        is_for_new_table(name)
    );
    let mut failure = None;
    let is_gone = || production.query(&sql).map_err(|error| failure = Some(error)).is_ok_and(|slots| slots.is_empty());
    if task.reporter.wait_until("production to drop the slot", Instant::now() + PATIENCE, is_gone) {
        return dropped;
    }
    Err(failure.unwrap_or_else(|| Error::in_use("the slot stays in use")))
}

/// How far a slot is behind, in bytes.
pub struct Slot {
    /// The end of production's WAL.
    pub position: i64,
    pub lag: i64,
    pub retained: i64,
}

impl Slot {
    /// `None` if it has gone, or production has removed its WAL.
    pub fn read(production: &Connection, name: &str) -> Result<Option<Self>> {
        let rows = production.query(&format!(
            "SELECT wal_end - '0/0', wal_end - confirmed_flush_lsn,
                    greatest(wal_end - restart_lsn, (SELECT max(wal_end - restart_lsn) FROM pg_replication_slots WHERE {}))
             FROM pg_replication_slots s, pg_current_wal_lsn() wal_end
             WHERE slot_name = '{name}' AND restart_lsn IS NOT NULL AND to_jsonb(s) ->> 'wal_status' IS DISTINCT FROM 'lost'",
            is_for_new_table(name)
        ))?;
        Ok(rows.first().map(|row| Self { position: row.number(0), lag: row.number(1), retained: row.number(2) }))
    }

    pub fn require_within_limit(&self) -> Result<()> {
        if self.retained <= followers::max_retained_wal() {
            return Ok(());
        }
        let message = format!("the slot keeps {} of WAL on production", size(self.retained as u64));
        Err(Error::new(Code::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, message)
            .hint("If production has room for more, raise pg_clone.max_retained_wal."))
    }
}
