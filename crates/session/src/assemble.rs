//! Lays a tallied recording out as a profile.
//!
//! The sampler knows a frame as an offset in a file. A profile knows it as an address in a mapping,
//! and has one mapping for each segment of a file, at the addresses that its linker gave it. So all
//! processes share their frames, wherever each had the file loaded.

use std::cmp::{max, min};
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unspool_elf::{Error, FileOffset, Segment};
use unspool_profile::{
    self as profile, Code, Frame, FrameId, Mapping, MappingId, Profile, Stack, StackId, Thread,
};
use unspool_runtimes::{Name, NameId};
use unspool_sampler::{self as sampler, FileId, Location, SampledFile};
use unspool_symbols::demangle;
use unspool_unwind::End;

use crate::files::{self, ProfileFiles, Region};
use crate::session::TalliedRecording;

/// The mapping of all code that no file backs.
const ANONYMOUS: &str = "[anon]";

/// A profile fresh from the sampler, with the files that its frames can be named from.
pub struct SampledProfile {
    /// Only the frames of language runtimes have names yet. Its title and times are the caller's to
    /// fill in.
    pub profile: Profile,
    /// The files of its mappings.
    pub files: ProfileFiles,
    /// See [`Recording::crash`](unspool_sampler::Recording::crash).
    pub crash: Option<Crash>,
    /// The stacks of the threads that have ended waits, each with the indices of those samples. The profile has
    /// their frames, which `waits.rs` puts in a label once they have names.
    pub(crate) wakers: Vec<(Stack, Vec<u32>)>,
}

/// Where a signal has killed a process. The profile has its frames, but no sample of it.
pub struct Crash {
    /// The signal's number.
    pub signal: i32,
    /// The thread that it was for.
    pub thread: Thread,
    /// That thread's stack.
    pub stack: Stack,
}

/// Makes a profile of the stacks that have samples.
pub fn assemble(tallied: TalliedRecording) -> SampledProfile {
    let TalliedRecording {
        recording,
        measures,
        mut totals,
    } = tallied;
    let mut builder = FrameBuilder {
        frame_ids: vec![None; recording.locations.len()],
        locations: recording.locations,
        names: recording.names,
        files: ProfileFiles {
            files: recording.files,
            regions: Vec::new(),
        },
        layouts: FxHashMap::default(),
        mapping_ids: FxHashMap::default(),
        mappings: Vec::new(),
        frames: Vec::new(),
    };

    // pprof takes the first mapping for the program's own, and the hottest stack is rooted there.
    if let Some(hottest) = totals.samples.iter().max_by_key(|sample| sample.values[0])
        && let Some(&root) = recording.stacks[hottest.stack.index()].frames.last()
    {
        builder.frame_id(root);
    }
    let crash = recording.crash.map(|crash| Crash {
        signal: crash.signal,
        thread: recording.threads[crash.thread.index()].clone(),
        stack: builder.stack(recording.stacks[crash.stack.index()].clone()),
    });
    let mut by_waker_stack = BTreeMap::<StackId, Vec<u32>>::new();
    for &(sample, stack) in &totals.waker_stacks {
        by_waker_stack.entry(stack).or_default().push(sample);
    }
    let mut wakers = Vec::new();
    for (id, samples) in by_waker_stack {
        wakers.push((builder.stack(recording.stacks[id.index()].clone()), samples));
    }
    let stacks = keep_sampled_stacks(recording.stacks, &mut totals.samples, &mut builder);

    let (all_measures, default_measure) = measures.all();
    let heap = recording.heap.unwrap_or_default();
    let profile = Profile {
        measures: all_measures,
        default_measure,
        heap_interval: heap.interval,
        caveats: heap.caveats,
        heap_history: totals.heap_history,
        period: measures.period,
        mappings: builder.mappings,
        frames: builder.frames,
        stacks,
        threads: recording.threads,
        label_sets: recording.label_sets,
        samples: totals.samples,
        timeline: totals.timeline,
        ..Profile::default()
    };
    SampledProfile {
        profile,
        files: builder.files,
        crash,
        wakers,
    }
}

/// The profile's form of each stack that a sample has. The samples are given the new ids.
fn keep_sampled_stacks(
    all: Vec<sampler::Stack>,
    samples: &mut [profile::Sample],
    builder: &mut FrameBuilder,
) -> Vec<Stack> {
    let mut is_sampled = vec![false; all.len()];
    for sample in samples.iter() {
        is_sampled[sample.stack.index()] = true;
    }

    let mut stacks = Vec::new();
    let mut new_ids = vec![StackId(0); all.len()];
    for (index, stack) in all.into_iter().enumerate() {
        if is_sampled[index] {
            new_ids[index] = StackId(stacks.len() as u32);
            stacks.push(builder.stack(stack));
        }
    }
    for sample in samples {
        sample.stack = new_ids[sample.stack.index()];
    }
    stacks
}

/// Makes a frame of each of the sampler's locations when a stack first has it, and the mappings
/// that those need. So the locations of walks that were thrown away stay out of the profile.
struct FrameBuilder {
    locations: Vec<Location>,
    /// For each location, its frame if it has one yet.
    frame_ids: Vec<Option<FrameId>>,
    names: Vec<Name>,
    files: ProfileFiles,
    layouts: FxHashMap<FileId, Layout>,
    mapping_ids: FxHashMap<Region, MappingId>,
    mappings: Vec<Mapping>,
    frames: Vec<Frame>,
}

/// What a file's headers say. It is empty for a file that is not ELF or cannot be read.
#[derive(Default)]
struct Layout {
    segments: Vec<Segment>,
    build_id: Option<String>,
}

impl FrameBuilder {
    fn stack(&mut self, mut stack: sampler::Stack) -> Stack {
        for id in stack.frames.iter_mut().rev() {
            *id = self.frame_id(*id);
        }
        let truncated = match stack.end {
            Some(End::Cut(cut)) => Some(cut.reason().into()),
            _ => None,
        };
        Stack {
            frames: stack.frames,
            truncated,
        }
    }

    /// `location` is an id in one of the sampler's stacks.
    fn frame_id(&mut self, location: FrameId) -> FrameId {
        if let Some(id) = self.frame_ids[location.index()] {
            return id;
        }
        let frame = match self.locations[location.index()] {
            Location::File(id, offset) => self.frame_in_file(id, offset),
            Location::Named(id) => self.named_frame(id),
            Location::Kernel(address) => self
                .frame_in_region(Region::Kernel, address.0)
                .with_code(Code::KERNEL),
            Location::Anonymous(address) => self.frame_in_region(Region::Anonymous, address.0),
        };
        let id = FrameId(self.frames.len() as u32);
        self.frames.push(frame);
        self.frame_ids[location.index()] = Some(id);
        id
    }

    fn frame_in_file(&mut self, id: FileId, offset: FileOffset) -> Frame {
        let file = self.files.files.get_mut(&id);
        // A profile's offsets are those in the file at a mapping's path, which may be an archive.
        let start_in_archive = file.as_ref().map_or(0, |file| file.start);
        let layout = self.layouts.entry(id);
        let layout = layout.or_insert_with(|| file.map(read_layout).unwrap_or_default());
        let holder = layout
            .segments
            .iter()
            .find_map(|segment| Some((*segment, segment.address_of(offset)?)));
        let Some((segment, address)) = holder else {
            let address = start_in_archive.saturating_add(offset.0);
            return self.frame_in_region(Region::Bytes(id), address);
        };

        let region = Region::Segment(id, segment.offset);
        let mapping = match self.mapping_ids.get(&region) {
            Some(&mapping) => mapping,
            None => {
                let mapping = Mapping {
                    build_id: layout.build_id.clone(),
                    path: self.path_of(region),
                    code_hash: None,
                    start: segment.addresses().start,
                    end: segment.addresses().end,
                    file_offset: start_in_archive.saturating_add(segment.offset.0),
                };
                self.add_mapping(region, mapping)
            }
        };
        Frame::new(mapping, address.0, Vec::new())
    }

    fn named_frame(&mut self, id: NameId) -> Frame {
        let name = &mut self.names[id.0 as usize];
        let code = name.code;
        let mut lines = std::mem::take(&mut name.lines);
        // A perf map or a jitdump of a compiler for C++ or Rust has linker names.
        if code == Code::jit(profile::Language::Unknown) {
            for line in &mut lines {
                line.function = demangle(line.function.as_bytes());
            }
        }
        // Such a frame has no address, so it is given a number. pprof takes 0 to mean none.
        let number = u64::from(id.0) + 1;
        let region = Region::Named(code.mapping_name().unwrap_or(ANONYMOUS));
        Frame {
            lines,
            code,
            ..self.frame_in_region(region, number)
        }
    }

    /// A frame in a region that is not a segment. The mapping of such a region reaches as far as
    /// its frames do, and an address in it is its own offset.
    fn frame_in_region(&mut self, region: Region, address: u64) -> Frame {
        let id = match self.mapping_ids.get(&region) {
            Some(&id) => id,
            None => {
                let mapping = Mapping {
                    path: self.path_of(region),
                    start: address,
                    ..Mapping::default()
                };
                self.add_mapping(region, mapping)
            }
        };
        let mapping = &mut self.mappings[id.index()];
        mapping.start = min(mapping.start, address);
        mapping.end = max(mapping.end, address.saturating_add(1));
        mapping.file_offset = mapping.start;
        Frame::new(id, address, Vec::new())
    }

    fn path_of(&self, region: Region) -> String {
        match region {
            Region::Segment(id, _) | Region::Bytes(id) => {
                self.files.files[&id].path.to_string_lossy().into_owned()
            }
            Region::Anonymous => ANONYMOUS.into(),
            Region::Kernel => Code::KERNEL.mapping_name().unwrap_or_default().into(),
            Region::Named(name) => name.into(),
        }
    }

    fn add_mapping(&mut self, region: Region, mapping: Mapping) -> MappingId {
        let id = MappingId(self.mappings.len() as u32);
        self.mappings.push(mapping);
        self.files.regions.push(region);
        self.mapping_ids.insert(region, id);
        id
    }
}

/// From the file, or from what was remembered when it was closed. Failing both, the error becomes
/// the file's problem.
fn read_layout(file: &mut SampledFile) -> Layout {
    match (files::parse(file), file.remembered()) {
        (Ok(elf), _) => Layout {
            segments: elf.loads().copied().collect(),
            build_id: elf.build_id().map(ToString::to_string),
        },
        (Err(Error::NotElf), _) => Layout::default(),
        (Err(_), Some(remembered)) => Layout {
            segments: remembered.segments.clone(),
            build_id: remembered.build_id.clone(),
        },
        (Err(error), None) => {
            file.problem = Some(error.to_string());
            Layout::default()
        }
    }
}
