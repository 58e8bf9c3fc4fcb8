//! rehearse.

use std::collections::BTreeMap;

use checked::checked;
use diffing::json;
use pgrx::datum::Interval;
use pgrx::pg_extern;

use super::effects::Failure;
use super::inside::{Script, Step};
use super::run::Rehearsal;
use crate::job::script::without_byte_order_mark;
use crate::pg::base::error::or_raise;
use crate::pg::base::jsonb::Jsonb;
use crate::pg::base::text::Text;
use crate::pg::function::set::{Set, SetCall};
use crate::session::arguments::{name, optional_name, required};

#[checked]
#[pg_extern(sql = false)]
fn rehearse(
    source: Option<Text>,
    script: Option<Text>,
    keep_as: Option<Text>,
    single_transaction: Option<bool>,
    call: SetCall<'_>,
) -> Set {
    let result = call.rows();
    let steps = or_raise(|| {
        let (source, text) = (name("source", source)?, without_byte_order_mark(required("script", script)?));
        let script = Script { text, single_transaction: required("single_transaction", single_transaction)? };
        Rehearsal { source, script, keep_as: optional_name("keep_as", keep_as)? }.call()
    });
    for (number, Step { statement, effects }) in (1i32..).zip(steps) {
        let (elapsed, locks) = (Interval::from_micros(effects.elapsed.as_micros() as i64), object(&effects.locks));
        let (error, detail, hint) = match effects.error {
            Some(Failure { message, detail, hint, .. }) => (Some(message), detail, hint),
            None => (None, None, None),
        };
        result.push(
            (number, statement, elapsed, locks, effects.rewritten, effects.wal_bytes as i64, error, detail, hint),
            1,
        );
    }
    result.finish()
}

fn object(locks: &BTreeMap<Text, String>) -> Jsonb {
    let member = |(relation, mode): (&Text, &String)| {
        let mut member = Vec::new();
        json::push_string(&mut member, relation.as_bytes());
        member.push(b':');
        json::push_string(&mut member, mode.as_bytes());
        member
    };
    Jsonb::new([b"{", &locks.iter().map(member).collect::<Vec<_>>().join(&b',')[..], b"}"].concat())
}
