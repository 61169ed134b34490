//! How the cost of each function has changed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::cost::{Cost, samples_with_costs};
use super::names::name_in_any_build;
use crate::analysis::{Ownership, charged};
use crate::display::functions_in;
use crate::{FrameId, Function, Profile};

/// One function on both sides, in the later profile's units.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// Its name, already [`printable`](crate::printable).
    pub name: String,
    /// Whether it is the kernel's.
    pub kernel: bool,
    /// Its earlier self count, scaled.
    pub before: f64,
    /// Its later self count.
    pub after: f64,
    /// The growth of its total count.
    pub total_growth: f64,
    /// Whether its self cost has changed by more than noise.
    pub is_beyond_noise: bool,
    /// It has no symbol, and is named by its file.
    pub is_nameless: bool,
    /// Its hottest line in the later profile, as in [`Hot::line`](crate::Hot::line).
    pub line: Option<(String, u32)>,
}

impl Change {
    /// The growth of its self count, negative for a fall.
    pub fn growth(&self) -> f64 {
        let cost = Cost {
            before: self.before,
            after: self.after,
            variance: 0.0,
        };
        cost.growth()
    }
}

impl From<&Change> for Function {
    fn from(change: &Change) -> Self {
        Self {
            name: change.name.clone(),
            kernel: change.kernel,
        }
    }
}

#[derive(Clone, Default)]
struct FunctionCosts {
    own: Cost,
    total: Cost,
    /// The index of the last sample in `total`. Recursion can repeat a function in one stack.
    last_sample: Option<usize>,
}

/// Every function that some sample has, by falling growth of its self count.
///
/// `merged` has one frame for each function, `whole` is its totals, and `nameless` is its frames of
/// code with no symbol.
pub(super) fn changes(
    merged: &Profile,
    whole: &Cost,
    nameless: &FxHashSet<FrameId>,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for (index, costs) in costs_by_frame(merged).into_iter().enumerate() {
        if costs.last_sample.is_none() {
            continue;
        }
        let id = FrameId(index as u32);
        for shown in functions_in(merged, merged.frame(id)) {
            let Function { name, kernel } = Function::of(shown.caption);
            changes.push(Change {
                name,
                kernel,
                before: costs.own.before,
                after: costs.own.after,
                total_growth: costs.total.growth(),
                is_beyond_noise: costs.own.is_beyond_noise(whole),
                is_nameless: nameless.contains(&id),
                line: None,
            });
        }
    }
    changes.sort_by(|a, b| {
        let by_growth = b.growth().total_cmp(&a.growth());
        by_growth.then_with(|| (&a.name, a.kernel).cmp(&(&b.name, b.kernel)))
    });
    changes
}

fn costs_by_frame(merged: &Profile) -> Vec<FunctionCosts> {
    let mut ownership = Vec::with_capacity(merged.frames.len());
    for frame in &merged.frames {
        ownership.push(Ownership::of(merged, frame, frame.lines.first()));
    }
    let mut costs = vec![FunctionCosts::default(); merged.frames.len()];
    for (index, (sample, cost)) in samples_with_costs(merged).enumerate() {
        let frames = &merged.stack(sample.stack).frames;
        if let Some(id) = charged(merged, sample, frames.iter(), |id| ownership[id.index()]) {
            costs[id.index()].own += cost;
        }
        for id in frames {
            let function = &mut costs[id.index()];
            if function.last_sample != Some(index) {
                function.last_sample = Some(index);
                function.total += cost;
            }
        }
    }
    costs
}

/// Sets [`Change::line`] from the later profile, since the merged one has no line numbers.
pub(super) fn add_hottest_lines(changes: &mut [Change], after: &Profile) {
    let mut lines = FxHashMap::default();
    for hot in after.hottest(usize::MAX) {
        let function = Function {
            name: name_in_any_build(&hot.name, hot.file.as_deref()).to_owned(),
            kernel: hot.kernel,
        };
        // Of the copies that a compiler has made of a function, the hottest comes first and stays.
        lines.entry(function).or_insert(hot.line);
    }
    for change in changes {
        change.line = lines.remove(&Function::from(&*change)).flatten();
    }
}
