//! What every step of following needs: the follower, a session on production, and transactions on this server.

use clone_format::follower::Follower;
use pgrx::PgLogLevel;
use pgrx::pg_sys::Oid;

use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::{query, roles, secrets};
use crate::pg::process::libpq::{Connection, Parameters};
use crate::pg::process::worker;
use crate::session::progress::Reporter;

/// With these, both servers print and read values alike, nothing times out, and row security raises an error.
const SETTINGS: &str = "
    SELECT pg_catalog.set_config(name, value, false)
    FROM (VALUES ('search_path', 'pg_catalog, pg_temp'), ('standard_conforming_strings', 'on'), ('row_security', 'off'),
                 ('DateStyle', 'ISO, YMD'), ('IntervalStyle', 'postgres'), ('TimeZone', 'UTC'), ('extra_float_digits', '3'),
                 ('bytea_output', 'hex'), ('xmloption', 'content'), ('quote_all_identifiers', 'off'), ('jit', 'off'),
                 ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),
                 ('idle_session_timeout', '0'), ('idle_in_transaction_session_timeout', '0'),
                 ('default_transaction_isolation', 'read committed'), ('default_transaction_read_only', 'off'),
                 ('synchronous_commit', 'local')) setting (name, value)
    WHERE pg_catalog.current_setting(name, true) IS NOT NULL";

pub const BEGIN_READING: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

pub struct Task {
    pub name: Name,
    pub owner: Oid,
    /// As it was stored when the task began.
    pub follower: Follower,
    /// `None` if the key has been lost.
    connection: Option<Text>,
    pub reporter: Reporter,
}

impl Task {
    /// Needs a transaction.
    pub fn new(name: Name, owner: Oid, follower: Follower) -> Self {
        let reporter = Reporter::new(format!("following with database \"{name}\""));
        Self { connection: secrets::open(&follower.connection).map(Text::new), name, owner, follower, reporter }
    }

    pub fn connection(&self) -> Result<&Text> {
        self.connection.as_ref().ok_or_else(|| {
            Error::wrong_state(
                "the connection string cannot be decrypted: role pgclone_key is gone or has another password",
            )
            .hint("Drop the follower, and call follow_database again.")
        })
    }

    pub fn parameters(&self) -> Result<Parameters> {
        parse(self.connection()?.as_bytes())
    }

    pub fn production(&self) -> Result<Connection> {
        open("production", &self.parameters()?)
    }

    pub fn tell(&self, news: &str) {
        Error::news(format!("follower \"{}\" {news}", self.name)).report(PgLogLevel::NOTICE);
    }
}

pub fn parse(connection: &[u8]) -> Result<Parameters> {
    let parameters = Parameters::parse(connection).filter(|_| str::from_utf8(connection).is_ok());
    parameters.filter(|parameters| !parameters.0.is_empty()).ok_or_else(|| {
        Error::invalid_argument("connection is not a valid connection string")
            .hint("Write it as in 'host=db.example.com dbname=shop user=reader', or as a postgresql:// URI.")
    })
}

/// The setting `follow.schemas` keeps the search path that the role has logged in with.
pub fn open(server: &'static str, parameters: &Parameters) -> Result<Connection> {
    let mut session = Connection::open(server, parameters)?;
    session.patience = Some(std::time::Duration::from_secs(60));
    let path =
        "SELECT pg_catalog.set_config('follow.schemas', pg_catalog.current_schemas(true)::pg_catalog.text, false)";
    session.run(&format!("{path}; {SETTINGS}"))?;
    session.patience = None;
    Ok(session)
}

/// Commits the work, or raises its error. It must run no code of production's.
pub fn as_superuser<T>(work: impl FnOnce() -> Result<T>) -> T {
    worker::in_transaction(|| roles::while_being(roles::BOOTSTRAP, || or_raise(work)))
}

/// The column `value` of a query on this server, in a transaction of its own.
pub fn select(sql: &str) -> Vec<String> {
    as_superuser(|| Ok(query::select(sql, &[], |row| to_utf8(&row.get("value")))))
}

pub fn to_utf8(text: &Text) -> String {
    String::from_utf8_lossy(&Encoding::of_database().convert(text.as_bytes(), Encoding::UTF8)).into()
}

/// 32 hexadecimal digits.
pub fn random() -> String {
    select("SELECT replace(gen_random_uuid()::text, '-', '') AS value").remove(0)
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// For messages, which are in this database's encoding.
pub fn listed(items: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    Text::new(items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(separator)).to_string()
}
