//! Keeps a logical follower's sequences ahead of its rows, so that the first `INSERT` in a branch gets a free key.
//!
//! A refresh copies production's values. But rows go on arriving until the snapshot is taken, so before each commit the apply
//! worker also advances the sequences of the tables that it has written.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use pgrx::pg_sys::Oid;

use super::survey::Survey;
use super::task::{literal, to_utf8};
use crate::pg::base::error::Result;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::{commands, query};
use crate::pg::process::libpq::Connection;
use crate::pg::server::followers::has_written;
use crate::store::followers;

/// A statement for each integer column that a sequence fills and an index begins with. A partition has its root's identity.
const ADVANCES: &str = "
    SELECT DISTINCT c.oid,
           format('SELECT setval(%s::oid, top) FROM (SELECT max(%I)::bigint AS top FROM ONLY %s WHERE %2$I < %5$s) t, %4$s
                   WHERE top > last_value OR top = last_value AND NOT is_called',
                  seqrelid, a.attname, c.oid::regclass, seqrelid::regclass, seqmax) AS statement
    FROM pg_subscription_rel
    JOIN pg_class c ON c.oid = srrelid
    JOIN pg_index ON indrelid = c.oid AND indpred IS NULL AND indisvalid
    JOIN pg_class i ON i.oid = indexrelid AND i.relam = 403
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.oid, indkey[0]) AND a.atttypid IN (20, 21, 23)
    JOIN LATERAL (
        SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON (classid, objid, refclassid) = (d.tableoid, d.oid, 1259)
        WHERE (adrelid, adnum) = (c.oid, a.attnum) AND starts_with(pg_get_expr(adbin, adrelid), 'nextval(')
        UNION ALL
        SELECT objid FROM pg_attribute r JOIN pg_depend ON (refclassid, refobjid, refobjsubid) = (1259, r.attrelid, r.attnum)
        WHERE (r.attrelid, r.attname) = (coalesce(pg_partition_root(c.oid), c.oid), a.attname) AND (classid, deptype) = (1259, 'i')
    ) filler (oid) ON true
    JOIN pg_sequence ON seqrelid = filler.oid AND seqincrement > 0 AND has_sequence_privilege(seqrelid, 'UPDATE')";

/// A refresh can add tables.
const BETWEEN_LISTINGS: Duration = Duration::from_secs(2);

struct Advance {
    table: Oid,
    statement: String,
}

thread_local! {
    static LISTED: RefCell<Option<(Instant, Vec<Advance>)>> = const { RefCell::new(None) };
}

/// For any apply worker, before it commits. A follower's has logged in as the owner, so it may run the functions of an index.
pub fn keep_ahead() {
    let listed = LISTED.take().filter(|(time, _)| time.elapsed() < BETWEEN_LISTINGS).unwrap_or_else(|| {
        let advance =
            |row: query::Columns| Advance { table: row.get("oid"), statement: to_utf8(&row.get("statement")) };
        let advances = followers::of(DatabaseOid::current()).map(|_| query::select(ADVANCES, &[], advance));
        (Instant::now(), advances.unwrap_or_default())
    });
    for advance in listed.1.iter().filter(|advance| has_written(advance.table)) {
        commands::run(&advance.statement);
    }
    LISTED.set(Some(listed));
}

pub fn copy(production: &Connection, session: &Connection, survey: &Survey) -> Result<()> {
    let names: Vec<_> = survey.relations.iter().filter(|it| it.kind == 'S').map(|sequence| &sequence.name).collect();
    for names in names.chunks(200) {
        let reads =
            names.iter().enumerate().map(|(place, name)| format!("SELECT {place}, last_value, is_called FROM {name}"));
        let sql = format!("{} ORDER BY 1", reads.collect::<Vec<_>>().join(" UNION ALL "));
        let (ours, theirs) = (session.query(&sql)?, production.query(&sql)?);
        let changed = names.iter().zip(ours.iter().zip(&theirs)).filter(|(_, (our, their))| our != their);
        // The apply worker may have advanced it since, beyond the value that production had.
        let writes = changed.map(|(name, (our, their))| {
            let (old, new, is_called) = (our.number::<i64>(1), their.number::<i64>(1), their.is(2));
            format!(
                "SELECT setval({}, {new}, {is_called}) FROM {name} WHERE last_value < {new} OR last_value = {old};",
                literal(name)
            )
        });
        session.run(&writes.collect::<String>())?;
    }
    Ok(())
}
