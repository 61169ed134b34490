//! The tree of calls, from the roots of the stacks.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::function::Function;
use crate::Profile;
use crate::display::Caption;

/// A function, as it is reached by one path from a root.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Branch {
    /// How many functions lie between it and the root.
    pub depth: usize,
    /// The function, or the marker of a stack that was cut.
    pub function: Function,
    /// The value of the samples whose stacks end there.
    pub self_count: u64,
    /// The value of those whose stacks go through it.
    pub total_count: u64,
}

#[derive(Default)]
struct Node {
    function: u32,
    self_count: u64,
    total_count: u64,
    children: Vec<usize>,
}

impl Profile {
    /// The branches whose total is at least `least`. Each is followed by its callees, the costliest
    /// first. Threads are merged.
    pub fn call_tree(&self, least: u64) -> Vec<Branch> {
        let (mut functions, functions_by_frame) = self.numbered_functions();
        let mut by_stack = vec![0; self.stacks.len()];
        for sample in &self.samples {
            by_stack[sample.stack.index()] += self.value(sample);
        }

        let mut nodes = vec![Node::default()];
        let mut known = FxHashMap::default();
        for (stack, value) in self.stacks.iter().zip(by_stack) {
            let marker = stack.truncated.as_deref().map(Caption::truncated);
            let marker = marker.map(|marker| functions.number(Function::of(marker)));
            let frames = stack.frames.iter().rev();
            let mut current = 0;
            for &function in marker
                .iter()
                .chain(frames.flat_map(|id| &functions_by_frame[id.index()]))
            {
                current = *known.entry((current, function)).or_insert_with(|| {
                    let new = nodes.len();
                    nodes[current].children.push(new);
                    nodes.push(Node {
                        function,
                        ..Node::default()
                    });
                    new
                });
                nodes[current].total_count += value;
            }
            nodes[current].self_count += value;
        }

        let mut branches = Vec::new();
        let mut pending = vec![(0, 0)];
        while let Some((index, depth)) = pending.pop() {
            let mut children = std::mem::take(&mut nodes[index].children);
            children.retain(|&child| nodes[child].total_count >= least.max(1));
            // The last is taken first.
            children.sort_by_key(|&child| {
                (
                    nodes[child].total_count,
                    Reverse(&functions[nodes[child].function]),
                )
            });
            pending.extend(children.into_iter().map(|child| (child, depth + 1)));
            if index > 0 {
                branches.push(Branch {
                    depth: depth - 1,
                    function: functions[nodes[index].function].clone(),
                    self_count: nodes[index].self_count,
                    total_count: nodes[index].total_count,
                });
            }
        }
        branches
    }
}
