//! database_diff and the sizes of one database.

use checked::checked;
use cowfs::extents::Usage;
use pgrx::pg_sys::Oid;
use pgrx::prelude::{TableIterator, name, pg_extern};

use super::{bigint, figure, sizes};
use crate::inspect::databases::{self, Visible};
use crate::inspect::diff::{Diff, Status};
use crate::inspect::{DirtyBytes, reclaimable};
use crate::pg::base::error::{Result, or_raise};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::tablespace::Tablespace;
use crate::pg::catalog::visibility;
use crate::pg::function::call::{Call, ResultRow};
use crate::pg::function::texts::Texts;
use crate::policy::reading;
use crate::session::arguments::{self, required};

fn visible(parameter: &str, name: Option<Text>) -> Result<Visible> {
    Visible::named(&arguments::name(parameter, name)?)
}

/// Which files it has, and which of their blocks change, says more than `pg_database_size` does.
fn readable(parameter: &str, name: Option<Text>) -> Result<Visible> {
    let database = Database::named(&arguments::name(parameter, name)?)?;
    if !visibility::is_monitor() {
        reading::require_right(&database)?;
    }
    Ok(Visible::allowed(database))
}

fn current_usage() -> Usage {
    or_raise(|| databases::sharing(&Visible::current()?))
}

#[checked]
#[pg_extern(sql = false)]
fn database_shared_bytes() -> Option<i64> {
    figure(&current_usage(), |sharing| sharing.shared)
}

#[checked]
#[pg_extern(sql = false)]
fn database_exclusive_bytes() -> Option<i64> {
    figure(&current_usage(), |sharing| sharing.exclusive)
}

#[checked]
#[pg_extern(sql = false)]
fn database_cached_bytes() -> Option<i64> {
    or_raise(|| databases::usage(&Visible::current()?, false)).cached.map(bigint)
}

#[checked]
#[pg_extern(sql = false)]
fn database_usage(database: Option<Text>, flush: Option<bool>, call: Call<'_>) -> ResultRow {
    sizes(&call, &or_raise(|| databases::usage(&visible("database", database)?, required("flush", flush)?)))
}

#[checked]
#[pg_extern(sql = false)]
fn database_sizes(database: Oid, call: Call<'_, DirtyBytes<DatabaseOid>>) -> Option<ResultRow> {
    or_raise(|| databases::peek(database.into(), call.state(databases::dirty_bytes))).map(|usage| sizes(&call, &usage))
}

#[checked]
#[pg_extern(sql = false)]
fn reclaimable_bytes(databases: Option<Texts>) -> Option<i64> {
    or_raise(|| {
        let names = required("databases", databases)?.0.into_iter();
        reclaimable::bytes(
            &names.map(|name| arguments::name("each name in databases", name)).collect::<Result<Vec<_>>>()?,
        )
    })
    .map(bigint)
}

#[checked]
#[pg_extern(sql = false)]
fn database_diff(
    a: Option<Text>,
    b: Option<Text>,
    flush: Option<bool>,
) -> TableIterator<
    'static,
    (
        name!(relation, Option<Oid>),
        name!(relfilenode, Oid),
        name!(fork, &'static str),
        name!(status, &'static str),
        name!(first_block, i64),
        name!(blocks, i64),
        name!(tablespace, Option<Text>),
    ),
> {
    let mut diff = or_raise(|| Diff::open(readable("a", a)?, readable("b", b)?, required("flush", flush)?));
    let tablespaces = Tablespace::all();
    TableIterator::new(std::iter::from_fn(move || {
        let run = or_raise(|| diff.advance())?;
        let status = match run.status {
            Status::Changed => "changed",
            Status::OnlyInA => "only_in_a",
            Status::OnlyInB => "only_in_b",
        };
        let tablespace = tablespaces.iter().find(|tablespace| tablespace.oid == run.tablespace);
        Some((
            diff.relation_of(&run),
            run.relfilenode.into(),
            run.fork.name(),
            status,
            bigint(run.blocks.start),
            bigint(run.blocks.end - run.blocks.start),
            tablespace.map(|tablespace| tablespace.name.text().clone()),
        ))
    }))
}
