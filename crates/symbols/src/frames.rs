//! Shares a profile's frames out by file, and the files out among threads.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use unspool_elf::Elf;
use unspool_profile::{Frame, Mapping, MappingId, Profile};

use crate::locate::Locator;
use crate::notes::Notes;
use crate::{Options, Remembered, file};

/// Each thread holds one file's debug information, so this bounds memory too.
const MAX_THREADS: usize = 4;
/// Room for the recursion that the DWARF reader and the demanglers are allowed.
pub(crate) const STACK_SIZE: usize = 32 << 20;

/// A file that the recorder holds open. It may be deleted, a memfd, the vDSO, or inside a
/// container.
#[derive(Clone, Debug)]
pub struct Binary {
    /// The file.
    pub elf: Elf,
    /// Its separate debug file, if that has been found already.
    pub debug: Option<(PathBuf, Elf)>,
    /// The root directory of its process, if that can still be reached.
    pub root: Option<PathBuf>,
    /// The descriptor that `root` leads through, if it does. Were it closed, its number could come
    /// to mean another folder.
    pub held_root: Option<Arc<File>>,
}

impl From<Elf> for Binary {
    /// A file under our own root directory.
    fn from(elf: Elf) -> Self {
        Self {
            elf,
            debug: None,
            root: None,
            held_root: None,
        }
    }
}

/// Where a mapping's file comes from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// It is at hand.
    Open(Binary),
    /// It is at hand, but is to be named elsewhere. Its frames are only told where their functions
    /// start.
    Deferred(Elf),
    /// It is out of reach, but its frames were named before it was closed.
    Gone(Arc<Remembered>),
    /// It is to be found by the mapping's path, build id and code hash.
    Search,
    /// The mapping's frames are to be left alone.
    Skip,
}

/// Fills the `lines` of frames that have none, or failing that their `function_offset`. Returns
/// notes for the user on what was missing or damaged.
///
/// `origin` is asked once about each mapping with such frames. `progress` is told the files done
/// and the files in all.
pub fn name_frames(
    profile: &mut Profile,
    options: &Options,
    origin: impl Fn(MappingId) -> Origin + Sync,
    progress: impl Fn(usize, usize) + Sync,
) -> Vec<String> {
    let jobs = jobs(&profile.mappings, &mut profile.frames);
    let total = jobs.len();
    let (queue, done) = (Mutex::new(jobs.into_iter()), Mutex::new(0));
    let notes = Notes::default();
    let locator = Locator::new(options, &notes);
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || {
        while let Some(job) = next() {
            run(job, &origin, &locator);
            // Reported under the lock, so that the count never goes back.
            let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
            *done += 1;
            progress(*done, total);
        }
    };
    progress(0, total);
    thread::scope(|scope| {
        let threads = thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_THREADS)
            .min(total);
        let spawn = || {
            thread::Builder::new()
                .name("names".into())
                .stack_size(STACK_SIZE)
                .spawn_scoped(scope, work)
        };
        if (0..threads).filter(|_| spawn().is_ok()).count() == 0 {
            work();
        }
    });
    drop(locator);
    for frame in profile
        .frames
        .iter_mut()
        .filter(|frame| !frame.lines.is_empty())
    {
        frame.function_offset = 0;
    }
    notes.into_lines()
}

/// The unnamed frames of one mapping.
struct Part<'a> {
    id: MappingId,
    mapping: &'a Mapping,
    frames: Vec<&'a mut Frame>,
}

/// The parts of each file, with the busiest file first.
fn jobs<'a>(mappings: &'a [Mapping], frames: &'a mut [Frame]) -> Vec<Vec<Part<'a>>> {
    let mut parts: Vec<Part> = (0..)
        .zip(mappings)
        .map(|(id, mapping)| Part {
            id: MappingId(id),
            mapping,
            frames: Vec::new(),
        })
        .collect();
    for frame in frames.iter_mut().filter(|frame| frame.lines.is_empty()) {
        parts[frame.mapping.0 as usize].frames.push(frame);
    }
    let mut alike = BTreeMap::<_, Vec<Part>>::new();
    for part in parts {
        alike
            .entry((
                &part.mapping.path,
                &part.mapping.build_id,
                part.mapping.code_hash,
            ))
            .or_default()
            .push(part);
    }
    let mut jobs = Vec::new();
    for ((_, build_id, code_hash), mut parts) in alike {
        // One path can be several files, in turn or in containers. The segments of a single file
        // never overlap.
        parts.sort_by_key(|part| part.mapping.start);
        let are_disjoint = parts
            .windows(2)
            .all(|pair| pair[0].mapping.end <= pair[1].mapping.start);
        parts.retain(|part| !part.frames.is_empty());
        if code_hash.is_some() || (build_id.is_some() && are_disjoint) {
            jobs.extend((!parts.is_empty()).then_some(parts));
        } else {
            jobs.extend(parts.into_iter().map(|part| vec![part]));
        }
    }
    jobs.sort_by_cached_key(|job| {
        std::cmp::Reverse(job.iter().map(|part| part.frames.len()).sum::<usize>())
    });
    jobs
}

fn run(job: Vec<Part>, origin: impl Fn(MappingId) -> Origin, locator: &Locator) {
    let mapping = job[0].mapping;
    let path = Path::new(&mapping.path);
    let (mut binary, mut frames) = (None, Vec::new());
    for part in job {
        match origin(part.id) {
            Origin::Open(open) => binary = Some(open),
            Origin::Deferred(elf) => {
                file::contain_panic(path, locator.notes, || {
                    file::find_starts(&elf, path, part.frames, locator.notes)
                });
                continue;
            }
            Origin::Gone(remembered) => {
                file::contain_panic(path, locator.notes, || {
                    name_gone(part, &remembered, locator)
                });
                continue;
            }
            Origin::Search if !mapping.path.starts_with('[') => {}
            Origin::Search | Origin::Skip => continue,
        }
        frames.extend(part.frames);
    }
    if frames.is_empty() {
        return;
    }
    file::contain_panic(path, locator.notes, || {
        let files = match &binary {
            Some(binary) => Some(locator.adopt(mapping, binary.clone())),
            None => locator.search(mapping),
        };
        if let Some(files) = files {
            file::name(files, frames, locator);
        }
    });
}

fn name_gone(mut part: Part, remembered: &Remembered, locator: &Locator) {
    for frame in &mut part.frames {
        remembered.recall(frame);
    }
    // No server was asked while the file was open. Its debug file alone is enough for lines.
    let download = if remembered.lacks_dwarf {
        locator.downloaded_debug_file_alone(part.mapping)
    } else {
        None
    };
    let Some(files) = download else {
        return locator.notes.add_lines(&remembered.notes);
    };
    let mut copies: Vec<Frame> = part
        .frames
        .iter()
        .map(|frame| Frame {
            lines: Vec::new(),
            ..**frame
        })
        .collect();
    file::name(files, copies.iter_mut().collect(), locator);
    for (frame, copy) in part.frames.into_iter().zip(copies) {
        if !copy.lines.is_empty() {
            *frame = copy;
        }
    }
}
