//! Which function calls which.

use rustc_hash::FxHashMap;

use super::function::Function;
use crate::Profile;

/// One function just above another in some stacks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The outer one.
    pub caller: Function,
    /// The inner one.
    pub callee: Function,
    /// The value of the samples with this call in their stack, each counted once.
    pub count: u64,
}

/// The numbers of two functions.
#[derive(PartialEq, Eq, Hash)]
struct Pair {
    caller: u32,
    callee: u32,
}

#[derive(Default)]
struct Sum {
    count: u64,
    /// The index of the last sample that was added. Recursion can repeat a call in one stack.
    last_sample: Option<usize>,
}

impl Profile {
    /// The calls, in no order. That of a function to itself is left out.
    pub fn calls(&self) -> Vec<Call> {
        let (functions, functions_by_frame) = self.numbered_functions();

        let mut sums = FxHashMap::<Pair, Sum>::default();
        for (index, sample) in self.samples.iter().enumerate() {
            let from_root = self.stack(sample.stack).frames.iter().rev();
            let mut previous = None;
            for &callee in from_root.flat_map(|id| &functions_by_frame[id.index()]) {
                if let Some(caller) = previous
                    && caller != callee
                {
                    let sum = sums.entry(Pair { caller, callee }).or_default();
                    if sum.last_sample != Some(index) {
                        sum.last_sample = Some(index);
                        sum.count += self.value(sample);
                    }
                }
                previous = Some(callee);
            }
        }

        let mut calls = Vec::with_capacity(sums.len());
        for (pair, sum) in sums {
            calls.push(Call {
                caller: functions[pair.caller].clone(),
                callee: functions[pair.callee].clone(),
                count: sum.count,
            });
        }
        calls
    }
}
