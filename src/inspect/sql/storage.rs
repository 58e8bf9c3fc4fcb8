//! The rows of pg_clone_storage.

use checked::checked;
use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use super::{bigint, figure};
use crate::inspect::storage;
use crate::pg::base::error::or_raise;
use crate::pg::base::ids::TablespaceOid;
use crate::pg::function::call::{Call, ResultRow};

#[checked]
#[pg_extern(sql = false)]
fn tablespace_storage(tablespace: Oid, call: Call<'_>) -> Option<ResultRow> {
    let report = or_raise(|| storage::report(TablespaceOid(tablespace.to_u32())))?;
    let space = report.space.as_ref();
    Some(call.row((
        report.filesystem,
        report.reflink,
        report.fiemap,
        space.map(|space| bigint(space.volume.total_bytes)),
        space.map(|space| bigint(space.volume.free_bytes)),
        space.map(|space| bigint(space.usage.logical)),
        space.and_then(|space| space.physical).map(bigint),
        report.advice,
        space.and_then(|space| figure(&space.usage, |sharing| sharing.compressed)),
    )))
}
