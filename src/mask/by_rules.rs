//! Masks the tables of the current database by their columns' rules.
//!
//! Mistakes show early: first those that the catalogs can tell, then those in values and expressions, and then those that
//! a trial on a sample of each large table meets. Small tables are masked before large ones.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::CStr;

use masking::fakes::Limits;
use masking::key::Key;
use masking::plan::Plan;
use masking::rules::{Cause, Fake, Refusal, Rule, Rules};
use masking::schema::{Class, Place, Schema, Table};
use masking::search::Replaced;
use pgrx::pg_sys::Oid;

use super::table::rewrite::{Masker, Work};
use super::tables::Set;
use super::{schema, table, text};
use crate::diff::table::Open;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::scoped;
use crate::pg::base::text::Text;
use crate::pg::catalog::{Catalog, Value, query};
use crate::pg::process::worker;
use crate::pg::storage::blocks::TemporaryBlocks;

const CONSTRAINTS: Catalog = Catalog::new(2606, 2667);

/// A table of more blocks gets a trial on so many.
const TRIAL_BLOCKS: u32 = 32;

/// A fake follows from the text of its value, which must not depend on who asks.
const PRINTING: [(&CStr, &CStr); 6] = [
    (c"DateStyle", c"ISO, YMD"),
    (c"TimeZone", c"UTC"),
    (c"bytea_output", c"hex"),
    (c"array_nulls", c"on"),
    (c"xmloption", c"content"),
    (c"extra_float_digits", c"3"),
];

/// Those of tables that have rows. The copies for a referenced table's partitions are validated with their original.
const FOREIGN_KEYS: &str = "
    SELECT k.oid, conrelid, conkey, confrelid, confkey,
           format('ALTER TABLE %s VALIDATE CONSTRAINT %I', conrelid::regclass, conname) AS statement
    FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
    WHERE contype = 'f' AND convalidated AND relkind = 'r'
      AND (conparentid = 0 OR confrelid = (SELECT confrelid FROM pg_constraint WHERE oid = k.conparentid))";

/// For each column that draws from a rising sequence, what moves that past the column's values.
const SEQUENCES: &str = "
    SELECT relation, number,
           format('SELECT pg_catalog.setval(%s, least(top, %s)) FROM (SELECT pg_catalog.max(%I) AS top FROM %s) t, %s WHERE top >= last_value',
                  seqrelid, seqmax, attname, relation::regclass, seqrelid::regclass) AS statement
    FROM (
        SELECT refobjid, refobjsubid, objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid
        UNION
        SELECT adrelid, adnum, refobjid FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid
        WHERE refclassid = 'pg_class'::regclass
    ) uses (relation, number, sequence)
    JOIN pg_sequence ON seqrelid = sequence AND seqincrement > 0 JOIN pg_attribute ON (attrelid, attnum) = (relation, number)";

pub fn parse(json: &Text) -> Result<Rules> {
    Rules::parse(&text::read(json.as_bytes())).map_err(to_error)
}

fn to_error(Refusal { cause, message, hint }: Refusal) -> Error {
    let code = match cause {
        Cause::Invalid => Code::ERRCODE_INVALID_PARAMETER_VALUE,
        Cause::NoColumn => Code::ERRCODE_UNDEFINED_COLUMN,
        Cause::NoRule | Cause::Trigger => Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
        Cause::Ambiguous => Code::ERRCODE_AMBIGUOUS_COLUMN,
        Cause::Type => Code::ERRCODE_DATATYPE_MISMATCH,
        Cause::NotNull => Code::ERRCODE_NOT_NULL_VIOLATION,
        Cause::ForeignKey => Code::ERRCODE_FOREIGN_KEY_VIOLATION,
    };
    Error::new(code, text::show(&message)).hint(hint)
}

pub struct ByRules {
    schema: Schema,
    plan: Plan,
    key: Key,
    limits: HashMap<Fake, Limits>,
}

impl ByRules {
    /// Call this while the triggers are still on.
    pub fn plan(json: &Text, key: &[u8], emptied: &Set) -> Result<Self> {
        let (rules, schema) = (worker::in_transaction(|| parse(json))?, schema::read(None, None));
        let plan = Plan::new(&rules, &schema, emptied).map_err(to_error)?;
        let by_rules = Self { limits: plan.limits(&schema), schema, plan, key: Key::new(key) };
        let others =
            Vec::from_iter(by_rules.masked_tables().filter(|table| !table.is_owned).map(|table| &*table.quoted));
        if !others.is_empty() {
            return Err(Error::permission_denied(format!(
                "must be owner of tables to mask them: {}",
                text::show(&others.join(", "))
            ))
            .detail("Masking runs as the owner of the database.")
            .hint("Give that role the tables, or membership in the role that owns them."));
        }
        Ok(by_rules)
    }

    /// Whether the column has to be free of real values, and is not masked by a rule.
    pub fn checks(&self, place: Place) -> bool {
        self.plan.0.get(&place).is_none_or(|rule| *rule == Rule::Keep)
    }

    pub fn needs_search(&self, place: Place) -> bool {
        self.plan.needs_search(&self.schema, place)
    }

    pub fn masks_any(&self, class: Class) -> bool {
        self.schema
            .columns()
            .any(|(table, column)| column.class == class && self.plan.masks((table.oid, column.number)))
    }

    fn rewrites(&self, table: u32) -> bool {
        self.plan.0.range((table, 0)..=(table, i16::MAX)).any(|(_, rule)| !rule.keeps())
    }

    fn masked_tables(&self) -> impl Iterator<Item = &Table> {
        self.schema.tables.values().filter(|table| table.has_files && self.rewrites(table.oid))
    }

    /// Building indexes gets the half of `maintenance_work_mem` that the `replaced` values leave.
    pub fn apply(&self, replaced: &mut Replaced) {
        let for_indexes = Text::new(format!("{}kB", (table::maintenance_memory() >> 11).max(1024)));
        let settings = Vec::from_iter(PRINTING.into_iter().chain([(c"maintenance_work_mem", for_indexes.as_c_str())]));
        let mut tables = Vec::new();
        for table in self.masked_tables() {
            let blocks = self.with_work(table, |work| {
                worker::in_transaction(|| {
                    let open = open(table);
                    scoped::with(&settings, || drop(Masker::new(work, &open)));
                    table::block_count(&open)
                })
            });
            tables.push((blocks, table));
        }
        tables.sort_by_key(|&(blocks, _)| blocks);
        let keys = self.changed_foreign_keys();
        for (_, table) in tables.iter().filter(|&&(blocks, _)| blocks > TRIAL_BLOCKS) {
            let trial = |work: &Work| scoped::with(&settings, || _ = rewrite(work, TRIAL_BLOCKS, &mut no_values()));
            let own_keys = keys.iter().filter(|key| key.table == table.oid && key.can_be_tried);
            self.with_work(table, |work| {
                table::rolled_back(|| {
                    trial(work);
                    own_keys.for_each(ForeignKey::validate);
                });
            });
        }
        tables.retain(|(_, table)| {
            self.with_work(table, |work| {
                worker::in_transaction(|| scoped::with(&settings, || rewrite(work, u32::MAX, replaced)))
            })
        });
        self.move_rows(tables.into_iter().map(|(_, table)| table));
        keys.iter().for_each(|key| worker::in_transaction(|| key.validate()));
        self.advance_sequences();
    }

    /// Puts the name of the table or the column before an error's message.
    fn with_work<T>(&self, table: &Table, step: impl FnOnce(&Work) -> T) -> T {
        let rules =
            table.columns.iter().filter_map(|column| Some((column, self.plan.0.get(&(table.oid, column.number))?)));
        let work = Work {
            table,
            rules: rules.filter(|(_, rule)| !rule.keeps()).collect(),
            key: self.key,
            limits: &self.limits,
            column: Cell::new(0),
        };
        worker::try_transactions(|| step(&work)).unwrap_or_else(|error| {
            let column =
                table.column(work.column.get()).map_or_else(String::new, |column| format!(".{}", column.quoted));
            error.raise_explaining(text::show(&format!("cannot mask {}{column}", table.quoted)))
        })
    }

    /// Inserts the rows whose masked keys belong in other partitions. Foreign keys are validated afterwards, since a row
    /// can come before the one that it references.
    fn move_rows<'a>(&self, partitions: impl Iterator<Item = &'a Table>) {
        let set_role = |role| worker::set(&Text::new("session_replication_role"), &Text::new(role));
        for partition in partitions {
            let stored = Vec::from_iter(partition.columns.iter().filter(|column| !column.is_generated));
            let [columns, fields] = ["", "(moved)."].map(|start| {
                Vec::from_iter(stored.iter().map(|column| format!("{start}{}", column.quoted))).join(", ")
            });
            let (root, moved) =
                (self.schema.holders(partition, stored[0]).pop().unwrap_or(partition), moved_table(partition));
            let insert =
                format!("INSERT INTO {} ({columns}) OVERRIDING SYSTEM VALUE SELECT {fields} FROM {moved}", root.quoted);
            self.with_work(root, |_| {
                worker::in_transaction(|| {
                    set_role("replica");
                    table::execute(&text::write(&format!("{insert}; DROP TABLE {moved}")));
                    set_role("origin");
                });
            });
        }
    }

    fn changed_foreign_keys(&self) -> Vec<ForeignKey> {
        let is_new = |table: Oid, columns: Vec<i16>| {
            let is_generated = |place: Place| self.schema.column(place).is_some_and(|(_, column)| column.is_generated);
            let mut places = columns.into_iter().map(|number| (table.to_u32(), number));
            places.any(|place| self.plan.masks(place) || is_generated(place) && self.rewrites(place.0))
        };
        let convert = |row: query::Columns| {
            let (table, referenced): (Oid, Oid) = (row.get("conrelid"), row.get("confrelid"));
            let has_new_key = is_new(referenced, row.get("confkey"));
            let (own, _) = self.schema.column((table.to_u32(), row.get::<Vec<i16>>("conkey")[0]))?;
            let is_own = self.schema.holders(own, &own.columns[0]).iter().any(|it| it.oid == referenced.to_u32());
            (has_new_key || is_new(table, row.get("conkey"))).then(|| ForeignKey {
                oid: row.get("oid"),
                table: own.oid,
                statement: row.get("statement"),
                can_be_tried: !has_new_key && !is_own,
            })
        };
        worker::in_transaction(|| query::select(FOREIGN_KEYS, &[], convert)).into_iter().flatten().collect()
    }

    /// A pseudonym can be a number that the sequence has yet to give.
    fn advance_sequences(&self) {
        let convert = |row: query::Columns| {
            let place = (row.get::<Oid>("relation").to_u32(), row.get::<i32>("number") as i16);
            let is_integer =
                self.schema.column(place).is_some_and(|(_, column)| column.class == Class::Integer && !column.is_array);
            (is_integer && self.plan.masks(place)).then(|| row.get::<Text>("statement"))
        };
        if self.masks_any(Class::Integer) {
            let statements = worker::in_transaction(|| query::select(SEQUENCES, &[], convert));
            statements.iter().flatten().for_each(|statement| worker::in_transaction(|| table::execute(statement)));
        }
    }
}

struct ForeignKey {
    oid: Oid,
    table: u32,
    statement: Text,
    /// Whether the referenced keys are all there, and as they will be, when its table has only a masked sample.
    can_be_tried: bool,
}

impl ForeignKey {
    fn validate(&self) {
        let row = CONSTRAINTS.rows(&[crate::pg::catalog::Key::Oid(c"oid", self.oid)]).remove(0);
        CONSTRAINTS.update(&row.with(&[Value::new(c"convalidated", false)]));
        table::execute(&self.statement);
    }
}

/// They get half of `maintenance_work_mem`.
pub fn no_values() -> Replaced {
    Replaced::new((table::maintenance_memory() / 2).clamp(512 << 10, 1 << 30), Box::<TemporaryBlocks>::default())
}

fn open(table: &Table) -> Open {
    table::open(table.oid).expect("nobody else is in the database")
}

fn moved_table(partition: &Table) -> String {
    format!("pg_temp.pg_clone_moved_{}", partition.oid)
}

/// Returns whether rows are left to move to other partitions.
fn rewrite(work: &Work, most_blocks: u32, replaced: &mut Replaced) -> bool {
    let (open, name) = (open(work.table), moved_table(work.table));
    let for_moved = || {
        table::execute(&text::write(&format!("CREATE TABLE {name} (moved {})", work.table.quoted)));
        query::select(&format!("SELECT '{name}'::regclass::oid"), &[], |row| row.get::<Oid>("oid").to_u32())[0]
    };
    let written = Masker::new(work, &open).write(&table::sample(&open, most_blocks), replaced, for_moved);
    drop(open);
    let has_moved_rows = written.has_moved_rows;
    written.swap();
    has_moved_rows
}
