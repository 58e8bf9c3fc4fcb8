//! Refreshes a logical follower in place. An error is the reason for a fresh copy.

use std::time::{Duration, Instant};

use clone_format::follower::{Follower, Subscription};
use pgrx::pg_sys::Oid;

use super::archive::{self, Archive};
use super::schema::Schema;
use super::status::Status;
use super::subscription::{self, Slot};
use super::survey::{Relation, Survey};
use super::task::{self, BEGIN_READING, Task, as_superuser, literal};
use super::{login, unreplicated};
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::process::libpq::Connection;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::server::followers::incarnation;
use crate::store::followers;

/// How long a subscription may go without a worker. PostgreSQL starts one every five seconds by default.
const LONGEST_WITHOUT_WORKER: Duration = Duration::from_secs(60);

/// One can come from a lost connection, or from before the follower had a new column.
const MOST_ERRORS: i64 = 2;

/// A WAL position after every commit so far, which production's sender will reach. It sends only what has been flushed.
const END_OF_WAL: &str = "
    SELECT CASE WHEN pg_current_wal_insert_lsn() = pg_current_wal_flush_lsn() THEN pg_current_wal_flush_lsn()
                ELSE pg_logical_emit_message(true, 'pg_clone', '') END";

/// With `only_after_migration`, it does nothing unless production's schema has gained something.
pub fn run(
    task: &Task,
    production: Connection,
    database: &Database,
    status: Status,
    only_after_migration: bool,
) -> Result<()> {
    let began = clock::now();
    let given_up = || Error::news("its subscription has been ended or disabled");
    let stored @ Subscription { name, .. } = task.follower.subscription.as_ref().ok_or_else(given_up)?;
    let (oid, _) = as_superuser(|| Ok(subscription::find(name))).filter(|found| found.1).ok_or_else(given_up)?;
    require_same_server(stored)?;
    Slot::read(&production, name)?.ok_or_else(slot_is_gone)?;
    let old = status.schema(stored.schema).ok_or_else(|| Error::news("the description of its schema is lost"))?;

    let end = production.row(END_OF_WAL)?;
    production.run(BEGIN_READING)?;
    let survey = Survey::take(task, &production)?;
    let mut schema = Schema::read(task, &production, &survey)?;
    let additions = schema.beyond(&old)?;
    if only_after_migration && additions.columns.is_empty() && !additions.needs_restore {
        return Ok(());
    }
    let published = subscription::published(&production, task.follower.publication.as_ref().unwrap_or(name))?;
    let can_replicate = |table: &Relation| table.can_apply && published.contains_key(&table.oid);
    if survey.tables().any(|table| old.replicated.contains(&table.oid) && !can_replicate(table)) {
        return Err(Error::news("a table can no longer be replicated"));
    }
    let archive =
        additions.needs_restore.then(|| Archive::dump(task, &production, &survey, false, |_| Ok(()))).transpose()?;
    production.run("COMMIT")?;

    // A new column can have a new type, and a new index can have a new column.
    let session = login::connect(task, &database.name)?;
    let early: Vec<_> = additions.columns.iter().skip_while(|sql| session.run(sql).is_ok()).collect();
    if let Some(archive) = archive {
        let is_wanted = |entry: &archive::Entry| {
            additions.objects.contains(&entry.object) || entry.description.starts_with("COMMENT ")
        };
        let mut entries = archive::select(archive.entries(&survey)?, is_wanted);
        // A partition that is attached before it has its indexes gets others from its parent.
        entries.sort_by_key(|entry| {
            ["TABLE ATTACH ", "INDEX ATTACH "].iter().position(|it| entry.description.starts_with(it))
        });
        let folder = database.tablespace.folder(database.oid);
        archive.restore(&session, &folder, &entries, |table| additions.has_table(table), false, || Ok(()))?;
    }
    early.into_iter().try_for_each(|sql| session.run(sql))?;

    let is_own = task.follower.publication.is_none();
    let is_wanted = |table: &&Relation| {
        if is_own { table.can_apply && table.has_identity && table.is_owned } else { can_replicate(table) }
    };
    let added: Vec<_> = survey.tables().filter(|table| additions.has_table(table.oid)).filter(is_wanted).collect();
    for table in added.iter().filter(|_| is_own) {
        production.run(&format!("ALTER PUBLICATION {name} ADD TABLE ONLY {}", table.name))?;
    }
    if !added.is_empty() {
        subscription::administer(database.oid, subscription::adding(name, 'i', added.iter().copied()));
    }
    schema.replicated = old.replicated.iter().copied().chain(added.iter().map(|table| table.oid)).collect();
    let stored = Subscription { schema: status.note_schema(&schema)?, ..stored.clone() };
    let store = |refreshed| {
        as_superuser(|| {
            Lock::database(database.oid, Mode::AccessShare).acquire();
            let follower = Follower { refreshed, subscription: Some(stored.clone()), ..task.follower.clone() };
            followers::of(database.oid).inspect(|_| followers::store(database.oid, Some(&follower)));
            Ok(())
        })
    };
    // The wait can be long, and a cancel should not cost a fresh copy.
    if task.follower.subscription.as_ref() != Some(&stored) {
        store(task.follower.refreshed);
    }

    wait(task, &session, oid, end.text(0))?;
    unreplicated::copy(task, &production, &session, &survey, &schema)?;
    store(began);
    survey.warnings.into_iter().for_each(Error::warn);
    Ok(())
}

pub fn require_same_server(subscription: &Subscription) -> Result<()> {
    (subscription.server == incarnation())
        .then_some(())
        .ok_or_else(|| Error::news("this server has been promoted or restored, and may have lost changes"))
}

/// A backup's worker would miss changes, and take others away from the server that the slot belongs to.
pub fn before_applying() {
    if let Some(stored) = followers::of(DatabaseOid::current()).and_then(|follower| follower.subscription) {
        or_raise(|| require_same_server(&stored).map_err(|reason| Error::wrong_state(reason.to_string())));
    }
}

pub fn slot_is_gone() -> Error {
    Error::news("production has dropped its slot, or removed the slot's WAL")
}

/// Waits until every table is ready, and the apply worker has passed `end`. A keepalive message shows that as well as a
/// commit, since the worker takes its messages in order.
fn wait(task: &Task, session: &Connection, subscription: Oid, end: &str) -> Result<()> {
    let progress = format!(
        "SELECT concat_ws(' ',
            coalesce(greatest((SELECT latest_end_lsn FROM pg_stat_subscription WHERE subid = s.oid AND relid IS NULL LIMIT 1),
                              (SELECT remote_lsn FROM pg_replication_origin_status WHERE external_id = 'pg_' || s.oid)), '0/0')
                - {}::pg_lsn,
            (SELECT count(*) FROM pg_stat_subscription WHERE subid = s.oid AND relid IS NULL AND received_lsn IS NOT NULL),
            (SELECT count(*) FROM pg_stat_subscription WHERE subid = s.oid AND relid IS NOT NULL),
            (SELECT apply_error_count + sync_error_count FROM pg_stat_subscription_stats WHERE subid = s.oid)) AS value
         FROM pg_subscription s WHERE oid = {} AND subenabled",
        literal(end),
        subscription.to_u32()
    );
    let (began, mut last_worker, mut first_errors) = (Instant::now(), Instant::now(), None);
    loop {
        let is_ready = !session.row("SELECT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')")?.is(0);
        let numbers: Vec<i64> = task::select(&progress).concat().split(' ').filter_map(|it| it.parse().ok()).collect();
        let [beyond_end, applying, copying, errors] = numbers[..] else {
            return Err(Error::news("its subscription has been ended or disabled"));
        };
        if is_ready && beyond_end >= 0 {
            return Ok(());
        }
        if applying > 0 && (is_ready || beyond_end < 0) || copying > 0 {
            last_worker = Instant::now();
        }
        if errors - *first_errors.get_or_insert(errors) > MOST_ERRORS {
            return Err(Error::news("its subscription keeps failing, as the server's log shows"));
        }
        if last_worker.elapsed() > LONGEST_WITHOUT_WORKER {
            return Err(Error::news("its subscription gets no worker, or cannot connect, as the server's log shows"));
        }
        task.reporter.tick(|| if is_ready { "waiting for its subscription" } else { "copying new tables" }.into());
        clock::nap((began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}
