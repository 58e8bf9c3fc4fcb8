//! The job that samples a database, as the caller's role, and proposes rules for it. It runs none of the database's code.

use std::collections::BTreeMap;
use std::ffi::CStr;

use masking::schema::{Class, Table};
use masking::{nested, suggest};
use serde::{Deserialize, Serialize};

use super::table::{self, read};
use super::{schema, text};
use crate::job::worker::export_job;
use crate::job::{self, Job, Link, Rights};
use crate::pg::base::error::Result;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::visit;
use crate::pg::process::worker;
use crate::policy;

const SAMPLE_BLOCKS: u32 = 64;
const SAMPLE_VALUES: usize = 5000;
const VALUE_BYTES: usize = 1000;

/// Each column's name, its rule as JSON, and the reason.
pub fn for_database(name: &Name) -> Result<Vec<[Text; 3]>> {
    let source = Database::named(name)?;
    policy::require_owner(&source)?;
    policy::require_finished(&source)?;
    job::caller::run(source.oid, &Suggest { is_closed: !source.allows_connections })
}

#[derive(Serialize, Deserialize)]
struct Suggest {
    is_closed: bool,
}

export_job!(pg_clone_suggest_masking => Suggest);

impl Job for Suggest {
    type Reply = [Text; 3];
    const RIGHTS: Rights = Rights::Caller;
    const ACTIVITY: &'static CStr = c"suggest_masking()";

    fn run(self, caller: &Link<Self::Reply>) -> Result<()> {
        if self.is_closed {
            visit::leave_no_statistics();
        }
        let schema = schema::read(None, None);
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for table in schema.tables.values() {
            table.parents.iter().for_each(|&parent| children.entry(parent).or_default().push(table));
        }
        let suggestions = suggest::all(&schema, |table| {
            let (mut values, mut left) = (BTreeMap::new(), vec![table]);
            while let Some(table) = left.pop() {
                worker::in_transaction(|| sample(table, &mut values));
                left.extend(children.get(&table.oid).into_iter().flatten());
            }
            values
        });
        worker::in_transaction(|| {
            for one in suggestions {
                caller.reply(&[one.name, one.rule.to_json().to_string(), one.reason].map(|part| text::write(&part)));
            }
        });
        Ok(())
    }
}

/// Only text is judged by its values.
fn sample(table: &Table, values: &mut BTreeMap<String, Vec<String>>) {
    let wants_more = |name| values.get(name).is_none_or(|values| values.len() < SAMPLE_VALUES);
    let columns =
        Vec::from_iter(table.columns.iter().filter(|column| column.class == Class::Text && wants_more(&column.name)));
    let is_wanted = table.has_files && table.is_readable && !columns.is_empty();
    let Some(open) = is_wanted.then(|| table::open(table.oid)).flatten() else { return };
    read::values(&open, &columns, &table::sample(&open, SAMPLE_BLOCKS), |at, value| {
        let (all, cut) = (values.entry(columns[at].name.clone()).or_default(), |value: &str| {
            value[..value.floor_char_boundary(VALUE_BYTES)].to_owned()
        });
        match columns[at].is_array {
            _ if all.len() >= SAMPLE_VALUES => {}
            true => all.extend(nested::elements(value).iter().take(SAMPLE_VALUES).map(|element| cut(element))),
            false => all.push(cut(value)),
        }
    });
}
