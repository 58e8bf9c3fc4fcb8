//! Lists all that logical replication lacks, on either server, each with the SQL that mends it.

use super::survey::{RELATIONS, Survey};
use super::task::{self, Task, identifier, listed, literal};
use super::{login, subscription};
use crate::pg::base::error::{Error, Result};
use crate::pg::process::libpq::Connection;

/// Whether production would take any subscriber for a synchronous standby.
pub const IS_SYNCHRONOUS: &str = "strpos(current_setting('synchronous_standby_names'), '*') > 0";

/// A fresh copy has a slot and a sender of its own while the old follower still has its.
const ON_PRODUCTION: &str = "
    SELECT 'On production, ' || need FROM (VALUES
        (pg_is_in_recovery(), 'the server is a standby. Connect to its primary.'),
        (current_setting('wal_level') <> 'logical',
         'wal_level must be logical, which takes a restart: ALTER SYSTEM SET wal_level = logical;'),
        (NOT EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)
                                             OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
         format('the role must be allowed to replicate: ALTER ROLE %I REPLICATION;', current_user)),
        (current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> :own) < 2,
         format('two replication slots must be free, which takes a restart: ALTER SYSTEM SET max_replication_slots = %s;',
                current_setting('max_replication_slots')::int + 4)),
        (:is_synchronous,
         'commits would wait for the follower. Put the standbys'' names in the place of *: '
         || 'ALTER SYSTEM SET synchronous_standby_names = ''standby_name'';'),
        (current_setting('max_wal_senders')::int <= (SELECT count(*) FROM pg_stat_replication),
         format('a WAL sender must be free, which takes a restart: ALTER SYSTEM SET max_wal_senders = %s;',
                current_setting('max_wal_senders')::int + 4))
    ) needs (is_missing, need)
    WHERE is_missing";

/// Six workers stay for the two launchers, the watcher, and a scheduled run with its jobs.
const HERE: &str = "
    SELECT format('On this server, %s is too low, and takes a restart: ALTER SYSTEM SET %1$s = %s;', name, setting::int + 8) AS value
    FROM pg_settings
    WHERE CASE WHEN name IN ('max_logical_replication_workers', 'max_worker_processes',
                             CASE WHEN current_setting('server_version_num')::int < 180000 THEN 'max_replication_slots'
                                  ELSE 'max_active_replication_origins' END)
               THEN setting::int - CASE name WHEN 'max_worker_processes' THEN 6 ELSE 0 END
                    <= (SELECT count(*) FROM pg_subscription WHERE subenabled AND subname <> :own) END";

/// Whether a publication would leave rows, columns or changes out, or name its tables in another way.
const IS_PARTIAL: &str = "
    SELECT NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate), to_jsonb(p) ->> 'pubviaroot' = 'true',
           to_jsonb(p) ->> 'pubgencols' = 's',
           (SELECT string_agg(prrelid::regclass::text, ', ') FROM pg_publication_rel r
            WHERE prpubid = p.oid AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
    FROM pg_publication p WHERE pubname = ";

pub fn require(task: &Task, production: &Connection, survey: &Survey) -> Result<()> {
    let own = literal(task.follower.subscription.as_ref().map_or("", |subscription| &subscription.name));
    let rows = production.query(&ON_PRODUCTION.replace(":own", &own).replace(":is_synchronous", IS_SYNCHRONOUS))?;
    let mut missing: Vec<_> = rows.iter().map(|row| row.text(0).to_owned()).collect();
    missing.extend(match &task.follower.publication {
        Some(name) => of_publication(production, survey, name)?,
        None => Vec::from_iter(to_publish(production, survey)?),
    });
    missing.extend(task::select(&HERE.replace(":own", &own)));
    let cannot_log_in =
        format!("SELECT '' AS value FROM pg_roles WHERE oid = {} AND NOT rolcanlogin", task.owner.to_u32());
    if !task::select(&cannot_log_in).is_empty() {
        let owner = identifier(&login::name_of(task.owner));
        missing.push(format!("On this server, the apply worker logs in as the owner: ALTER ROLE {owner} LOGIN;"));
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::wrong_state("prerequisites of logical replication are missing")
        .detail(listed(missing, "\n"))
        .hint("The method dump needs none of these."))
}

fn creation(survey: &Survey, name: &str) -> String {
    subscription::publication_of(name, survey.tables().filter(|table| table.can_apply && table.has_identity))
}

fn to_publish(production: &Connection, survey: &Survey) -> Result<Option<String>> {
    let owns_all = survey.tables().all(|table| table.is_owned || !(table.can_apply && table.has_identity));
    let may = owns_all && production.row("SELECT has_database_privilege(current_database(), 'CREATE')")?.is(0);
    Ok((!may).then(|| {
        format!(
            "On production, the role may not publish the tables. Pass publication => 'pg_clone' once their owner has run: {};",
            creation(survey, "pg_clone")
        )
    }))
}

fn of_publication(production: &Connection, survey: &Survey, name: &str) -> Result<Vec<String>> {
    let Some(row) = production.query(&format!("{IS_PARTIAL} {}", literal(name)))?.pop() else {
        return Ok(vec![format!("On production, the publication must exist: {};", creation(survey, name))]);
    };
    let alter = format!("ALTER PUBLICATION {}", identifier(name));
    let excluded = subscription::published(production, name)?.into_iter();
    let excluded: Vec<_> =
        excluded.filter(|(oid, _)| survey.left_out.contains(&(RELATIONS, *oid))).map(|it| it.1).collect();
    let needs = [
        (row.is(0), format!("publish every change: {alter} SET (publish = 'insert, update, delete, truncate');")),
        (
            row.is(1),
            format!("publish partitions by their own names: {alter} SET (publish_via_partition_root = false);"),
        ),
        (row.is(2), format!("not publish generated columns: {alter} SET (publish_generated_columns = none);")),
        (
            !row.text(3).is_empty(),
            format!("have no row filter or column list: {alter} DROP TABLE {0}; {alter} ADD TABLE {0};", row.text(3)),
        ),
        (
            !excluded.is_empty(),
            format!("not have the excluded {}. Make another: {};", excluded.join(", "), creation(survey, "pg_clone")),
        ),
    ];
    let missing = needs.into_iter().filter(|(is_missing, _)| *is_missing);
    Ok(missing.map(|(_, need)| format!("On production, the publication must {need}")).collect())
}
