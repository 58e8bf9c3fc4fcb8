//! The SQL functions for followers.

use checked::checked;
use clone_format::follower::Follower;
use pgrx::datum::TimestampWithTimeZone as Time;
use pgrx::iter::TableIterator;
use pgrx::{name, pg_extern};

use super::refresh::{self, Command};
use super::status::Status;
use super::task::{self, to_utf8};
use super::{subscription, survey};
use crate::draft;
use crate::pg::base::clock;
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{roles, secrets};
use crate::pg::function::texts::Texts;
use crate::pg::process::libpq::Parameters;
use crate::pg::server::{self, shared};
use crate::policy;
use crate::session::arguments::{name, optional_name, required};
use crate::store::followers;

#[checked]
#[pg_extern(sql = false)]
fn follow_database(
    connection: Option<Text>,
    target: Option<Text>,
    method: Option<Text>,
    owner: Option<Text>,
    exclude: Option<Texts>,
    publication: Option<Text>,
) {
    or_raise(|| {
        let connection = required("connection", connection)?;
        hide(&connection);
        if !roles::is_superuser() {
            return Err(Error::permission_denied("must be superuser to follow a database")
                .hint("Ask a superuser, who can make your role the follower's owner."));
        }
        require_preloaded()?;
        let connection = to_utf8(&connection).trim().as_bytes().to_vec();
        task::parse(&connection)?;
        let is_logical = match &required("method", method)?.as_bytes().trim_ascii().to_ascii_lowercase()[..] {
            b"dump" => false,
            b"logical" => true,
            _ => return Err(Error::invalid_argument("method must be dump or logical").hint("The default is dump.")),
        };
        let publication = optional_name("publication", publication)?.map(|name| to_utf8(name.text()));
        if publication.is_some() && !is_logical {
            return Err(
                Error::invalid_argument("the method dump uses no publication").hint("Pass method => 'logical'.")
            );
        }
        let pattern = |text| {
            let pattern = to_utf8(&required("each pattern in exclude", text)?).trim().to_owned();
            survey::parse_pattern(&pattern).map(|_| pattern)
        };
        let exclude = exclude.into_iter().flat_map(|texts| texts.0).map(pattern).collect::<Result<_>>()?;
        let command = Command::Follow {
            target: name("target", target)?,
            owner: optional_name("owner", owner)?.as_ref().map(policy::named_role).transpose()?,
            connection,
            follower: Follower { is_logical, exclude, publication, ..Follower::default() }.to_string(),
        };
        draft::call(c"follow_database()", &command)
    });
}

/// A string that cannot be parsed can have a password anywhere.
fn hide(connection: &Text) {
    let secrets = Parameters::parse(connection.as_bytes()).map(|all| all.0.into_iter().filter(|it| it.is_secret));
    let secrets: Option<Vec<_>> = secrets.map(|secrets| secrets.map(|secret| secret.value.into_bytes()).collect());
    if secrets.as_ref().is_none_or(|secrets| !secrets.is_empty()) {
        let texts = [connection.as_bytes().to_vec()].into_iter().chain(secrets.into_iter().flatten());
        let as_literal = |text: &[u8]| text.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&b"''"[..]);
        server::followers::hide_in_statement(&texts.flat_map(|text| [as_literal(&text), text]).collect::<Vec<_>>());
    }
}

fn require_preloaded() -> Result<()> {
    shared::get().map(drop).ok_or_else(|| {
        Error::wrong_state("followers need pg_clone to be preloaded")
            .hint("Put pg_clone in shared_preload_libraries, and restart the server.")
    })
}

fn checked_follower(target: Option<Text>) -> Result<Name> {
    let (database, _) = refresh::named(&name("target", target)?)?;
    if database.oid != DatabaseOid::current() {
        return Ok(database.name);
    }
    Err(Error::in_use(format!("follower \"{}\" is the currently open database", database.name))
        .hint("Connect to another database, and call the function there."))
}

#[checked]
#[pg_extern(sql = false)]
fn refresh_follower(target: Option<Text>) {
    or_raise(|| {
        require_preloaded()?;
        draft::call(c"refresh_follower()", &Command::Refresh(checked_follower(target)?))
    });
}

#[checked]
#[pg_extern(sql = false)]
fn unfollow_database(target: Option<Text>) {
    or_raise(|| draft::call(c"unfollow_database()", &Command::Unfollow(checked_follower(target)?)));
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_follower_states() -> TableIterator<
    'static,
    (
        name!(database, Text),
        name!(method, Text),
        name!(connection, Option<Text>),
        name!(exclude, Option<Vec<Text>>),
        name!(publication, Option<Text>),
        name!(slot, Option<Text>),
        name!(copied_at, Option<Time>),
        name!(refreshed_at, Option<Time>),
        name!(current_as_of, Option<Time>),
        name!(lag_bytes, Option<i64>),
        name!(retained_wal_bytes, Option<i64>),
        name!(last_error_at, Option<Time>),
        name!(last_error, Option<Text>),
    ),
> {
    let known = |time| clock::to_sql(time).filter(|_| time != 0);
    let rows = followers::all().into_iter().filter_map(|(oid, follower)| {
        let (database, status) = (Database::by_oid(oid)?, Status::of(oid));
        let is_own = roles::acts_as(database.owner);
        let show = |text: &String| Encoding::UTF8.show(text.as_bytes());
        let connection =
            secrets::open(&follower.connection).filter(|_| is_own).and_then(|text| Parameters::parse(&text));
        let slot = follower.subscription.as_ref().map(|it| &it.name).filter(|name| subscription::find(name).is_some());
        let findings = slot.and_then(|slot| status.findings(slot)).unwrap_or_default();
        let failures = [status.failure(), findings.failure].into_iter().flatten();
        let failure = failures.filter(|failure| failure.time >= follower.refreshed).max_by_key(|failure| failure.time);
        Some((
            database.name.text().clone(),
            Text::new(follower.method()),
            connection.map(|parameters| show(&parameters.to_public_string())),
            (is_own && !follower.exclude.is_empty()).then(|| follower.exclude.iter().map(show).collect()),
            follower.publication.as_ref().or(slot).map(show),
            slot.map(show),
            clock::to_sql(follower.copied),
            known(follower.refreshed),
            known(follower.refreshed.max(findings.replicated_until)),
            findings.lag_bytes,
            findings.retained_bytes,
            failure.as_ref().and_then(|failure| clock::to_sql(failure.time)),
            failure.map(|failure| match is_own {
                true => failure.encoding.show(failure.message.as_bytes()),
                false => Text::new("only the follower's owner sees the error"),
            }),
        ))
    });
    TableIterator::new(rows.collect::<Vec<_>>())
}
