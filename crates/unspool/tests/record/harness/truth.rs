//! The stacks that a program's source says it has, and how many samples each must get.

/// The CPU time that a program burns.
pub(crate) const BURN_SECONDS: f64 = 0.4;

/// A check that asks for fewer samples than this would pass with a profiler that hardly works.
const LEAST_MEANINGFUL_SAMPLES: u64 = 10;

/// One stack of a program.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrueStack<'a> {
    /// In the notation of `pattern.rs`.
    pub(crate) pattern: &'a str,
    /// The least that is spent in it, as a percentage of [`BURN_SECONDS`]. `None` if it may get no
    /// sample.
    pub(super) percent: Option<u64>,
}

/// All the stacks that a program has, apart from those of its start-up and exit.
pub(crate) type Truth<'a> = &'a [TrueStack<'a>];

/// A stack in which the program spends at least `percent` of [`BURN_SECONDS`].
pub(crate) const fn spends(percent: u64, pattern: &str) -> TrueStack<'_> {
    TrueStack {
        pattern,
        percent: Some(percent),
    }
}

/// A stack that is true, but too brief to be sure of a sample.
pub(crate) const fn allowed(pattern: &str) -> TrueStack<'_> {
    TrueStack {
        pattern,
        percent: None,
    }
}

/// The fewest samples that pass where `due` are expected: 15% fewer, or three standard deviations
/// fewer if that is less.
///
/// Panics if that is too few to prove anything.
#[track_caller]
pub(super) fn least_samples(due: f64) -> u64 {
    let least = f64::min(0.85 * due, due - 3.0 * due.sqrt()) as u64;
    assert!(
        least >= LEAST_MEANINGFUL_SAMPLES,
        "the test is too weak: of {due} samples, {least} would pass; burn longer or sample faster"
    );
    least
}

#[test]
fn a_bound_is_three_deviations_below_a_small_count_and_15_percent_below_a_large_one() {
    assert_eq!(least_samples(100.0), 70);
    assert_eq!(least_samples(10_000.0), 8500);
}

#[test]
#[should_panic(expected = "too weak")]
fn a_bound_that_any_recording_would_meet_is_refused() {
    least_samples(9.0);
}
