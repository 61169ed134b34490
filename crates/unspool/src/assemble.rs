//! Makes a profile of a recording.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unspool_elf::{Elf, Error, FileOffset, Segment};
use unspool_profile::{
    self as profile, Code, Frame, FrameId, Mapping, MappingId, Profile, Stack, StackId,
};
use unspool_sampler::{FileId, Language, Location, Name, Recording, SampledFile};
use unspool_symbols::{Origin, demangle, name_kernel_frames};
use unspool_unwind::End;

use crate::tally::Tally;
use crate::{naming, terminal};

/// The mapping of all code that no file backs.
const ANONYMOUS: &str = "[anon]";

/// A flood of unreadable files must not bury the summary.
const MAX_PROBLEMS_SHOWN: usize = 5;

/// What a mapping of the profile stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Region {
    /// The segment of a file that starts at this offset.
    Segment(FileId, FileOffset),
    /// A file whose segments are not known, or the parts of it outside them.
    Bytes(FileId),
    Anonymous,
    Kernel,
    Named(Language),
}

impl Region {
    fn code(self) -> Code {
        match self {
            Self::Segment(..) | Self::Bytes(_) | Self::Anonymous => Code::NATIVE,
            Self::Kernel | Self::Named(Language::Kernel) => Code::KERNEL,
            Self::Named(Language::Generated) => Code::jit(profile::Language::Unknown),
            Self::Named(Language::JavaScript) => Code::jit(profile::Language::JavaScript),
            Self::Named(Language::JavaBytecode) => Code::interpreted(profile::Language::Java),
            Self::Named(Language::Python) => Code::interpreted(profile::Language::Python),
        }
    }
}

/// What a file's headers say.
struct Layout {
    segments: Vec<Segment>,
    build_id: Option<String>,
}

pub(crate) struct Assembly {
    pub(crate) profile: Profile,
    files: BTreeMap<FileId, SampledFile>,
    names: Vec<Name>,
    layouts: FxHashMap<FileId, Option<Layout>>,
    regions: Vec<Region>,
    mapping_ids: FxHashMap<Region, MappingId>,
}

impl Assembly {
    /// Adds the recording to `profile`, which holds only its title and times.
    pub(crate) fn new(profile: Profile, recording: Recording, tally: Tally) -> Self {
        let Recording {
            threads,
            stacks,
            locations,
            names,
            files,
            ..
        } = recording;
        let (samples, label_sets, timeline) = tally.finish();
        let (layouts, regions, mapping_ids) = Default::default();
        let mut assembly = Self {
            profile: Profile {
                threads,
                label_sets,
                samples,
                timeline,
                ..profile
            },
            files,
            names,
            layouts,
            regions,
            mapping_ids,
        };

        // Locations that failed the walk's checks are in no stack, and stay out of the profile.
        let mut frame_ids = vec![None; locations.len()];
        // pprof takes the first mapping for the program's own, and the hottest stack is rooted
        // there.
        let hottest = assembly
            .profile
            .samples
            .iter()
            .max_by_key(|sample| assembly.profile.value(sample));
        if let Some(root) = hottest.and_then(|sample| stacks[sample.stack.0 as usize].frames.last())
        {
            frame_ids[root.0 as usize] = Some(assembly.add_frame(locations[root.0 as usize]));
        }
        let mut stack_ids = vec![None; stacks.len()];
        assembly
            .profile
            .samples
            .iter()
            .for_each(|sample| stack_ids[sample.stack.0 as usize] = Some(StackId(0)));
        for (mut stack, new_id) in stacks
            .into_iter()
            .zip(&mut stack_ids)
            .filter(|(_, id)| id.is_some())
        {
            *new_id = Some(StackId(assembly.profile.stacks.len() as u32));
            for id in stack.frames.iter_mut().rev() {
                let index = id.0 as usize;
                *id = *frame_ids[index].get_or_insert_with(|| assembly.add_frame(locations[index]));
            }
            let truncated = if let Some(End::Cut(cut)) = stack.end {
                Some(cut.reason().into())
            } else {
                None
            };
            assembly.profile.stacks.push(Stack {
                frames: stack.frames,
                truncated,
            });
        }
        for sample in &mut assembly.profile.samples {
            sample.stack = stack_ids[sample.stack.0 as usize].unwrap_or(sample.stack);
        }
        assembly
    }

    fn add_frame(&mut self, location: Location) -> FrameId {
        let mut lines = Vec::new();
        let (region, address, segment) = match location {
            Location::Named(id) => {
                let name = &mut self.names[id.0 as usize];
                lines = std::mem::take(&mut name.lines);
                for line in lines
                    .iter_mut()
                    .filter(|_| name.language == Language::Generated)
                {
                    line.function = demangle(line.function.as_bytes());
                }
                (Region::Named(name.language), u64::from(id.0) + 1, None)
            }
            Location::Kernel(address) => (Region::Kernel, address.0, None),
            Location::Anonymous(address) => (Region::Anonymous, address.0, None),
            Location::File(id, offset) => {
                let layout = self
                    .layouts
                    .entry(id)
                    .or_insert_with(|| layout(self.files.get_mut(&id)?));
                let mut segments = layout.iter().flat_map(|layout| &layout.segments);
                match segments.find_map(|segment| Some((*segment, segment.address_of(offset)?))) {
                    Some((segment, address)) => (
                        Region::Segment(id, segment.offset),
                        address.0,
                        Some(segment),
                    ),
                    None => (
                        Region::Bytes(id),
                        self.start_of(id).saturating_add(offset.0),
                        None,
                    ),
                }
            }
        };
        let mapping = self
            .mapping_ids
            .get(&region)
            .copied()
            .unwrap_or_else(|| self.add_mapping(region, address, segment));
        if segment.is_none() {
            // These reach as far as their frames do, and an address in them is its own offset.
            let mapping = &mut self.profile.mappings[mapping.0 as usize];
            (mapping.start, mapping.end) = (
                mapping.start.min(address),
                mapping.end.max(address.saturating_add(1)),
            );
            mapping.file_offset = mapping.start;
        }
        self.profile
            .frames
            .push(Frame::new(mapping, address, lines).with_code(region.code()));
        FrameId(self.profile.frames.len() as u32 - 1)
    }

    fn add_mapping(&mut self, region: Region, address: u64, segment: Option<Segment>) -> MappingId {
        let path = |id: FileId| self.files[&id].path.to_string_lossy().into_owned();
        let (path, build_id) = match region {
            Region::Segment(id, _) => (
                path(id),
                self.layouts[&id]
                    .as_ref()
                    .and_then(|layout| layout.build_id.clone()),
            ),
            Region::Bytes(id) => (path(id), None),
            Region::Anonymous => (ANONYMOUS.into(), None),
            Region::Kernel | Region::Named(_) => {
                let name = region.code().mapping_name();
                (name.unwrap_or(ANONYMOUS).into(), None)
            }
        };
        let (addresses, file_offset) = match (region, segment) {
            (Region::Segment(id, _), Some(segment)) => (
                segment.addresses(),
                self.start_of(id).saturating_add(segment.offset.0),
            ),
            _ => (address..address, 0),
        };
        let id = MappingId(self.regions.len() as u32);
        self.profile.mappings.push(Mapping {
            path,
            build_id,
            code_hash: None,
            start: addresses.start,
            end: addresses.end,
            file_offset,
        });
        self.regions.push(region);
        self.mapping_ids.insert(region, id);
        id
    }

    /// A profile's offsets are those in the file at a mapping's path, which may be an archive.
    fn start_of(&self, id: FileId) -> u64 {
        self.files.get(&id).map_or(0, |file| file.start)
    }

    /// The file whose segment a mapping is.
    pub(crate) fn file_of(&self, mapping: MappingId) -> Option<FileId> {
        if let Region::Segment(id, _) = self.regions[mapping.0 as usize] {
            Some(id)
        } else {
            None
        }
    }

    pub(crate) fn origin(&self, mapping: MappingId) -> Origin {
        self.file_of(mapping)
            .map_or(Origin::Skip, |id| self.files[&id].origin())
    }

    pub(crate) fn files(&self) -> &BTreeMap<FileId, SampledFile> {
        &self.files
    }

    /// Whether some frames are in a file that has been closed and is out of reach.
    pub(crate) fn has_gone_files(&self) -> bool {
        let files = self.layouts.keys().filter_map(|id| self.files.get(id));
        files
            .filter(|file| file.remembered().is_some())
            .any(|file| matches!(file.origin(), Origin::Gone(_)))
    }

    /// By which a mapping's file can be known later.
    pub(crate) fn code_hash(&self, mapping: MappingId) -> Option<u64> {
        let file = &self.files[&self.file_of(mapping)?];
        match parse(file) {
            Ok(elf) => elf.code_hash().ok(),
            Err(_) => file.remembered()?.code_hash,
        }
    }

    /// Names the frames, or with `no_symbols` only those that no other machine could name.
    pub(crate) fn finish(mut self, naming: &naming::Arguments, no_symbols: bool) -> Profile {
        report_problems(&self.files);
        let mut profile = std::mem::take(&mut self.profile);
        let left = |mapping| {
            Some(&self.files[&self.file_of(mapping)?])
                .filter(|file| no_symbols && file.path.is_absolute())
        };
        for (id, mapping) in (0..).map(MappingId).zip(&mut profile.mappings) {
            mapping.code_hash = left(id).and_then(|_| self.code_hash(id));
        }
        name_kernel_frames(&mut profile)
            .into_iter()
            .for_each(terminal::note);
        naming.name(&mut profile, |mapping| match self.origin(mapping) {
            Origin::Open(binary) if left(mapping).is_some() => Origin::Deferred(binary.elf),
            origin => origin,
        });
        profile
    }
}

pub(crate) fn origin_of(file: &SampledFile) -> Origin {
    file.origin()
}

fn parse(file: &SampledFile) -> unspool_elf::Result<Elf> {
    Elf::parse(file.open()?)
}

fn layout(file: &mut SampledFile) -> Option<Layout> {
    match parse(file) {
        Ok(elf) => {
            return Some(Layout {
                segments: elf.loads().copied().collect(),
                build_id: elf.build_id().map(ToString::to_string),
            });
        }
        Err(Error::NotElf) => {}
        Err(error) => match file.remembered() {
            Some(known) => {
                return Some(Layout {
                    segments: known.segments.clone(),
                    build_id: known.build_id.clone(),
                });
            }
            None => file.problem = Some(error.to_string()),
        },
    }
    None
}

fn report_problems(files: &BTreeMap<FileId, SampledFile>) {
    let mut problems: Vec<_> = files
        .values()
        .filter_map(|file| Some((&file.path, file.problem.as_ref()?)))
        .collect();
    problems.sort();
    problems.dedup();
    for (path, problem) in problems.iter().take(MAX_PROBLEMS_SHOWN) {
        terminal::note(format_args!(
            "cannot read all of {}: {problem}",
            path.display()
        ));
    }
    if problems.len() > MAX_PROBLEMS_SHOWN {
        terminal::note(format_args!(
            "{} more files could not be read",
            problems.len() - MAX_PROBLEMS_SHOWN
        ));
    }
}
