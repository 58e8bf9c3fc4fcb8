//! Refreshes the materialized views that can hold what was removed from their tables.

use pgrx::pg_sys::Oid;

use super::tables::{Set, Tables, to_array};
use crate::job::script::Session;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::text::Text;
use crate::pg::catalog::query;
use crate::pg::process::worker;

/// Follows each populated view's dependencies. Those do not tell what a function reads, so a view counts as stale if it
/// calls one that can run a query: any that is not built in, unless it is immutable and in C, and a few that are.
const STALE: &str = "
    WITH RECURSIVE uses (view, class, object) AS (
        SELECT oid, tableoid, oid FROM pg_class WHERE relkind = 'm' AND relispopulated
        UNION
        SELECT view, next.*
        FROM uses, LATERAL (
            SELECT tableoid, oid FROM pg_rewrite WHERE class = 'pg_class'::regclass AND ev_class = object AND ev_type = '1'
            UNION ALL
            SELECT class, inhrelid FROM pg_inherits WHERE class = 'pg_class'::regclass AND inhparent = object
            UNION ALL
            SELECT refclassid, refobjid FROM pg_depend WHERE class <> 'pg_class'::regclass AND classid = class AND objid = object
              AND refclassid IN ('pg_class'::regclass, 'pg_proc'::regclass, 'pg_operator'::regclass) AND deptype = 'n'
        ) next
    )
    SELECT DISTINCT view FROM uses
    WHERE CASE class
        WHEN 'pg_class'::regclass THEN object = ANY ($1) AND object <> view
        WHEN 'pg_proc'::regclass THEN (
            SELECT provolatile <> 'i' OR lanname NOT IN ('c', 'internal')
            FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid = object)
        WHEN 'pg_rewrite'::regclass THEN pg_get_ruledef(object) ~ '(_to_xml\\w*|ts_stat|ts_rewrite|lo_get|loread)\\(|pg_statistic'
    END";

/// Empties the views that are known to be `stale`, and those that read these tables. Returns them all.
pub fn empty_stale(session: &Session, tables: &Tables, changed: &Set, mut stale: Set) -> Set {
    // A view that is refreshed counts as changed for those that read it.
    loop {
        let sources = to_array(&(changed | &stale));
        let found =
            worker::in_transaction(|| query::select(STALE, &[sources.into()], |row| row.get::<Oid>("view").to_u32()));
        if found.iter().all(|view| stale.contains(view)) {
            break;
        }
        stale.extend(found);
    }
    stale.iter().for_each(|view| refresh_one(session, tables, view, "WITH NO DATA"));
    stale
}

fn refresh_one(session: &Session, tables: &Tables, view: &u32, option: &str) {
    session.run(&tables.statement("REFRESH MATERIALIZED VIEW", [view], option), || ());
}

/// A view can read another through a function. Emptied, that one raises an error and gives no old row, so trying again
/// finds an order that works.
pub fn refresh(session: &Session, tables: &Tables, stale: &Set) -> Result<()> {
    // A view has what its owner may see.
    session.run(&Text::new("SET row_security = on"), || ());
    let mut left = Vec::from_iter(stale);
    while !left.is_empty() {
        let attempt = |view| {
            worker::try_transactions(|| refresh_one(session, tables, view, ""))
                .err()
                .map(|error| (view, error.message()))
        };
        let failed: Vec<_> = left.iter().copied().filter_map(attempt).collect();
        if let Some((view, cause)) = failed.first().filter(|_| failed.len() == left.len()) {
            let message = format!("could not refresh materialized view {}: {cause}", tables.0[view].name);
            return Err(Error::wrong_state(message)
                .detail("It can hold values that the masking has removed.")
                .hint("Add it to empty, or drop it in the script."));
        }
        left = failed.into_iter().map(|(view, _)| view).collect();
    }
    session.run(&Text::new("DISCARD ALL"), || ());
    Ok(())
}
