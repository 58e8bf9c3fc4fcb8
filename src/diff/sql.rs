//! The functions that show what has changed between two databases.

use checked::checked;
use pgrx::pg_extern;

use super::objects::ObjectChange;
use super::rows::{self, RowChange, TableChange};
use super::schema;
use super::side::{self, Side};
use super::table::input::{self, ResultTable};
use crate::pg::base::error::{Result, or_raise};
use crate::pg::base::text::Text;
use crate::pg::function::set::{AnyValue, Set, SetCall};
use crate::session::arguments::{name, required};

fn with_sides<T>(a: Option<Text>, b: Option<Text>, work: impl FnMut([&Side; 2]) -> Result<T>) -> T {
    or_raise(|| {
        let (a, b) = (name("a", a)?, name("b", b)?);
        side::with(|| Ok([Side::named(&a)?, Side::named(&b)?]), work)
    })
}

fn change<T>(versions: &[Option<T>; 2]) -> &'static str {
    match versions {
        [None, _] => "added",
        [_, None] => "removed",
        _ => "changed",
    }
}

#[checked]
#[pg_extern(sql = false)]
fn schema_diff(a: Option<Text>, b: Option<Text>, call: SetCall<'_>) -> Set {
    let result = call.rows();
    for ObjectChange { object_type, object, definitions, is_renamed } in with_sides(a, b, schema::schema_diff) {
        let (change, [old, new]) = (if is_renamed { "renamed" } else { change(&definitions) }, definitions);
        result.push((object_type, object, change, old, new), 1);
    }
    result.finish()
}

#[checked]
#[pg_extern(sql = false)]
fn table_diff(a: Option<Text>, b: Option<Text>, call: SetCall<'_>) -> Set {
    let result = call.rows();
    with_sides(a, b, |sides| {
        rows::table_diff(sides, |TableChange { name, counts, is_rewritten }| {
            let [inserted, updated, deleted] = [0, 1, 2].map(|place| counts.map(|counts| counts[place] as i64));
            result.push((name.clone(), inserted, updated, deleted, is_rewritten), 1);
        })
    });
    result.finish()
}

#[checked]
#[pg_extern(sql = false)]
fn row_diff(a: Option<Text>, b: Option<Text>, relation: Option<Text>, call: SetCall<'_>) -> Set {
    let result = call.rows();
    with_sides(a, b, |sides| {
        rows::row_diff(sides, &required("relation", relation.clone())?, |RowChange { key, rows, copies }| {
            let (change, [old, new]) = (change(&rows), rows);
            result.push((change, key, old, new), copies);
        })
    });
    result.finish()
}

#[checked]
#[pg_extern(sql = false)]
fn rows_in(_relation: Option<AnyValue>, database: Option<Text>, changed_only: Option<bool>, call: SetCall<'_>) -> Set {
    or_raise(|| {
        let (other, changed_only) = (name("database", database)?, required("changed_only", changed_only)?);
        Side::named(&other)?;
        let table = ResultTable::of(&call)?;
        let find = || Ok([Side::named(&other)?, Side::current()?]);
        input::collect(call, |report| side::with(find, |sides| rows::rows_in(&table, sides, changed_only, report)))
    })
}
