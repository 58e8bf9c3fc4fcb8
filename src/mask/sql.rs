//! The SQL functions for masked snapshots.

use std::time::Instant;

use checked::checked;
use clone_format::schedule::Rules;
use pgrx::datum::Interval;
use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use super::job;
use super::snapshot::Snapshot;
use crate::clone::sql::result_row;
use crate::draft;
use crate::pg::base::error::{Result, or_raise};
use crate::pg::base::text::Text;
use crate::pg::function::call::{Call, ResultRow};
use crate::pg::function::texts::Texts;
use crate::session::arguments::{self, name, required};
use crate::store::lineage;

pub fn rules(script: Option<Text>, empty: Option<Texts>) -> Result<Option<Rules>> {
    let patterns =
        empty.into_iter().flat_map(|texts| texts.0).map(|pattern| required("each pattern in empty", pattern));
    job::rules(script, patterns.collect::<Result<_>>()?)
}

#[checked]
#[pg_extern(sql = false)]
fn mask_database(
    source: Option<Text>,
    snapshot: Option<Text>,
    script: Option<Text>,
    empty: Option<Texts>,
    replace: Option<bool>,
    expires_in: Option<Interval>,
    wait: Option<Interval>,
    call: Call<'_>,
) -> ResultRow {
    let began = Instant::now();
    or_raise(|| {
        let job = Snapshot {
            source: name("source", source)?,
            name: name("snapshot", snapshot)?,
            mask: Some(job::Mask { rules: rules(script, empty)?.ok_or_else(job::nothing_to_do)?, published: None }),
            replaces: required("replace", replace)?,
            expires: arguments::expiry(expires_in)?,
            wait: arguments::duration("wait", required("wait", wait)?)?,
        };
        let report = draft::call(c"mask_database()", &job)?.remove(0);
        Ok(result_row(&call, &job.name, Some(report), began))
    })
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_is_masked(database: Option<Oid>) -> Option<bool> {
    database.map(|database| lineage::of(database.into()).masked_from.is_some())
}
