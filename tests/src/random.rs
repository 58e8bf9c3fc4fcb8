//! Random choices that can be repeated.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};

/// A [`fastrand::Rng`] seeded from `PG_CLONE_SEED`, or else at random. It prints its seed if the test fails.
/// `fork()` gives another thread a generator of its own.
pub struct Random {
    seed: u64,
    generator: fastrand::Rng,
}

impl Random {
    pub fn seeded() -> Self {
        let given = std::env::var("PG_CLONE_SEED").ok();
        let seed = given.map_or_else(|| fastrand::u64(..), |seed| seed.parse().expect("PG_CLONE_SEED is a number"));
        Self { seed, generator: fastrand::Rng::with_seed(seed) }
    }

    /// Makes other choices for each case of a test, so that a fixed seed does not have them all do the same.
    pub fn seeded_for(case: impl Debug) -> Self {
        let mut random = Self::seeded();
        for byte in format!("{case:?}").bytes() {
            random.generator = fastrand::Rng::with_seed(random.u64(..) ^ u64::from(byte));
        }
        random
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }
}

impl Deref for Random {
    type Target = fastrand::Rng;

    fn deref(&self) -> &Self::Target {
        &self.generator
    }
}

impl DerefMut for Random {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.generator
    }
}

impl Drop for Random {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat this run's random choices with PG_CLONE_SEED={}", self.seed);
        }
    }
}
