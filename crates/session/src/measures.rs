//! What each kind of recording measures, and how a sample counts towards that.
//!
//! A new measure is an entry in [`Measures::of`]. The tally, the profile, the store and the
//! backends carry whatever is listed there.

use std::time::Duration;

use unspool_linux::perf::{Counted, Source, Trigger};
use unspool_profile::{Measure, MeasureId};
use unspool_sampler::Options;

const NANOSECONDS_PER_MICROSECOND: u64 = 1000;

/// The measures of one recording.
#[derive(Clone)]
pub(crate) struct Measures {
    /// In the order of each sample's values. The first is the default, which reports and the
    /// timeline show.
    pub(crate) meters: Vec<Meter>,
    /// The CPU time that one of [`Measure::samples`] stands for, or zero without that measure.
    pub(crate) period: Duration,
    /// The heap's measures follow those of the meters. The sampler adds those up itself, since a free
    /// takes away from them.
    has_heap: bool,
}

/// One measure, and how the sampler's values are converted to it.
#[derive(Clone)]
pub(crate) struct Meter {
    pub(crate) measure: Measure,
    /// How much of the sampler's unit makes one of the measure's.
    pub(crate) divisor: u64,
}

impl Measures {
    pub(crate) fn of_dump() -> Self {
        Self {
            meters: vec![Meter::of_events("threads")],
            period: Duration::ZERO,
            has_heap: false,
        }
    }

    pub(crate) fn of(options: &Options) -> Self {
        let mut period = Duration::ZERO;
        let meters = match &options.trigger {
            Trigger::Cpu => {
                period = Duration::from_nanos(options.period());
                vec![Meter::of_value(Measure::samples(), options.period())]
            }
            Trigger::OffCpu => vec![Meter::of_time("off-cpu")],
            Trigger::Wall => vec![Meter::of_time("wall")],
            Trigger::Events(events) => events.iter().map(Meter::of_counted).collect(),
            Trigger::Heap => Vec::new(),
        };
        Self {
            meters,
            period,
            has_heap: options.heap.is_some(),
        }
    }

    /// Those of the profile, and which of them is its default.
    pub(crate) fn all(&self) -> (Vec<Measure>, MeasureId) {
        let mut all = Vec::from_iter(self.meters.iter().map(|meter| meter.measure.clone()));
        let is_default =
            |measure: &Measure| !self.meters.is_empty() || measure.name == Measure::ALLOC_SPACE;
        if self.has_heap {
            all.extend(Measure::of_heap());
        }
        let default = all.iter().position(is_default).unwrap_or(0);
        (all, MeasureId(default as u32))
    }
}

impl Meter {
    fn of_value(measure: Measure, divisor: u64) -> Self {
        Self { measure, divisor }
    }

    fn of_time(name: &str) -> Self {
        Self::of_value(Measure::time(name), NANOSECONDS_PER_MICROSECOND)
    }

    fn of_counted(counted: &Counted) -> Self {
        match counted.source {
            Source::Clock => Self::of_time(&counted.name),
            _ => Self::of_events(&counted.name),
        }
    }

    fn of_events(name: &str) -> Self {
        Self::of_value(Measure::events(name), 1)
    }
}
