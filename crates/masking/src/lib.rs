//! Masking by rules, as far as it needs no PostgreSQL. All text here is UTF-8, and values are in their types' text form.
//!
//! [`rules`] reads what the user wrote, and [`plan`] gives each column of a [`schema`] its rule or refuses. [`fakes`] makes
//! the new values. [`search`] remembers the replaced ones, and looks for them in what is kept. [`suggest`] proposes rules.

pub mod compressed;
pub mod derived;
pub mod fakes;
mod guess;
pub mod hashes;
pub mod key;
pub mod nested;
mod permutation;
pub mod plan;
mod pseudonym;
pub mod rules;
pub mod schema;
pub mod search;
pub mod suggest;
mod words;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
