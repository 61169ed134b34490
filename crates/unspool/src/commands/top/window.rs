//! The last few seconds of samples, by function.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_profile::{Call, Function, Hot, Profile};

use crate::output::report::cuts;

/// One stretch of the recording.
pub(super) struct Part {
    duration: Duration,
    samples: u64,
    /// The samples whose stacks do not reach their root.
    cut: u64,
    functions: Vec<Hot>,
    calls: Vec<Call>,
    /// The samples lost since the recording began.
    pub(super) lost: u64,
    pub(super) notes: Vec<String>,
}

impl Part {
    pub(super) fn new(profile: &Profile, lost: u64, notes: Vec<String>) -> Self {
        Self {
            duration: profile.duration,
            samples: profile.total(),
            cut: cuts(profile).iter().map(|&(_, count)| count).sum(),
            functions: profile.hottest(usize::MAX),
            calls: profile.calls(),
            lost,
            notes,
        }
    }
}

/// What functions are ranked by.
#[derive(Clone, Copy, Default)]
pub(super) enum Order {
    /// Their own samples.
    #[default]
    Own,
    /// Their samples with those of all that they call.
    Total,
}

pub(super) struct Row {
    pub(super) function: Function,
    pub(super) own: u64,
    pub(super) total: u64,
}

pub(super) struct Caller {
    pub(super) function: Function,
    pub(super) samples: u64,
}

/// The latest parts, oldest first.
#[derive(Default)]
pub(super) struct Window(VecDeque<Part>);

impl Window {
    /// Adds a part, and drops those that are not needed to cover `length`.
    pub(super) fn add(&mut self, part: Part, length: Duration) {
        self.0.push_back(part);
        while let Some(oldest) = self.0.front()
            && self.duration() - oldest.duration >= length
        {
            self.0.pop_front();
        }
    }

    pub(super) fn duration(&self) -> Duration {
        self.0.iter().map(|part| part.duration).sum()
    }

    pub(super) fn samples(&self) -> u64 {
        self.0.iter().map(|part| part.samples).sum()
    }

    pub(super) fn cut_samples(&self) -> u64 {
        self.0.iter().map(|part| part.cut).sum()
    }

    /// Each function, the costliest first.
    pub(super) fn rows(&self, order: Order) -> Vec<Row> {
        let mut rows = FxHashMap::default();
        for hot in self.0.iter().flat_map(|part| &part.functions) {
            let row = rows.entry((&hot.name, hot.kernel)).or_insert_with(|| Row {
                function: hot.into(),
                own: 0,
                total: 0,
            });
            row.own += hot.self_count;
            row.total += hot.total_count;
        }
        let rank = |row: &Row| match order {
            Order::Own => (row.own, row.total),
            Order::Total => (row.total, row.own),
        };
        let mut rows: Vec<Row> = rows.into_values().collect();
        rows.sort_by(|a, b| {
            rank(b)
                .cmp(&rank(a))
                .then_with(|| a.function.cmp(&b.function))
        });
        rows
    }

    /// The most frequent first.
    pub(super) fn callers(&self, callee: &Function) -> Vec<Caller> {
        let mut sums = FxHashMap::<_, u64>::default();
        for call in self.0.iter().flat_map(|part| &part.calls) {
            if call.callee == *callee {
                *sums.entry(call.caller.clone()).or_default() += call.count;
            }
        }
        let mut callers = Vec::new();
        for (function, samples) in sums {
            callers.push(Caller { function, samples });
        }
        callers.sort_by(|a, b| {
            b.samples
                .cmp(&a.samples)
                .then_with(|| a.function.cmp(&b.function))
        });
        callers
    }
}
