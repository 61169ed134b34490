//! The functions and source lines that cost the most.

use std::cmp::Reverse;

use super::function::Function;
use super::ownership::{Ownership, charged, innermost_own};
use crate::display::{bare_root, functions_in};
use crate::numbering::Numbering;
use crate::{Frame, Profile};

/// A function's share of a profile, over all threads, whether it was inlined or called.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hot {
    /// Its name, already [`printable`](crate::printable), with no suffix for its kind.
    pub name: String,
    /// Whether it is the kernel's. A user function of the same name is counted apart.
    pub kernel: bool,
    /// The value of the samples in the function itself. A wait goes to the innermost function that
    /// is the user's own.
    pub self_count: u64,
    /// The value of the samples with the function anywhere in their stack, each counted once
    /// however deep the recursion.
    pub total_count: u64,
    /// The function's hottest line, as a key of [`Profile::sources`]: a file and a number. It is
    /// `None` if that is unknown.
    pub line: Option<(String, u32)>,
    /// The file, which may be known though the line is not.
    pub file: Option<String>,
}

impl From<&Hot> for Function {
    fn from(hot: &Hot) -> Self {
        Self {
            name: hot.name.clone(),
            kernel: hot.kernel,
        }
    }
}

impl Profile {
    /// At most `limit` functions, by falling self count, then falling total count, then name.
    pub fn hottest(&self, limit: usize) -> Vec<Hot> {
        Totals::of(self).hottest_functions(limit)
    }

    /// At most `limit` source lines in the same order, each as the part of its function that is on
    /// that line.
    ///
    /// A line's self count includes callees that are not the user's own, so that time in `memcpy`
    /// shows at the call. What a function costs at no known line is a row with no `line`, and never
    /// goes to its caller.
    pub fn hottest_lines(&self, limit: usize) -> Vec<Hot> {
        Totals::of(self).hottest_lines(limit)
    }

    /// All functions and all lines, in half the time of asking for each.
    pub fn hottest_functions_and_lines(&self) -> (Vec<Hot>, Vec<Hot>) {
        let totals = Totals::of(self);
        let functions = totals.hottest_functions(usize::MAX);
        (functions, totals.hottest_lines(usize::MAX))
    }
}

/// As much as is known of where in its source a function is.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Place<'a> {
    file: Option<&'a str>,
    line: Option<u32>,
}

/// The part of a function that is at one place.
#[derive(PartialEq, Eq, Hash)]
struct FunctionLine<'a> {
    /// A number in [`Totals::functions`].
    function: u32,
    place: Place<'a>,
}

#[derive(Clone, Default)]
struct Counts {
    own: u64,
    total: u64,
    /// The index of the last sample in `total`. Recursion can repeat a function in one stack.
    last_sample: Option<usize>,
}

impl Counts {
    fn add_to_total_once(&mut self, sample: usize, value: u64) {
        if self.last_sample != Some(sample) {
            self.last_sample = Some(sample);
            self.total += value;
        }
    }
}

/// One function of a stack, inlined or not.
#[derive(Clone, Copy)]
struct Step {
    /// A number in [`Totals::functions`].
    function: usize,
    /// A number in [`Totals::lines`].
    line: usize,
    ownership: Ownership,
}

/// A row of a result, before it is known to be among the first.
struct Row<'a> {
    function: &'a Function,
    place: Place<'a>,
    counts: &'a Counts,
}

/// The counts of every function and every line.
#[derive(Default)]
struct Totals<'a> {
    functions: Numbering<Function>,
    function_counts: Vec<Counts>,
    lines: Numbering<FunctionLine<'a>>,
    line_counts: Vec<Counts>,
    /// For each line, its part of its function's self count. This picks the hottest line of a
    /// library's function, whose lines' own counts have gone to the user's line that called it.
    line_parts: Vec<u64>,
}

impl<'a> Totals<'a> {
    fn of(profile: &'a Profile) -> Self {
        let mut totals = Self::default();
        let mut steps_by_frame = Vec::with_capacity(profile.frames.len());
        for frame in &profile.frames {
            steps_by_frame.push(totals.steps_of(profile, frame));
        }
        let mut root_by_thread = vec![None; profile.threads.len()];
        for sample in &profile.samples {
            if let Some(caption) = bare_root(profile, sample) {
                let step = totals.step(Function::of(caption), Place::default(), Ownership::System);
                root_by_thread[sample.thread.index()] = Some(step);
            }
        }

        totals.function_counts = vec![Counts::default(); totals.functions.len()];
        totals.line_counts = vec![Counts::default(); totals.lines.len()];
        totals.line_parts = vec![0; totals.lines.len()];
        for (index, sample) in profile.samples.iter().enumerate() {
            let frames = profile.stack(sample.stack).frames.iter();
            let steps = frames
                .flat_map(|id| &steps_by_frame[id.index()])
                .chain(&root_by_thread[sample.thread.index()]);
            totals.add_sample(profile, index, steps);
        }
        totals
    }

    /// The steps of a frame, innermost first.
    fn steps_of(&mut self, profile: &Profile, frame: &'a Frame) -> Vec<Step> {
        let mut steps = Vec::new();
        for shown in functions_in(profile, frame) {
            let place = Place {
                file: shown.file(),
                line: shown.line_in_file(),
            };
            let ownership = Ownership::of(profile, frame, shown.source);
            steps.push(self.step(Function::of(shown.caption), place, ownership));
        }
        steps.reverse();
        steps
    }

    fn step(&mut self, function: Function, place: Place<'a>, ownership: Ownership) -> Step {
        let function = self.functions.number(function);
        let line = self.lines.number(FunctionLine { function, place });
        Step {
            function: function as usize,
            line: line as usize,
            ownership,
        }
    }

    /// Adds the sample at `index`, whose `steps` are given leaf first.
    fn add_sample<'s>(
        &mut self,
        profile: &Profile,
        index: usize,
        steps: impl Iterator<Item = &'s Step> + Clone,
    ) {
        let sample = &profile.samples[index];
        let value = profile.value(sample);
        if let Some(step) = charged(profile, sample, steps.clone(), |step| step.ownership) {
            self.function_counts[step.function].own += value;
            self.line_parts[step.line] += value;
        }
        if let Some(step) = innermost_own(steps.clone(), |step| step.ownership) {
            self.line_counts[step.line].own += value;
        }
        for step in steps {
            self.function_counts[step.function].add_to_total_once(index, value);
            self.line_counts[step.line].add_to_total_once(index, value);
        }
    }

    fn hottest_functions(&self, limit: usize) -> Vec<Hot> {
        let places = self.hottest_place_of_each_function();
        let mut rows = Vec::new();
        for (index, function) in self.functions.iter().enumerate() {
            rows.push(Row {
                function,
                place: places[index],
                counts: &self.function_counts[index],
            });
        }
        // The sort is stable, so a function and its namesake in the kernel keep their order.
        rows.sort_by_key(|row| (row.rank(), &row.function.name));
        first_rows(&rows, limit)
    }

    fn hottest_place_of_each_function(&self) -> Vec<Place<'a>> {
        /// Its fields are compared in order, and the greatest wins.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        struct Candidate<'a> {
            own: u64,
            total: u64,
            place: Reverse<Place<'a>>,
        }

        let mut best = vec![None; self.functions.len()];
        for (index, line) in self.lines.iter().enumerate() {
            let counts = &self.line_counts[index];
            let candidate = Candidate {
                own: counts.own.max(self.line_parts[index]),
                total: counts.total,
                place: Reverse(line.place),
            };
            let best = &mut best[line.function as usize];
            *best = Some(candidate).max(*best);
        }
        let place_of = |best: Option<Candidate<'a>>| best.map_or(Place::default(), |it| it.place.0);
        best.into_iter().map(place_of).collect()
    }

    fn hottest_lines(&self, limit: usize) -> Vec<Hot> {
        let mut rows = Vec::new();
        for (line, counts) in self.lines.iter().zip(&self.line_counts) {
            if line.place.line.is_some() || counts.own > 0 {
                rows.push(Row {
                    function: &self.functions[line.function],
                    place: line.place,
                    counts,
                });
            }
        }
        rows.sort_by_key(|row| (row.rank(), &row.function.name, row.place));
        first_rows(&rows, limit)
    }
}

impl Row<'_> {
    /// Sorts the costliest first.
    fn rank(&self) -> Reverse<(u64, u64)> {
        Reverse((self.counts.own, self.counts.total))
    }

    fn to_hot(&self) -> Hot {
        let file = self.place.file.map(String::from);
        Hot {
            name: self.function.name.clone(),
            kernel: self.function.kernel,
            self_count: self.counts.own,
            total_count: self.counts.total,
            line: file.clone().zip(self.place.line),
            file,
        }
    }
}

/// At most `limit` of the rows that have any cost.
fn first_rows(rows: &[Row<'_>], limit: usize) -> Vec<Hot> {
    let with_cost = rows.iter().filter(|row| row.counts.total > 0);
    with_cost.take(limit).map(Row::to_hot).collect()
}
