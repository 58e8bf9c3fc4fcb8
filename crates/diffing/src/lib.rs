//! The logic of comparing two databases' rows and objects. Nothing here knows of PostgreSQL's code or touches a file.

pub mod batch;
pub mod columns;
pub mod json;
pub mod labels;
pub mod objects;
pub mod pairing;
pub mod renames;
pub mod runs;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
