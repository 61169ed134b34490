//! The last few seconds of samples, by function.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_profile::{Call, Hot, Profile};

/// A name, and whether it is the kernel's.
pub(super) type Function = (String, bool);

/// One stretch of the recording.
pub(super) struct Part {
    duration: Duration,
    samples: u64,
    cut: u64,
    functions: Vec<Hot>,
    calls: Vec<Call>,
    /// Since the start.
    pub(super) lost: u64,
    pub(super) notes: Vec<String>,
}

impl Part {
    pub(super) fn new(profile: &Profile, lost: u64, notes: Vec<String>) -> Self {
        let samples = profile.samples.iter();
        let cut = samples
            .clone()
            .filter(|sample| profile.stacks[sample.stack.0 as usize].truncated.is_some());
        Self {
            duration: profile.duration,
            samples: samples.map(|sample| profile.value(sample)).sum(),
            cut: cut.map(|sample| profile.value(sample)).sum(),
            functions: profile.hottest(usize::MAX),
            calls: profile.calls(),
            lost,
            notes,
        }
    }
}

pub(super) struct Row {
    pub(super) function: Function,
    pub(super) own: u64,
    pub(super) total: u64,
}

#[derive(Default)]
pub(super) struct Window(VecDeque<Part>);

impl Window {
    /// Adds a part, and drops those that are not needed to cover `length`.
    pub(super) fn add(&mut self, part: Part, length: Duration) {
        self.0.push_back(part);
        while self
            .0
            .front()
            .is_some_and(|oldest| self.duration() - oldest.duration >= length)
        {
            self.0.pop_front();
        }
    }

    pub(super) fn duration(&self) -> Duration {
        self.0.iter().map(|part| part.duration).sum()
    }

    /// All, and those whose stacks are cut.
    pub(super) fn samples(&self) -> (u64, u64) {
        self.0.iter().fold((0, 0), |(all, cut), part| {
            (all + part.samples, cut + part.cut)
        })
    }

    pub(super) fn rows(&self, by_total: bool) -> Vec<Row> {
        let mut sums = FxHashMap::<_, (u64, u64)>::default();
        for hot in self.0.iter().flat_map(|part| &part.functions) {
            let (own, total) = sums.entry((&hot.name, hot.kernel)).or_default();
            (*own, *total) = (*own + hot.self_count, *total + hot.total_count);
        }
        let row = |((name, kernel), (own, total)): ((&String, _), _)| Row {
            function: (name.clone(), kernel),
            own,
            total,
        };
        let mut rows: Vec<_> = sums.into_iter().map(row).collect();
        let rank = |row: &Row| {
            if by_total {
                (row.total, row.own)
            } else {
                (row.own, row.total)
            }
        };
        rows.sort_by(|a, b| (rank(b), &a.function).cmp(&(rank(a), &b.function)));
        rows
    }

    /// Most frequent first.
    pub(super) fn callers(&self, callee: &Function) -> Vec<(Function, u64)> {
        let mut sums = FxHashMap::<_, u64>::default();
        for call in self
            .0
            .iter()
            .flat_map(|part| &part.calls)
            .filter(|call| call.callee == *callee)
        {
            *sums.entry(call.caller.clone()).or_default() += call.count;
        }
        let mut callers: Vec<_> = sums.into_iter().collect();
        callers.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        callers
    }
}
