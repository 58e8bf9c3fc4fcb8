//! Empties the tables that the patterns of `empty` match.

use clone_format::pattern::TablePattern;
use pgrx::PgLogLevel;
use pgrx::pg_sys::{self, Oid};

use super::scrub::{self, OBJECTS_AT_ONCE};
use super::tables::{Set, Tables, closure, to_set};
use crate::job::script::Session;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::Text;
use crate::pg::catalog::objects::RELATIONS;
use crate::pg::catalog::{Key, Value, query};
use crate::pg::process::worker;

const MATCHES: &str = "
    SELECT c.oid, EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e') AS is_extensions
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'm', 'p') AND c.relpersistence <> 't'
      AND n.nspname ~ $1 COLLATE \"default\" AND c.relname ~ $2 COLLATE \"default\"";

const FOREIGN_KEYS: &str = "SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f'";

const LARGE_OBJECTS: u32 = crate::pg::catalog::objects::LARGE_OBJECT.to_u32();

pub fn parse(pattern: &Text) -> Result<TablePattern> {
    TablePattern::parse(pattern.as_bytes()).ok_or_else(|| {
        Error::invalid_argument(format!("invalid table pattern \"{pattern}\""))
            .hint("Write table or schema.table, with * for any characters, and close each double quote.")
    })
}

/// The tables that the patterns match, with their partitions and children.
pub fn find_tables(tables: &Tables, patterns: &[Text]) -> Result<Set> {
    worker::in_transaction(|| {
        let emptied = find_all(tables, patterns)?;
        require_no_references(tables, &emptied).map(|()| emptied)
    })
}

pub fn run(session: &Session, tables: &Tables, emptied: &Set) {
    let of_kind =
        |kind| tables.such_that(|oid, table| table.kind == kind && emptied.contains(&oid) && !scrub::is_catalog(oid));
    for batch in Vec::from_iter(of_kind(pg_sys::RELKIND_RELATION)).chunks(OBJECTS_AT_ONCE) {
        truncate(session, tables, batch);
    }
    for view in of_kind(pg_sys::RELKIND_MATVIEW) {
        session.run(&tables.statement("REFRESH MATERIALIZED VIEW", [&view], "WITH NO DATA"), || ());
    }
    if emptied.contains(&LARGE_OBJECTS) {
        scrub::large_objects(&Set::new());
    }
}

/// `TRUNCATE` wants all tables that foreign keys tie together in one statement, and those can be more than there are locks
/// for. All of them are emptied, so its check is left out: it looks only at tables that are said to have triggers.
fn truncate(session: &Session, tables: &Tables, batch: &[u32]) {
    let set_flag = |table: u32, has_triggers: bool| {
        let row = RELATIONS.rows(&[Key::Oid(c"oid", table.into())]).remove(0);
        let changes = row.get::<bool>(c"relhastriggers") != has_triggers;
        changes.then(|| RELATIONS.update(&row.with(&[Value::new(c"relhastriggers", has_triggers)]))).is_some()
    };
    let hidden = worker::in_transaction(|| Vec::from_iter(batch.iter().filter(|&&table| set_flag(table, false))));
    let names = Vec::from_iter(batch.iter().map(|table| [b"ONLY ", tables.0[table].name.as_bytes()].concat()));
    session.run(&Text::new([b"TRUNCATE ", &names.join(&b", "[..])[..]].concat()), || ());
    worker::in_transaction(|| hidden.into_iter().for_each(|&table| _ = set_flag(table, true)));
}

/// An audit trigger that the script has turned on stores the old values in the very table that was emptied.
pub fn again(session: &Session, emptied: &Set, filled_by_triggers: Set) {
    let tables = Tables::read();
    // The trigger can have made a new partition for them.
    let [emptied, filled] = [emptied.clone(), filled_by_triggers].map(|set| tables.with_descendants(set));
    let again = tables.such_that(|oid, table| table.has_files() && emptied.contains(&oid) && filled.contains(&oid));
    if !again.is_empty() {
        session.run(&tables.statement("TRUNCATE", &again, "CASCADE"), || ());
    }
}

fn find_all(tables: &Tables, patterns: &[Text]) -> Result<Set> {
    let found = patterns.iter().map(|pattern| find(tables, pattern)).collect::<Result<Vec<_>>>()?;
    let all = tables.with_descendants(found.iter().flatten().copied().collect());
    for (pattern, found) in patterns.iter().zip(found) {
        require_no_other_case(tables, pattern, &all)?;
        if found.is_empty() {
            return Err(Error::new(Code::ERRCODE_UNDEFINED_TABLE, format!("no table matches pattern \"{pattern}\""))
                .detail("The table that it was meant for would keep its rows.")
                .hint("Without a schema, a pattern follows the search path of the source's owner."));
        }
    }
    Ok(all)
}

/// An array literal takes the double quotes off its elements, so a pattern can fold where its author has quoted it.
fn require_no_other_case(tables: &Tables, pattern: &Text, emptied: &Set) -> Result<()> {
    let [exact, in_any_case] = [TablePattern::parse, TablePattern::parse_for_any_case]
        .map(|parse| to_set(parse(pattern.as_bytes()).into_iter().flat_map(matches).map(|(oid, _)| oid)));
    let mut missed = &(&in_any_case - &exact) - emptied;
    missed.retain(|&oid| oid >= pg_sys::FirstNormalObjectId);
    if missed.is_empty() {
        return Ok(());
    }
    let names = tables.statement("", &missed, "");
    Err(Error::new(
        Code::ERRCODE_AMBIGUOUS_ALIAS,
        format!("pattern \"{pattern}\" passes over tables in another letter case: {names}"),
    )
    .detail("Letters outside double quotes fold to lower case, and an array literal removes double quotes.")
    .hint("Quote the letters as in ARRAY['\"Audit\"*'], or add a pattern for these tables."))
}

/// Each table, and whether it is an extension's.
fn matches(TablePattern { schema, table }: TablePattern) -> Vec<(Oid, bool)> {
    let arguments = [Text::new(schema.as_deref().unwrap_or_default()).into(), Text::new(table).into()];
    let mut found = query::select(MATCHES, &arguments, |row| (row.get("oid"), row.get("is_extensions")));
    found.retain(|&(oid, _)| schema.is_some() || query::is_visible(oid));
    found
}

fn find(tables: &Tables, pattern: &Text) -> Result<Set> {
    let found = matches(parse(pattern)?);
    // A pattern as wide as `*.*` asks for the schema alone, and an extension's tables are part of that.
    let takes_everything = found.iter().any(|&(oid, _)| oid == pg_sys::RelationRelationId);
    let (kept, found): (Vec<_>, _) =
        found.into_iter().partition(|&(_, is_extensions)| is_extensions && takes_everything);
    if !kept.is_empty() {
        let names = tables.statement("", &Set::from_iter(kept.iter().map(|(oid, _)| oid.to_u32())), "");
        Error::news(format!("pattern \"{pattern}\" leaves the tables of extensions as they are: {names}"))
            .hint("To empty one of them, give it a pattern of its own.")
            .report(PgLogLevel::NOTICE);
    }
    let found = found.into_iter().map(|(oid, _)| oid.to_u32());
    Ok(found.filter(|&oid| oid >= pg_sys::FirstNormalObjectId || oid == LARGE_OBJECTS).collect())
}

/// Also names the tables that would be in the way once the others are emptied.
fn require_no_references(tables: &Tables, emptied: &Set) -> Result<()> {
    let convert = |row: query::Columns| ["conrelid", "confrelid"].map(|column| row.get::<Oid>(column).to_u32());
    let keys = query::select(FOREIGN_KEYS, &[], convert);
    let referencing = |set: &Set| keys.iter().filter(|[_, to]| set.contains(to)).map(|&[from, _]| from).collect();
    let kept = &closure(emptied.clone(), referencing) - emptied;
    if kept.is_empty() {
        return Ok(());
    }
    let referenced = keys.iter().filter(|[from, to]| kept.contains(from) && emptied.contains(to)).map(|&[_, to]| to);
    let [referenced, kept] = [referenced.collect(), kept].map(|set: Set| tables.statement("", &set, ""));
    let message = format!("cannot empty {referenced}, since the rows of these tables depend on them: {kept}");
    Err(Error::new(Code::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
        .detail("Their foreign keys would break.")
        .hint("Empty them too, or deal with all of them in the script."))
}
