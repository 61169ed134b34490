//! Gives frames their functions and lines. Every command that names frames does it through
//! [`Namer::name_frames`], which asks `unspool_symbols` about their addresses.

use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unspool_elf::{FileOffset, VirtualAddress};
use unspool_profile::{Frame, Line, Mapping, MappingId};
use unspool_sampler::{FileId, SampledFile};
use unspool_symbols::{
    CodeSegment, KernelError, KernelNames, Location, Note, Options, Origin, Request, name_addresses,
};

use crate::assemble::SampledProfile;
use crate::files::{ProfileFiles, Region, code_hash};

/// Past this many addresses, the cache starts afresh.
const MAX_CACHED: usize = 1 << 16;
/// Modules and BPF programs come and go. So an address outside the kernel's own code has the
/// kernel's symbols read again, but no more often than this.
const BETWEEN_KERNEL_READINGS: Duration = Duration::from_secs(600);

/// Which frames of a [`SampledProfile`] to name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// All.
    All,
    /// Those in the kernel.
    Kernel,
    /// Those in files.
    Files,
    /// Those that no other machine could name: the kernel's and the vDSO's. The others are made
    /// ready for `unspool symbolize`, with their functions' starts and their files' code hashes.
    OnlyPossibleHere,
}

/// Where the names of a mapping's frames come from.
pub enum Source<'a> {
    /// The running kernel.
    Kernel,
    /// A file of the recording. Its names can be cached under its id.
    Sampled(FileId, &'a SampledFile),
    /// A file of the recording that is to be named on another machine.
    Deferred(&'a SampledFile),
    /// A file that the caller has opened, one to search for, or none.
    Other(&'a Origin),
}

/// Names frames.
pub struct Namer {
    options: Options,
    cache: Option<Cache>,
    progress: Box<dyn Fn(usize, usize) + Send + Sync>,
}

/// What earlier parts of a recording have looked up.
#[derive(Default)]
struct Cache {
    /// By file and address. It also holds the addresses that turned out to have no name.
    in_files: FxHashMap<(FileId, u64), Location>,
    kernel: Option<KernelReading>,
}

struct KernelReading {
    names: Result<KernelNames, KernelError>,
    time: Instant,
}

impl Namer {
    /// A namer that keeps nothing between calls.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            cache: None,
            progress: Box::new(|_, _| {}),
        }
    }

    /// Has it look each address up only once, for a recording that is named part by part.
    pub fn with_cache(mut self) -> Self {
        self.cache = Some(Cache::default());
        self
    }

    /// Has it tell `progress` the files done and the files in all.
    pub fn with_progress(
        mut self,
        progress: impl Fn(usize, usize) + Send + Sync + 'static,
    ) -> Self {
        self.progress = Box::new(progress);
        self
    }

    /// Names a recording from its own files. Returns notes on what was missing.
    pub fn name(&mut self, sampled: &mut SampledProfile, scope: Scope) -> Vec<Note> {
        let SampledProfile { profile, files, .. } = sampled;
        for (id, mapping) in (0..).map(MappingId).zip(&mut profile.mappings) {
            if let Source::Deferred(file) = source_in_recording(files, id, scope) {
                mapping.code_hash = code_hash(file);
            }
        }
        let source = |mapping| source_in_recording(files, mapping, scope);
        self.name_frames(&mut profile.frames, &profile.mappings, source)
    }

    /// Names those of `frames` that have no name. One that cannot be named still learns where its
    /// function starts, if that can be found. Returns notes on what was missing.
    pub fn name_frames<'frames, 'files>(
        &mut self,
        frames: impl IntoIterator<Item = &'frames mut Frame>,
        mappings: &[Mapping],
        source: impl Fn(MappingId) -> Source<'files>,
    ) -> Vec<Note> {
        let sources: Vec<Source> = (0..mappings.len() as u32)
            .map(MappingId)
            .map(source)
            .collect();
        if let Some(cache) = &mut self.cache
            && cache.in_files.len() > MAX_CACHED
        {
            cache.in_files.clear();
        }

        let mut in_kernel = Vec::new();
        let mut by_mapping: Vec<Vec<&mut Frame>> = mappings.iter().map(|_| Vec::new()).collect();
        for frame in frames {
            let source = &sources[frame.mapping.index()];
            if !frame.lines.is_empty() || matches!(source, Source::Other(Origin::Skip)) {
                continue;
            }
            if let Source::Kernel = source {
                in_kernel.push(frame);
            } else if let Some(known) = self.cached(source, frame.address) {
                apply(known.clone(), frame);
            } else {
                by_mapping[frame.mapping.index()].push(frame);
            }
        }

        let addresses: Vec<u64> = in_kernel.iter().map(|frame| frame.address).collect();
        let read_kernel = || KernelNames::read_for(&addresses);
        std::thread::scope(|threads| {
            // The kernel takes some 50 ms to list its symbols, so the files are read meanwhile.
            let mut reading = None;
            if self.cache.is_none() && !addresses.is_empty() {
                reading = std::thread::Builder::new()
                    .spawn_scoped(threads, read_kernel)
                    .ok();
            }
            let mut notes = self.name_in_files(by_mapping, mappings, &sources);
            if addresses.is_empty() {
                return notes;
            }
            let names = match (&mut self.cache, reading) {
                (Some(cache), _) => cache.kernel_names(&addresses),
                (None, Some(thread)) => &thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
                (None, None) => &read_kernel(),
            };
            match names {
                Ok(names) => name_in_kernel(in_kernel, names),
                Err(error) => notes.insert(0, Note::Problem(error.to_string())),
            }
            notes
        })
    }

    fn cached(&self, source: &Source, address: u64) -> Option<&Location> {
        let Source::Sampled(id, _) = source else {
            return None;
        };
        self.cache.as_ref()?.in_files.get(&(*id, address))
    }

    /// The three lists each have one entry for each mapping.
    fn name_in_files(
        &mut self,
        frames: Vec<Vec<&mut Frame>>,
        mappings: &[Mapping],
        sources: &[Source],
    ) -> Vec<Note> {
        let mut requests = Vec::new();
        for (mapping, frames) in mappings.iter().zip(&frames) {
            requests.push(request_for(mapping, frames));
        }
        let origin = |index: usize| sources[index].open();
        let notes = name_addresses(&mut requests, &self.options, origin, &self.progress);

        for (index, (request, frames)) in requests.into_iter().zip(frames).enumerate() {
            for (location, frame) in request.locations.into_iter().zip(frames) {
                if let Some(cache) = &mut self.cache
                    && let Source::Sampled(id, _) = sources[index]
                {
                    cache.in_files.insert((id, frame.address), location.clone());
                }
                apply(location, frame);
            }
        }
        notes
    }
}

fn name_in_kernel(frames: Vec<&mut Frame>, names: &KernelNames) {
    for frame in frames {
        if let Some(function) = names.name(frame.address) {
            frame.lines.push(Line {
                function,
                ..Line::default()
            });
        }
    }
}

impl Cache {
    fn kernel_names(&mut self, addresses: &[u64]) -> &Result<KernelNames, KernelError> {
        if let Some(KernelReading {
            names: Ok(names),
            time,
        }) = &self.kernel
            && time.elapsed() > BETWEEN_KERNEL_READINGS
            && addresses.iter().any(|&address| !names.is_core(address))
        {
            self.kernel = None;
        }
        let reading = self.kernel.get_or_insert_with(|| KernelReading {
            names: KernelNames::read(),
            time: Instant::now(),
        });
        &reading.names
    }
}

impl Source<'_> {
    /// The result may hold the file open, so it is asked for only when the file is to be read.
    fn open(&self) -> Origin {
        match self {
            Self::Kernel => Origin::Skip,
            Self::Sampled(_, file) => file.origin(),
            Self::Deferred(file) => match file.origin() {
                Origin::Open(binary) => Origin::Deferred(binary.elf),
                origin => origin,
            },
            Self::Other(origin) => Origin::clone(origin),
        }
    }
}

fn source_in_recording(files: &ProfileFiles, mapping: MappingId, scope: Scope) -> Source<'_> {
    if files.regions[mapping.index()] == Region::Kernel && scope != Scope::Files {
        return Source::Kernel;
    }
    let Some((id, file)) = files.of_mapping(mapping) else {
        return Source::Other(&Origin::Skip);
    };
    match scope {
        Scope::Kernel => Source::Other(&Origin::Skip),
        // The vDSO has a name in brackets, and no path that it could be found by later.
        Scope::OnlyPossibleHere if file.path.is_absolute() => Source::Deferred(file),
        Scope::All | Scope::Files | Scope::OnlyPossibleHere => Source::Sampled(id, file),
    }
}

fn request_for(mapping: &Mapping, frames: &[&mut Frame]) -> Request {
    let segment = CodeSegment {
        path: mapping.path.clone(),
        build_id: mapping.build_id.clone(),
        code_hash: mapping.code_hash,
        addresses: mapping.start..mapping.end,
        file_offset: FileOffset(mapping.file_offset),
    };
    let locations = frames.iter().map(|frame| Location {
        address: VirtualAddress(frame.address),
        lines: Vec::new(),
        function_offset: frame.function_offset,
    });
    Request {
        segment,
        locations: locations.collect(),
    }
}

fn apply(location: Location, frame: &mut Frame) {
    let lines = location.lines.into_iter().map(|line| Line {
        function: line.function,
        file: line.file,
        line: line.line,
    });
    frame.lines = lines.collect();
    frame.function_offset = location.function_offset;
}

#[cfg(test)]
mod tests {
    use unspool_elf::{Elf, SegmentKind};

    use super::*;

    #[test]
    fn each_frame_gets_the_name_of_its_own_address_and_only_from_its_own_source() {
        let path = std::env::current_exe().unwrap();
        let program = Elf::open(&path).unwrap();
        let code = program.segments(SegmentKind::Code).next().unwrap();
        let mapping = Mapping {
            path: path.to_str().unwrap().into(),
            build_id: program.build_id().map(ToString::to_string),
            code_hash: Some(program.code_hash().unwrap()),
            start: code.addresses().start,
            end: code.addresses().end,
            file_offset: code.offset.0,
        };
        let entry = program.entry().0;
        let kept = Line {
            function: "kept".into(),
            ..Line::default()
        };
        let mut frames = [
            Frame::new(MappingId(1), entry, vec![kept]),
            Frame::new(MappingId(0), entry, Vec::new()),
            Frame::new(MappingId(1), u64::MAX, Vec::new()),
            Frame::new(MappingId(1), entry, Vec::new()),
        ];

        let options = Options {
            skips_dwarf: true,
            ..Options::default()
        };
        let origins = [Origin::Skip, Origin::Search];
        let source = |id: MappingId| Source::Other(&origins[id.index()]);
        Namer::new(options).name_frames(&mut frames, &[mapping.clone(), mapping], source);
        let names = frames
            .each_ref()
            .map(|frame| frame.lines.last().map(|line| &line.function[..]));
        assert_eq!(names, [Some("kept"), None, None, Some("_start")]);
    }
}
