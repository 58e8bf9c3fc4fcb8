//! Lets pg_restore and pg_clone itself log in to this server as the follower's owner.
//!
//! A superuser's session would not do, even after `SET ROLE`, since production's code could reset that. Nobody knows the
//! owner's password, so each task makes a role of its own, a member of the owner with a random password, and then drops it.

use pgrx::pg_sys::Oid;

use super::task::{self, Task, as_superuser, identifier, listed, literal, to_utf8};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::scoped;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::{commands, roles};
use crate::pg::process::libpq::{Connection, Parameters};
use crate::pg::process::lock::Lock;
use crate::pg::process::{backends, worker};
use crate::store::followers;

/// The pid of the task follows.
const PREFIX: &str = "pgclone_copy_";

/// Owns the followers for which no owner is named.
const DEFAULT_OWNER: &str = "pgclone_follower";

pub fn refuses_writes() -> bool {
    followers::of(DatabaseOid::current()).is_some()
        && !roles::describe(roles::of_session()).as_bytes().starts_with(PREFIX.as_bytes())
}

pub fn name_of(role: Oid) -> String {
    as_superuser(|| Ok(to_utf8(&roles::describe(role))))
}

/// No trigger fires in the session, and no foreign key is checked.
pub fn connect(task: &Task, database: &Name) -> Result<Connection> {
    let (role, password, owner) = (format!("{PREFIX}{}", backends::own_pid()), task::random(), name_of(task.owner));
    let settings = [
        ("session_replication_role", "replica"),
        ("synchronous_commit", "off"),
        ("default_transaction_read_only", "off"),
        ("idle_session_timeout", "0"),
        ("maintenance_work_mem", &scoped::value_of(c"maintenance_work_mem").to_string()),
    ];
    let settings = settings.map(|(name, value)| format!("ALTER ROLE {role} SET {name} = {};", literal(value))).concat();
    as_superuser(|| {
        commands::run(&format!(
            "SET LOCAL client_min_messages = error; SET LOCAL password_encryption = 'scram-sha-256';
             DROP ROLE IF EXISTS {role}; CREATE ROLE {role} LOGIN PASSWORD '{password}' IN ROLE {}; {settings}",
            identifier(&owner)
        ));
        Ok(())
    });

    let escaped: String = owner.chars().flat_map(|character| ['\\', character]).collect();
    let first = |setting| scoped::value_of(setting).to_string().split(',').next().map(|it| it.trim().replace('"', ""));
    let address = first(c"listen_addresses")
        .map(|address| if ["*", "0.0.0.0", "::"].contains(&&address[..]) { "localhost".into() } else { address });
    let mut failures = Vec::new();
    for host in [first(c"unix_socket_directories"), address].into_iter().flatten().filter(|host| !host.is_empty()) {
        let parameters = Parameters::default()
            .with("host", host)
            .with("port", scoped::value_of(c"port").to_string())
            .with("dbname", String::from_utf8_lossy(database.text().as_bytes()))
            .with("options", format!("-c role={escaped}"))
            .with("user", &role)
            .with("password", &password);
        match task::open("this server", &parameters) {
            Ok(session) => return session.run("SET synchronous_commit = off").map(|()| session),
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    Err(Error::new(Code::ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION, "pg_restore cannot log in to this server")
        .detail(failures.join("\n"))
        .hint(format!(
            "Put this line first in pg_hba.conf: local all +{} scram-sha-256",
            listed([identifier(&owner)], "")
        )))
}

/// Drops this task's role, and any that a crash has left.
pub fn drop_roles() {
    let names =
        task::select(&format!("SELECT rolname::text AS value FROM pg_roles WHERE rolname ~ '^{PREFIX}[0-9]+$'"));
    let is_in_use = |name: &&String| backends::all().any(|backend| **name == format!("{PREFIX}{}", backend.pid));
    names.iter().filter(|name| !is_in_use(name)).for_each(|name| drop_role(name));
}

fn drop_role(name: &str) {
    let dropped = worker::try_transactions(|| {
        as_superuser(|| {
            Lock::following(0).acquire();
            commands::run(&format!("SET LOCAL client_min_messages = error; DROP ROLE IF EXISTS {name}"));
            Ok(())
        })
    });
    dropped.unwrap_or_else(|error| error.log());
}

/// It is made at its first use, and stays. Masking logs in as the role, which has no password.
pub fn default_owner() -> Result<Oid> {
    let name = Name::new(Text::new(DEFAULT_OWNER)).expect("the name is short");
    let role = as_superuser(|| {
        Lock::following(0).acquire();
        if roles::find(&name).is_none() {
            commands::run(&format!("CREATE ROLE {DEFAULT_OWNER} LOGIN"));
        }
        Ok(roles::find(&name).expect("it has just been made"))
    });
    // Whoever may create roles could have made it, in order to get at the data.
    let is_open = task::select(&format!(
        "SELECT '' AS value FROM pg_authid r
         WHERE oid = {} AND (rolpassword IS NOT NULL OR EXISTS (
             SELECT FROM pg_auth_members WHERE roleid = r.oid AND pg_get_userbyid(member) !~ '^{PREFIX}'))",
        role.to_u32()
    ));
    if is_open.is_empty() {
        return Ok(role);
    }
    Err(Error::wrong_state(format!("role \"{DEFAULT_OWNER}\" has a password or members"))
        .hint(format!("Name an owner. If they may all see production's data, pass owner => '{DEFAULT_OWNER}'.")))
}

/// Production's code runs as the owner.
pub fn require_unprivileged(owner: Oid) -> Result<()> {
    let privileged = task::select(&format!(
        "SELECT rolname::text AS value FROM pg_roles
         WHERE (rolsuper OR rolname IN ('pg_execute_server_program', 'pg_read_server_files', 'pg_write_server_files')
                OR rolcreaterole AND current_setting('server_version_num')::int < 160000)
           AND pg_has_role({}::oid, oid, 'MEMBER')",
        owner.to_u32()
    ));
    if privileged.is_empty() {
        return Ok(());
    }
    Err(Error::invalid_argument(format!("role \"{}\" cannot own a follower", listed([name_of(owner)], "")))
        .detail("Production's functions run as the owner, and this role is a superuser or can act as one.")
        .hint("Choose a role without such privileges, or leave out the owner."))
}
