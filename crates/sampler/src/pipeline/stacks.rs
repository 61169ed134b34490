//! Keeps each distinct frame and stack of a part of a recording once, and gives it an id.

use rustc_hash::FxHashMap;
use unspool_elf::FileOffset;
use unspool_profile::{FrameId, StackId};
use unspool_runtimes::NameId;
use unspool_unwind::{End, RuntimeAddress};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::files::{Activity, FileId, Files};

/// Where a frame is. For a caller, this lies inside its call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// In a file.
    File(FileId, FileOffset),
    /// In user code that no file backs.
    Anonymous(RuntimeAddress),
    /// In the kernel.
    Kernel(RuntimeAddress),
    /// In code that a language runtime has named.
    Named(NameId),
}

/// A 128-bit hash, which does not collide in practice. As a `u128`, its alignment would make a map's
/// entries 32 bytes and not 20.
pub(super) type Digest = [u32; 4];

/// A call stack.
#[derive(Clone, Debug)]
pub struct Stack {
    /// Indices into [`crate::Recording::locations`], leaf first.
    pub frames: Vec<FrameId>,
    /// How its user frames end; `None` if the thread had no user stack.
    pub end: Option<End>,
    /// Whether a step in it is an inference.
    pub inferred: bool,
}

/// What is noted of a stack while recording.
#[derive(Default)]
struct Notes {
    /// It has frames that a perf map or a jitdump may name.
    has_unnamed_code: bool,
    /// How many samples have had it since its files were last told, and when the last was taken.
    samples: u64,
    used_at: u64,
}

/// What is known of an offset in a file. A large program has more of these than the processor's
/// caches hold, so they are small.
pub(super) struct InFile {
    pub(super) id: FrameId,
    /// By [`Activity`], whether a frame here has been checked and found to be a
    /// [plain](unspool_unwind_build::Site::plain) one.
    pub(super) is_plain: [bool; Activity::COUNT],
    /// Whether the step from such a frame is an inference.
    pub(super) is_inferred: bool,
}

#[derive(Default)]
pub(super) struct Stacks {
    /// By [`StackId`].
    pub(super) stacks: Vec<Stack>,
    notes: Vec<Notes>,
    /// By [`FrameId`].
    pub(super) locations: Vec<Location>,
    /// By a hash of the frames and the end.
    stack_ids: FxHashMap<Digest, StackId>,
    /// By file and the two halves of the offset. A `u64` would pad each entry.
    in_files: FxHashMap<(FileId, u32, u32), InFile>,
    /// The frames that are in no file.
    frame_ids: FxHashMap<Location, FrameId>,
    /// Some frame is one that a perf map or a jitdump may name. Most recordings have none.
    has_unnamed_frames: bool,
    /// Where a stack's ids are put to be hashed.
    scratch: Vec<u32>,
    /// The stacks whose [`Notes::samples`] are not zero.
    used: Vec<StackId>,
}

impl Stacks {
    pub(super) fn get(&self, id: StackId) -> &Stack {
        &self.stacks[id.0 as usize]
    }

    pub(super) fn in_file(&mut self, file: FileId, offset: FileOffset) -> &mut InFile {
        let key = (file, offset.0 as u32, (offset.0 >> u32::BITS) as u32);
        self.in_files.entry(key).or_insert_with(|| {
            self.locations.push(Location::File(file, offset));
            InFile {
                id: FrameId(self.locations.len() as u32 - 1),
                is_plain: [false; Activity::COUNT],
                is_inferred: false,
            }
        })
    }

    pub(super) fn frame_id(&mut self, location: Location) -> FrameId {
        if let Location::File(file, offset) = location {
            return self.in_file(file, offset).id;
        }
        *self.frame_ids.entry(location).or_insert_with(|| {
            self.has_unnamed_frames |= matches!(location, Location::Anonymous(_));
            self.locations.push(location);
            FrameId(self.locations.len() as u32 - 1)
        })
    }

    pub(super) fn stack_id(&mut self, stack: Stack) -> StackId {
        self.scratch.clear();
        self.scratch
            .extend(stack.frames.iter().map(|frame| frame.0));
        let seed = number_of_end(stack.end) << 1 | u64::from(stack.inferred);
        let key = bytemuck::cast(xxh3_128_with_seed(
            bytemuck::cast_slice(&self.scratch),
            seed,
        ));
        if let Some(&id) = self.stack_ids.get(&key) {
            return id;
        }
        let id = StackId(self.stacks.len() as u32);
        let has_unnamed_code = self.has_unnamed_frames
            && stack
                .frames
                .iter()
                .any(|&frame| self.unnamed_code(frame).is_some());
        self.notes.push(Notes {
            has_unnamed_code,
            ..Notes::default()
        });
        self.stacks.push(stack);
        self.stack_ids.insert(key, id);
        id
    }

    /// Whether a stack has frames that a perf map or a jitdump may name.
    pub(super) fn has_unnamed_code(&self, id: StackId) -> bool {
        self.notes[id.0 as usize].has_unnamed_code
    }

    /// The address to look up for such a frame.
    pub(super) fn unnamed_code(&self, frame: FrameId) -> Option<u64> {
        match self.locations[frame.0 as usize] {
            Location::Anonymous(address) => Some(address.0),
            _ => None,
        }
    }

    /// The same stack, with the names that `name` has for its unnamed code.
    pub(super) fn with_names(
        &mut self,
        id: StackId,
        mut name: impl FnMut(u64) -> Option<NameId>,
    ) -> StackId {
        let mut stack = self.get(id).clone();
        for frame in &mut stack.frames {
            if let Some(name) = self.unnamed_code(*frame).and_then(&mut name) {
                *frame = self.frame_id(Location::Named(name));
            }
        }
        self.stack_id(stack)
    }

    /// Whether a sample has had the stack.
    pub(super) fn was_used(&self, id: StackId) -> bool {
        self.notes[id.0 as usize].used_at > 0
    }

    /// Notes that a sample from `time` has had a stack.
    pub(super) fn note_use(&mut self, id: StackId, time: u64) {
        let notes = &mut self.notes[id.0 as usize];
        if notes.samples == 0 {
            self.used.push(id);
        }
        notes.samples += 1;
        notes.used_at = notes.used_at.max(time);
    }

    /// Tells `files` how much each has been used since the last call. A familiar stack that the
    /// kernel has walked touches no file here, so nothing else would show that its tables are hot.
    pub(super) fn report_use(&mut self, files: &Files) {
        let mut entered = Vec::new();
        for id in self.used.drain(..) {
            entered.clear();
            for frame in &self.stacks[id.0 as usize].frames {
                if let Location::File(file, _) = self.locations[frame.0 as usize]
                    && !entered.contains(&file)
                {
                    entered.push(file);
                }
            }
            let notes = &mut self.notes[id.0 as usize];
            for &file in &entered {
                files.count_use(file, notes.samples, notes.used_at);
            }
            notes.samples = 0;
        }
    }
}

/// A different number below 256 for each way that a stack can end.
pub(super) fn number_of_end(end: Option<End>) -> u64 {
    match end {
        None => 0,
        Some(End::Cut(cut)) => cut as u64,
        Some(End::Root) => 0xff,
    }
}
