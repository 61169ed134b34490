//! Has the user walker repeat a walk of the kernel walker, and compares the two.

use unspool_linux::bpf::HandOff;
use unspool_runtimes::Readings;
use unspool_unwind::{Cut, End, Frame};

use super::sample::Header;
use super::walk::UserWalk;
use crate::events::raw::{CopiedStack, KernelWalk};
use crate::processes::AddressSpace;
use crate::stats::Stats;

pub(super) struct CrossCheck {
    pub(super) walk: Box<UserWalk>,
    kernel_frames: Vec<Frame>,
    kernel_end: End,
}

impl CrossCheck {
    /// `None` if the mappings had changed under the kernel walker, so that the two may differ.
    pub(super) fn new(
        header: &Header<'_>,
        kernel: &KernelWalk<'_>,
        kernel_end: End,
        leaf: HandOff,
    ) -> Option<Self> {
        if kernel.generation? < header.space.version {
            return None;
        }
        let copy = CopiedStack {
            pc: kernel.frames.first()?.pc(),
            registers: leaf.registers,
            stack: leaf.stack,
            shadow: None,
            readings: Readings::default(),
        };
        Some(Self {
            walk: UserWalk::copied(header.clone(), copy),
            kernel_frames: kernel.frames.to_vec(),
            kernel_end,
        })
    }

    /// Counts the check, given that the user walker has come to `end`. If the walkers differ, this
    /// gives a note that shows both stacks.
    pub(super) fn judge(&self, end: End, stats: &mut Stats) -> Option<String> {
        let frames = &self.walk.walk.frames;
        let agree = match end {
            // The user walker sees only the copy, so where that ends, only its own frames compare.
            End::Cut(Cut::StackNotCopied | Cut::Overloaded) => {
                self.kernel_frames.starts_with(frames)
            }
            _ => {
                stats.cross_checked += 1;
                self.kernel_frames == *frames && self.kernel_end == end
            }
        };
        if agree {
            return None;
        }
        stats.cross_check_failures += 1;
        let space = &self.walk.header.space;
        let kernel = describe(&self.kernel_frames, space);
        let user = describe(frames, space);
        Some(format!(
            "the walkers differ: kernel {kernel} {:?}; user {user} {end:?}",
            self.kernel_end
        ))
    }
}

fn describe(frames: &[Frame], space: &AddressSpace) -> String {
    let mut places = Vec::new();
    for frame in frames {
        match space
            .find(frame.pc())
            .and_then(|mapping| mapping.locate(frame.pc()))
        {
            Some((file, offset)) => places.push(format!("{}+{:#x}", file.path.display(), offset.0)),
            None => places.push(format!("{:#x}", frame.pc().0)),
        }
    }
    places.join(" ")
}
