//! Compares two databases in full, with plain queries.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

#[derive(Default)]
struct Table {
    key: Option<String>,
    /// The names and types of its columns.
    columns: BTreeSet<String>,
    files: BTreeMap<String, String>,
    /// Each row's key and the row, as JSON.
    rows: Vec<(String, String)>,
}

/// The tables of a database, apart from those in the schema `busy`.
pub struct Contents(BTreeMap<String, Table>);

impl Contents {
    pub fn of(session: &Session) -> Self {
        let tables = session.query(
            "SELECT c.oid, format('%I.%I', nspname, relname) AS name, CASE relkind WHEN 'p' THEN '' ELSE 'ONLY' END AS only,
                    (SELECT string_agg(format('%L, t.%I', attname, attname), ', ' ORDER BY attname) FROM pg_attribute
                     WHERE attrelid = c.oid AND attnum = ANY ((
                         SELECT (indkey::int2[])[:indnkeyatts - 1] FROM pg_index
                         WHERE indrelid = c.oid AND (indisprimary OR indisreplident) ORDER BY indisprimary DESC LIMIT 1)::int2[])) AS key
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p', 'm') AND c.oid >= 16384 AND NOT relispartition AND nspname <> 'busy'",
        );
        let read = |table: &Row| {
            let (name, oid, key) = (table.text("name"), table.text("oid"), table.maybe("key"));
            let rows = session.query(format!(
                "SELECT jsonb_build_object({}) AS key, to_jsonb(t) AS row FROM {} {name} t",
                key.unwrap_or_default(),
                table.text("only")
            ));
            let columns = session.rows(format!(
                "SELECT attname, format_type(atttypid, atttypmod),
                        ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped ORDER BY attnum)
                 FROM pg_attribute JOIN pg_type ON oid = atttypid WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped"
            ));
            let files = session.query(format!(
                "SELECT relname, relfilenode FROM pg_class WHERE oid = {oid} OR oid IN (SELECT relid FROM pg_partition_tree({oid}))"
            ));
            let pair = |row: &Row, one, other| (row.text(one).to_owned(), row.text(other).to_owned());
            let contents = Table {
                key: key.map(str::to_owned),
                columns: columns.into_iter().collect(),
                files: files.iter().map(|row| pair(row, "relname", "relfilenode")).collect(),
                rows: rows.iter().map(|row| pair(row, "key", "row")).collect(),
            };
            (name.to_owned(), contents)
        };
        Self(tables.iter().map(read).collect())
    }
}

/// The rows of `one` that are left when each row of `other` has cancelled one.
fn surplus(one: &Table, other: &Table) -> Vec<String> {
    let mut copies = BTreeMap::<_, isize>::new();
    one.rows.iter().for_each(|(_, row)| *copies.entry(row).or_default() += 1);
    other.rows.iter().for_each(|(_, row)| *copies.entry(row).or_default() -= 1);
    copies.into_iter().flat_map(|(row, copies)| (0..copies).map(|_| row.clone())).collect()
}

/// As row_diff prints them.
fn changes(tables: [Option<&Table>; 2]) -> Vec<String> {
    let (keys, none): (BTreeSet<_>, _) = (tables.iter().flatten().map(|table| &table.key).collect(), Table::default());
    let [a, b] = tables.map(|table| table.unwrap_or(&none));
    if keys.len() > 1 || keys.contains(&None) {
        let removed = surplus(a, b).into_iter().map(|row| format!("removed|NULL|{row}|NULL"));
        return removed.chain(surplus(b, a).into_iter().map(|row| format!("added|NULL|NULL|{row}"))).collect();
    }
    let [a, b] = [a, b].map(|table| table.rows.iter().cloned().collect::<BTreeMap<_, _>>());
    let change = |key| match (a.get(key), b.get(key)) {
        (Some(old), Some(new)) => (old != new).then(|| format!("changed|{key}|{old}|{new}")),
        (Some(old), None) => Some(format!("removed|{key}|{old}|NULL")),
        (None, new) => Some(format!("added|{key}|NULL|{}", new?)),
    };
    a.keys().chain(b.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect()
}

#[track_caller]
fn assert_same_rows(mut found: Vec<String>, mut expected: Vec<String>, what: &str) {
    found.sort();
    expected.sort();
    let first = found.iter().map(Some).chain([None]).zip(expected.iter().map(Some).chain([None])).find(|(a, b)| a != b);
    assert!(first.is_none(), "{what}: {} rows for {}; found and expected: {first:?}", found.len(), expected.len());
}

/// Checks table_diff, and for the tables that `choose` picks row_diff and rows_in. `in_new` is connected to `new`.
/// Returns how many tables differ.
#[track_caller]
pub fn check(
    in_new: &Session,
    (old, a): (&str, &Contents),
    (new, b): (&str, &Contents),
    mut choose: impl FnMut(bool) -> bool,
) -> usize {
    let mut expected = Vec::new();
    for name in a.0.keys().chain(b.0.keys()).collect::<BTreeSet<_>>() {
        let tables = [a.0.get(name), b.0.get(name)];
        let (changes, both) = (changes(tables), tables[0].zip(tables[1]));
        let is_rewritten = both.is_some_and(|(a, b)| {
            a.files.iter().any(|(name, file)| b.files.get(name).is_some_and(|other| other != file))
        });
        let differs = is_rewritten || !changes.is_empty();
        if differs {
            let count = |kind| changes.iter().filter(|change| change.starts_with(kind)).count();
            let counts = ["added", "changed", "removed"].map(|kind| count(kind).to_string()).join("|");
            expected.push(format!("{name}|{counts}|{}", if is_rewritten { "t" } else { "f" }));
        }
        // By its name, row_diff also finds a partition.
        let is_partition =
            |table: &Table| table.files.len() > 1 && table.files.keys().any(|part| *name == format!("public.{part}"));
        if !choose(differs) || (both.is_none() && a.0.values().chain(b.0.values()).any(is_partition)) {
            continue;
        }
        let found = in_new.rows(format!("SELECT * FROM row_diff('{old}', '{new}', {})", literal(name)));
        assert_same_rows(found, changes, name);
        let Some((a, b)) = both else { continue };
        let rows_in =
            |changed_only| format!("SELECT to_jsonb(t) FROM rows_in(NULL::{name}, '{old}', {changed_only}) t");
        if a.columns != b.columns {
            in_new.fails(rows_in(true)).has_code("42804");
            continue;
        }
        for (changed_only, wanted) in [(true, surplus(a, b)), (false, surplus(a, &Table::default()))] {
            match in_new.try_query(rows_in(changed_only)) {
                Ok(rows) => assert_same_rows(rows.iter().map(Row::to_string).collect(), wanted, &rows_in(changed_only)),
                // A label, or what a regclass names, has been renamed here.
                Err(error) => assert!(error.contains("for enum") || error.contains("information_schema"), "{error}"),
            }
        }
    }
    let differing = expected.len();
    let found = in_new.rows(format!("SELECT * FROM table_diff('{old}', '{new}') WHERE relation NOT LIKE 'busy.%'"));
    assert_same_rows(found, expected, "table_diff");
    differing
}

/// Checks every table that differs between `a` and `b`, which the sessions are in.
#[track_caller]
pub fn check_twins([a, b]: &[Session; 2]) -> usize {
    check(b, ("a", &Contents::of(a)), ("b", &Contents::of(b)), |differs| differs)
}
