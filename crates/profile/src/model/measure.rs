//! What the values of samples measure.

/// What one of a sample's values is of, in pprof's words: `samples` in `count`, `off-cpu` in
/// `microseconds`, `alloc_space` in `bytes`. Any name and any unit will do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Measure {
    /// What is measured.
    pub name: String,
    /// The unit that its values are in.
    pub unit: String,
}

/// A unit that is a fraction of one. Values are whole numbers, so folded text with counts such as
/// `12.5` is read into one of these.
#[derive(Clone, Copy)]
pub(crate) struct Fraction {
    pub(crate) unit: &'static str,
    /// How many of it make one.
    pub(crate) parts: u64,
}

/// From the coarsest to the finest.
pub(crate) const FRACTIONS: [Fraction; 3] = [
    Fraction {
        unit: "thousandths",
        parts: 1_000,
    },
    Fraction {
        unit: "millionths",
        parts: 1_000_000,
    },
    Fraction {
        unit: "billionths",
        parts: 1_000_000_000,
    },
];

pub(crate) const SAMPLES: &str = "samples";
pub(crate) const COUNT: &str = "count";

impl Measure {
    /// `name`, measured in `unit`.
    pub fn new(name: &str, unit: &str) -> Self {
        Self {
            name: name.into(),
            unit: unit.into(),
        }
    }

    /// A number of samples. They are of CPU time if the profile has a
    /// [`period`](crate::Profile::period).
    pub fn samples() -> Self {
        Self::new(SAMPLES, COUNT)
    }

    /// Microseconds of `name`.
    pub fn time(name: &str) -> Self {
        Self::new(name, "microseconds")
    }

    /// Bytes of `name`.
    pub fn bytes(name: &str) -> Self {
        Self::new(name, "bytes")
    }

    /// Occurrences of `name`.
    pub fn events(name: &str) -> Self {
        Self::new(name, COUNT)
    }

    /// Whether it equals [`Measure::samples`].
    pub fn is_samples(&self) -> bool {
        self.name == SAMPLES && self.unit == COUNT
    }

    /// Whether a value is a level, which holds at the end of its profile, so that the values of
    /// successive profiles do not add up. pprof's convention is to name such a measure `inuse_…`.
    pub fn is_level(&self) -> bool {
        self.name.starts_with("inuse_") || self.name.starts_with("peak_")
    }

    /// Whether it counts a tracepoint, a kprobe or context switches. The leaf of every sample is then the same function of
    /// the kernel's.
    pub fn is_of_kernel_event(&self) -> bool {
        self.name.starts_with("tracepoint:")
            || self.name.starts_with("kprobe:")
            || self.name == "context-switches"
    }

    /// How many units make one of what is shown: 1,000 for `thousandths`, and 1 for a unit that is
    /// no fraction.
    pub fn parts(&self) -> u64 {
        let fraction = FRACTIONS.iter().find(|fraction| fraction.unit == self.unit);
        fraction.map_or(1, |fraction| fraction.parts)
    }

    /// The seconds in one unit, if it is a unit of time.
    pub fn seconds(&self) -> Option<f64> {
        match self.unit.as_str() {
            "nanoseconds" => Some(1e-9),
            "microseconds" => Some(1e-6),
            "milliseconds" => Some(1e-3),
            "seconds" => Some(1.0),
            _ => None,
        }
    }
}
