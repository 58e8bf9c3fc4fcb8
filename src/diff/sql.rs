//! The functions that show what has changed between two databases.

use checked::checked;
use pgrx::pg_extern;

use super::rows::{self, RowChange, TableChange};
use super::schema::{self, ObjectChange};
use super::side::Side;
use super::table::input::{self, ResultTable};
use crate::pg::base::error::{Result, or_raise};
use crate::pg::base::text::Text;
use crate::pg::function::set::{AnyValue, Set, SetCall};
use crate::session::arguments::{name, required};

fn sides(a: Option<Text>, b: Option<Text>) -> Result<[Side; 2]> {
    Ok([Side::named(&name("a", a)?)?, Side::named(&name("b", b)?)?])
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
    for ObjectChange { object_type, object, definitions } in or_raise(|| schema::schema_diff(sides(a, b)?.each_ref())) {
        let (change, [old, new]) = (change(&definitions), definitions);
        result.push((object_type, object, change, old, new), 1);
    }
    result.finish()
}

#[checked]
#[pg_extern(sql = false)]
fn table_diff(a: Option<Text>, b: Option<Text>, call: SetCall<'_>) -> Set {
    let result = call.rows();
    or_raise(|| {
        rows::table_diff(sides(a, b)?.each_ref(), |TableChange { name, counts, is_rewritten }| {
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
    or_raise(|| {
        rows::row_diff(sides(a, b)?.each_ref(), &required("relation", relation)?, |RowChange { key, rows, copies }| {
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
        let (other, changed_only) =
            (Side::named(&name("database", database)?)?, required("changed_only", changed_only)?);
        let table = ResultTable::of(&call)?;
        input::collect(call, |report| rows::rows_in(&table, &other, changed_only, report))
    })
}
