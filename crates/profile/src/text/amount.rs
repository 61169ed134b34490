//! Values of a profile's default measure, in a unit that suits their size.

use super::numbers::{counted, decimal, rounded};
use super::printable::printable;
use crate::Profile;

struct Unit {
    size: f64,
    symbol: &'static str,
}

const fn unit(size: f64, symbol: &'static str) -> Unit {
    Unit { size, symbol }
}

/// In seconds, largest first.
const TIME_UNITS: [Unit; 4] = [
    unit(1.0, "s"),
    unit(1e-3, "ms"),
    unit(1e-6, "µs"),
    unit(1e-9, "ns"),
];

/// In bytes, largest first.
const SIZE_UNITS: [Unit; 4] = [
    unit(1_073_741_824.0, "GiB"),
    unit(1_048_576.0, "MiB"),
    unit(1024.0, "KiB"),
    unit(1.0, "B"),
];

/// At least three digits, in the largest of `units` that `value` reaches, or else the smallest.
fn in_best_unit(value: f64, units: &[Unit; 4]) -> String {
    let [.., smallest] = units;
    let reached = units.iter().find(|unit| value >= unit.size);
    let Unit { size, symbol } = reached.unwrap_or(smallest);
    match value / size {
        0.0 => "0".into(),
        value if value >= 99.95 || *symbol == "B" => format!("{} {symbol}", rounded(value)),
        value if value >= 9.995 => format!("{value:.1} {symbol}"),
        value => format!("{value:.2} {symbol}"),
    }
}

impl Profile {
    /// `48.0 MiB`
    pub fn size(bytes: u64) -> String {
        in_best_unit(bytes as f64, &SIZE_UNITS)
    }

    /// A value of the default measure as a time, a size or a plain number: `1.25 s`, `48.0 MiB`,
    /// `1,234`.
    pub fn amount(&self, value: f64) -> String {
        let measure = self.measure();
        let magnitude = value.abs();
        let text = if let Some(seconds) = self.seconds_per_count() {
            in_best_unit(magnitude * seconds, &TIME_UNITS)
        } else if measure.unit == "bytes" {
            in_best_unit(magnitude, &SIZE_UNITS)
        } else if measure.parts() > 1 {
            decimal(magnitude.round() as u64, measure.parts())
        } else {
            rounded(magnitude)
        };
        if value < 0.0 && text != "0" {
            format!("-{text}")
        } else {
            text
        }
    }

    /// The total, and what it is of: `1.25 s of CPU time (1,250 samples)`,
    /// `48.0 MiB of alloc_space`, `12 page-faults`.
    pub fn total_in_words(&self) -> String {
        let measure = self.measure();
        let total = self.total();
        let amount = self.amount(total as f64);
        let name = printable(&measure.name);
        let unit = printable(&measure.unit);
        if self.cpu_period().is_some() && total > 0 {
            format!("{amount} of CPU time ({})", counted(total, "sample"))
        } else if measure.is_samples() {
            counted(total, "sample")
        } else if measure.seconds().is_some() && total == 0 {
            format!("no {name} time")
        } else if measure.seconds().is_some() {
            format!("{amount} of {name} time")
        } else if unit == "bytes" {
            format!("{amount} of {name}")
        } else if unit == "count" || unit.is_empty() || measure.parts() > 1 {
            format!("{amount} {name}")
        } else {
            format!("{amount} {unit} of {name}")
        }
    }
}
