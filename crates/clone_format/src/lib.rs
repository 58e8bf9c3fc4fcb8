//! The formats that pg_clone reads and writes, and its arithmetic. Nothing here knows of PostgreSQL's code or touches a file.

pub mod blocks;
pub mod carried;
pub mod columns;
pub mod file_name;
pub mod follower;
pub mod grants;
pub mod lineage;
pub mod oid;
pub mod page;
mod pairs;
pub mod pattern;
pub mod places;
pub mod record;
pub mod schedule;
pub mod sealed;
pub mod wal_pages;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
