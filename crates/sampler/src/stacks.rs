//! Turns the addresses that a walker found into stacks of places in files, and keeps each distinct
//! one once.

use rustc_hash::FxHashMap;
use unspool_elf::FileOffset;
use unspool_profile::{FrameId, StackId};
use unspool_unwind::{Cut, End, Frame, RuntimeAddress};
use unspool_unwind_build::{Site, Verdict, vet};
use xxhash_rust::xxh3::xxh3_128_with_seed as hash;

use crate::files::{FileId, Files, TableState};
use crate::generated::Wanted;
use crate::process::{AddressSpace, Mapping};
use crate::runtime::{NameId, Names, StandIn};

/// The shortcut from addresses to stacks is dropped at this size; short-lived processes fill it
/// with dead entries.
const MAX_SHORTCUTS: usize = 1 << 15;
/// How many sites are kept for the next part of a recording.
const MAX_KEPT_SITES: usize = 1 << 16;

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

/// A call stack.
#[derive(Clone, Debug)]
pub struct Stack {
    /// Indices into [`crate::Recording::locations`], leaf first.
    pub frames: Vec<FrameId>,
    /// How its user frames end; `None` if the thread had no user stack.
    pub end: Option<End>,
    /// Whether a step in it is an inference.
    pub inferred: bool,
    /// It has frames that a perf map or a jitdump may name.
    pub(crate) is_pending: bool,
}

/// What a walker found.
#[derive(Clone, Copy, Default)]
pub(crate) struct Found<'a> {
    pub(crate) user_frames: &'a [u64],
    pub(crate) kernel_frames: &'a [u64],
    pub(crate) end: Option<End>,
    /// The serial number as of which the kernel walker knew the mappings, if it had a part in the
    /// walk.
    pub(crate) generation: Option<u64>,
    /// See [`crate::runtime::Overlay`].
    pub(crate) stand_ins: &'a [(u16, StandIn)],
}

#[derive(Default)]
pub(crate) struct Stacks {
    pub(crate) stacks: Vec<Stack>,
    pub(crate) locations: Vec<Location>,
    pub(crate) names: Names,
    location_ids: FxHashMap<Location, FrameId>,
    /// Frames of bytecode, by what is to be looked up and the native frame that stays if that
    /// fails; and the reverse.
    bytecode_ids: FxHashMap<(Wanted, FrameId), FrameId>,
    bytecode: FxHashMap<FrameId, (Wanted, FrameId)>,
    /// By file, and offset with the top bit set for an interrupted frame, and the next for a caller
    /// of anonymous code. They outlast [`Stacks::take`], but for their frames.
    sites: FxHashMap<(FileId, u64), (Site, Option<FrameId>)>,
    /// These two go by 128-bit hashes, which do not collide in practice: of frame ids, and of
    /// addresses.
    stack_ids: FxHashMap<u128, StackId>,
    shortcuts: FxHashMap<u128, StackId>,
    frames: Vec<u32>,
}

impl Stacks {
    pub(crate) fn get(&self, id: StackId) -> &Stack {
        &self.stacks[id.0 as usize]
    }

    /// Takes all that has an id.
    pub(crate) fn take(&mut self) -> Self {
        let mut sites = Some(std::mem::take(&mut self.sites))
            .filter(|all| all.len() <= MAX_KEPT_SITES)
            .unwrap_or_default();
        sites.values_mut().for_each(|(_, frame)| *frame = None);
        let names = self.names.successor();
        std::mem::replace(
            self,
            Self {
                sites,
                names,
                ..Self::default()
            },
        )
    }

    /// `files` are in order.
    pub(crate) fn forget_files(&mut self, files: &[FileId]) {
        self.sites
            .retain(|(file, _), _| files.binary_search(file).is_err());
    }

    /// The stack with these frames, innermost first, beyond its leaf.
    pub(crate) fn with_leaf(&mut self, id: StackId, names: &[NameId]) -> StackId {
        if names.is_empty() {
            return id;
        }
        let Stack {
            frames,
            end,
            inferred,
            ..
        } = self.get(id).clone();
        let leaf: Vec<_> = names
            .iter()
            .map(|&name| self.location_id(Location::Named(name)))
            .collect();
        self.frames = leaf.iter().chain(&frames).map(|frame| frame.0).collect();
        self.stack_id(end, inferred)
    }

    /// `space` is the address space of the sample's own moment.
    pub(crate) fn intern(
        &mut self,
        found: Found<'_>,
        space: &AddressSpace,
        files: &mut Files,
    ) -> StackId {
        if found
            .generation
            .is_some_and(|generation| generation < space.version)
        {
            return self.resolve(found, space, files);
        }
        let mut key = hash(
            bytemuck::cast_slice(found.user_frames),
            space.version << 8 | end_code(found.end),
        );
        if !found.kernel_frames.is_empty() {
            key ^= hash(bytemuck::cast_slice(found.kernel_frames), u64::MAX);
        }
        if !found.stand_ins.is_empty() {
            let words = |&(frame, stand_in): &(u16, StandIn)| match stand_in {
                StandIn::Named(name) => [frame.into(), name.0.into()],
                StandIn::Bytecode(address, length) => [
                    u64::from(frame) | 1 << 16 | u64::from(length) << 32,
                    address,
                ],
            };
            key ^= hash(
                bytemuck::cast_slice(&found.stand_ins.iter().map(words).collect::<Vec<_>>()),
                u64::MAX - 1,
            );
        }
        if let Some(&id) = self.shortcuts.get(&key) {
            return id;
        }
        if self.shortcuts.len() == MAX_SHORTCUTS {
            self.shortcuts.clear();
        }
        let id = self.resolve(found, space, files);
        self.shortcuts.insert(key, id);
        id
    }

    /// Examines frames now, while their tables are sure to be loaded.
    pub(crate) fn examine(&mut self, frames: &[Frame], space: &AddressSpace, files: &mut Files) {
        for &frame in frames {
            if let Some(mapping) = space.find(frame.lookup_address()) {
                self.site(frame, mapping, false, files);
            }
        }
    }

    fn resolve(&mut self, found: Found<'_>, space: &AddressSpace, files: &mut Files) -> StackId {
        self.frames.clear();
        for (index, &address) in found.kernel_frames.iter().enumerate() {
            let id = self.location_id(Location::Kernel(RuntimeAddress(
                address.saturating_sub((index > 0).into()),
            )));
            self.frames.push(id.0);
        }
        let verdict = found.end.map(|end| {
            let (mut last, mut is_outdated): (Option<&Mapping>, _) = (None, false);
            let verdict = vet(found.user_frames.iter().copied().map(Frame), end, |frame| {
                // The frame in the changed mapping is right, but the step from it used another
                // file's rule.
                if is_outdated {
                    return Err(Cut::MappingChanged);
                }
                let address = frame.lookup_address();
                let calls_unseen = last.is_some_and(|callee| callee.file().is_none());
                last = last
                    .filter(|last| last.addresses.contains(&address.0))
                    .or_else(|| space.find(address));
                let mapping = last.ok_or(Cut::UnknownMapping)?;
                is_outdated = found
                    .generation
                    .is_some_and(|generation| mapping.since > generation);
                let (site, id) = self.site(frame, mapping, calls_unseen, files);
                self.frames.push(id.0);
                Ok(site)
            });
            if is_outdated {
                Verdict {
                    end: End::Cut(Cut::MappingChanged),
                    ..verdict
                }
            } else {
                verdict
            }
        });
        self.frames
            .truncate(found.kernel_frames.len() + verdict.map_or(0, |verdict| verdict.frames));

        if !found.stand_ins.is_empty() {
            self.substitute(found.kernel_frames.len(), found.stand_ins);
        }
        self.stack_id(
            verdict.map(|verdict| verdict.end),
            verdict.is_some_and(|verdict| verdict.inferred),
        )
    }

    /// The user frames start at `first` in `self.frames`.
    fn substitute(&mut self, first: usize, mut stand_ins: &[(u16, StandIn)]) {
        for (index, native) in self
            .frames
            .split_off(first)
            .into_iter()
            .map(FrameId)
            .enumerate()
        {
            let count = stand_ins
                .iter()
                .take_while(|(frame, _)| usize::from(*frame) == index)
                .count();
            self.frames.extend((count == 0).then_some(native.0));
            for &(_, stand_in) in stand_ins.split_off(..count).unwrap_or_default() {
                let id = match stand_in {
                    StandIn::Named(name) => self.location_id(Location::Named(name)),
                    StandIn::Bytecode(address, length) => self.bytecode_id(
                        Wanted {
                            address,
                            length: Some(length),
                        },
                        native,
                    ),
                };
                self.frames.push(id.0);
            }
        }
    }

    fn bytecode_id(&mut self, wanted: Wanted, native: FrameId) -> FrameId {
        *self
            .bytecode_ids
            .entry((wanted, native))
            .or_insert_with(|| {
                let id = FrameId(self.locations.len() as u32);
                self.locations.push(self.locations[native.0 as usize]);
                self.bytecode.insert(id, (wanted, native));
                id
            })
    }

    /// The stack of `self.frames`.
    fn stack_id(&mut self, end: Option<End>, inferred: bool) -> StackId {
        let key = hash(
            bytemuck::cast_slice(&self.frames),
            end_code(end) << 1 | u64::from(inferred),
        );
        if let Some(&id) = self.stack_ids.get(&key) {
            return id;
        }
        let (frames, id): (Vec<_>, _) = (
            self.frames.iter().copied().map(FrameId).collect(),
            StackId(self.stacks.len() as u32),
        );
        let is_pending = frames.iter().any(|&frame| self.wanted(frame).is_some());
        self.stacks.push(Stack {
            frames,
            end,
            inferred,
            is_pending,
        });
        self.stack_ids.insert(key, id);
        id
    }

    /// What to look up for a frame that a perf map or a jitdump may name.
    pub(crate) fn wanted(&self, frame: FrameId) -> Option<Wanted> {
        let bytecode = if self.bytecode.is_empty() {
            None
        } else {
            self.bytecode.get(&frame)
        };
        match self.locations[frame.0 as usize] {
            Location::Anonymous(address) if bytecode.is_none() => Some(Wanted {
                address: address.0,
                length: None,
            }),
            _ => bytecode.map(|bytecode| bytecode.0),
        }
    }

    /// The stack with the names that `name` has for its [wanted](Self::wanted) frames.
    pub(crate) fn rename(
        &mut self,
        id: StackId,
        mut name: impl FnMut(FrameId, Wanted, &mut Names) -> Option<NameId>,
    ) -> StackId {
        self.replace_frames(id, |stacks, frame| {
            let name = name(frame, stacks.wanted(frame)?, &mut stacks.names)?;
            Some(stacks.location_id(Location::Named(name)))
        })
    }

    /// The stack with native frames where bytecode has found no name.
    pub(crate) fn settle(&mut self, id: StackId) -> StackId {
        let has_more = self.get(id).is_pending && !self.bytecode.is_empty();
        if has_more {
            self.replace_frames(id, |stacks, frame| Some(stacks.bytecode.get(&frame)?.1))
        } else {
            id
        }
    }

    fn replace_frames(
        &mut self,
        id: StackId,
        mut by: impl FnMut(&mut Self, FrameId) -> Option<FrameId>,
    ) -> StackId {
        let Stack {
            frames,
            end,
            inferred,
            ..
        } = self.get(id).clone();
        self.frames = frames
            .into_iter()
            .map(|frame| by(self, frame).unwrap_or(frame).0)
            .collect();
        self.stack_id(end, inferred)
    }

    fn site(
        &mut self,
        frame: Frame,
        mapping: &Mapping,
        calls_unseen: bool,
        files: &mut Files,
    ) -> (Site, FrameId) {
        let address = frame.lookup_address();
        let offset = mapping.offset_of(address);
        let Some(file) = mapping.file() else {
            return (
                Site::unseen(offset),
                self.location_id(Location::Anonymous(address)),
            );
        };
        let id = files.id_of(file);
        files.touch(file);
        let key = (
            id,
            offset.0 | u64::from(frame.is_interrupted()) << 63 | u64::from(calls_unseen) << 62,
        );
        match self.sites.get(&key) {
            Some(&(site, Some(frame))) => return (site, frame),
            Some(&(site, None)) => return self.keep_site(key, site),
            None => {}
        }
        let TableState::Ready(table, _) = &*file.table.borrow() else {
            file.note_frame(offset);
            return (
                Site::unseen(offset),
                self.location_id(Location::File(id, offset)),
            );
        };
        // Only a return address is checked against the code.
        let source = (!frame.is_interrupted())
            .then(|| file.open().ok())
            .flatten();
        let site = Site::examine(table, source.as_ref(), offset, frame.is_interrupted());
        let site = source
            .filter(|_| calls_unseen)
            .map_or(site, |source| site.calling_unseen(table, &source));
        file.note_frame(site.offset);
        self.keep_site(key, site)
    }

    fn keep_site(&mut self, key: (FileId, u64), site: Site) -> (Site, FrameId) {
        let frame = self.location_id(Location::File(key.0, site.offset));
        self.sites.insert(key, (site, Some(frame)));
        (site, frame)
    }

    fn location_id(&mut self, location: Location) -> FrameId {
        *self.location_ids.entry(location).or_insert_with(|| {
            self.locations.push(location);
            FrameId(self.locations.len() as u32 - 1)
        })
    }
}

fn end_code(end: Option<End>) -> u64 {
    match end {
        None => 0,
        Some(End::Root) => 0xff,
        Some(End::Cut(cut)) => cut as u64,
    }
}
