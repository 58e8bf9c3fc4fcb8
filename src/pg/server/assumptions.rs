//! Lists what we assume about the C structs and constants that pgrx does not bind. Only test builds have this.
//!
//! Each assumption is a condition in C, whose numbers come from the Rust definitions. The test `boundary::layouts`
//! compiles them against the server's headers.

use checked::checked;
use pgrx::iter::SetOfIterator;
use pgrx::pg_extern;

use crate::job::script::STATEMENT_TIMEOUT;
use crate::pg::base::version;
use crate::pg::catalog::statistics;
use crate::pg::process::autovacuum;
use crate::pg::wal;

#[checked]
#[pg_extern(sql = false)]
fn c_assumptions() -> SetOfIterator<'static, String> {
    let timer = autovacuum::ANY_USER_TIMEOUT;
    let timer = vec![
        format!("USER_TIMEOUT <= {timer} && {timer} < MAX_TIMEOUTS"),
        format!("STATEMENT_TIMEOUT == {STATEMENT_TIMEOUT}"),
    ];
    SetOfIterator::new([timer, version::assumptions(), statistics::assumptions(), wal::assumptions()].concat())
}
