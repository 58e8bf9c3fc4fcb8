//! Markdown tables of comparisons, printed a row at a time.

use crate::measure::Samples;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    /// The only unit of which more is better.
    PerSecond,
    Bytes,
    Count,
}

/// What a row has to reach.
#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// pg_clone is at least this many times as good as the other.
    Ratio(f64),
    /// pg_clone's figure is less than this many times the other's.
    UnderTimes(f64),
    /// pg_clone's own figure is no more than this.
    AtMost(f64),
}

pub struct Table;

impl Table {
    /// Prints a paragraph that says what is measured, and the heading.
    pub fn new(explanation: &str) -> Self {
        println!("\n{explanation}\n");
        println!("| case | pg_clone | compared with | its figure | ratio | target | result |");
        println!("|---|---|---|---|---|---|---|");
        Self
    }

    /// The ratio is that of the medians, and above 1 where pg_clone is better.
    pub fn row(&self, case: &str, unit: Unit, ours: &Samples, (other, theirs): (&str, &Samples), target: Target) {
        let (mine, its) = (ours.median(), theirs.median());
        let ratio = if unit == Unit::PerSecond { mine / its } else { its / mine };
        let (goal, met) = match target {
            Target::None => (String::new(), None),
            Target::Ratio(least) => (format!("{least}×"), Some(ratio >= least)),
            Target::UnderTimes(times) => (format!("under {times} times that"), Some(mine < its * times)),
            Target::AtMost(most) => (format!("at most {}", unit.show(&Samples::one(most))), Some(mine <= most)),
        };
        let ratio = if ratio.is_finite() { format!("{}×", digits(ratio)) } else { String::new() };
        let result = met.map_or("", |met| if met { "met" } else { "**MISS**" });
        println!("| {case} | {} | {other} | {} | {ratio} | {goal} | {result} |", unit.show(ours), unit.show(theirs));
    }

    /// For a difference that is smaller than the noise: pairs of rates, pg_clone's first, each pair taken back to back.
    pub fn paired_rates(&self, case: &str, pairs: &[[f64; 2]], other: &str, least: f64) {
        let [ours, theirs] = [0, 1].map(|side| Unit::PerSecond.show(&pairs.iter().map(|pair| pair[side]).collect()));
        let ratios: Samples = pairs.iter().map(|[ours, theirs]| ours / theirs).collect();
        let (ratio, [low, high]) = (ratios.median(), ratios.confidence());
        let result = match (low >= least, high >= least) {
            (true, _) => "met",
            (false, true) => "undecided",
            (false, false) => "**MISS**",
        };
        println!("| {case} | {ours} | {other} | {theirs} | {ratio:.3}× ({low:.3}–{high:.3}) | {least}× | {result} |");
    }
}

impl Unit {
    fn show(self, samples: &Samples) -> String {
        let median = samples.median();
        let (divisor, suffix) = match self {
            Unit::Seconds if median < 1.0 => (1e-3, " ms"),
            Unit::Seconds => (1.0, " s"),
            Unit::PerSecond => (1.0, "/s"),
            Unit::Bytes if median < 1e6 => (1e3, " kB"),
            Unit::Bytes => (1e6, " MB"),
            Unit::Count => (1.0, ""),
        };
        let [median, min, max] = [median, samples.min(), samples.max()].map(|figure| digits(figure / divisor));
        match samples.count() {
            1 => format!("{median}{suffix}"),
            runs => format!("{median}{suffix} ({min}–{max}, n={runs})"),
        }
    }
}

/// Three significant digits, or all that come before the point.
fn digits(figure: f64) -> String {
    let decimals =
        if figure.fract() == 0.0 { 0 } else { (2.0 - figure.abs().log10().floor()).clamp(0.0, 3.0) as usize };
    format!("{figure:.decimals$}")
}
