//! The comparisons of rows.

use std::collections::BTreeMap;
use std::ops::Range;

use diffing::pairing::{self, Difference, NEW, OLD};

use super::blocks::{self, Blocks, ToRead};
use super::reading::Reading;
use super::side::Side;
use super::table::description::Description;
use super::table::input::ResultTable;
use super::table::listing::TableName;
use super::table::reader::{Form, Request, RowVersion, Rows, json_of};
use super::tables::{self, Version};
use crate::fault;
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::jsonb::Jsonb;
use crate::pg::base::text::Text;
use crate::pg::storage::spool::{self, TemporaryFile};

pub struct TableChange<'a> {
    pub name: &'a Text,
    /// Inserted, updated and deleted. `None` if the caller cannot tell.
    pub counts: Option<[u64; 3]>,
    pub is_rewritten: bool,
}

/// Reports, in the order of their names, the tables that are not known to be the same.
pub fn table_diff(sides: [&Side; 2], mut report: impl FnMut(TableChange)) -> Result<()> {
    if sides[OLD].oid == sides[NEW].oid {
        return Ok(());
    }
    Comparison::run(sides, None, |comparison, tables| {
        for (name, pair) in pairs(tables) {
            let is_rewritten = pair[OLD].zip(pair[NEW]).is_some_and(|((_, a), (_, b))| tables::is_rewritten([a, b]));
            let counts = match Plan::for_json(name, sides, pair) {
                Ok(plan) => comparison.count(pair, plan)?,
                Err(_) => None,
            };
            if counts != Some([0; 3]) || is_rewritten {
                report(TableChange { name, counts, is_rewritten });
            }
        }
        Ok(())
    })
}

pub struct RowChange {
    /// `None` if the rows are not paired by a key.
    pub key: Option<Jsonb>,
    pub rows: [Option<Jsonb>; 2],
    pub copies: u64,
}

pub fn row_diff(sides: [&Side; 2], relation: &Text, mut report: impl FnMut(RowChange)) -> Result<()> {
    let only = TableName::parse(relation)?;
    if sides[OLD].oid == sides[NEW].oid {
        let [(reading, tables)] = Reading::start([sides[OLD]], Some(&only))?;
        Reading::finish([reading]);
        return tables.first().map(drop).ok_or_else(|| missing(relation, "either database"));
    }
    Comparison::run(sides, Some(&only), |comparison, tables| {
        let mut pairs = pairs(tables);
        let first = only.spellings().iter().find_map(|name| pairs.remove_entry(name));
        let (name, pair) = first.ok_or_else(|| missing(relation, "either database"))?;
        let (plan, encoding) = (Plan::for_json(name, sides, pair)?, comparison.encoding);
        let jsonb = |bytes: &[u8]| Jsonb::new(encoding.convert(json_of(bytes), Encoding::of_database()));
        comparison.rows(pair, plan, |Difference { key, values, copies }| {
            let has_key = values.iter().flatten().any(|value| !value.is_empty());
            let rows = values.map(|value| value.map(|value| jsonb(if has_key { value } else { key })));
            report(RowChange { key: has_key.then(|| jsonb(key)), rows, copies });
        })
    })
}

/// Reports the rows that `table` has in `other`, as [`Form::Text`], each with its encoding and its number of copies.
pub fn rows_in(
    table: &ResultTable,
    other: &Side,
    changed_only: bool,
    report: &mut dyn FnMut(&[u8], Encoding, u64),
) -> Result<()> {
    let (here, name) = (Side::current()?, &table.spelling);
    let columns_in = |side: &Side, found: &[Description]| {
        let found = found.first().ok_or_else(|| missing(name, &format!("database \"{}\"", side.name)))?;
        let own = Version { database: &here.name, access: &table.access };
        tables::matching_columns(name, [own, Version { database: &side.name, access: &found.access }])
    };
    if changed_only && other.oid != here.oid {
        return Comparison::run([other, &here], Some(&table.name), |comparison, [theirs, ours]| {
            let (columns, encoding) = ([columns_in(other, theirs)?, columns_in(&here, ours)?], comparison.encoding);
            let plan = Plan { columns, form: Form::Text, is_partial: false };
            comparison.rows([Some((0, &theirs[0])), Some((0, &ours[0]))], plan, |Difference { key, values, copies }| {
                values[OLD].inspect(|_| report(key, encoding, copies));
            })
        });
    }
    let [(mut reading, found)] = Reading::start([other], Some(&table.name))?;
    let (outcome, encoding) = (columns_in(other, &found), reading.encoding);
    let outcome = outcome.map(|columns| {
        if !changed_only {
            let blocks = blocks::whole(&found[0].parts);
            let request = Request::Rows(Rows { columns, form: Form::Text, encoding, blocks, skipped: Vec::new() });
            reading.ask((0, &found[0]), &request);
            while let Some(batch) = reading.next_rows() {
                batch.rows().for_each(|row| report(row.key, encoding, 1));
            }
        }
    });
    Reading::finish([reading]);
    outcome
}

fn missing(table: &Text, place: &str) -> Error {
    Error::new(Code::ERRCODE_UNDEFINED_TABLE, format!("table {table} does not exist in {place}"))
        .hint("Name its schema, unless search_path has it. Views, temporary and system tables are not compared.")
}

/// The tables of one name, each with its place among its side's.
type Pair<'a> = [Option<(usize, &'a Description)>; 2];

fn pairs(tables: &[Vec<Description>; 2]) -> BTreeMap<&Text, Pair<'_>> {
    let mut pairs = BTreeMap::<_, Pair>::new();
    for (side, tables) in tables.iter().enumerate() {
        for (place, table) in tables.iter().enumerate() {
            pairs.entry(table.name()).or_default()[side] = Some((place, table));
        }
    }
    pairs
}

/// What to read of a pair.
struct Plan {
    columns: [Vec<Text>; 2],
    form: Form,
    /// Whether privileges hide some columns or rows.
    is_partial: bool,
}

impl Plan {
    /// An error says why the caller cannot read the table.
    fn for_json(name: &Text, sides: [&Side; 2], pair: Pair) -> Result<Self> {
        let present = sides.into_iter().zip(pair).filter_map(|(side, table)| Some((&side.name, table?.1)));
        let (versions, found): (Vec<_>, Vec<_>) =
            present.map(|(database, table)| (Version { database, access: &table.access }, table)).unzip();
        let hidden = tables::hidden_columns(name, &versions)?;
        let columns = pair.map(|table| table.map_or(Vec::new(), |(_, table)| tables::columns_except(table, &hidden)));
        let has_policy = found.iter().flat_map(|table| &table.access).any(|access| access.policy.is_some());
        let form = Form::Json { key: tables::shared_key(&found, &hidden) };
        Ok(Self { columns, form, is_partial: has_policy || !hidden.is_empty() })
    }
}

struct Comparison {
    readings: [Reading; 2],
    /// `None` if the caller's snapshot can be older than what the sides share, so that equal pages prove nothing.
    blocks: Option<Blocks>,
    /// That of the rows which both sides send.
    encoding: Encoding,
}

impl Comparison {
    /// The sides must be two databases: a lock request that came between two jobs in one would hold both for good.
    fn run(
        sides: [&Side; 2],
        only: Option<&TableName>,
        work: impl FnOnce(&mut Self, &[Vec<Description>; 2]) -> Result<()>,
    ) -> Result<()> {
        let [(a, tables_a), (b, tables_b)] = Reading::start(sides, only)?;
        fault::point("diff_started");
        let encoding = if a.encoding == b.encoding { a.encoding } else { Encoding::UTF8 };
        let is_behind = (a.is_callers() && sides[NEW].is_recent) || (b.is_callers() && sides[OLD].is_recent);
        let blocks = (!is_behind).then(|| Blocks::new(sides.map(|side| side.oid)));
        let mut comparison = Self { readings: [a, b], blocks, encoding };
        let outcome = work(&mut comparison, &[tables_a, tables_b]);
        Reading::finish(comparison.readings);
        outcome
    }

    /// `None` if the caller sees no change, but does not see all.
    fn count(&mut self, pair: Pair, mut plan: Plan) -> Result<Option<[u64; 3]>> {
        if pair.iter().any(Option::is_none) {
            (plan.columns, plan.form) = (Default::default(), Form::Text);
        }
        let (mut counts, is_partial) = ([0; 3], plan.is_partial);
        self.rows(pair, plan, |Difference { values, copies, .. }| {
            let [inserted, updated, deleted] = &mut counts;
            match values {
                [None, _] => *inserted += copies,
                [_, None] => *deleted += copies,
                _ => *updated += copies,
            }
        })?;
        Ok(Some(counts).filter(|&counts| counts != [0; 3] || !is_partial))
    }

    fn rows(&mut self, pair: Pair, plan: Plan, report: impl FnMut(Difference)) -> Result<()> {
        let parts = pair.map(|table| table.map_or(&[][..], |(_, table)| &table.parts));
        let to_read = self.blocks.as_ref().map_or_else(|| Ok(ToRead::whole(parts)), |all| all.to_read(parts))?;
        let (skipped, mut is_asked) = (self.shared_versions(pair, to_read.toasted), [false; 2]);
        for (side, (columns, blocks)) in plan.columns.into_iter().zip(to_read.blocks).enumerate() {
            if let Some(table) = pair[side].filter(|_| blocks.iter().any(|runs| !runs.is_empty())) {
                let (form, encoding, skipped) = (plan.form.clone(), self.encoding, skipped.clone());
                self.readings[side].ask(table, &Request::Rows(Rows { columns, form, encoding, blocks, skipped }));
                is_asked[side] = true;
            }
        }
        let next = |side: usize| is_asked[side].then(|| self.readings[side].next_rows())?;
        pairing::compare::<TemporaryFile>(next, spool::work_mem_bytes(), report);
        Ok(())
    }

    /// The versions of rows with TOAST values that both sides see in these blocks, in order. Those beyond `work_mem` are
    /// left out, and so get compared like other rows.
    fn shared_versions(&mut self, pair: Pair, blocks: [Vec<Vec<Range<u32>>>; 2]) -> Vec<RowVersion> {
        let ([Some(old), Some(new)], false) = (pair, blocks[OLD].iter().all(Vec::is_empty)) else { return Vec::new() };
        for ((reading, table), blocks) in self.readings.iter_mut().zip([old, new]).zip(blocks) {
            reading.ask(table, &Request::Versions(blocks));
        }
        let limit = spool::work_mem_bytes() / size_of::<RowVersion>();
        let mut take = |side: usize, is_wanted: &dyn Fn(&RowVersion) -> bool| {
            let mut versions = Vec::new();
            while let Some(batch) = self.readings[side].next_rows() {
                let found = batch.rows().map(|row| RowVersion::try_from(row.key).expect("each key is a version"));
                versions.extend(found.filter(is_wanted).take(limit - versions.len()));
            }
            versions.sort_unstable();
            versions
        };
        let olds = take(OLD, &|_| true);
        take(NEW, &|version| olds.binary_search(version).is_ok())
    }
}
