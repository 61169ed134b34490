//! What `waits.c` measured of itself, and the comparison of a recording with that.

use serde_json::Value;

use super::recording::Recording;

/// The microseconds that the calls of one function took. However busy the machine was, the truth
/// lies between the two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    /// From clocks that the function read itself.
    pub(crate) least: u64,
    /// From clocks that its caller read around each call.
    pub(crate) most: u64,
}

impl Bounds {
    /// Checks the microseconds that `recording` gives to `pattern`, which may be off by `percent`.
    #[track_caller]
    pub(crate) fn assert_hold(self, recording: &Recording, pattern: &str, percent: u64) {
        let least = self.least * (100 - percent) / 100;
        let most = self.most * (100 + percent) / 100;
        assert!(least > 0, "the test is too weak: {self:?}");
        let found = recording.count(pattern);
        assert!(
            (least..=most).contains(&found),
            "{found} where {self:?} is true of {pattern}: {recording}"
        );
    }
}

#[derive(Debug)]
pub(crate) struct Timings {
    pub(crate) sleep_short: Bounds,
    pub(crate) sleep_long: Bounds,
    pub(crate) work: Bounds,
    /// The microseconds that the calls of `sleep_long` asked the kernel for.
    pub(crate) long_sleep_requested: u64,
    /// The microseconds of the storm's round trips that were slow enough to pass for a short sleep.
    pub(crate) slow_round_trips: u64,
    /// How often a thread left its CPU, by `getrusage`.
    pub(crate) switches: u64,
}

impl Timings {
    #[track_caller]
    pub(crate) fn parse(printed: &str) -> Self {
        let json: Value = serde_json::from_str(printed).expect(printed);
        let number = |value: &Value| value.as_u64().expect(printed);
        let bounds = |name: &str| Bounds {
            least: number(&json[name]["least"]),
            most: number(&json[name]["most"]),
        };
        Self {
            sleep_short: bounds("sleep_short"),
            sleep_long: bounds("sleep_long"),
            work: bounds("work"),
            long_sleep_requested: number(&json["long_sleep_requested"]),
            slow_round_trips: number(&json["slow_round_trips"]),
            switches: number(&json["switches"]),
        }
    }
}
