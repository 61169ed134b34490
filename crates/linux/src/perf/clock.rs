//! The clock that the kernel stamps records with.

use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;

/// How far a time namespace has shifted our monotonic clock from the kernel's, in nanoseconds.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    monotonic_offset(&offsets).unwrap_or(0)
});

/// The time that a record would have now: the kernel's `CLOCK_MONOTONIC`, in nanoseconds.
pub fn now() -> u64 {
    let ours = ClockId::CLOCK_MONOTONIC.now().map(Duration::from);
    let nanoseconds = ours.unwrap_or_default().as_nanos() as u64;
    nanoseconds.wrapping_add_signed(-*NAMESPACE_OFFSET)
}

fn monotonic_offset(offsets: &str) -> Option<i64> {
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))?;
    let mut fields = line.split_whitespace();
    let seconds: i64 = fields.next()?.parse().ok()?;
    let nanoseconds: i64 = fields.next()?.parse().ok()?;
    Some(seconds * 1_000_000_000 + nanoseconds)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_negative_offset_has_negative_seconds_and_positive_nanoseconds() {
        let offsets = "monotonic          -2 500000000\nboottime            7         0\n";
        assert_eq!(super::monotonic_offset(offsets), Some(-1_500_000_000));
    }
}
