//! The functions and source lines that cost the most.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::display::{Label, labels_of};
use crate::nearness::{self, Nearness};
use crate::{FrameKind, Profile, Sample};

/// A function's share of a profile, over all threads, whether it was inlined or called.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hot {
    /// Its name, already [`printable`](crate::printable), with no suffix for its kind.
    pub name: String,
    /// Whether it is the kernel's. A user function of the same name is counted apart.
    pub kernel: bool,
    /// The count of the function itself. A wait goes to the innermost function that is the user's
    /// own.
    pub self_count: u64,
    /// That of the samples with the function anywhere in their stack, each counted once however
    /// deep the recursion.
    pub total_count: u64,
    /// A source file, as the profile has it, and a line: the function's hottest. It is `None` if
    /// that is unknown.
    pub line: Option<(String, u32)>,
    /// The file, which may be known though the line is not.
    pub file: Option<String>,
}

impl Profile {
    /// At most `limit` functions, by falling self count, then falling total count, then name.
    pub fn hottest(&self, limit: usize) -> Vec<Hot> {
        Tally::of(self).hottest(limit)
    }

    /// At most `limit` source lines in the same order, each as the part of its function that is on
    /// that line.
    ///
    /// A line's self count includes callees that are not the user's own, so that time in `memcpy`
    /// shows at the call. What a function costs at no known line is a row with no `line`, and never
    /// goes to its caller.
    pub fn hottest_lines(&self, limit: usize) -> Vec<Hot> {
        Tally::of(self).hottest_lines(limit)
    }

    /// All functions and all lines, in half the time of asking for each.
    pub fn hottest_functions_and_lines(&self) -> (Vec<Hot>, Vec<Hot>) {
        let tally = Tally::of(self);
        (tally.hottest(usize::MAX), tally.hottest_lines(usize::MAX))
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
        Self {
            name: label.name,
            kernel: label.kind == Some(FrameKind::Kernel),
        }
    }

    fn with(&self, cost: &Cost, place: Place<'_>) -> Hot {
        Hot {
            name: self.name.clone(),
            kernel: self.kernel,
            self_count: cost.own,
            total_count: cost.total,
            line: place.file.map(String::from).zip(place.line),
            file: place.file.map(String::from),
        }
    }
}

/// As much as is known of where in its source a function is.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Place<'a> {
    file: Option<&'a str>,
    line: Option<u32>,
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
        Self {
            indices: FxHashMap::default(),
            keys: Vec::new(),
            costs: Vec::new(),
        }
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
    line: usize,
    nearness: Nearness,
}

struct Tally<'a> {
    functions: Costs<Function>,
    /// By function and place.
    lines: Costs<(usize, Place<'a>)>,
    /// For each of `lines`, its part of its function's self count. A library's lines have that, but
    /// no count of their own.
    in_function: Vec<u64>,
}

impl<'a> Tally<'a> {
    fn of(profile: &'a Profile) -> Self {
        let mut tally = Self {
            functions: Costs::new(),
            lines: Costs::new(),
            in_function: Vec::new(),
        };
        let frames = tally.steps_of_frames(profile);
        let mut roots = vec![None; profile.threads.len()];
        for sample in &profile.samples {
            if let Some(label) = profile.bare_root(sample) {
                let function = tally.functions.index(Function::of(label));
                let line = tally.lines.index((function, Place::default()));
                roots[sample.thread.0 as usize] = Some(Step {
                    function,
                    line,
                    nearness: Nearness::System,
                });
            }
        }
        tally.in_function = vec![0; tally.lines.keys.len()];
        for (index, sample) in profile.samples.iter().enumerate() {
            let stack = profile.stacks[sample.stack.0 as usize].frames.iter();
            let steps = stack
                .flat_map(|frame| &frames[frame.0 as usize])
                .chain(&roots[sample.thread.0 as usize]);
            tally.add(profile, index, sample, steps);
        }
        tally
    }

    fn hottest(&self, limit: usize) -> Vec<Hot> {
        let Self {
            functions,
            lines,
            in_function,
        } = self;
        let mut hottest_line = vec![None; functions.keys.len()];
        for ((&(function, place), cost), &in_function) in
            lines.keys.iter().zip(&lines.costs).zip(in_function)
        {
            let rank = (cost.own.max(in_function), cost.total, Reverse(place));
            hottest_line[function] = hottest_line[function].max(Some(rank));
        }
        let place = |function: usize| {
            hottest_line[function]
                .map(|(_, _, Reverse(place))| place)
                .unwrap_or_default()
        };
        ranked(functions.costs.iter().enumerate(), limit, |index| {
            &functions.keys[index].name
        })
        .map(|(index, cost)| functions.keys[index].with(cost, place(index)))
        .collect()
    }

    fn hottest_lines(&self, limit: usize) -> Vec<Hot> {
        let Self {
            functions, lines, ..
        } = self;
        let rows = lines
            .keys
            .iter()
            .zip(&lines.costs)
            .filter(|((_, place), cost)| place.line.is_some() || cost.own > 0);
        ranked(rows, limit, |&(function, place)| {
            (&functions.keys[function].name, place)
        })
        .map(|(&(function, place), cost)| functions.keys[function].with(cost, place))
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
                let nearness = Nearness::of(profile, frame, source);
                let file = source.and_then(|source| source.file.as_deref());
                let place = Place {
                    file,
                    line: file.and(source.and_then(|source| source.line)),
                };
                let line = self.lines.index((function, place));
                steps.push(Step {
                    function,
                    line,
                    nearness,
                });
            }
            steps.reverse();
            frames.push(steps);
        }
        frames
    }

    /// `steps` are leaf first.
    fn add<'s>(
        &mut self,
        profile: &Profile,
        index: usize,
        sample: &Sample,
        steps: impl Iterator<Item = &'s Step> + Clone,
    ) {
        if let Some(step) = nearness::charged(profile, sample, steps.clone(), |step| step.nearness)
        {
            self.functions.costs[step.function].own += profile.value(sample);
            self.in_function[step.line] += profile.value(sample);
        }
        if let Some(step) = nearness::nearest(steps.clone(), |step| step.nearness) {
            self.lines.costs[step.line].own += profile.value(sample);
        }
        for step in steps {
            self.functions.costs[step.function].add_once(index, profile.value(sample));
            self.lines.costs[step.line].add_once(index, profile.value(sample));
        }
    }
}
