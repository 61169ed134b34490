//! The measures of a profile of the heap.

use super::ids::MeasureId;
use super::measure::Measure;
use super::profile::Profile;
use super::sample::Sample;

impl Measure {
    /// The bytes that were allocated.
    pub const ALLOC_SPACE: &str = "alloc_space";
    /// The blocks that were.
    pub const ALLOC_OBJECTS: &str = "alloc_objects";
    /// The bytes that had not been freed at the end.
    pub const INUSE_SPACE: &str = "inuse_space";
    /// The blocks that had not.
    pub const INUSE_OBJECTS: &str = "inuse_objects";
    /// The bytes that were in use at the peak. No file has this among its sample types; it comes from
    /// [`Profile::add_peak_measure`].
    pub const PEAK_SPACE: &str = "peak_space";

    /// Those of a profile of the heap, in the order that pprof's tools are used to.
    pub fn of_heap() -> [Self; 4] {
        [
            Self::events(Self::ALLOC_OBJECTS),
            Self::bytes(Self::ALLOC_SPACE),
            Self::events(Self::INUSE_OBJECTS),
            Self::bytes(Self::INUSE_SPACE),
        ]
    }

    /// The measure of a recording that a user means by `name`. `cpu` stands for samples, as in pprof.
    pub fn named(name: &str) -> Self {
        let of_heap = Self::of_heap()
            .into_iter()
            .find(|measure| measure.name == name);
        match name {
            "cpu" => Self::samples(),
            _ => of_heap.unwrap_or_else(|| Self::events(name)),
        }
    }

    /// Whether it is one of a heap's, or the peak.
    pub fn is_of_heap(&self) -> bool {
        let names = [
            Self::ALLOC_OBJECTS,
            Self::ALLOC_SPACE,
            Self::INUSE_OBJECTS,
            Self::INUSE_SPACE,
            Self::PEAK_SPACE,
        ];
        names.contains(&self.name.as_str())
    }
}

impl Profile {
    /// Gives the samples one more value, [`Measure::PEAK_SPACE`], if the heap's history is known.
    pub fn add_peak_measure(&mut self) -> Option<MeasureId> {
        let known = self.measure_named(Measure::PEAK_SPACE);
        let (None, Some(history)) = (known, &self.heap_history) else {
            return known;
        };
        for (Sample { values, .. }, &bytes) in self.samples.iter_mut().zip(&history.at_peak) {
            *values = values.iter().copied().chain([bytes]).collect();
        }
        self.measures.push(Measure::bytes(Measure::PEAK_SPACE));
        self.measure_named(Measure::PEAK_SPACE)
    }

    /// Makes another measure the default. The timeline, which is of the former, is lost.
    pub fn choose_measure(&mut self, id: MeasureId) {
        if id != self.default_measure {
            self.default_measure = id;
            self.timeline = Vec::new();
        }
    }
}
