//! Which measure each of perf's events becomes, alike for `perf.data` and for its text.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::builder::{Builder, Subject, cpu_time};
use crate::{Error, Measure, MeasureId, Profile};

const CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];
/// The letters that can follow an event's name and a colon, as in `cycles:up`.
const MODIFIERS: &str = "ukhIGHpPSDWebR";

/// The events of one of perf's recordings.
#[derive(Default)]
pub struct PerfEvents {
    by_name: FxHashMap<String, Event>,
    /// The one that counts as CPU time. With both, that time would be counted twice.
    clock: Option<&'static str>,
}

struct Event {
    measure: MeasureId,
    samples: u64,
}

impl PerfEvents {
    /// Adds a sample of `event`, which is empty if perf has not named it. `time` is in microseconds.
    pub fn add(
        &mut self,
        builder: &mut Builder,
        subject: Subject,
        event: &str,
        period: Option<u64>,
        time: Option<u64>,
    ) -> Result<(), Error> {
        let measure = if let Some(known) = self.by_name.get_mut(event) {
            known.samples += 1;
            known.measure
        } else {
            let measure = builder.measure(self.measure_of(event, period))?;
            let first = Event {
                measure,
                samples: 1,
            };
            self.by_name.insert(event.into(), first);
            measure
        };
        builder.add(subject, measure, period.unwrap_or(1), time)
    }

    fn measure_of(&mut self, event: &str, period: Option<u64>) -> Measure {
        if let Some(clock) = clock_of(event) {
            let is_cpu_time = *self.clock.get_or_insert(clock) == clock;
            return match (is_cpu_time, period) {
                (true, Some(_)) => cpu_time(),
                (true, None) => Measure::samples(),
                (false, Some(_)) => Measure::new(clock, "nanoseconds"),
                (false, None) => Measure::new(clock, "samples"),
            };
        }
        match (event, period) {
            ("", Some(_)) => Measure::events("events"),
            ("", None) => Measure::samples(),
            // perf takes every hit of a tracepoint, but a sample of a counter stands for many events.
            (_, None) if !is_tracepoint(event) => Measure::new(event, "samples"),
            _ => Measure::events(event),
        }
    }

    /// The default measure is CPU time or cycles, or else the event with the most samples.
    pub fn finish(self, mut builder: Builder) -> Result<Profile, Error> {
        let chosen = self.by_name.iter().max_by_key(|(name, event)| {
            let is_cpu_time = self.clock.is_some() && clock_of(name) == self.clock;
            let is_cycles = name.split([':', '/']).any(|part| part == "cycles");
            (is_cpu_time, is_cycles, event.samples, Reverse(*name))
        });
        if let Some((_, event)) = chosen {
            builder.profile.default_measure = event.measure;
        }
        builder.finish()
    }
}

/// Modifiers follow the name, as in `cpu-clock:u` or `cpu-clock/freq=99/`.
fn clock_of(event: &str) -> Option<&'static str> {
    let name = event.split([':', '/']).next()?;
    CLOCKS.into_iter().find(|&clock| clock == name)
}

fn is_tracepoint(event: &str) -> bool {
    let after_colon = event.split(':').nth(1).unwrap_or_default();
    !after_colon.chars().all(|letter| MODIFIERS.contains(letter))
}
