//! The functions that make, reset and promote branches, and those that say who may.

use std::time::Instant;

use checked::checked;
use clone_format::grants::Grant;
use pgrx::datum::{Interval, TimestampWithTimeZone as Time};
use pgrx::iter::TableIterator;
use pgrx::pg_sys::Oid;
use pgrx::{name, pg_extern};

use super::grant;
use super::make::Branch;
use super::reset::Reset;
use crate::clone::sql::result_row;
use crate::clone::{base, limits};
use crate::pg::base::clock;
use crate::pg::base::error::{Error, or_raise};
use crate::pg::base::text::Text;
use crate::pg::catalog::roles;
use crate::pg::function::call::{Call, ResultRow};
use crate::policy::branches;
use crate::session::arguments::{self, name, optional_name, required};
use crate::session::caller;
use crate::store::{grants, lineage};

#[checked]
#[pg_extern(sql = false)]
fn grant_branch(
    source: Option<Text>,
    role: Option<Text>,
    max_branches: Option<i32>,
    max_age: Option<Interval>,
    max_bytes: Option<i64>,
    max_idle: Option<Interval>,
) {
    or_raise(|| {
        let (source, role) = (name("source", source)?, name("role", role)?);
        let microseconds = |parameter, limit: Option<Interval>| {
            limit.map(|limit| arguments::duration(parameter, limit).map(|time| time.as_micros() as i64)).transpose()
        };
        let (max_age, max_idle) = (microseconds("max_age", max_age)?, microseconds("max_idle", max_idle)?);
        let limits = [max_branches.map(i64::from), max_age, max_bytes, max_idle];
        for (parameter, limit) in ["max_branches", "max_age", "max_bytes", "max_idle"].into_iter().zip(limits) {
            if limit.is_some_and(|limit| limit <= 0) {
                return Err(Error::invalid_argument(format!("{parameter} must be more than zero"))
                    .hint("Pass NULL for no limit. revoke_branch takes a grant away."));
            }
        }
        let max_branches = max_branches.map(i32::unsigned_abs);
        let limits = Grant { role: 0, grantor: 0, max_branches, max_age, max_bytes, max_idle };
        caller::run(c"grant_branch()", |_| grant::grant(&source, &role, limits))
    });
}

#[checked]
#[pg_extern(sql = false)]
fn revoke_branch(source: Option<Text>, role: Option<Text>) {
    or_raise(|| caller::run(c"revoke_branch()", |_| grant::revoke(&name("source", source)?, &name("role", role)?)));
}

#[checked]
#[pg_extern(sql = false)]
fn branch_database(
    source: Option<Text>,
    target: Option<Text>,
    owner: Option<Text>,
    expires_in: Option<Interval>,
    if_not_exists: Option<bool>,
    wait: Option<Interval>,
    shared_with: Option<Text>,
    call: Call<'_>,
) -> ResultRow {
    let began = Instant::now();
    or_raise(|| {
        let branch = Branch {
            source: name("source", source)?,
            target: name("target", target)?,
            owner: optional_name("owner", owner)?,
            shared_with: optional_name("shared_with", shared_with)?,
            expires: arguments::expiry(expires_in)?,
            if_not_exists: required("if_not_exists", if_not_exists)?,
            wait: arguments::duration("wait", required("wait", wait)?)?,
            login: roles::of_session(),
        };
        Ok(result_row(&call, &branch.target, branch.call()?, began))
    })
}

#[checked]
#[pg_extern(sql = false)]
fn reset_clone(
    target: Option<Text>,
    source: Option<Text>,
    force: Option<bool>,
    keep_as: Option<Text>,
    call: Call<'_>,
) -> ResultRow {
    let began = Instant::now();
    or_raise(|| {
        let reset = Reset {
            target: name("target", target)?,
            source: optional_name("source", source)?,
            force: required("force", force)?,
            keep_as: optional_name("keep_as", keep_as)?,
            login: roles::of_session(),
        };
        Ok(result_row(&call, &reset.target, Some(reset.call()?), began))
    })
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_branch_grants() -> TableIterator<
    'static,
    (
        name!(source, Text),
        name!(role, Option<Text>),
        name!(max_branches, Option<i32>),
        name!(max_age, Option<Interval>),
        name!(grantor, Option<Text>),
        name!(in_force, bool),
        name!(max_bytes, Option<i64>),
        name!(max_idle, Option<Interval>),
    ),
> {
    let rows = grants::all().into_iter().flat_map(|(source, grants)| {
        grants.list.into_iter().map(move |grant| {
            (
                source.name.text().clone(),
                roles::name(grant.role.into()),
                grant.max_branches.map(|most| most as i32),
                grant.max_age.map(Interval::from_micros),
                roles::name(grant.grantor.into()),
                branches::is_in_force(&grant, &source),
                grant.max_bytes,
                grant.max_idle.map(Interval::from_micros),
            )
        })
    });
    TableIterator::new(rows.collect::<Vec<_>>())
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_is_branch(database: Option<Oid>) -> Option<bool> {
    database.map(|database| lineage::of(database.into()).is_branch)
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_shared_with(database: Option<Oid>) -> Option<Text> {
    roles::name(lineage::of(database?.into()).shared_with?.into())
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_last_used(database: Option<Oid>) -> Option<Time> {
    clock::to_sql(limits::last_used(database?.into())?)
}

#[checked]
#[pg_extern(sql = false)]
fn branch_base(branch: Option<Text>) -> Text {
    or_raise(|| base::of(&name("branch", branch)?)).text().clone()
}
