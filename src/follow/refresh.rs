//! Follows, refreshes and unfollows. Each runs in a worker, outside a transaction, and holds the follower's lock throughout.

use std::ffi::CStr;

use clone_format::follower::Follower;
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::status::Status;
use super::task::{Task, as_superuser};
use super::{catch_up, copy, login, subscription};
use crate::folders::pending;
use crate::job::worker::export_job;
use crate::job::{self, Job, Link, Rights};
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result, or_raise};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{roles, secrets};
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::process::worker;
use crate::pg::wal::replication;
use crate::policy;
use crate::session::names;
use crate::store::followers;

#[derive(Serialize, Deserialize)]
pub enum Command {
    Follow {
        target: Name,
        owner: Option<Oid>,
        connection: Vec<u8>,
        follower: String,
    },
    Refresh(Name),
    Unfollow(Name),
    /// PostgreSQL drops no database that has a subscription. If the drop then fails, the next refresh makes another.
    Unsubscribe(Name),
}

export_job!(pg_clone_follow => Command);

impl Job for Command {
    type Reply = ();
    const RIGHTS: Rights = Rights::Commits;
    const ACTIVITY: &'static CStr = c"pg_clone: following a database";

    fn run(self, _: &Link<()>) -> Result<()> {
        match self {
            Self::Follow { target, owner, connection, follower } => follow(
                target,
                owner,
                &connection,
                Follower::parse(follower.as_bytes()).expect("the caller has written it"),
            ),
            Self::Refresh(target) => refresh(&target),
            Self::Unfollow(target) => end(&target, false),
            Self::Unsubscribe(target) => end(&target, true),
        }
    }
}

fn follow(target: Name, owner: Option<Oid>, connection: &[u8], follower: Follower) -> Result<()> {
    let connection = as_superuser(|| {
        names::require_not_reserved(&target)?;
        names::require_free(&target)?;
        let lock = Lock::name(&target, Mode::AccessExclusive);
        lock.acquire();
        lock.keep_for_session();
        names::require_free(&target).map(|()| secrets::seal(connection))
    });
    let owner = owner.map_or_else(login::default_owner, Ok)?;
    let task = as_superuser(|| Ok(Task::new(target, owner, Follower { connection, ..follower })));
    let outcome = worker::try_transactions(|| {
        or_raise(|| login::require_unprivileged(owner));
        copy::make(&task, None);
    });
    if outcome.is_err() {
        worker::ignore_cancels();
    }
    login::drop_roles();
    outcome.map_err(|error| error.raise())
}

/// The follower of this name, if the current role may refresh it.
pub fn named(target: &Name) -> Result<(Database, Follower)> {
    let database = Database::named(target)?;
    policy::require_owner(&database)?;
    let follower = followers::of(database.oid).ok_or_else(|| {
        Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("database \"{target}\" is not a follower"))
            .hint("pg_clone_followers lists those that are.")
    })?;
    Ok((database, follower))
}

/// The lock is on the follower's identity, which a fresh copy and a rename both keep.
fn lock(target: &Name) -> (Task, Database, Status) {
    worker::in_transaction(|| {
        or_raise(|| {
            loop {
                let status = Status::of(named(target)?.0.oid);
                Lock::following(status.0).acquire();
                let (database, follower) = named(target)?;
                if Status::of(database.oid).0 == status.0 {
                    Lock::following(status.0).keep_for_session();
                    return Ok((Task::new(target.clone(), database.owner, follower), database, status));
                }
            }
        })
    })
}

fn refresh(target: &Name) -> Result<()> {
    let called = clock::now();
    let (mut task, database, status) = lock(target);
    // Of many calls at once, those that have waited share one refresh.
    let is_fresh = (called..clock::now()).contains(&task.follower.refreshed) && status.failure().is_none();
    let outcome = worker::try_transactions(|| {
        or_raise(|| if is_fresh { Ok(()) } else { bring_up_to_date(&mut task, &database, status) })
    });
    status.note_failure(outcome.as_ref().err().map(|error| error.message()));
    match outcome {
        Ok(()) => Lock::following(status.0).release_for_session(),
        Err(_) => worker::ignore_cancels(),
    }
    login::drop_roles();
    outcome.map_err(|error| error.raise())
}

/// A restored backup can be thrown away at any time, and would then leave a slot of its own behind.
pub(super) fn leave_slot_to_original(task: &mut Task, database: DatabaseOid) {
    task.follower.subscription.take().inspect(|stored| subscription::forget(database, &stored.name));
    (task.follower.is_logical, task.follower.publication) = (false, None);
    as_superuser(|| {
        Lock::database(database, Mode::AccessShare).acquire();
        followers::of(database).inspect(|_| followers::store(database, Some(&task.follower)));
        Ok(())
    });
    task.tell("changes to the method dump, since the server that this one is a copy of still uses the slot");
}

fn bring_up_to_date(task: &mut Task, database: &Database, status: Status) -> Result<()> {
    login::require_unprivileged(task.owner)?;
    if subscription::is_originals(task) {
        leave_slot_to_original(task, database.oid);
    }
    if task.follower.is_logical {
        let Err(reason) = catch_up::run(task, task.production()?, database, status, false) else { return Ok(()) };
        task.tell(&format!("needs a fresh copy: {reason}"));
    }
    as_superuser(|| match replication::subscriptions(database.oid) {
        0 => policy::check_replace(database, "refresh"),
        _ => Ok(()),
    });
    copy::make(task, Some(database.oid));
    Ok(())
}

/// For the watcher: a subscription stops at a column that the follower lacks. This makes no fresh copy.
pub(super) fn mend(target: &Name) -> Result<()> {
    let (task, database, status) = lock(target);
    login::require_unprivileged(task.owner)?;
    let outcome = worker::try_transactions(|| catch_up::run(&task, task.production()?, &database, status, true));
    login::drop_roles();
    outcome.unwrap_or_else(|error| error.raise())
}

/// For a scheduled run. Raises its error.
pub fn if_follower(source: &Name) {
    if worker::in_transaction(|| Database::find(source).and_then(|source| followers::of(source.oid))).is_some() {
        or_raise(|| refresh(source));
    }
}

fn end(target: &Name, stays_follower: bool) -> Result<()> {
    let (mut task, database, status) = lock(target);
    if subscription::is_originals(&task) {
        leave_slot_to_original(&mut task, database.oid);
    }
    if let Some(name) = task.follower.subscription.as_ref().map(|subscription| &subscription.name)
        && worker::in_transaction(|| subscription::find(name)).is_some()
    {
        subscription::end(&task, Some(database.oid), name);
    }
    if !stays_follower {
        worker::in_transaction(|| {
            or_raise(|| {
                let database = names::lock_to_change(target, policy::require_owner)?;
                followers::store(database.oid, None);
                pending::log(format!("made follower \"{target}\" an ordinary database"));
                Ok(())
            })
        });
    }
    status.forget();
    Ok(())
}

/// Leaves every refusal to `DROP DATABASE` itself.
pub fn before_drop(target: &Name) {
    let Some(database) = Database::find(target).filter(|database| followers::of(database.oid).is_some()) else {
        return;
    };
    if !roles::acts_as(database.owner) || database.is_template || database.oid == DatabaseOid::current() {
        return;
    }
    if replication::subscriptions(database.oid) == 0 {
        return Status::of(database.oid).forget();
    }
    or_raise(|| job::caller::run(DatabaseOid::current(), &Command::Unsubscribe(target.clone())));
}

/// pg_upgrade costs a fresh copy anyway, and production should keep no WAL meanwhile.
pub fn before_upgrade() -> Result<()> {
    for (oid, _) in followers::all().into_iter().filter(|&(oid, _)| replication::subscriptions(oid) > 0) {
        let Some(database) = Database::by_oid(oid) else { continue };
        job::caller::run(DatabaseOid::current(), &Command::Unsubscribe(database.name))?;
    }
    Ok(())
}

/// A tool that manages roles would drop one that it does not know.
pub fn before_dropping_role(role: Oid) -> Result<()> {
    if role != secrets::KEY_ROLE || followers::all().is_empty() {
        return Ok(());
    }
    Err(Error::new(Code::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop the role that holds pg_clone's key")
        .detail("The connection strings of followers are encrypted with it.")
        .hint("Call unfollow_database for them first."))
}
