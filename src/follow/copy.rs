//! A fresh copy: production is dumped and restored into a draft, which then gets the follower's name.
//!
//! The draft is not a clone, since it needs production's encoding and locale, and its owner must be able to connect. As any
//! other, it stays locked until it has its name, and the expiry worker drops one that a crash has left.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clone_format::follower::{Follower, Subscription};
use clone_format::lineage::{Kind, Lineage, Origin};

use super::archive::{self, Archive};
use super::schema::Schema;
use super::status::Status;
use super::subscription::{self, Slot};
use super::survey::{self, EXTENSIONS, SCHEMAS, Survey};
use super::task::{self, BEGIN_READING, Task, as_superuser, identifier, literal};
use super::{login, prerequisites};
use crate::capture::NewDatabase;
use crate::capture::method::Method;
use crate::capture::source::Report;
use crate::clone::drop::remove;
use crate::clone::replace::{self, Replacement};
use crate::fault;
use crate::folders::pending;
use crate::inherit::migrated::Changes;
use crate::pg::base::error::{Code, Error, Result, or_raise};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::{Name, Text};
use crate::pg::base::{clock, guard};
use crate::pg::catalog::acl::Privileges;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::settings::Settings;
use crate::pg::catalog::{commands, lifecycle};
use crate::pg::process::libpq::Connection;
use crate::pg::process::lock::{Lock, LockedDatabase, Mode};
use crate::pg::process::{backends, worker};
use crate::pg::server::followers::incarnation;
use crate::policy;
use crate::session::{caller, eviction, names};
use crate::store::{followers, lineage};

/// The options of `CREATE DATABASE` for production's encoding and locale, whose columns differ between majors.
const LOCALE: &str = "
    SELECT format('ENCODING %L LC_COLLATE %L LC_CTYPE %L', pg_encoding_to_char(encoding), datcollate, datctype)
           || CASE j ->> 'datlocprovider'
              WHEN 'i' THEN format(' LOCALE_PROVIDER icu ICU_LOCALE %L', coalesce(j ->> 'datlocale', j ->> 'daticulocale'))
                            || coalesce(' ICU_RULES ' || quote_literal(j ->> 'daticurules'), '')
              WHEN 'b' THEN format(' LOCALE_PROVIDER builtin BUILTIN_LOCALE %L', j ->> 'datlocale')
              ELSE ' LOCALE_PROVIDER libc' END
    FROM pg_database d, to_jsonb(d) j WHERE datname = current_database()";

/// The settings of production's database that its applications need, and that hold no secret.
const SETTINGS: [&str; 5] = ["search_path", "TimeZone", "DateStyle", "IntervalStyle", "default_text_search_config"];

const ATTEMPTS: usize = 3;

/// What an attempt has made so far.
#[derive(Default)]
struct Made {
    database: Option<DatabaseOid>,
    subscription: Option<String>,
}

/// Makes the follower, or replaces `old`, which stays as it is until the copy is whole. Raises its error.
pub fn make(task: &Task, old: Option<DatabaseOid>) {
    let mut made = Made::default();
    let Err(error) = worker::try_transactions(|| or_raise(|| steps(task, old, &mut made))) else { return };
    worker::ignore_cancels();
    let undo = |step: &dyn Fn()| worker::try_transactions(step).unwrap_or_else(|error| error.log());
    if let Some(name) = &made.subscription {
        undo(&|| subscription::end(task, made.database, name));
    }
    if let Some(database) = made.database {
        undo(&|| as_superuser(|| discard(database, old.is_none())));
    }
    error.raise()
}

fn steps(task: &Task, old: Option<DatabaseOid>, made: &mut Made) -> Result<()> {
    let (began, production) = (clock::now(), task.production()?);
    production.run(BEGIN_READING)?;
    let first = Survey::take(task, &production)?;
    if task.follower.is_logical {
        prerequisites::require(task, &production, &first)?;
    }
    let locale = production.row(&format!("COMMIT; {LOCALE}"))?;
    archive::require_room()?;
    let draft = as_superuser(|| create_draft(task, locale.text(0), made));
    subscription::administer(draft.oid, setup(task, &production, &first)?);
    // A refusal should not come after hours of dumping.
    let session = login::connect(task, &draft.name)?;

    let name = task.follower.is_logical.then(|| made.subscription.insert(subscription::new_name()).clone());
    if let (Some(name), None) = (&name, &task.follower.publication) {
        let tables = first.tables().filter(|table| table.can_apply && table.has_identity);
        subscription::publish(&production, name, tables)?;
    }
    let mut watch = Watch {
        production: task::open("production", &production.parameters())?,
        name: name.clone(),
        next: Instant::now(),
    };
    let Dump { archive, survey, schema, sender } = dump(task, &production, &mut watch)?;
    fault::point("follow_dumped");

    let mut entries = archive.entries(&survey)?;
    let is_made =
        |object| first.extensions.iter().any(|it| [(EXTENSIONS, it.oid), (SCHEMAS, it.schema.0)].contains(&object));
    entries.retain(|entry| !is_made(entry.object));
    archive.restore(&session, &draft.tablespace.folder(draft.oid), &entries, |_| true, true, || watch.slot())?;
    drop(archive);
    // Otherwise autovacuum would soon change every page, which the first snapshot would then no longer share.
    let command = if task.follower.is_logical { "VACUUM (FREEZE, ANALYZE)" } else { "ANALYZE" };
    let own = "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
               WHERE relkind IN ('r', 'p', 'm') AND NOT relispartition AND pg_get_userbyid(relowner) = current_user";
    session.run(&format!("{command} {}", session.row(own)?.text(0)))?;
    drop(session);
    let settings = production.query(
        "SELECT split_part(entry, '=', 1), substr(entry, strpos(entry, '=') + 1)
         FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) entry
         WHERE setrole = 0 AND datname = current_database()",
    )?;
    fault::point("follow_restored");

    if let Some(earlier) =
        task.follower.subscription.as_ref().filter(|it| as_superuser(|| Ok(subscription::find(&it.name))).is_some())
    {
        subscription::end(task, old, &earlier.name);
    }
    let checksum = crc32fast::hash(&schema.to_bytes());
    let subscription = name.clone().map(|name| Subscription { name, server: incarnation(), schema: checksum });
    let follower = Follower { refreshed: began, copied: began, subscription, ..task.follower.clone() };
    let status = as_superuser(|| {
        caller::run(c"pg_clone", |_| publish(task, &draft, old))?;
        followers::store(draft.oid, Some(&follower));
        for name in SETTINGS {
            let value = settings.iter().find(|row| row.text(0).eq_ignore_ascii_case(name));
            Settings::of(draft.oid, None).put(name, value.map(|row| row.text(1).as_bytes()));
        }
        Lock::database(draft.oid, Mode::AccessShare).release_for_session();
        Ok(Status::of(draft.oid))
    });
    if let Some(name) = &name {
        fault::point("follow_named");
        status.note_schema(&schema)?;
        let tables = survey.tables().filter(|table| schema.replicated.contains(&table.oid));
        subscription::begin(task, &production, draft.oid, name, tables)?;
        drop(sender);
        tell_of_limits(task, &production, &survey, &schema)?;
    }
    survey.warnings.into_iter().for_each(Error::warn);
    Ok(())
}

fn create_draft(task: &Task, locale: &str, made: &mut Made) -> Result<Database> {
    let name = names::unfinished(DatabaseOid(backends::own_pid() as u32));
    let name = Name::new(Text::new(format!("{name}_new"))).expect("the name is short");
    let created =
        guard::catch(|| commands::create_database(&format!("CREATE DATABASE {name} TEMPLATE template0 {locale}")));
    if let Err(error) = created {
        error.log();
        return Err(Error::wrong_state(format!("cannot create a database like production's: {}", error.message()))
            .detail(format!("It has {}.", task::listed([locale], "")))
            .hint("If this machine lacks the locale, install it, and restart the server."));
    }
    let database = Database::named(&name)?;
    let oid = *made.database.insert(database.oid);
    Lock::database(oid, Mode::AccessShare).keep_for_session();
    // A first copy's identity is its OID. The watcher must not take a subscription that lacks its slot as yet for a lost one.
    Lock::following(oid.0).keep_for_session();
    lifecycle::change(&database, closed_to_others(task, names::unfinished(oid)));
    lineage::store(&Lineage { kind: Kind::Unfinished, expires: Some(0), ..Lineage::of_plain_database(oid.0) });
    Database::named(&names::unfinished(oid))
}

fn closed_to_others(task: &Task, name: Name) -> Attributes {
    Attributes { privileges: Some(Privileges::of_database_for(task.owner)), ..Attributes::plain(name, task.owner) }
}

/// The statements that need a superuser. They run while the draft has nothing of production's.
fn setup(task: &Task, production: &Connection, survey: &Survey) -> Result<String> {
    let owner = identifier(&login::name_of(task.owner));
    let has_public = production.row("SELECT to_regnamespace('public') IS NOT NULL")?.is(0);
    let mut sql = if has_public { String::new() } else { "DROP SCHEMA public;".into() };
    for survey::Extension { name, schema: (_, schema), .. } in &survey.extensions {
        if !schema.starts_with("pg_") {
            sql += &format!("CREATE SCHEMA IF NOT EXISTS {} AUTHORIZATION {owner};", identifier(schema));
        }
        sql += &format!("CREATE EXTENSION IF NOT EXISTS {} SCHEMA {};", identifier(name), identifier(schema));
    }
    // With TRIGGER, the owner could attach its code to a superuser's table.
    for relation in survey.relations.iter().filter(|relation| relation.is_extensions) {
        let privileges = if relation.kind == 'S' { "SELECT, UPDATE" } else { "SELECT, INSERT, DELETE" };
        // The name comes from production, so it is parsed before it becomes part of a superuser's statement.
        let grant = format!(
            "BEGIN EXECUTE format('GRANT {privileges} ON %s TO %s', (SELECT config::regclass FROM pg_extension, unnest(extconfig) config
                                                                   WHERE config = {}::regclass), {}); END",
            literal(&relation.name),
            literal(&owner)
        );
        sql += &format!("DO {};", literal(&grant));
    }
    Ok(sql)
}

/// Looks at production from outside the dump's snapshot.
struct Watch {
    production: Connection,
    name: Option<String>,
    next: Instant,
}

impl Watch {
    fn slot(&mut self) -> Result<()> {
        let Some(name) = self.name.as_ref().filter(|_| Instant::now() >= self.next) else { return Ok(()) };
        self.next = Instant::now() + Duration::from_secs(1);
        let lost = || Error::wrong_state("production has dropped the slot, or removed its WAL").hint("Try again.");
        Slot::read(&self.production, &format!("{name}_copy"))?.ok_or_else(lost)?.require_within_limit()
    }

    /// A table that is rewritten between the snapshot and pg_dump's lock looks empty.
    fn rewritten(&self, survey: &Survey) -> Result<Option<String>> {
        let rows = self.production.query("SELECT oid, relfilenode FROM pg_class WHERE relkind = 'r'")?;
        let files: BTreeMap<u32, u32> = rows.iter().map(|row| (row.number(0), row.number(1))).collect();
        Ok(survey.tables().find(|table| files.get(&table.oid) != Some(&table.file)).map(|table| table.name.clone()))
    }
}

struct Dump<'a> {
    archive: Archive<'a>,
    survey: Survey,
    schema: Schema,
    /// Has the temporary slot.
    sender: Option<Connection>,
}

fn dump<'a>(task: &'a Task, production: &Connection, watch: &mut Watch) -> Result<Dump<'a>> {
    let mut attempts = 1;
    loop {
        let slot = watch.name.as_ref().map(|name| subscription::create_temporary_slot(production, name)).transpose()?;
        production.run(BEGIN_READING)?;
        if let Some((sender, snapshot)) = &slot {
            production.run(&format!("SET TRANSACTION SNAPSHOT {}", literal(snapshot)))?;
            // This ends the sender's transaction, which would hold back production's vacuum.
            sender.run("IDENTIFY_SYSTEM")?;
        }
        let (survey, mut schema) = (Survey::take(task, production)?, Schema::default());
        if let Some(name) = &watch.name {
            schema = Schema::read(task, production, &survey)?;
            let published = subscription::published(production, task.follower.publication.as_ref().unwrap_or(name))?;
            let tables = survey.tables().filter(|table| table.can_apply && published.contains_key(&table.oid));
            schema.replicated = tables.map(|table| table.oid).collect();
        }
        fault::point("follow_surveyed");
        let (mut is_checked, mut is_rewritten) = (false, false);
        let dumped = Archive::dump(task, production, &survey, true, |has_locks| {
            if has_locks
                && !std::mem::replace(&mut is_checked, true)
                && let Some(table) = watch.rewritten(&survey)?
            {
                is_rewritten = true;
                let message = format!("production keeps rewriting table {}", task::listed([table], ""));
                return Err(Error::new(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, message)
                    .hint("Try again when its migration has ended, or exclude the table."));
            }
            watch.slot()
        });
        // Such a migration can also make pg_dump fail.
        is_rewritten |= dumped.is_err() && !is_checked && watch.rewritten(&survey).is_ok_and(|table| table.is_some());
        if !is_rewritten || attempts == ATTEMPTS {
            let archive = dumped?;
            return production.run("COMMIT").map(|()| Dump {
                archive,
                survey,
                schema,
                sender: slot.map(|slot| slot.0),
            });
        }
        attempts += 1;
        production.run("COMMIT")?;
        slot.iter()
            .zip(&watch.name)
            .try_for_each(|(slot, name)| slot.0.run(&format!("DROP_REPLICATION_SLOT {name}_copy")))?;
    }
}

fn publish(task: &Task, draft: &Database, old: Option<DatabaseOid>) -> Result<()> {
    let (new, plain) = (Whole(draft), Lineage::of_plain_database(draft.oid.0));
    eviction::evict(draft, false).or_else(|_| eviction::evict(draft, true))?;
    let Some(old) = old else {
        names::require_free(&task.name)?;
        pending::log(format!("made follower \"{}\"", task.name));
        return new.publish_as(closed_to_others(task, task.name.clone()), &plain).map(drop);
    };
    let replaced = || {
        Error::wrong_state(format!("follower \"{}\" was dropped, replaced or given away during the refresh", task.name))
            .hint("pg_clone_followers lists the followers.")
    };
    let current = Database::by_oid(old).ok_or_else(replaced)?;
    let reserved = [(&current.name, Mode::AccessExclusive)];
    replace::make_way(&current, &reserved, true)?;
    names::reserve(&reserved, |_, lock| lock.wait())?;
    let check = |found: &Database| {
        (found.oid == old && found.owner == task.owner).then_some(()).ok_or_else(replaced)?;
        policy::check_replace(found, "refresh")
    };
    let old = replace::close(&current.name, "refresh", true, check)?;
    let lineage = Lineage { identity: lineage::of(old.oid).identity, ..plain };
    let deed = format!("made a fresh copy for follower \"{}\"", old.name);
    Replacement { old, origin: Origin::default(), keep_as: None, changes: Changes::default(), deed }
        .by(new, lineage)
        .map(drop)
}

struct Whole<'a>(&'a Database);

impl NewDatabase for Whole<'_> {
    fn oid(&self) -> DatabaseOid {
        self.0.oid
    }

    fn report(&self) -> Report {
        Report { method: Method::Copy, files: 0, logical_bytes: 0, copied_bytes: 0, paused: Duration::ZERO }
    }

    fn publish_as(self, attributes: Attributes, lineage: &Lineage) -> Result<Report> {
        let database = eviction::lock_row(self.0)?;
        eviction::evict(&database, true)?;
        lifecycle::change(&database, attributes);
        lineage::store(lineage);
        Ok(self.report())
    }
}

/// A follower that has replaced another stays, without its subscription.
fn discard(oid: DatabaseOid, is_first: bool) -> Result<()> {
    LockedDatabase::acquire(oid);
    let Some(database) = Database::by_oid(oid).filter(|_| is_first || lineage::of(oid).kind == Kind::Unfinished) else {
        return Ok(());
    };
    Status(oid.0).forget();
    let check = |database: &Database| policy::check_drop(database, "drop");
    caller::run(c"pg_clone", |_| {
        eviction::evict(&database, true)?;
        eviction::vacate(&database, check).map(|database| remove(&database))
    })
}

fn tell_of_limits(task: &Task, production: &Connection, survey: &Survey, schema: &Schema) -> Result<()> {
    let copied: Vec<_> =
        survey.tables().filter(|table| !schema.replicated.contains(&table.oid)).map(|it| &it.name).collect();
    if !copied.is_empty() {
        task.tell(&format!(
            "cannot replicate these tables, and copies them at each refresh: {}",
            task::listed(copied, ", ")
        ));
    }
    if task.follower.copied == 0 && task.follower.publication.is_none() {
        task.tell(
            "has published production's tables: one that drops its primary key refuses updates until it has another",
        );
    }
    let unlimited = "SELECT coalesce(current_setting('max_slot_wal_keep_size', true), '-1') = '-1'";
    if task.follower.copied == 0 && production.row(unlimited)?.is(0) {
        task.tell("can fill production's disk with WAL while this server is down: set max_slot_wal_keep_size there");
    }
    Ok(())
}
