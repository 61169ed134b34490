//! The functions and source lines that cost the most.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::display::{Label, labels_of};
use crate::nearness::Nearness;
use crate::{FrameKind, Profile, Sample};

/// A function's share of a profile, over all threads, whether it was inlined or called.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hot {
    /// Its name, already [`printable`](crate::printable), with no suffix for its kind.
    pub name: String,
    /// Whether it is the kernel's. A user function of the same name is counted apart.
    pub kernel: bool,
    /// The count of the function itself. A wait goes to the innermost function that is the user's own.
    pub self_count: u64,
    /// That of the samples with the function anywhere in their stack, each counted once however deep the recursion.
    pub total_count: u64,
    /// A source file, as the profile has it, and a line: the function's hottest.
    pub line: Option<(String, u32)>,
}

impl Profile {
    /// At most `limit` functions, by falling self count, then falling total count, then name.
    pub fn hottest(&self, limit: usize) -> Vec<Hot> {
        self.hottest_in(&self.samples, limit)
    }

    /// At most `limit` source lines in the same order, each as the part of its function that is on that line.
    ///
    /// A line's self count includes callees that are not the user's own or have no lines, so that time in `memcpy` shows at the call.
    pub fn hottest_lines(&self, limit: usize) -> Vec<Hot> {
        Tally::of(self, &self.samples).hottest_lines(limit)
    }

    /// All functions and all lines, in half the time of asking for each.
    pub fn hottest_functions_and_lines(&self) -> (Vec<Hot>, Vec<Hot>) {
        let tally = Tally::of(self, &self.samples);
        (tally.hottest(usize::MAX), tally.hottest_lines(usize::MAX))
    }

    pub(crate) fn hottest_in(&self, samples: &[Sample], limit: usize) -> Vec<Hot> {
        Tally::of(self, samples).hottest(limit)
    }
}

fn ranked<'a, T: Copy, K: Ord>(
    rows: impl Iterator<Item = (T, &'a Cost)>,
    limit: usize,
    tie: impl Fn(T) -> K,
) -> impl Iterator<Item = (T, &'a Cost)> {
    let mut rows: Vec<_> = rows.filter(|(_, cost)| cost.total > 0).collect();
    rows.sort_by_key(|&(row, cost)| (Reverse((cost.own, cost.total)), tie(row)));
    rows.into_iter().take(limit)
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Function {
    name: String,
    kernel: bool,
}

impl Function {
    fn of(label: Label) -> Self {
        Self { name: label.name, kernel: label.kind == Some(FrameKind::Kernel) }
    }

    fn with(&self, cost: &Cost, line: Option<(&str, u32)>) -> Hot {
        let line = line.map(|(file, line)| (file.into(), line));
        Hot { name: self.name.clone(), kernel: self.kernel, self_count: cost.own, total_count: cost.total, line }
    }
}

#[derive(Default)]
struct Cost {
    own: u64,
    total: u64,
    last_sample: Option<usize>,
}

impl Cost {
    fn add_once(&mut self, sample: usize, count: u64) {
        if self.last_sample.replace(sample) != Some(sample) {
            self.total += count;
        }
    }
}

/// Costs in the order that their keys were first seen.
struct Costs<K> {
    indices: FxHashMap<K, usize>,
    keys: Vec<K>,
    costs: Vec<Cost>,
}

impl<K: Clone + Eq + std::hash::Hash> Costs<K> {
    fn new() -> Self {
        Self { indices: FxHashMap::default(), keys: Vec::new(), costs: Vec::new() }
    }

    fn index(&mut self, key: K) -> usize {
        *self.indices.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.costs.push(Cost::default());
            self.keys.len() - 1
        })
    }
}

/// A function in a stack, inlined or not.
#[derive(Clone, Copy)]
struct Step {
    function: usize,
    line: Option<usize>,
    nearness: Nearness,
}

struct Tally<'a> {
    functions: Costs<Function>,
    /// By function, file and line.
    lines: Costs<(usize, &'a str, u32)>,
}

impl<'a> Tally<'a> {
    fn of(profile: &'a Profile, samples: &[Sample]) -> Self {
        let mut tally = Self { functions: Costs::new(), lines: Costs::new() };
        let frames = tally.steps_of_frames(profile);
        let mut roots = vec![None; profile.threads.len()];
        for sample in samples {
            if let Some(label) = profile.bare_root(sample) {
                let function = tally.functions.index(Function::of(label));
                roots[sample.thread.0 as usize] = Some(Step { function, line: None, nearness: Nearness::System });
            }
        }
        for (index, sample) in samples.iter().enumerate() {
            let stack = profile.stacks[sample.stack.0 as usize].frames.iter();
            let steps = stack.flat_map(|frame| &frames[frame.0 as usize]).chain(&roots[sample.thread.0 as usize]);
            tally.add(index, sample, steps);
        }
        tally
    }

    fn hottest(&self, limit: usize) -> Vec<Hot> {
        let Self { functions, lines } = self;
        let mut hottest_line = vec![None; functions.keys.len()];
        for (&(function, file, line), _) in ranked(lines.keys.iter().zip(&lines.costs), usize::MAX, |&key| key) {
            hottest_line[function].get_or_insert((file, line));
        }
        ranked(functions.costs.iter().enumerate(), limit, |index| &functions.keys[index].name)
            .map(|(index, cost)| functions.keys[index].with(cost, hottest_line[index]))
            .collect()
    }

    fn hottest_lines(&self, limit: usize) -> Vec<Hot> {
        let Self { functions, lines } = self;
        let hot = |(&(function, file, line), cost): (&(usize, &str, u32), &Cost)| {
            functions.keys[function].with(cost, Some((file, line)))
        };
        ranked(lines.keys.iter().zip(&lines.costs), limit, |&(function, file, line)| {
            (&functions.keys[function].name, file, line)
        })
        .map(hot)
        .collect()
    }

    /// For each frame, its steps from the innermost.
    fn steps_of_frames(&mut self, profile: &'a Profile) -> Vec<Vec<Step>> {
        let mut frames = Vec::with_capacity(profile.frames.len());
        for frame in &profile.frames {
            let (mut steps, mut lines) = (Vec::new(), frame.lines.iter().rev());
            for label in labels_of(profile, frame) {
                let function = self.functions.index(Function::of(label));
                let source = lines.next();
                let nearness = Nearness::of(&profile.mappings[frame.mapping.0 as usize], source);
                let line = source.and_then(|line| Some((function, line.file.as_deref()?, line.line?)));
                let line = line.map(|line| self.lines.index(line));
                steps.push(Step { function, line, nearness });
            }
            steps.reverse();
            frames.push(steps);
        }
        frames
    }

    /// `steps` are leaf first.
    fn add<'s>(&mut self, index: usize, sample: &Sample, steps: impl Iterator<Item = &'s Step> + Clone) {
        let nearest = |step: &&Step| Reverse(step.nearness);
        if let Some(step) = if sample.is_waiting { steps.clone().min_by_key(nearest) } else { steps.clone().next() } {
            self.functions.costs[step.function].own += sample.count;
        }
        // A program without lines must not leave its cost at the C library's call of `main`.
        let is_system = |step: &&Step| step.nearness == Nearness::System;
        let candidates = steps.clone().take_while(is_system).chain(steps.clone().filter(|step| !is_system(step)));
        if let Some(line) = candidates.filter(|step| step.line.is_some()).min_by_key(nearest).and_then(|step| step.line)
        {
            self.lines.costs[line].own += sample.count;
        }
        for step in steps {
            self.functions.costs[step.function].add_once(index, sample.count);
            if let Some(line) = step.line {
                self.lines.costs[line].add_once(index, sample.count);
            }
        }
    }
}
