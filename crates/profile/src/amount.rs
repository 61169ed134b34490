//! Counts as people read them, in the profile's unit.

use crate::{Profile, printable};

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    with_commas(&number.to_string())
}

/// A number of things whose plural ends in `s`: `1 sample`, `1,250 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", grouped(number))
}

/// As [`grouped`], for a number that may have a fraction or exceed 64 bits.
fn rounded(number: f64) -> String {
    with_commas(&format!("{number:.0}"))
}

fn with_commas(digits: &str) -> String {
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(",")
}

/// A count of tenths, hundredths or smaller `parts`, with every digit that is not a final zero:
/// `12.5`.
pub(crate) fn decimal(count: u64, parts: u64) -> String {
    let (whole, fraction) = (count / parts, count % parts);
    if fraction == 0 {
        return whole.to_string();
    }
    let places = parts.ilog10() as usize;
    format!(
        "{whole}.{}",
        format!("{fraction:0places$}").trim_end_matches('0')
    )
}

/// At least three digits, in the first of the units that `value` reaches, or else the last.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (size, unit) = units
        .iter()
        .find(|(size, _)| value >= *size)
        .unwrap_or(&units[units.len() - 1]);
    match value / size {
        0.0 => "0".into(),
        value if value >= 99.95 || *unit == "B" => format!("{} {unit}", rounded(value)),
        value if value >= 9.995 => format!("{value:.1} {unit}"),
        value => format!("{value:.2} {unit}"),
    }
}

const TIME: [(f64, &str); 4] = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")];
const SIZE: [(f64, &str); 4] = [
    (1_073_741_824.0, "GiB"),
    (1_048_576.0, "MiB"),
    (1024.0, "KiB"),
    (1.0, "B"),
];

impl Profile {
    /// A count as a time, a size or a plain number: `1.25 s`, `48.0 MiB`, `1,234`.
    pub fn amount(&self, count: f64) -> String {
        let size = match self.seconds_per_count() {
            Some(seconds) => scaled(count.abs() * seconds, &TIME),
            None if self.measure().unit == "bytes" => scaled(count.abs(), &SIZE),
            None if self.measure().parts() > 1 => {
                decimal(count.abs().round() as u64, self.measure().parts())
            }
            None => rounded(count.abs()),
        };
        if count < 0.0 && size != "0" {
            format!("-{size}")
        } else {
            size
        }
    }

    /// The total, and what it is of: `1.25 s of CPU time (1,250 samples)`,
    /// `48.0 MiB of alloc_space`, `12 page-faults`.
    pub fn total_in_words(&self) -> String {
        let total = self.total();
        let amount = self.amount(total as f64);
        let samples = counted(total, "sample");
        let (name, unit) = (
            printable(&self.measure().name),
            printable(&self.measure().unit),
        );
        match (self.measure().is_samples(), self.seconds_per_count()) {
            (true, Some(_)) if total > 0 => format!("{amount} of CPU time ({samples})"),
            (true, _) => samples,
            (_, Some(_)) => format!("{amount} of {name} time"),
            _ if unit == "bytes" => format!("{amount} of {name}"),
            _ if unit == "count" || unit.is_empty() || self.measure().parts() > 1 => {
                format!("{amount} {name}")
            }
            _ => format!("{amount} {unit} of {name}"),
        }
    }
}
