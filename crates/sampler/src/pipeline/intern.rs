//! The third stage: turns a sample's addresses into places in files, and gives its stack an id.
//!
//! Each return address is checked against the instruction before it on the way. Wrong unwind
//! information yields words that no call has pushed, and the stack is cut before such a word.

use rustc_hash::FxHashMap;
use unspool_elf::FileOffset;
use unspool_profile::{FrameId, LabelSetId, Line, StackId};
use unspool_runtimes::{Names, NativeFrame, Replacement};
use unspool_unwind::{Cut, End, Frame, RuntimeAddress};
use unspool_unwind_build::{Site, vet};
use xxhash_rust::xxh3::xxh3_128_with_seed as hash;

use super::code::Code;
use super::sample::{Header, InternedSample, MixedSample, Purpose, UserFrames};
use super::stacks::{Digest, Location, Stack, Stacks, number_of_end};
use crate::events::raw::KernelFrames;
use crate::files::{Activity, Awaited, Files};
use crate::processes::{Mapping, RecentMappings};

/// The shortcuts are dropped at this size, since short-lived processes leave dead ones.
const MAX_SHORTCUTS: usize = 1 << 15;

/// What to do about a frame whose file has yet to be opened or read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfNotReady {
    Wait,
    /// Cut the stack before that frame.
    Cut,
}

/// The ids of one part of a recording, and what speeds up finding them.
#[derive(Default)]
pub(super) struct Interner {
    pub(super) stacks: Stacks,
    pub(super) names: Names,
    /// From a hash of a sample's addresses and mappings straight to its stack.
    shortcuts: FxHashMap<Digest, StackId>,
}

impl Interner {
    /// An empty one for the next part.
    pub(super) fn successor(&self) -> Self {
        Self {
            names: self.names.successor(),
            ..Self::default()
        }
    }

    /// The error is what must be waited for before trying again.
    pub(super) fn intern(
        &mut self,
        sample: &MixedSample<'_>,
        files: &Files,
        if_not_ready: IfNotReady,
    ) -> Result<InternedSample, Awaited> {
        let shortcut = shortcut_of(sample);
        let stack = match shortcut.and_then(|key| self.shortcuts.get(&key)) {
            Some(&stack) => stack,
            None => {
                let stack = self.resolve(sample, files, if_not_ready)?;
                let stack = self.stacks.stack_id(stack);
                // A stack that may have been cut for lack of time says nothing of the next. And most
                // stacks of a large program come only once, so a shortcut is made the second time.
                if let (Some(key), IfNotReady::Wait) = (shortcut, if_not_ready)
                    && self.stacks.was_used(stack)
                {
                    if self.shortcuts.len() == MAX_SHORTCUTS {
                        self.shortcuts.clear();
                    }
                    self.shortcuts.insert(key, stack);
                }
                stack
            }
        };
        let Header {
            time,
            thread,
            purpose,
            ..
        } = sample.header;
        self.stacks.note_use(stack, time);
        Ok(InternedSample {
            time,
            thread,
            purpose,
            stack,
            labels: LabelSetId::EMPTY,
        })
    }

    /// Has the frames of a walk that must wait checked now, while their tables are sure to be loaded.
    pub(super) fn check_early(&mut self, header: &Header<'_>, frames: &[Frame], files: &Files) {
        let code = Code::of(header, files);
        let mut callee = None;
        for &frame in frames {
            let Some(mapping) = header.space.find(frame.lookup_address()) else {
                return;
            };
            // The answer is kept for when the walk has ended.
            let _ = self.site(frame, mapping, callee, &code, files);
            callee = Some(mapping);
        }
    }

    fn resolve(
        &mut self,
        sample: &MixedSample<'_>,
        files: &Files,
        if_not_ready: IfNotReady,
    ) -> Result<Stack, Awaited> {
        let user_frames = sample.user.as_ref().map_or(0, |user| user.frames.len());
        let mut stack = Stack {
            frames: Vec::with_capacity(sample.header.kernel_frames.count() + user_frames),
            end: None,
            inferred: false,
        };
        self.add_kernel_frames(&sample.header.kernel_frames, &mut stack);
        if let Some(user) = &sample.user {
            let first = stack.frames.len();
            self.add_user_frames(sample, user, files, if_not_ready, &mut stack)?;
            let replacements = &sample.runtime_frames.replacements;
            if !replacements.is_empty() {
                let native = stack.frames.split_off(first);
                self.add_mixed_frames(&native, replacements, &mut stack);
            }
        }
        if let Purpose::Allocation {
            is_preloaded: true, ..
        } = sample.header.purpose
        {
            self.leave_out_file_of_leaf(&mut stack);
        }
        Ok(stack)
    }

    fn leave_out_file_of_leaf(&self, stack: &mut Stack) {
        let file_of = |frame: &FrameId| match self.stacks.locations[frame.index()] {
            Location::File(file, _) => Some(file),
            _ => None,
        };
        if let Some(file) = stack.frames.first().and_then(file_of) {
            stack.frames.retain(|frame| file_of(frame) != Some(file));
        }
    }

    fn add_kernel_frames(&mut self, frames: &KernelFrames<'_>, stack: &mut Stack) {
        match frames {
            KernelFrames::Addresses(addresses) => {
                for (index, &address) in addresses.iter().enumerate() {
                    // All but the first are return addresses, which lie after their calls.
                    let inside = if index == 0 {
                        address
                    } else {
                        address.saturating_sub(1)
                    };
                    stack.frames.push(
                        self.stacks
                            .frame_id(Location::Kernel(RuntimeAddress(inside))),
                    );
                }
            }
            KernelFrames::Functions(functions) => {
                for function in functions {
                    let line = Line {
                        function: function.clone(),
                        ..Line::default()
                    };
                    let name = self.names.intern(unspool_profile::Code::KERNEL, vec![line]);
                    stack
                        .frames
                        .push(self.stacks.frame_id(Location::Named(name)));
                }
            }
        }
    }

    /// Adds the frames that pass their checks, and sets how the stack ends.
    fn add_user_frames(
        &mut self,
        sample: &MixedSample<'_>,
        user: &UserFrames<'_>,
        files: &Files,
        if_not_ready: IfNotReady,
        stack: &mut Stack,
    ) -> Result<(), Awaited> {
        let header = &sample.header;
        let replacements = &sample.runtime_frames.replacements;
        let code = Code::of(header, files);
        let first = stack.frames.len();
        let mut callee: Option<&Mapping> = None;
        let mut recent = RecentMappings::of(&header.space);
        let mut is_outdated = false;
        let mut awaited = None;
        let verdict = vet(user.frames.iter().copied(), user.end, |frame| {
            // The frame in a mapping that is newer than the walk is right, but the step from it used
            // another file's rule.
            if is_outdated {
                return Err(Cut::MappingChanged);
            }
            let address = frame.lookup_address();
            if header.has_jumped_nowhere(frame) {
                stack
                    .frames
                    .push(self.stacks.frame_id(Location::Anonymous(address)));
                return Ok(Site::plain(FileOffset(address.0)));
            }
            let mapping = recent.find(address).ok_or(Cut::UnknownMapping)?;
            let index = (stack.frames.len() - first) as u16;
            let replaced = replacements.binary_search_by_key(&index, |each| each.index);
            let replacement = replaced
                .ok()
                .map(|position| &replacements[position])
                .filter(|replacement| replacement.native != NativeFrame::Kept);
            // A runtime that has named a frame has also said how it is left, and its address is
            // not worth keeping.
            if mapping.is_generated()
                && let Some(replacement) = replacement
            {
                callee = Some(mapping);
                let name = Location::Named(replacement.by);
                stack.frames.push(self.stacks.frame_id(name));
                return Ok(Site::plain(FileOffset(address.0)));
            }
            let site = self.site(frame, mapping, callee, &code, files);
            callee = Some(mapping);
            match site {
                Ok((site, id)) => {
                    is_outdated = user
                        .generation
                        .is_some_and(|generation| mapping.since > generation);
                    stack.frames.push(id);
                    Ok(match replacement.map(|replacement| replacement.native) {
                        Some(NativeFrame::DroppedUnchecked) => site.vouched_for(),
                        _ => site,
                    })
                }
                Err(_) if if_not_ready == IfNotReady::Cut => Err(Cut::Overloaded),
                // Going on has the other frames read in the same round.
                Err(missing) => {
                    awaited.get_or_insert(missing);
                    Ok(Site::unseen(FileOffset(0)))
                }
            }
        });
        if let Some(awaited) = awaited {
            return Err(awaited);
        }
        stack.frames.truncate(first + verdict.frames);
        stack.end = Some(if is_outdated {
            End::Cut(Cut::MappingChanged)
        } else {
            verdict.end
        });
        stack.inferred = verdict.inferred;
        Ok(())
    }

    /// Adds the `native` frames, but a runtime's frames in place of those that have any.
    fn add_mixed_frames(
        &mut self,
        native: &[FrameId],
        replacements: &[Replacement],
        stack: &mut Stack,
    ) {
        let mut replacements = replacements.iter().peekable();
        for (index, &frame) in native.iter().enumerate() {
            let mut is_first = true;
            while let Some(replacement) =
                replacements.next_if(|next| usize::from(next.index) == index)
            {
                if replacement.native == NativeFrame::Kept && is_first {
                    stack.frames.push(frame);
                }
                if replacement.native != NativeFrame::Merged {
                    let name = Location::Named(replacement.by);
                    stack.frames.push(self.stacks.frame_id(name));
                }
                is_first = false;
            }
            if is_first {
                stack.frames.push(frame);
            }
        }
    }

    /// What the code says of a frame in `mapping`, and its id. `callee` is the mapping of the frame
    /// before it.
    fn site<'a>(
        &mut self,
        frame: Frame,
        mapping: &'a Mapping,
        callee: Option<&Mapping>,
        code: &Code<'a>,
        files: &Files,
    ) -> Result<(Site, FrameId), Awaited> {
        let address = frame.lookup_address();
        let Some((file, offset)) = code.locate(mapping, address)? else {
            return Ok((
                Site::unseen(FileOffset(address.0)),
                self.stacks.frame_id(Location::Anonymous(address)),
            ));
        };
        let activity = match callee {
            _ if frame.is_interrupted() => Activity::Interrupted,
            Some(callee) if callee.file().is_none() => Activity::CallingGeneratedCode,
            _ => Activity::CallingFile,
        };
        let known = self.stacks.in_file(file.id, offset);
        if known.is_plain[activity as usize] {
            let mut site = Site::plain(offset);
            site.inferred = known.is_inferred;
            return Ok((site, known.id));
        }
        let site = files.site(file, offset, activity)?;
        // Without a table the frame was believed, and it is to be checked once there is one.
        if site.is_plain_at(offset) && file.has_table() {
            known.is_plain[activity as usize] = true;
            known.is_inferred = site.inferred;
            return Ok((site, known.id));
        }
        Ok((site, self.stacks.in_file(file.id, site.offset).id))
    }
}

/// A hash of all that a sample's stack depends on.
/// `None` for the rare samples whose stacks depend on more.
fn shortcut_of(sample: &MixedSample<'_>) -> Option<Digest> {
    // The three parts have different seeds, so that one cannot cancel another.
    const KERNEL_SEED: u64 = u64::MAX;
    const RUNTIME_SEED: u64 = u64::MAX - 1;

    let KernelFrames::Addresses(kernel_frames) = &sample.header.kernel_frames else {
        return None;
    };
    let mut key = 0u128;
    if let Some(user) = &sample.user {
        let version = sample.header.space.version;
        if user
            .generation
            .is_some_and(|generation| generation < version)
        {
            return None;
        }
        key = hash(
            bytemuck::cast_slice(&user.frames),
            version << 8 | number_of_end(Some(user.end)),
        );
    }
    if !kernel_frames.is_empty() {
        key ^= hash(bytemuck::cast_slice(kernel_frames), KERNEL_SEED);
    }
    let replacements = &sample.runtime_frames.replacements;
    if !replacements.is_empty() {
        let words_of = |each: &Replacement| [each.index.into(), each.by.0, each.native as u32];
        let words: Vec<[u32; 3]> = replacements.iter().map(words_of).collect();
        key ^= hash(bytemuck::cast_slice(&words), RUNTIME_SEED);
    }
    Some(bytemuck::cast(key))
}
