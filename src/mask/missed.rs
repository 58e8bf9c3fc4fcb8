//! Looks for what masking has missed: replaced values in the columns that are kept, and in bytes that no query shows.

use std::collections::HashSet;
use std::ops::Range;

use masking::schema::{Class, Column, Schema};
use masking::search::{self, Search};
use pgrx::PgLogLevel;
use pgrx::pg_sys;

use super::by_rules::ByRules;
use super::table::{self, read};
use super::tables::{Set, Tables};
use super::{scrub, text};
use crate::diff::table::Open;
use crate::pg::base::error::{Error, Result};
use crate::pg::process::worker;

/// A table of more blocks is sampled first. The rest is read for each column that has more than a few values there.
const WHOLE_BLOCKS: u32 = 16384;
const SAMPLE_BLOCKS: u32 = 2048;
const FEW_VALUES: usize = 16;

/// Fails if a kept column has a replaced value. Returns the tables that seem to have one outside their live rows.
pub fn search(schema: &Schema, by_rules: &ByRules, replaced: &Search) -> Result<Set> {
    let (mut found, mut sampled, mut unclean) = (Vec::new(), Vec::new(), Set::new());
    let has_uuids = by_rules.masks_any(Class::Uuid);
    for table in schema.tables.values().filter(|table| table.has_files && !replaced.is_empty()) {
        let can_have_one =
            |column: &&Column| search::can_hold_values(column.class) && (column.class != Class::Uuid || has_uuids);
        let kept =
            table.columns.iter().filter(|column| !column.is_generated && by_rules.checks((table.oid, column.number)));
        let columns = Vec::from_iter(kept.filter(can_have_one));
        if columns.is_empty() {
            continue;
        }
        worker::in_transaction(|| {
            let open = table::open(table.oid).expect("nobody else is in the database");
            let (outcomes, blocks) = search_table(&open, &columns, replaced);
            for (column, outcome) in columns.iter().zip(outcomes) {
                let name = || schema.name_of((table.oid, column.number));
                found.extend((outcome == Outcome::Found).then(name));
                sampled.extend((outcome == Outcome::NotInSample).then(name));
            }
            if found.is_empty() && !by_rules.rewrites(table.oid) && has_leftovers(&open, &blocks, replaced) {
                unclean.insert(table.oid);
            }
        });
    }
    let list = |mut names: Vec<String>| {
        names.sort();
        names.dedup();
        text::show(&names.join(", "))
    };
    if !found.is_empty() {
        return Err(Error::wrong_state(format!(
            "kept columns have values that the rules replace elsewhere: {}",
            list(found)
        ))
        .detail("The snapshot would show those values.")
        .hint("Mask these columns too. To keep one as it is, give it the rule keep_unchecked."));
    }
    if !sampled.is_empty() {
        Error::news(format!(
            "these kept columns were searched only in a sample, where they hardly vary: {}",
            list(sampled)
        ))
        .report(PgLogLevel::NOTICE);
    }
    if replaced.one_in() > 1 {
        Error::warning(format!(
            "the kept columns were searched for only one in {} of the replaced values",
            replaced.one_in()
        ))
        .hint("Raise maintenance_work_mem to search for more.")
        .warn();
    }
    Ok(unclean)
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Found,
    NotInSample,
    NotThere,
}

/// Also returns the blocks that were read.
fn search_table(table: &Open, columns: &[&Column], replaced: &Search) -> (Vec<Outcome>, Vec<Range<u32>>) {
    let mut outcomes = vec![Outcome::NotThere; columns.len()];
    if table.is_heap() && table::block_count(table) > WHOLE_BLOCKS {
        let (blocks, mut seen) = (table::sample(table, SAMPLE_BLOCKS), vec![HashSet::new(); columns.len()]);
        read::values(table, columns, &blocks, |at, value| {
            if seen[at].len() <= FEW_VALUES && !seen[at].contains(value) {
                seen[at].insert(value.to_owned());
            }
        });
        for (outcome, few) in outcomes.iter_mut().zip(seen).filter(|(_, seen)| seen.len() <= FEW_VALUES) {
            *outcome =
                if few.iter().any(|value| replaced.finds(value)) { Outcome::Found } else { Outcome::NotInSample };
        }
        if !outcomes.contains(&Outcome::NotThere) {
            return (outcomes, blocks);
        }
    }
    let (places, rest): (Vec<_>, Vec<_>) =
        columns.iter().copied().enumerate().filter(|&(at, _)| outcomes[at] == Outcome::NotThere).unzip();
    let blocks = table::sample(table, u32::MAX);
    read::values(table, &rest, &blocks, |at, value| {
        if outcomes[places[at]] != Outcome::Found && replaced.finds(value) {
            outcomes[places[at]] = Outcome::Found;
        }
    });
    (outcomes, blocks)
}

fn has_leftovers(table: &Open, blocks: &[Range<u32>], replaced: &Search) -> bool {
    let is_suspect = |page: &[u8]| read::leftovers(page).any(|bytes| replaced.suspects(bytes));
    let in_toast = |toast: Open| read::any_page(&toast, &table::sample(&toast, u32::MAX), is_suspect);
    table.is_heap()
        && (read::any_page(table, blocks, is_suspect)
            || table::open(table.class().reltoastrelid.to_u32()).is_some_and(in_toast))
}

/// The tables whose files can still have the values of a dropped column, which nobody can have given a rule or a statement.
pub fn with_dropped_values(tables: &Tables) -> Set {
    let has_some = |table: Open| {
        let dropped = read::dropped_columns(&table);
        let can_have =
            |page: &[u8]| dropped.iter().any(|&at| read::stores(page, at)) || read::leftovers(page).next().is_some();
        !table.is_heap() || read::any_page(&table, &table::sample(&table, u32::MAX), can_have)
    };
    tables.such_that(|oid, table| {
        let is_candidate =
            table.kind == pg_sys::RELKIND_RELATION && table.has_dropped_columns() && !scrub::is_catalog(oid);
        is_candidate && worker::in_transaction(|| table::open(oid).is_some_and(has_some))
    })
}
