//! Which function calls which.

use rustc_hash::FxHashMap;

use crate::display::labels_of;
use crate::{FrameKind, Profile};

/// One function just above another. Each is a name, as in [`Hot`](crate::Hot), and whether it is
/// the kernel's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The outer one.
    pub caller: (String, bool),
    /// The inner one.
    pub callee: (String, bool),
    /// The samples with this call in their stack, each counted once.
    pub count: u64,
}

impl Profile {
    /// In no order. A function that calls itself is left out.
    pub fn calls(&self) -> Vec<Call> {
        let functions = |frame| {
            labels_of(self, frame).map(|label| (label.name, label.kind == Some(FrameKind::Kernel)))
        };
        let frames: Vec<Vec<_>> = self
            .frames
            .iter()
            .map(|frame| functions(frame).collect())
            .collect();
        // With the last sample that each was counted in.
        let mut counts = FxHashMap::<_, (u64, Option<usize>)>::default();
        for (index, sample) in self.samples.iter().enumerate() {
            let stack = self.stacks[sample.stack.0 as usize]
                .frames
                .iter()
                .rev()
                .flat_map(|frame| &frames[frame.0 as usize]);
            for pair in stack
                .clone()
                .zip(stack.skip(1))
                .filter(|(caller, callee)| caller != callee)
            {
                let (count, last) = counts.entry(pair).or_default();
                *count += if last.replace(index) == Some(index) {
                    0
                } else {
                    self.value(sample)
                };
            }
        }
        counts
            .into_iter()
            .map(|((caller, callee), (count, _))| Call {
                caller: caller.clone(),
                callee: callee.clone(),
                count,
            })
            .collect()
    }
}
