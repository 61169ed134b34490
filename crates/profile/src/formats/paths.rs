//! A profile as folded text and SVG show it: each distinct path from a thread to a leaf, with
//! inlined functions spelled out, and with addresses, thread ids and labels forgotten.

use rustc_hash::FxHashMap;

use crate::Profile;
use crate::compare::{Cost, samples_with_costs};
use crate::display::{Caption, Kind, functions_in};
use crate::numbering::Numbering;

/// A displayed stack and the sum of its samples.
pub(super) struct Path {
    /// Indices into [`Paths::captions`]: the thread, the truncation marker if any, then functions
    /// from root to leaf.
    pub(super) steps: Vec<u32>,
    /// It is zero only in a comparison, for a path that the later side lacks.
    pub(super) count: u64,
    /// Both sides of a comparison. `count` is kept apart because a float would round a large one.
    pub(super) cost: Cost,
}

pub(super) struct Paths {
    /// Sorted by name.
    pub(super) captions: Vec<Caption>,
    /// Distinct, and sorted name by name, so that those with a common prefix are neighbours.
    pub(super) paths: Vec<Path>,
}

#[derive(Default)]
struct Sum {
    count: u64,
    cost: Cost,
}

impl Paths {
    /// In a comparison, the paths of either side.
    pub(super) fn new(profile: &Profile) -> Self {
        let mut captions = Numbering::default();
        let mut step_by_thread = Vec::with_capacity(profile.threads.len());
        for thread in &profile.threads {
            step_by_thread.push(captions.number(Caption::new(&thread.name, Kind::Thread)));
        }
        let mut steps_by_frame = Vec::with_capacity(profile.frames.len());
        for frame in &profile.frames {
            let functions = functions_in(profile, frame).into_iter();
            let steps = functions.map(|function| captions.number(function.caption));
            steps_by_frame.push(steps.collect::<Vec<_>>());
        }

        let mut sums = FxHashMap::<Vec<u32>, Sum>::default();
        for (sample, cost) in samples_with_costs(profile) {
            let value = profile.value(sample);
            if value == 0 {
                continue;
            }
            let stack = profile.stack(sample.stack);
            let mut steps = Vec::with_capacity(stack.frames.len() + 2);
            steps.push(step_by_thread[sample.thread.index()]);
            if let Some(reason) = &stack.truncated {
                steps.push(captions.number(Caption::truncated(reason)));
            }
            for id in stack.frames.iter().rev() {
                steps.extend(&steps_by_frame[id.index()]);
            }
            let sum = sums.entry(steps).or_default();
            sum.cost += cost;
            let is_of_later_side = cost.after > 0.0;
            if is_of_later_side {
                sum.count += value;
            }
        }
        Self::sorted(captions, sums)
    }

    /// Numbers the captions again in the order of their names, so that paths sort by number.
    fn sorted(captions: Numbering<Caption>, sums: FxHashMap<Vec<u32>, Sum>) -> Self {
        let mut numbered: Vec<_> = captions.into_vec().into_iter().enumerate().collect();
        numbered.sort_by(|(_, a), (_, b)| a.name.cmp(&b.name));
        let mut new_numbers = vec![0; numbered.len()];
        let mut captions = Vec::with_capacity(numbered.len());
        for (old_number, caption) in numbered {
            new_numbers[old_number] = captions.len() as u32;
            captions.push(caption);
        }

        let mut paths = Vec::with_capacity(sums.len());
        for (mut steps, Sum { count, cost }) in sums {
            for step in &mut steps {
                *step = new_numbers[*step as usize];
            }
            paths.push(Path { steps, count, cost });
        }
        paths.sort_unstable_by(|a, b| a.steps.cmp(&b.steps));
        Self { captions, paths }
    }
}
