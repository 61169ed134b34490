//! What a profile counts.

/// What the counts of a profile's samples are of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Measure {
    /// Samples, which are of CPU time if [`Profile::period`](crate::Profile::period) is not zero.
    #[default]
    Samples,
    /// Anything else, in pprof's words: `off-cpu` or `wall` in `microseconds`, `page-faults` in
    /// `count`, or another tool's, such as `alloc_space` in `bytes`.
    Other {
        /// What is counted.
        name: String,
        /// In what.
        unit: String,
    },
}

/// The units in which fractional counts of samples are kept whole, with how many of each make one.
pub(crate) const FRACTIONS: [(&str, u64); 3] = [
    ("thousandths", 1_000),
    ("millionths", 1_000_000),
    ("billionths", 1_000_000_000),
];

impl Measure {
    /// Microseconds of `name`.
    pub fn time(name: &str) -> Self {
        Self::Other {
            name: name.into(),
            unit: "microseconds".into(),
        }
    }

    /// Occurrences of `name`.
    pub fn events(name: &str) -> Self {
        Self::Other {
            name: name.into(),
            unit: "count".into(),
        }
    }

    /// What is counted.
    pub fn name(&self) -> &str {
        match self {
            Self::Samples => "samples",
            Self::Other { name, .. } => name,
        }
    }

    /// In what.
    pub fn unit(&self) -> &str {
        match self {
            Self::Samples => "count",
            Self::Other { unit, .. } => unit,
        }
    }

    /// How many counts make one of what is shown: 1, unless they were read as fractions.
    pub fn parts(&self) -> u64 {
        FRACTIONS
            .into_iter()
            .find(|&(unit, _)| unit == self.unit())
            .map_or(1, |(_, parts)| parts)
    }

    /// Whether it is of samples, whole or not.
    pub(crate) fn is_samples(&self) -> bool {
        *self == Self::Samples || self.name() == "samples" && self.parts() > 1
    }

    /// The seconds in one unit, if that is one of time.
    pub fn seconds(&self) -> Option<f64> {
        let units = [
            ("nanoseconds", 1e-9),
            ("microseconds", 1e-6),
            ("milliseconds", 1e-3),
            ("seconds", 1.0),
        ];
        units
            .into_iter()
            .find(|&(unit, _)| unit == self.unit())
            .map(|(_, seconds)| seconds)
    }
}
