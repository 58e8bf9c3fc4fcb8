//! The SQL functions for masked snapshots.

use std::time::Instant;

use checked::checked;
use clone_format::schedule::Rules;
use pgrx::datum::Interval;
use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use super::snapshot::Snapshot;
use super::{by_rules, empty, job, suggest};
use crate::clone::sql::result_row;
use crate::draft;
use crate::job::script::without_byte_order_mark;
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::jsonb::Jsonb;
use crate::pg::base::text::Text;
use crate::pg::catalog::secrets;
use crate::pg::function::call::{Call, ResultRow};
use crate::pg::function::json::Json;
use crate::pg::function::set::{Set, SetCall};
use crate::pg::function::texts::Texts;
use crate::pg::server::followers::hide_in_statement;
use crate::session::arguments::{self, name, required};
use crate::store::lineage;

/// `None` if there is nothing to mask with. Without a key, the fakes get a random one.
pub fn masking(
    script: Option<Text>,
    empty: Option<Texts>,
    rules: Option<Json>,
    key: Option<Text>,
) -> Result<Option<Rules>> {
    let bytes = |text: Text| text.as_bytes().to_vec();
    let check = |pattern| {
        let pattern = required("each pattern in empty", pattern)?;
        empty::parse(&pattern).map(|_| bytes(pattern))
    };
    let empty = empty.into_iter().flat_map(|texts| texts.0).map(check).collect::<Result<Vec<_>>>()?;
    rules.iter().try_for_each(|Json(rules)| by_rules::parse(rules).map(drop))?;
    if key.as_ref().is_some_and(|key| rules.is_none() || key.as_bytes().trim_ascii().is_empty()) {
        return Err(Error::invalid_argument(if rules.is_none() { "key needs rules" } else { "key is empty" })
            .hint("The key decides which fakes the rules give. Pass a long secret, or NULL for a random one."));
    }
    let columns = rules.map(|Json(rules)| (bytes(rules), key.map_or_else(|| secrets::random::<32>().into(), bytes)));
    let (encoding, script) = (Encoding::of_database().0, script.map(without_byte_order_mark).map(bytes));
    let has_any = script.is_some() || !empty.is_empty() || columns.is_some();
    Ok(has_any.then_some(Rules { encoding, script, empty, columns, known: None }))
}

/// With the key, pseudonyms can be undone, and calls often fail while rules are being written.
fn hide(key: &Text) {
    let doubled = key.as_bytes().split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&b"''"[..]);
    hide_in_statement(&[[b"'", &doubled[..], b"'"].concat(), [b"$", key.as_bytes(), b"$"].concat()]);
}

#[checked]
#[pg_extern(sql = false)]
#[allow(clippy::too_many_arguments)]
fn mask_database(
    source: Option<Text>,
    snapshot: Option<Text>,
    script: Option<Text>,
    empty: Option<Texts>,
    replace: Option<bool>,
    expires_in: Option<Interval>,
    wait: Option<Interval>,
    rules: Option<Json>,
    key: Option<Text>,
    call: Call<'_>,
) -> ResultRow {
    let began = Instant::now();
    key.iter().for_each(hide);
    or_raise(|| {
        let job = Snapshot {
            source: name("source", source)?,
            name: name("snapshot", snapshot)?,
            mask: Some(job::Mask {
                rules: masking(script, empty, rules, key)?.ok_or_else(job::nothing_to_do)?,
                published: None,
            }),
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
fn suggest_masking(source: Option<Text>, call: SetCall<'_>) -> Set {
    let result = call.rows();
    for [column, rule, reason] in or_raise(|| suggest::for_database(&name("source", source)?)) {
        result.push((column, Jsonb::new(rule.as_bytes()), reason), 1);
    }
    result.finish()
}

#[checked]
#[pg_extern(sql = false)]
fn pg_clone_is_masked(database: Option<Oid>) -> Option<bool> {
    database.map(|database| lineage::of(database.into()).masked_from.is_some())
}
