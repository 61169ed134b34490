//! The stack of one of perf's samples.

use std::convert::Infallible;
use std::rc::Rc;

use linux_perf_data::linux_perf_event_reader::constants::{
    PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER,
};
use linux_perf_data::linux_perf_event_reader::{CpuMode, SampleRecord};
use rustc_hash::FxHashMap;
use unspool_elf::FileOffset;
use unspool_linux::perf;
use unspool_linux::stack_copy::StackCopy;
use unspool_profile::{
    Builder, Code, Error, Frame as ProfileFrame, FrameId, Language, Line, Mapping, Stack,
};
use unspool_unwind::{Cut, End, Frame, Rule, RuntimeAddress};
use unspool_unwind_build::{Site, Walk, vet};

use super::code::CodeFile;
use super::spaces::Space;

#[derive(Default)]
pub(super) struct Stacks {
    /// By a frame's file, its offset in that, and whether it was interrupted.
    known: FxHashMap<(*const CodeFile, u64, bool), (Site, FrameId)>,
    /// By address.
    in_kernel: FxHashMap<u64, FrameId>,
}

/// The addresses that the kernel has listed for a sample, leaf first.
#[derive(Default)]
struct CallChain {
    kernel: Vec<u64>,
    user: Vec<u64>,
}

impl CallChain {
    fn of(sample: &SampleRecord<'_>) -> Self {
        let mut chain = Self::default();
        let mut context = 0;
        let words = sample
            .callchain
            .iter()
            .flat_map(|words| (0..).map_while(|index| words.get(index)));
        for word in words {
            match context {
                _ if word >= PERF_CONTEXT_MAX => context = word,
                PERF_CONTEXT_KERNEL => chain.kernel.push(word),
                PERF_CONTEXT_USER => chain.user.push(word),
                _ => {}
            }
        }
        let own = if sample.cpu_mode == CpuMode::Kernel {
            &mut chain.kernel
        } else {
            &mut chain.user
        };
        if own.is_empty() {
            own.extend(sample.ip);
        }
        chain
    }
}

impl Stacks {
    pub(super) fn stack(
        &mut self,
        sample: &SampleRecord<'_>,
        space: &Space,
        builder: &mut Builder,
    ) -> Result<Stack, Error> {
        let chain = CallChain::of(sample);
        let mut stack = Stack {
            frames: Vec::new(),
            truncated: None,
        };
        for (index, address) in chain.kernel.into_iter().enumerate() {
            // All but the first are return addresses, which lie after their calls.
            let address = address.wrapping_sub(u64::from(index > 0));
            stack.frames.push(self.kernel_frame(address, builder)?);
        }
        let (frames, end) = walk(sample, space).unwrap_or_else(|| {
            let mut frames = Vec::from_iter(
                chain
                    .user
                    .iter()
                    .map(|&pc| Frame::returning_to(RuntimeAddress(pc))),
            );
            if let Some(leaf) = frames.first_mut() {
                *leaf = Frame::interrupted_at(leaf.pc());
            }
            // Nothing tells where frame pointers have ended too soon.
            (frames, End::Root)
        });

        let in_kernel = stack.frames.len();
        let depth = frames.len();
        let mut failure = None;
        let verdict = vet(frames.into_iter(), end, |frame| {
            let (file, offset) = space
                .find(frame.lookup_address().0)
                .ok_or(Cut::UnknownMapping)?;
            let (site, id) = self
                .site(frame, file, offset, depth, builder)
                .map_err(|error| {
                    failure = Some(error);
                    Cut::Overloaded
                })?;
            stack.frames.push(id);
            Ok(site)
        });
        stack.frames.truncate(in_kernel + verdict.frames);
        if let End::Cut(cut) = verdict.end {
            stack.truncated = Some(cut.reason().into());
        }
        failure.map_or(Ok(stack), Err)
    }

    /// `depth` is that of the stack that has `frame`.
    fn site(
        &mut self,
        frame: Frame,
        file: &Rc<CodeFile>,
        offset: FileOffset,
        depth: usize,
        builder: &mut Builder,
    ) -> Result<(Site, FrameId), Error> {
        let key = (Rc::as_ptr(file), offset.0, frame.is_interrupted());
        if let Some(&known) = self.known.get(&key) {
            return Ok(known);
        }
        let site = match file.elf() {
            // Without callers no rule is needed, and a large file's table is slow to build.
            Some(_) if depth == 1 => Site::plain(offset),
            Some(elf) => match file.table() {
                Some(table) => Site::of(frame, offset, table, Some(elf.source())),
                None => Site::unseen(offset),
            },
            None => Site::unseen(offset),
        };
        let id = if let Some(name) = file.generated_name(offset.0) {
            let line = Line {
                function: name.into(),
                ..Line::default()
            };
            builder.named_frame("", Code::jit(Language::Unknown), vec![line])?
        } else {
            let (mapping, address) = file.place(site.offset);
            let mapping = builder.mapping(mapping)?;
            builder.frame(ProfileFrame::new(mapping, address, Vec::new()))?
        };
        self.known.insert(key, (site, id));
        Ok((site, id))
    }

    fn kernel_frame(&mut self, address: u64, builder: &mut Builder) -> Result<FrameId, Error> {
        if let Some(&known) = self.in_kernel.get(&address) {
            return Ok(known);
        }
        let path = Code::KERNEL.mapping_name().unwrap_or_default();
        let frame = ProfileFrame::new(
            builder.mapping(Mapping::unbounded(path))?,
            address,
            Vec::new(),
        );
        let id = builder.frame(frame.with_code(Code::KERNEL))?;
        self.in_kernel.insert(address, id);
        Ok(id)
    }
}

/// `None` if the sample has no copy of a stack.
fn walk(sample: &SampleRecord<'_>, space: &Space) -> Option<(Vec<Frame>, End)> {
    let (pc, registers) = perf::user_registers(|number| sample.user_regs.as_ref()?.get(number))?;
    let (bytes, used) = sample.user_stack.as_ref()?;
    let bytes = bytes.as_slice();
    let copy = StackCopy::of(
        registers.sp(),
        bytes.get(..*used as usize).unwrap_or(&bytes),
    );
    let mut walk = Walk::new(pc, registers);
    let Ok(end) = walk.run(&copy, |address| {
        let Some((file, offset)) = space.find(address.0) else {
            return Ok::<_, Infallible>(Err(Cut::UnknownMapping));
        };
        Ok(match file.table() {
            Some(table) => Ok(*table.rule_at(offset)),
            None if file.is_generated() => Ok(Rule::Missing),
            None => Err(Cut::UnreadableFile),
        })
    });
    Some((walk.frames, end))
}
