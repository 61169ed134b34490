//! What was read for the runtimes at the moment of a sample.

use bytemuck::Pod;
use unspool_linux::bpf::layout::{Leaf, RuntimeTag};
use unspool_unwind::{Memory, Registers, Rule, Step};
use unspool_unwind_build::Unframed;

use crate::generated::InterruptedFrame;

/// What one runtime has read for one sample: a list of structures that only it knows. They have one
/// size, which is a multiple of 8 bytes.
#[derive(Default)]
pub struct Items(Vec<u64>);

impl Items {
    /// Twin of `ADD_ITEM` in `bpf/runtime.h`.
    pub fn push<T: Pod>(&mut self, item: T) {
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        for word in bytemuck::bytes_of(&item).as_chunks().0 {
            self.0.push(u64::from_ne_bytes(*word));
        }
    }

    /// Twin of `add_user_bytes` in `bpf/runtime.h`.
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.0
            .extend(bytemuck::pod_collect_to_vec::<u8, u64>(bytes));
    }

    /// All of them, or none if they are not a whole number of `T`.
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        bytemuck::try_cast_slice(&self.0).unwrap_or_default()
    }
}

/// What was read beside a walk.
#[derive(Default)]
pub struct Readings {
    /// By the number of their runtime.
    items: Vec<(u32, Items)>,
    /// The first frame, if that was left by its frame pointer.
    pub(crate) leaf: Option<InterruptedFrame>,
}

impl Readings {
    /// What the kernel walker sent with a sample.
    pub fn from_kernel(leaf: Option<&Leaf>, mut runtime_data: &[u64]) -> Self {
        let mut readings = Self {
            items: Vec::new(),
            leaf: leaf.map(InterruptedFrame::from_kernel),
        };
        while let Some(&word) = runtime_data.split_off_first() {
            let tag: RuntimeTag = bytemuck::cast(word);
            let Some(words) = runtime_data.split_off(..tag.bytes as usize / 8) else {
                break;
            };
            readings.add(tag.runtime, words);
        }
        readings
    }

    /// The memory that they hold.
    pub fn bytes(&self) -> usize {
        let sizes = self.items.iter().map(|(_, items)| 8 * items.0.len());
        sizes.sum()
    }

    /// The rule of an interrupted frame that no table describes, given what its next instructions
    /// show. Where that is the frame pointer's rule, the frame is kept so that the walk can be
    /// mended.
    pub fn rule_of_leaf(
        &mut self,
        unframed: Option<Unframed>,
        registers: &Registers,
        stack: &impl Memory,
    ) -> Rule {
        if let Some(step) = unframed.and_then(|unframed| unframed.step) {
            return Rule::Step(Step {
                inferred: true,
                ..step
            });
        }
        self.leaf = Some(InterruptedFrame::from_stack(unframed, registers, stack));
        Rule::Missing
    }

    pub(crate) fn items_of(&self, runtime: u32) -> &Items {
        static NONE: Items = Items(Vec::new());
        let found = self.items.iter().find(|(number, _)| *number == runtime);
        found.map_or(&NONE, |(_, items)| items)
    }

    /// Appends to the items of a runtime.
    pub(crate) fn add(&mut self, runtime: u32, more: &[u64]) {
        if more.is_empty() {
            return;
        }
        match self.items.iter_mut().find(|(number, _)| *number == runtime) {
            Some((_, items)) => items.0.extend(more),
            None => self.items.push((runtime, Items(more.to_vec()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tag(runtime: u32, bytes: u32) -> u64 {
        bytemuck::cast(RuntimeTag { runtime, bytes })
    }

    #[test]
    fn each_runtime_gets_its_own_items_and_none_that_are_cut_short() {
        let data = [tag(2, 16), 20, 21, tag(1, 8), 10, tag(3, 16), 30];
        let mut readings = Readings::from_kernel(None, &data);
        readings.add(2, &[22]);
        assert_eq!(readings.items_of(1).as_slice::<u64>(), [10]);
        assert_eq!(readings.items_of(2).as_slice::<u64>(), [20, 21, 22]);
        assert!(readings.items_of(3).as_slice::<u64>().is_empty());
    }
}
