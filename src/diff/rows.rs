//! The comparisons of rows.

use std::collections::HashSet;
use std::ffi::CString;
use std::ops::Range;

use diffing::columns::Writers;
use diffing::pairing::{self, Compared, Difference, NEW, OLD};

use super::blocks::{self, Blocks, ToRead};
use super::handover::Handover;
use super::new_names::NewNames;
use super::plan::Plan;
use super::reading::Reading;
use super::side::{self, Side};
use super::table::Refusal;
use super::table::description::Description;
use super::table::input::{ResultTable, Texts};
use super::table::listing::{self, TableName};
use super::table::reader::{self, Form, Request, RowVersion, Rows, json_of};
use super::tables::{self, Columns, Pair, Version};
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
        for (name, pair) in tables::pairs(tables) {
            let is_rewritten = pair[OLD].zip(pair[NEW]).is_some_and(|((_, a), (_, b))| tables::is_rewritten([a, b]));
            let counts = match comparison.columns(name, pair) {
                Ok(columns) => comparison.count(pair, Plan::for_counts(pair, &columns))?,
                Err(_) => None,
            };
            let is_same = if counts.is_some() { counts == Some([0; 3]) } else { comparison.is_unwritten(pair)? };
            if !is_same || is_rewritten {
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
        let pairs = tables::pairs(tables);
        // A table that has been renamed is found by its old name too, unless another has taken that.
        let has_had = |pair: &Pair, name| pair[OLD].is_some_and(|(_, old)| old.name() == name);
        let spellings = only.spellings();
        let name = spellings.iter().find_map(|name| {
            let found =
                pairs.iter().find(|named| named.0 == name).or(pairs.iter().find(|(_, pair)| has_had(pair, name)));
            found.map(|named| named.0)
        });
        let (name, encoding) = (name.ok_or_else(|| missing(relation, "either database"))?, comparison.encoding);
        let jsonb = |bytes: &[u8]| Jsonb::new(encoding.convert(json_of(bytes), Encoding::of_database()));
        for &(_, pair) in pairs.iter().filter(|named| named.0 == name) {
            let plan = Plan::for_json(pair, &comparison.columns(name, pair)?);
            let has_key = plan.has_key;
            comparison.rows(pair, plan, |Difference { key, values, copies }| {
                let rows = values.map(|value| value.map(|value| jsonb(if value.is_empty() { key } else { value })));
                report(RowChange { key: has_key.then(|| jsonb(key)), rows, copies });
            })?;
        }
        Ok(())
    })
}

/// Reports the rows that `table` has in the old side, each with its number of copies. The new side is the current database.
pub fn rows_in(
    table: &ResultTable,
    sides: [&Side; 2],
    changed_only: bool,
    report: &mut dyn FnMut(Texts, u64),
) -> Result<()> {
    let (name, databases) = (&table.spelling, sides.map(|side| &side.name));
    let find = |side: usize, found: &[Description]| {
        let place = found.iter().position(|it| it.oid() == table.oid).or(found.iter().position(|it| it.name() == name));
        place.ok_or_else(|| missing(name, &format!("database \"{}\"", databases[side])))
    };
    let own = Version { database: databases[NEW], oid: table.oid, access: &table.access };
    let mut report = |columns: &Columns, row: &[u8], encoding: Encoding, copies| {
        let mut texts: Texts = table.defaults.iter().map(|text| Some(text.as_ref()?.as_c_str().into())).collect();
        for (place, text) in columns.pairs.iter().filter_map(|pair| pair[OLD].and(pair[NEW])).zip(reader::texts_of(row))
        {
            let text = text.map(|text| CString::new(encoding.convert(text, Encoding::of_database())));
            texts[place] = text.map(|text| text.expect("text has no zero"));
        }
        report(texts, copies);
    };
    if changed_only && sides[OLD].oid != sides[NEW].oid {
        return Comparison::run(sides, Some(&table.name), |comparison, [theirs, ours]| {
            let (old, new) = (find(OLD, theirs)?, find(NEW, ours)?);
            let (pair, encoding) = ([Some((old, &theirs[old])), Some((new, &ours[new]))], comparison.encoding);
            let columns = comparison.columns(name, pair)?;
            columns.require_convertible(name, databases)?;
            comparison.rows(pair, Plan::for_text(&columns), |Difference { key, values, copies }| {
                values[OLD].inspect(|_| report(&columns, key, encoding, copies));
            })
        });
    }
    let [(mut reading, found)] = Reading::start([sides[OLD]], Some(&table.name))?;
    let mut read = || {
        let (place, mut shared, encoding) = (find(OLD, &found)?, None, reading.encoding);
        let versions = [Some(Version::of(databases[OLD], &found[place])), Some(own)];
        let columns = Columns::of(name, versions, |id| {
            side::have_snapshot_in_common(sides)
                || shared.get_or_insert_with(|| reading.writers().shared_with(&listing::writers())).reach(id)
        })?;
        columns.require_convertible(name, databases)?;
        if !changed_only {
            let (Plan { columns: [wanted, _], new_names, form, .. }, blocks) =
                (Plan::for_text(&columns), blocks::whole(&found[place].parts));
            let rewritten = vec![false; blocks.len()];
            let rows = Rows {
                columns: wanted,
                new_names,
                form,
                encoding,
                blocks,
                rewritten,
                skipped: Vec::new(),
                handover: None,
            };
            reading.ask((place, &found[place]), Request::Rows(rows));
            while let Some(batch) = reading.next_rows() {
                batch.rows().for_each(|row| report(&columns, row.key, encoding, 1));
            }
        }
        Ok(())
    };
    let outcome = read();
    Reading::finish([reading]);
    outcome
}

fn missing(table: &Text, place: &str) -> Error {
    Error::new(Code::ERRCODE_UNDEFINED_TABLE, format!("table {table} does not exist in {place}"))
        .hint("Name its schema, unless search_path has it. Views, temporary and system tables are not compared.")
}

struct Comparison<'a> {
    sides: [&'a Side; 2],
    handovers: [Option<Handover>; 2],
    /// The transactions that are known to be older than the parting, once that has been asked.
    shared_writers: Option<Writers>,
    readings: [Reading; 2],
    /// `None` if the caller's snapshot can be older than what the sides share, so that equal pages prove nothing.
    blocks: Option<Blocks>,
    /// That of the rows which both sides send.
    encoding: Encoding,
}

impl<'a> Comparison<'a> {
    /// The sides must be two databases: a lock request that came between two jobs in one would hold both for good.
    fn run(
        sides: [&'a Side; 2],
        only: Option<&TableName>,
        work: impl FnOnce(&mut Self, &[Vec<Description>; 2]) -> Result<()>,
    ) -> Result<()> {
        let [(a, tables_a), (b, tables_b)] = Reading::start(sides, only)?;
        fault::point("diff_started");
        let encoding = if a.encoding == b.encoding { a.encoding } else { Encoding::UTF8 };
        let is_behind = (a.is_callers() && sides[NEW].is_recent) || (b.is_callers() && sides[OLD].is_recent);
        let blocks = (!is_behind).then(|| Blocks::new(sides.map(|side| side.oid)));
        let handovers = Handover::between(sides);
        let mut comparison = Self { sides, handovers, shared_writers: None, readings: [a, b], blocks, encoding };
        let outcome = work(&mut comparison, &[tables_a, tables_b]);
        Reading::finish(comparison.readings);
        outcome
    }

    /// An error says why the caller cannot read the table.
    fn columns<'t>(&mut self, name: &Text, pair: Pair<'t>) -> Result<Columns<'t>>
    where
        'a: 't,
    {
        let Self { sides, shared_writers, readings: [old, new], .. } = self;
        let versions = [OLD, NEW].map(|side| pair[side].map(|(_, table)| Version::of(&sides[side].name, table)));
        Columns::of(name, versions, |id| {
            shared_writers.is_none() && side::have_snapshot_in_common(*sides)
                || shared_writers.get_or_insert_with(|| old.writers().shared_with(&new.writers())).reach(id)
        })
    }

    /// `None` if the caller sees no change, but does not see all.
    fn count(&mut self, pair: Pair, plan: Plan) -> Result<Option<[u64; 3]>> {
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

    /// Whether both sides have the same versions of rows. It compares no values, so of the rows that the caller may not
    /// see it tells only what the statistics do.
    fn is_unwritten(&mut self, pair: Pair) -> Result<bool> {
        let [Some(old), Some(new)] = pair else { return Ok(false) };
        let parts = [old, new].map(|(_, table)| &table.parts[..]);
        let has_parts = [old, new].iter().all(|(_, table)| matches!(table.access, Ok(_) | Err(Refusal::UsersCode)));
        if !has_parts || !blocks::differ_only_in_versions(parts) {
            return Ok(false);
        }
        let to_read = self.blocks.as_ref().map_or_else(|| Ok(ToRead::whole(parts)), |all| all.to_read(parts, &[]))?;
        for ((reading, table), blocks) in self.readings.iter_mut().zip([old, new]).zip(to_read.blocks) {
            reading.ask(table, Request::Versions { blocks, only_toasted: false });
        }
        let (next, mut is_same) = (|side: usize| self.readings[side].next_rows(), true);
        pairing::compare::<TemporaryFile>(next, |value| value, spool::work_mem_bytes(), |_| is_same = false);
        Ok(is_same)
    }

    fn rows(&mut self, pair: Pair, plan: Plan, report: impl FnMut(Difference)) -> Result<()> {
        let parts = pair.map(|table| table.map_or(&[][..], |(_, table)| &table.parts));
        // Policies can depend on the time, and on settings.
        let blocks = self.blocks.as_ref().filter(|_| !plan.has_policy);
        let to_read = blocks.map_or_else(|| Ok(ToRead::whole(parts)), |all| all.to_read(parts, &plan.pairs))?;
        let (skipped, mut is_asked) = (self.shared_versions(pair, to_read.toasted), [false; 2]);
        let files: HashSet<_> = parts[OLD].iter().map(|part| (part.oid, part.relfilenode)).collect();
        for (side, (columns, blocks)) in plan.columns.into_iter().zip(to_read.blocks).enumerate() {
            if let Some(table) = pair[side].filter(|_| blocks.iter().any(|runs| !runs.is_empty())) {
                let (form, encoding, skipped) = (plan.form, self.encoding, skipped.clone());
                let rewritten = parts[side].iter().map(|part| !files.contains(&(part.oid, part.relfilenode))).collect();
                let handover = self.handovers[side].filter(|_| matches!(form, Form::Json { .. }));
                let new_names = if side == OLD { plan.new_names.clone() } else { NewNames::default() };
                let rows = Rows { columns, new_names, form, encoding, blocks, rewritten, skipped, handover };
                self.readings[side].ask(table, Request::Rows(rows));
                is_asked[side] = true;
            }
        }
        let next = |side: usize| is_asked[side].then(|| self.readings[side].next_rows())?;
        let compared: Compared = match plan.form {
            Form::Json { shows_own: true, .. } => reader::compared,
            _ => |value| value,
        };
        pairing::compare::<TemporaryFile>(next, compared, spool::work_mem_bytes(), report);
        Ok(())
    }

    /// The versions of rows with TOAST values that both sides see in these blocks, in order. Those beyond `work_mem` are
    /// left out, and so get compared like other rows.
    fn shared_versions(&mut self, pair: Pair, blocks: [Vec<Vec<Range<u32>>>; 2]) -> Vec<RowVersion> {
        let ([Some(old), Some(new)], false) = (pair, blocks[OLD].iter().all(Vec::is_empty)) else { return Vec::new() };
        for ((reading, table), blocks) in self.readings.iter_mut().zip([old, new]).zip(blocks) {
            reading.ask(table, Request::Versions { blocks, only_toasted: true });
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
