//! Taking samples.

use std::time::Instant;

/// How many seconds `work` takes.
pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// How often each contender runs: `most` times, or fewer once it has used its `seconds`.
#[derive(Clone, Copy)]
pub struct Plan {
    pub most: usize,
    pub seconds: f64,
}

impl Plan {
    /// Lets the contenders take turns, so that a drift in the machine's speed hits all alike. Each round starts with
    /// another, so that none always goes first. A run gives `M` figures; the result has each contender's samples of each.
    pub fn interleave<C, const M: usize>(
        self,
        contenders: &[C],
        mut run: impl FnMut(&C) -> [f64; M],
    ) -> Vec<[Samples; M]> {
        let mut results: Vec<[Samples; M]> = contenders.iter().map(|_| [(); M].map(|()| Samples::default())).collect();
        let mut used = vec![0.0; contenders.len()];
        for round in 0..self.most {
            for turn in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
                // A median needs three runs, so those may overdraw.
                if used[turn] < self.seconds * if round < 3 { 2.5 } else { 1.0 } {
                    let record = |(samples, figure): (&mut Samples, f64)| samples.push(figure);
                    used[turn] += seconds(|| results[turn].iter_mut().zip(run(&contenders[turn])).for_each(record));
                }
            }
        }
        results
    }
}

/// Repeated measurements of one thing, in ascending order.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn one(figure: f64) -> Self {
        Self(vec![figure])
    }

    pub fn push(&mut self, figure: f64) {
        self.0.insert(self.0.partition_point(|&other| other < figure), figure);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn median(&self) -> f64 {
        self.0[(self.count() - 1) / 2].midpoint(self.0[self.count() / 2])
    }

    /// Where the true median lies with 95% confidence, whatever the distribution.
    pub fn confidence(&self) -> [f64; 2] {
        let count = self.count() as f64;
        let outside = (count / 2.0 - 0.98 * count.sqrt() - 1.0).max(0.0) as usize;
        [self.0[outside], self.0[self.count() - 1 - outside]]
    }

    pub fn min(&self) -> f64 {
        self.0[0]
    }

    pub fn max(&self) -> f64 {
        self.0[self.count() - 1]
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(figures: I) -> Self {
        let mut samples = Self::default();
        figures.into_iter().for_each(|figure| samples.push(figure));
        samples
    }
}
