//! The functions that took the most samples.

use rustc_hash::FxHashMap;

use crate::display::{Label, labels_of};
use crate::{FrameKind, Profile};

/// A function's share of a profile, over all threads, whether it was inlined or called.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hot {
    /// Its name, already [`printable`](crate::printable), with no suffix for its kind.
    pub name: String,
    /// Whether it is the kernel's. A user function of the same name is counted apart.
    pub kernel: bool,
    /// The samples taken in the function itself.
    pub self_count: u64,
    /// The samples with the function anywhere in their stack, each counted once however deep the recursion.
    pub total_count: u64,
}

impl Profile {
    /// At most `limit` functions, by falling self count, then falling total count, then name.
    pub fn hottest(&self, limit: usize) -> Vec<Hot> {
        let mut functions = Vec::new();
        let mut indices = FxHashMap::default();
        let mut function = |label: Label| {
            let kernel = label.kind == Some(FrameKind::Kernel);
            *indices.entry((label.name, kernel)).or_insert_with_key(|(name, _)| {
                functions.push(Hot { name: name.clone(), kernel, self_count: 0, total_count: 0 });
                functions.len() - 1
            })
        };
        let functions_of_frame: Vec<Vec<_>> =
            self.frames.iter().map(|frame| labels_of(self, frame).map(&mut function).collect()).collect();

        let mut last_counted_in = vec![None; functions.len()];
        for (index, sample) in self.samples.iter().enumerate() {
            let frames = self.stacks[sample.stack.0 as usize].frames.iter().rev();
            let stack = frames.flat_map(|frame| &functions_of_frame[frame.0 as usize]);
            if let Some(&leaf) = stack.clone().next_back() {
                functions[leaf].self_count += sample.count;
            }
            for &function in stack {
                if last_counted_in[function].replace(index) != Some(index) {
                    functions[function].total_count += sample.count;
                }
            }
        }

        functions.retain(|hot| hot.total_count > 0);
        functions.sort_by(|a, b| (b.self_count, b.total_count, &a.name).cmp(&(a.self_count, a.total_count, &b.name)));
        functions.truncate(limit);
        functions
    }
}
