//! Compares two databases in full, with plain queries.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

struct Column {
    number: i64,
    name: String,
    type_name: String,
    /// The transaction that has written its catalog row.
    writer: String,
    declared_default: Option<String>,
}

/// A partition, or the table itself.
struct Part {
    name: String,
    file: String,
    /// What columns hold in the rows that are older than them, by their names.
    missing: BTreeMap<String, String>,
}

struct TableRow {
    part: String,
    /// Each column's JSON.
    values: Vec<String>,
}

#[derive(Default)]
struct Table {
    oid: String,
    key: BTreeSet<String>,
    columns: Vec<Column>,
    /// By their OIDs.
    parts: BTreeMap<String, Part>,
    rows: Vec<TableRow>,
}

/// The tables of a database, apart from those in the schema `busy`.
pub struct Contents(BTreeMap<String, Table>);

impl Contents {
    pub fn of(session: &Session) -> Self {
        let tables = session.query(
            "SELECT c.oid, format('%I.%I', nspname, relname) AS name, CASE relkind WHEN 'p' THEN '' ELSE 'ONLY' END AS only
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p', 'm') AND c.oid >= 16384 AND NOT relispartition AND nspname <> 'busy'",
        );
        let read = |table: &Row| {
            let (name, oid) = (table.text("name"), table.text("oid"));
            let columns = session.query(format!(
                "SELECT attnum, attname, a.xmin, pg_get_expr(adbin, adrelid) AS declared,
                        format_type(atttypid, atttypmod)
                        || ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped ORDER BY attnum)::text AS type,
                        format('to_jsonb(t.%I) AS c%s', attname, attnum) AS value,
                        attnum = ANY ((SELECT (indkey::int2[])[:indnkeyatts - 1] FROM pg_index
                                       WHERE indrelid = {oid} AND (indisprimary OR indisreplident)
                                       ORDER BY indisprimary DESC LIMIT 1)::int2[]) AS is_key
                 FROM pg_attribute a JOIN pg_type ON oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
                 WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            ));
            let values: String = columns.iter().map(|column| format!(", {}", column.text("value"))).collect();
            let rows = session.query(format!("SELECT tableoid{values} FROM {} {name} t", table.text("only")));
            let mut parts = BTreeMap::new();
            for row in session.query(format!(
                "SELECT oid, relname, relfilenode, attname, btrim(attmissingval::text, '{{}}') AS missing
                 FROM pg_class LEFT JOIN pg_attribute ON attrelid = oid AND atthasmissing
                 WHERE oid = {oid} OR oid IN (SELECT relid FROM pg_partition_tree({oid}))"
            )) {
                let (name, file) = (row.text("relname").into(), row.text("relfilenode").into());
                let part =
                    parts.entry(row.text("oid").to_owned()).or_insert(Part { name, file, missing: BTreeMap::new() });
                part.missing.extend(row.maybe("attname").map(|name| (name.into(), row.text("missing").into())));
            }
            let keys = columns.iter().filter(|column| column.maybe("is_key") == Some("t"));
            let column = |row: &Row| Column {
                number: row.text("attnum").parse().unwrap(),
                name: row.text("attname").into(),
                type_name: row.text("type").into(),
                writer: row.text("xmin").into(),
                declared_default: row.maybe("declared").map(str::to_owned),
            };
            let row = |row: &Row| {
                let value = |column: &Row| {
                    with_first_labels(row.maybe(&format!("c{}", column.text("attnum"))).unwrap_or("null"))
                };
                TableRow { part: row.text("tableoid").into(), values: columns.iter().map(value).collect() }
            };
            let contents = Table {
                oid: oid.into(),
                key: keys.map(|column| column.text("attname").into()).collect(),
                columns: columns.iter().map(column).collect(),
                parts,
                rows: rows.iter().map(row).collect(),
            };
            (name.to_owned(), contents)
        };
        Self(tables.iter().map(read).collect())
    }

    fn by_oid(&self, oid: &str) -> Option<&Table> {
        self.0.values().find(|table| table.oid == oid)
    }
}

/// Undoes the one `RENAME VALUE` of the model.
fn with_first_labels(json: &str) -> String {
    json.replace(r#""okay""#, r#""fine""#)
}

/// As `jsonb` prints it. No name here has a character that needs an escape.
fn object<'a>(fields: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    let mut fields: Vec<_> = fields.collect();
    fields.sort_by_key(|(name, _)| (name.len(), *name));
    format!("{{{}}}", fields.iter().map(|(name, value)| format!("\"{name}\": {value}")).collect::<Vec<_>>().join(", "))
}

/// Two versions of a table.
struct Versions<'a> {
    tables: [&'a Table; 2],
    /// The places of the columns that both have.
    shared: Vec<[usize; 2]>,
}

impl<'a> Versions<'a> {
    /// A new name is known as such if a side still has the column, or a later one, as it was at the parting.
    fn new(tables @ [a, b]: [&'a Table; 2], at_parting: Option<&Table>) -> Self {
        let all = || (0..a.columns.len()).flat_map(|one| (0..b.columns.len()).map(move |other| [one, other]));
        let columns = |[one, other]: [usize; 2]| [&a.columns[one], &b.columns[other]];
        let twins = || all().filter(|&pair| a.oid == b.oid && columns(pair)[0].number == columns(pair)[1].number);
        let is_as_it_was = |now: &Column| {
            at_parting
                .is_some_and(|it| it.columns.iter().any(|was| (was.number, &was.writer) == (now.number, &now.writer)))
        };
        let last_known = twins().filter(|&pair| columns(pair).into_iter().any(is_as_it_was)).max();
        let has_one_name = |pair| columns(pair)[0].name == columns(pair)[1].name;
        let mut shared: Vec<_> = twins().filter(|&pair| Some(pair) <= last_known || has_one_name(pair)).collect();
        for pair in all().filter(|&pair| has_one_name(pair)) {
            if shared.iter().all(|taken| taken[0] != pair[0] && taken[1] != pair[1]) {
                shared.push(pair);
            }
        }
        Self { tables, shared }
    }

    fn is_shared(&self, side: usize, place: usize) -> bool {
        self.shared.iter().any(|pair| pair[side] == place)
    }

    /// The shared columns, and on the new side the others that differ from their defaults.
    fn compared(&self, side: usize, row: &'a TableRow) -> Vec<&'a String> {
        let [a, b] = self.tables;
        let is_set = |&place: &usize| {
            let (part, column) = (&b.parts[&row.part], &b.columns[place]);
            let is_rewritten = a.parts.get(&row.part).is_none_or(|old| old.file != part.file);
            let default = part.missing.get(&column.name).or(column.declared_default.as_ref().filter(|_| is_rewritten));
            row.values[place] != *default.map_or("null", String::as_str)
        };
        let added = (0..row.values.len()).filter(|&place| side == 1 && !self.is_shared(1, place)).filter(is_set);
        self.shared.iter().map(|pair| pair[side]).chain(added).map(|place| &row.values[place]).collect()
    }

    /// The rows of one side that are left when each row of the other has cancelled one.
    fn surplus(&self, side: usize) -> Vec<&'a TableRow> {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        self.tables[side].rows.iter().for_each(|row| rows.entry(self.compared(side, row)).or_default().push(row));
        self.tables[1 - side]
            .rows
            .iter()
            .for_each(|row| _ = rows.entry(self.compared(1 - side, row)).or_default().pop());
        rows.into_values().flatten().collect()
    }

    /// As row_diff prints them.
    fn changes(&self) -> Vec<String> {
        let [old_key, new_key] = [0, 1].map(|side| {
            let table = self.tables[side];
            let key =
                Vec::from_iter(self.shared.iter().filter(|pair| table.key.contains(&table.columns[pair[side]].name)));
            Some(key).filter(|key| !key.is_empty() && key.len() == table.key.len())
        });
        let key = new_key.filter(|key| Some(key) == old_key.as_ref());
        let json = |side: usize, row: &TableRow| {
            let fields = self.tables[side].columns.iter().map(|column| &column.name).zip(&row.values).enumerate();
            object(
                fields.filter(|&(place, _)| key.is_some() || side == 1 || self.is_shared(0, place)).map(|(_, it)| it),
            )
        };
        let Some(key) = &key else {
            let removed = self.surplus(0).into_iter().map(|row| format!("removed|NULL|{}|NULL", json(0, row)));
            return removed
                .chain(self.surplus(1).into_iter().map(|row| format!("added|NULL|NULL|{}", json(1, row))))
                .collect();
        };
        let [a, b] = [0, 1].map(|side| {
            let key = |row: &TableRow| {
                object(key.iter().map(|it| (&self.tables[1].columns[it[1]].name, &row.values[it[side]])))
            };
            self.tables[side].rows.iter().map(|row| (key(row), row)).collect::<BTreeMap<_, _>>()
        });
        let change = |key| match (a.get(key), b.get(key)) {
            (Some(old), Some(new)) => (self.compared(0, old) != self.compared(1, new))
                .then(|| format!("changed|{key}|{}|{}", json(0, old), json(1, new))),
            (Some(old), None) => Some(format!("removed|{key}|{}|NULL", json(0, old))),
            (None, new) => Some(format!("added|{key}|NULL|{}", json(1, new?))),
        };
        a.keys().chain(b.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect()
    }

    fn is_rewritten(&self) -> bool {
        let [a, b] = self.tables;
        b.parts.iter().any(|(oid, new)| {
            let old = a.parts.get(oid).or(a.parts.values().find(|old| old.name == new.name));
            old.is_some_and(|old| old.file != new.file)
        })
    }

    /// An old row as rows_in gives it.
    fn converted(&self, row: &TableRow) -> String {
        let (table, null) = (self.tables[1], "null".to_owned());
        object(table.columns.iter().enumerate().map(|(place, Column { name, declared_default, .. })| {
            let old = self.shared.iter().find(|pair| pair[1] == place).map(|pair| &row.values[pair[0]]);
            (name, old.or(table.parts[&table.oid].missing.get(name)).or(declared_default.as_ref()).unwrap_or(&null))
        }))
    }
}

/// A renamed table goes by its old name if a dropped one has had its new name, or one that goes by its old name has.
/// The model gives no added table such a name.
fn listed_as<'a>(a: &'a Contents, b: &Contents, name: &'a String, table: &Table) -> &'a String {
    let mut holder = a.0.get(name);
    for _ in 0..a.0.len() {
        let Some((next, _)) = b.0.iter().find(|(_, new)| holder.is_some_and(|old| old.oid == new.oid)) else { break };
        holder = a.0.get(next);
    }
    let is_taken = holder.is_some_and(|old| b.by_oid(&old.oid).is_none());
    a.0.iter().find(|(_, old)| is_taken && old.oid == table.oid).map_or(name, |(old, _)| old)
}

/// The rows of a table that only one side has.
fn alone(table: &Table, is_new: bool) -> Vec<String> {
    let change = |row: &TableRow| {
        let fields = || table.columns.iter().map(|column| &column.name).zip(&row.values);
        let key =
            if table.key.is_empty() { "NULL".into() } else { object(fields().filter(|it| table.key.contains(it.0))) };
        let row = object(fields());
        if is_new { format!("added|{key}|NULL|{row}") } else { format!("removed|{key}|{row}|NULL") }
    };
    table.rows.iter().map(change).collect()
}

#[track_caller]
fn assert_same_rows(found: Vec<String>, mut expected: Vec<String>, what: &str) {
    let mut found = Vec::from_iter(found.iter().map(|row| with_first_labels(row)));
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
    at_parting: &Contents,
    mut choose: impl FnMut(bool) -> bool,
) -> usize {
    let mut expected = Vec::new();
    for name in a.0.keys().chain(b.0.keys()).collect::<BTreeSet<_>>() {
        let namesake = a.0.get(name).filter(|table| b.by_oid(&table.oid).is_none());
        let new_table = b.0.iter().find(|&(new, table)| listed_as(a, b, new, table) == name);
        let (new_name, new_table) = (new_table.map_or(name, |(new, _)| new), new_table.map(|(_, table)| table));
        let renamed = new_table.and_then(|table| a.by_oid(&table.oid));
        let both = renamed.or(namesake).zip(new_table).map(|(a, b)| Versions::new([a, b], at_parting.by_oid(&a.oid)));
        let mut changes = both.as_ref().map_or(new_table.map_or(Vec::new(), |it| alone(it, true)), Versions::changes);
        changes.extend(namesake.filter(|_| both.is_none()).into_iter().flat_map(|it| alone(it, false)));
        let is_rewritten = both.as_ref().is_some_and(Versions::is_rewritten);
        let differs = is_rewritten || !changes.is_empty();
        if differs {
            let count = |kind| changes.iter().filter(|change| change.starts_with(kind)).count();
            let counts = ["added", "changed", "removed"].map(|kind| count(kind).to_string()).join("|");
            expected.push(format!("{name}|{counts}|{}", if is_rewritten { "t" } else { "f" }));
        }
        if !choose(differs) || namesake.or(new_table).is_none() {
            continue;
        }
        let found = in_new.rows(format!("SELECT * FROM row_diff('{old}', '{new}', {})", literal(name)));
        assert_same_rows(found, changes, name);
        let Some(both @ Versions { tables: [a, b], .. }) = &both else { continue };
        let rows_in =
            |changed_only| format!("SELECT to_jsonb(t) FROM rows_in(NULL::{new_name}, '{old}', {changed_only}) t");
        if both.shared.iter().any(|pair| a.columns[pair[0]].type_name != b.columns[pair[1]].type_name) {
            in_new.fails(rows_in(true)).has_code("42804");
            continue;
        }
        for (changed_only, wanted) in [(true, both.surplus(0)), (false, a.rows.iter().collect())] {
            let wanted = wanted.into_iter().map(|row| both.converted(row)).collect();
            match in_new.try_query(rows_in(changed_only)) {
                Ok(rows) => assert_same_rows(rows.iter().map(Row::to_string).collect(), wanted, &rows_in(changed_only)),
                // What a regclass names has been renamed here.
                Err(error) => assert!(error.contains("information_schema"), "{error}"),
            }
        }
    }
    let differing = expected.len();
    let found = in_new.rows(format!("SELECT * FROM table_diff('{old}', '{new}') WHERE relation NOT LIKE 'busy.%'"));
    assert_same_rows(found, expected, "table_diff");
    differing
}

/// Checks every table that differs between `a` and `b`, which the sessions are in. Only `b` may have renamed a column.
#[track_caller]
pub fn check_twins([a, b]: &[Session; 2]) -> usize {
    let old = Contents::of(a);
    check(b, ("a", &old), ("b", &Contents::of(b)), &old, |differs| differs)
}
