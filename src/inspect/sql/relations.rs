//! relation_extents, sharing_map and the sizes of one relation.

use std::collections::BTreeMap;

use checked::checked;
use clone_format::file_name::Fork;
use pgrx::pg_sys::Oid;
use pgrx::prelude::{TableIterator, name, pg_extern};

use super::{bigint, figure, sizes};
use crate::inspect::extents::RelationExtents;
use crate::inspect::{DirtyBytes, relations};
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::ids::{BLOCK_BYTES, GEOMETRY};
use crate::pg::base::text::Text;
use crate::pg::base::text_array::TextArray;
use crate::pg::catalog::relation::StorageKey;
use crate::pg::function::call::{Call, ResultRow};
use crate::session::arguments::required;

const MAX_WIDTH: u16 = 4096;

#[checked]
#[pg_extern(sql = false)]
fn relation_extents(
    relation: Option<Oid>,
    fork: Option<Text>,
    flush: Option<bool>,
) -> TableIterator<
    'static,
    (
        name!(relation, Oid),
        name!(relfilenode, Oid),
        name!(fork, &'static str),
        name!(segment, i32),
        name!(first_block, i64),
        name!(logical_offset, i64),
        name!(physical_offset, Option<i64>),
        name!(length, i64),
        name!(shared, bool),
        name!(flags, TextArray),
    ),
> {
    let mut extents =
        or_raise(|| RelationExtents::open(required("relation", relation)?, &forks(fork)?, required("flush", flush)?));
    let mut flags = BTreeMap::new();
    TableIterator::new(std::iter::from_fn(move || or_raise(|| extents.advance())).map(
        move |(relation, file, extent)| {
            let offset = GEOMETRY.offset_in_fork(file.segment, extent.logical);
            (
                relation,
                file.relfilenode.into(),
                file.fork.name(),
                file.segment as i32,
                bigint(offset / BLOCK_BYTES),
                bigint(offset),
                extent.address().map(bigint),
                bigint(extent.length),
                extent.is_shared(),
                flags.entry(extent.flags.0).or_insert_with(|| TextArray::new(extent.flags.names().collect())).clone(),
            )
        },
    ))
}

fn forks(name: Option<Text>) -> Result<Vec<Fork>> {
    let Some(name) = name else { return Ok(Fork::ALL.into()) };
    let fork = Fork::from_name(&name.as_bytes().to_ascii_lowercase()).ok_or_else(|| {
        Error::invalid_argument(format!("there is no fork named \"{name}\""))
            .hint("Pass 'main', 'fsm', 'vm' or 'init', or NULL for all of them.")
    })?;
    Ok(vec![fork])
}

#[checked]
#[pg_extern(sql = false)]
fn relation_shared_bytes(relation: Oid, total: bool) -> Option<i64> {
    figure(&or_raise(|| relations::usage(relation, total)), |sharing| sharing.shared)
}

#[checked]
#[pg_extern(sql = false)]
fn relation_exclusive_bytes(relation: Oid, total: bool) -> Option<i64> {
    figure(&or_raise(|| relations::usage(relation, total)), |sharing| sharing.exclusive)
}

#[checked]
#[pg_extern(sql = false)]
fn relation_cached_bytes(relation: Oid, total: bool) -> Option<i64> {
    or_raise(|| relations::cached_bytes(relation, total)).map(bigint)
}

#[checked]
#[pg_extern(sql = false)]
fn sharing_map(relation: Oid, width: i32) -> Option<String> {
    or_raise(|| {
        let width = u16::try_from(width).ok().filter(|width| (1..=MAX_WIDTH).contains(width)).ok_or_else(|| {
            Error::invalid_argument(format!("width {width} is out of range"))
                .hint(format!("Pass a width from 1 to {MAX_WIDTH}."))
        })?;
        Ok(relations::picture(relation, width)?.map(|picture| picture.to_string()))
    })
}

#[checked]
#[pg_extern(sql = false)]
fn relation_sizes(relation: Oid, call: Call<'_, DirtyBytes<StorageKey>>) -> Option<ResultRow> {
    or_raise(|| relations::peek(relation, call.state(relations::dirty_bytes))).map(|usage| sizes(&call, &usage))
}
