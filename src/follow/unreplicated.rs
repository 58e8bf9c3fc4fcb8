//! Copies what logical replication does not carry, in one transaction on each side.
//!
//! Tables and large objects are compared by their hashes first, so that those which have not changed go on sharing their
//! blocks with the snapshots.

use std::collections::BTreeMap;

use super::schema::Schema;
use super::survey::{RELATIONS, Relation, Survey};
use super::task::{BEGIN_READING, Task, literal};
use super::{archive, sequences};
use crate::pg::base::error::Result;
use crate::pg::process::libpq::Connection;

/// What would get in the way of copying rows or of reading them: the statement that suspends it, and that which undoes this.
const OBSTACLES: &str = "
    SELECT format('ALTER TABLE ONLY %s NO FORCE ROW LEVEL SECURITY', oid::regclass),
           format('ALTER TABLE ONLY %s FORCE ROW LEVEL SECURITY', oid::regclass)
    FROM pg_class WHERE relrowsecurity AND relforcerowsecurity AND pg_has_role(relowner, 'USAGE')
    UNION ALL
    SELECT format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', c.oid::regclass, tgname),
           format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', c.oid::regclass,
                  CASE tgenabled WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END, tgname)
    FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
    WHERE tgenabled IN ('A', 'R') AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')";

/// Each comes after those that it reads.
const MATERIALIZED_VIEWS: &str = "
    WITH RECURSIVE read (oid, depth) AS (
        SELECT oid, 0 FROM pg_class WHERE relkind = 'm'
        UNION
        SELECT refobjid, depth + 1 FROM read JOIN pg_rewrite r ON ev_class = read.oid
        JOIN pg_depend ON (classid, objid, refclassid) = (r.tableoid, r.oid, 1259) AND refobjid <> ev_class
        WHERE depth < 100
    )
    SELECT oid::regclass AS name, oid FROM read JOIN pg_class USING (oid)
    WHERE relkind = 'm' AND relispopulated AND oid NOT IN (SELECT objid FROM pg_depend WHERE (classid, deptype) = (1259, 'e'))
    GROUP BY oid ORDER BY max(depth) DESC, oid";

const PART_BYTES: u64 = 4 << 20;

pub fn copy(
    task: &Task,
    production: &Connection,
    session: &Connection,
    survey: &Survey,
    schema: &Schema,
) -> Result<()> {
    let tables: Vec<_> = survey.tables().filter(|table| !schema.replicated.contains(&table.oid)).collect();
    // The locks come before the snapshot, to which a table that is rewritten in between would look empty.
    let locks: String = tables.iter().map(|table| format!("LOCK ONLY {} IN ACCESS SHARE MODE;", table.name)).collect();
    production.run(&format!("{BEGIN_READING}; {locks}"))?;
    let obstacles = session.query(&format!("BEGIN; {OBSTACLES}"))?;
    obstacles.iter().try_for_each(|row| session.run(row.text(0)))?;
    for table in tables {
        task.reporter.tick(|| "copying the tables that are not replicated".into());
        copy_table(production, session, table)?;
    }
    if survey.takes_large_objects {
        copy_large_objects(production, session)?;
    }
    let views = production.query(&format!("{MATERIALIZED_VIEWS}; COMMIT"))?;
    sequences::copy(production, session, survey)?;
    session.run("SET LOCAL TimeZone TO DEFAULT")?;
    for view in views.iter().filter(|view| !survey.left_out.contains(&(RELATIONS, view.number(1)))) {
        task.reporter.tick(|| "refreshing materialized views".into());
        session.run(&format!("REFRESH MATERIALIZED VIEW {}", view.text(0)))?;
    }
    obstacles.iter().try_for_each(|row| session.run(row.text(1)))?;
    session.run("COMMIT")
}

fn copy_table(production: &Connection, session: &Connection, table: &Relation) -> Result<()> {
    let Relation { name, columns, condition, .. } = table;
    let rows = format!("FROM ONLY {name} {condition}");
    let hash = format!("SELECT count(*), sum(hashtextextended(ROW({columns})::text COLLATE \"C\", 0)) {rows}");
    if production.row(&hash)? == session.row(&hash)? {
        return Ok(());
    }
    archive::require_room()?;
    let must_delete = table.is_referenced || table.is_extensions;
    session.run(&if must_delete { format!("DELETE {rows}") } else { format!("TRUNCATE ONLY {name}") })?;
    // Both databases have this encoding, so no byte is converted.
    let encoding = session.row("SELECT quote_literal(getdatabaseencoding())")?;
    let options = format!("(ENCODING {})", encoding.text(0));
    let list = if columns.is_empty() { String::new() } else { format!("({columns})") };
    production.run(&format!("COPY (SELECT {columns} {rows}) TO STDOUT {options}"))?;
    session.run(&format!("COPY {name} {list} FROM STDIN {options}"))?;
    production.copy_to(session)
}

fn copy_large_objects(production: &Connection, session: &Connection) -> Result<()> {
    let sql = format!(
        "WITH RECURSIVE part (oid, number, length, hash) AS (
             SELECT oid, -1, {PART_BYTES}, ''::bytea FROM pg_largeobject_metadata
             UNION ALL
             SELECT oid, number + 1, length(bytes), sha256(bytes)
             FROM part, lo_get(oid, (number + 1)::bigint * {PART_BYTES}, {PART_BYTES}) bytes WHERE length = {PART_BYTES}
         )
         SELECT oid, max(number), sha256(string_agg(hash, '' ORDER BY number)) FROM part GROUP BY oid"
    );
    let list = |side: &Connection| -> Result<BTreeMap<u32, _>> {
        Ok(side.query(&sql)?.into_iter().map(|row| (row.number(0), row)).collect())
    };
    let (theirs, ours) = (list(production)?, list(session)?);
    for oid in ours.keys().filter(|oid| theirs.get(oid) != ours.get(oid)) {
        session.run(&format!("SELECT lo_unlink({oid})"))?;
    }
    for (oid, object) in theirs.iter().filter(|(oid, object)| ours.get(oid) != Some(object)) {
        archive::require_room()?;
        session.run(&format!("SELECT lo_create({oid})"))?;
        for offset in (0..=object.number(1)).map(|part: u64| part * PART_BYTES) {
            let bytes = production.row(&format!("SELECT lo_get({oid}, {offset}, {PART_BYTES})"))?;
            session.run(&format!("SELECT lo_put({oid}, {offset}, {})", literal(bytes.text(0))))?;
        }
    }
    Ok(())
}
