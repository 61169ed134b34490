//! From addresses in files to names: groups the requests by file, and has each file read once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use unspool_elf::Elf;

use crate::binary::Binary;
use crate::locate::Locator;
use crate::notes::{Note, Notes};
use crate::options::Options;
use crate::remembered::Remembered;
use crate::request::{CodeSegment, Location, Request};
use crate::{file, workers};

/// Where the file of a [`Request`] comes from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// It is at hand.
    Open(Binary),
    /// It is at hand, but is to be named on another machine. Only the starts of its functions are
    /// looked up.
    Deferred(Elf),
    /// It is out of reach, but its addresses were named before it was closed.
    Gone(Arc<Remembered>),
    /// It is to be found by its path, build id and code hash.
    Search,
    /// It cannot be had, and the request is left as it is.
    Skip,
}

/// Fills in the `lines` of each location that has none, or failing that its `function_offset`.
/// Returns notes for the user on what was missing or damaged.
///
/// `origin` is given the index of a request just before its file is read, so that only a few files
/// are open at a time. `progress` is told the files done and the files in all.
pub fn name_addresses(
    requests: &mut [Request],
    options: &Options,
    origin: impl Fn(usize) -> Origin + Sync,
    progress: impl Fn(usize, usize) + Sync,
) -> Vec<Note> {
    let notes = Notes::default();
    let locator = Locator::new(options, &notes);
    let files = group_by_file(requests);
    workers::run_each(files, |parts| name_file(parts, &origin, &locator), progress);
    drop(locator);

    for request in requests {
        for location in &mut request.locations {
            if location.is_named() {
                location.function_offset = 0;
            }
        }
    }
    notes.finish()
}

/// The unnamed locations of one request.
struct Part<'a> {
    /// The index of the request.
    request: usize,
    segment: &'a CodeSegment,
    locations: Vec<&'a mut Location>,
}

/// What a request says of its file as a whole.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity<'a> {
    path: &'a str,
    build_id: Option<&'a str>,
    code_hash: Option<u64>,
}

/// The parts of each file that has something to name, with the busiest file first.
fn group_by_file(requests: &mut [Request]) -> Vec<Vec<Part<'_>>> {
    let mut by_identity = BTreeMap::<Identity, Vec<Part>>::new();
    for (index, Request { segment, locations }) in requests.iter_mut().enumerate() {
        let identity = Identity {
            path: &segment.path,
            build_id: segment.build_id.as_deref(),
            code_hash: segment.code_hash,
        };
        by_identity.entry(identity).or_default().push(Part {
            request: index,
            segment,
            locations: locations
                .iter_mut()
                .filter(|each| !each.is_named())
                .collect(),
        });
    }

    let mut files = Vec::new();
    for (identity, mut parts) in by_identity {
        // One path can be several files: one after another, or in different containers. The
        // segments of a single file never overlap.
        parts.sort_by_key(|part| part.segment.addresses.start);
        let are_disjoint = parts
            .windows(2)
            .all(|pair| pair[0].segment.addresses.end <= pair[1].segment.addresses.start);
        let is_one_file =
            identity.code_hash.is_some() || (identity.build_id.is_some() && are_disjoint);

        parts.retain(|part| !part.locations.is_empty());
        if !is_one_file {
            files.extend(parts.into_iter().map(|part| vec![part]));
        } else if !parts.is_empty() {
            files.push(parts);
        }
    }
    files.sort_by_cached_key(|parts| {
        Reverse(parts.iter().map(|part| part.locations.len()).sum::<usize>())
    });
    files
}

fn name_file(parts: Vec<Part>, origin: impl Fn(usize) -> Origin, locator: &Locator) {
    let segment = parts[0].segment;
    let path = Path::new(&segment.path);
    // A name in brackets is not a path, so there is nothing to search for.
    let can_be_searched_for = !segment.path.starts_with('[');

    let mut binary = None;
    let mut locations = Vec::new();
    for part in parts {
        match origin(part.request) {
            Origin::Open(open) => {
                binary = Some(open);
                locations.extend(part.locations);
            }
            Origin::Search if can_be_searched_for => locations.extend(part.locations),
            Origin::Search | Origin::Skip => {}
            Origin::Deferred(elf) => workers::contain_panic(path, locator.notes, || {
                file::find_starts(&elf, path, part.locations, locator.notes);
            }),
            Origin::Gone(remembered) => workers::contain_panic(path, locator.notes, || {
                name_gone(part, &remembered, locator);
            }),
        }
    }
    if locations.is_empty() {
        return;
    }
    workers::contain_panic(path, locator.notes, || {
        // `binary` outlives the reading, since it may hold the container's root directory open.
        let files = match &binary {
            Some(binary) => Some(locator.adopt(path, binary)),
            None => locator.search(segment),
        };
        if let Some(files) = files {
            file::name(files, locations, locator);
        }
    });
}

/// Names a part from what was remembered of its file, and from a server if that lacks lines.
fn name_gone(mut part: Part, remembered: &Remembered, locator: &Locator) {
    for location in &mut part.locations {
        remembered.recall(location);
    }
    // No server was asked while the file was open. Its debug file alone is enough for lines.
    let downloaded = if remembered.lacks_dwarf {
        locator.downloaded_debug_file_alone(part.segment)
    } else {
        None
    };
    let Some(files) = downloaded else {
        locator.notes.add_earlier(&remembered.notes);
        return;
    };

    // Copies are named, so that a remembered name stays where the debug file has none.
    let mut copies = Vec::new();
    for location in &part.locations {
        copies.push(Location {
            lines: Vec::new(),
            ..**location
        });
    }
    file::name(files, copies.iter_mut().collect(), locator);
    for (location, copy) in part.locations.into_iter().zip(copies) {
        if copy.is_named() {
            *location = copy;
        }
    }
}
