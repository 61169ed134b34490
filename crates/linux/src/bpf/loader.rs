//! Creates the walker's maps and loads its program.
//!
//! `aya-obj` parses and relocates the object. The system calls are ours, because `aya`'s own loader
//! would first parse all of the kernel's types, which doubles the delay before a command starts.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use aya_obj::btf::BtfFeatures;
use aya_obj::generated::bpf_prog_type::{
    self, BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_PERF_EVENT, BPF_PROG_TYPE_RAW_TRACEPOINT,
};
use aya_obj::{EbpfSectionKind, Object};
use nix::libc;

use super::arena::Arena;
use super::btf::{self, Btf};
use super::guard;
use super::kernel_types::KernelTypes;
use super::layout::{HEAP_NOTES, MAX_SITES, Settings};
use super::object::OBJECT;
use super::slabs::KernelSlabs;
use super::syscall::{self, Map, Verdict};
use crate::error::{Context, Error, Result};
use crate::privilege;

/// What Linux 5.10 knows of BTF: functions, global ones too, and data sections. The other five
/// features came later.
const OLDEST_BTF: BtfFeatures =
    BtfFeatures::new(true, true, true, false, false, false, false, false);

/// How the lines start in which the verifier gives its totals.
const TOTALS: [&str; 4] = ["verification time", "stack depth", "subprog ", "processed "];

/// The lengths of the maps whose size depends on the recording.
pub(super) struct MapLengths {
    pub(super) states: u32,
    pub(super) has_state_for_crashes: bool,
    pub(super) queues: u32,
    pub(super) target_words: u32,
    pub(super) ring_bytes: u32,
}

/// So many threads can be inside a probed allocator at once.
const OPEN_CALLS: u32 = 1 << 14;

/// Which program takes the samples.
#[derive(Clone, Copy)]
pub(super) enum Entry {
    Sample,
    Call,
    Heap,
}

impl Entry {
    fn load(self, object: &Object, types: &OwnedFd) -> Result<Verdict> {
        match self {
            Self::Sample => load_program(object, "on_sample", BPF_PROG_TYPE_PERF_EVENT, types),
            Self::Call => load_program(object, "on_call", BPF_PROG_TYPE_KPROBE, types),
            Self::Heap => load_program(object, "on_heap", BPF_PROG_TYPE_KPROBE, types),
        }
    }
}

/// The walker's programs, and those of the maps in `bpf/state.h` that we use too.
pub(super) struct Loaded {
    pub(super) program: OwnedFd,
    /// The program of `bpf/heap.h`, if the heap is recorded.
    pub(super) heap_program: Option<OwnedFd>,
    /// The program of `bpf/stopped.h`, if waits are recorded and the kernel takes it.
    pub(super) register_reader: Option<OwnedFd>,
    /// The attachment of `on_signal`, if crashes are watched for and the kernel allows that.
    pub(super) crash_hook: Option<OwnedFd>,
    pub(super) verified_instructions: Option<u32>,
    pub(super) arena: Arc<Arena>,
    pub(super) states: Map,
    pub(super) queues: Map,
    pub(super) resting: Map,
    pub(super) processes: Map,
    pub(super) targets: Map,
    pub(super) stopped: Map,
    pub(super) ring: Map,
    pub(super) sites: Map,
    pub(super) heap_notes: Map,
}

pub(super) enum Failure {
    /// The maps do not fit the limit on locked memory, which counts them before Linux 5.11.
    LockedMemory,
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

struct CreatedMap {
    map: Map,
    definition: aya_obj::Map,
    /// For a map of maps, the example that showed the kernel what it will hold.
    example: Option<Map>,
}

/// By their names in C.
type Maps = HashMap<String, CreatedMap>;

/// Gives the object with its programs ready to be loaded, their types, and its maps.
fn prepare(settings: &Settings, lengths: &MapLengths) -> Result<(Object, OwnedFd, Maps), Failure> {
    let mut object = Object::parse(OBJECT).cannot("read the embedded BPF object")?;
    let must_exist = true;
    object
        .patch_map_data([("settings", (bytemuck::bytes_of(settings), must_exist))].into())
        .cannot("set the walker up")?;

    let own_types = object
        .fixup_and_sanitize_btf(&OLDEST_BTF)
        .cannot("read the walker's types")?
        .ok_or_else(|| missing("BTF"))?
        .to_bytes();
    let types = syscall::load_types(&own_types)
        .map_err(|error| explain_refusal("load the walker's types", error))?;
    relocate_against_kernel(&mut object, &own_types)?;

    let maps = create_maps(&mut object, settings, lengths)?;
    link(&mut object, &maps)?;
    Ok((object, types, maps))
}

/// The program of `bpf/stopped.h`, and the map of its answer.
pub(super) fn load_register_reader(
    settings: &Settings,
    lengths: &MapLengths,
) -> Result<(OwnedFd, Map)> {
    let (object, types, mut maps) =
        prepare(settings, lengths).map_err(|failure| match failure {
            Failure::LockedMemory => Error("too little memory may be locked".into()),
            Failure::Other(error) => error,
        })?;
    let verdict = load_program(
        &object,
        "read_stopped",
        BPF_PROG_TYPE_RAW_TRACEPOINT,
        &types,
    )?;
    let program = verdict
        .program
        .map_err(|error| explain_rejection(error, &verdict.log))?;
    Ok((
        program,
        maps.remove("stopped")
            .ok_or_else(|| missing("stopped"))?
            .map,
    ))
}

pub(super) fn load(
    entry: Entry,
    settings: &Settings,
    lengths: &MapLengths,
) -> Result<Loaded, Failure> {
    let (object, types, mut maps) = prepare(settings, lengths)?;

    let mut take = |name| maps.remove(name).ok_or_else(|| missing(name));
    let slabs = take("arena")?;
    let arena = Arena::new(Box::new(KernelSlabs {
        outer: slabs.map,
        definition: slabs.definition.inner().ok_or_else(|| missing("slabs"))?,
        example: slabs.example,
    }));

    // Nothing can be published before the first slab is there, and the first samples of a runtime
    // would go unread. Adding it waits for an RCU grace period, which the verifier's time covers.
    let mut crash_hook = None;
    let verdict = thread::scope(|threads| {
        if lengths.has_state_for_crashes {
            threads.spawn(|| crash_hook = watch_for_crashes(&object, &types));
        }
        let first_slab = threads.spawn(|| arena.make_room(1));
        let verdict = entry.load(&object, &types);
        first_slab
            .join()
            .unwrap_or_else(|panic| resume_unwind(panic))?;
        verdict
    })?;
    let program = verdict
        .program
        .map_err(|error| explain_rejection(error, &verdict.log))?;
    let heap_program = match entry {
        _ if settings.heap_interval == 0 => None,
        Entry::Heap => Some(program.try_clone().cannot("load the walker")?),
        Entry::Sample | Entry::Call => {
            let Verdict { program, log } = Entry::Heap.load(&object, &types)?;
            Some(program.map_err(|error| explain_rejection(error, &log))?)
        }
    };
    let mut register_reader = None;
    if settings.sees_switches != 0 {
        let kind = BPF_PROG_TYPE_RAW_TRACEPOINT;
        register_reader = load_program(&object, "read_stopped", kind, &types)?
            .program
            .ok();
    }

    Ok(Loaded {
        program,
        heap_program,
        register_reader,
        crash_hook,
        verified_instructions: verified_instructions(&verdict.log),
        arena,
        states: take("cpus")?.map,
        queues: take("queues")?.map,
        resting: take("resting")?.map,
        processes: take("processes")?.map,
        targets: take("targets")?.map,
        stopped: take("stopped")?.map,
        ring: take("ring")?.map,
        sites: take("sites")?.map,
        heap_notes: take("heap_notes")?.map,
    })
}

/// A recording does without this if it fails.
fn watch_for_crashes(object: &Object, types: &OwnedFd) -> Option<OwnedFd> {
    let verdict = load_program(object, "on_signal", BPF_PROG_TYPE_RAW_TRACEPOINT, types).ok()?;
    syscall::attach_to_tracepoint(&verdict.program.ok()?, c"signal_deliver").ok()
}

/// Puts this kernel's offsets into the instructions that read its structures.
fn relocate_against_kernel(object: &mut Object, own_types: &[u8]) -> Result<()> {
    const ACTION: &str = "read the kernel's BTF";
    let types = KernelTypes::read().cannot(ACTION)?;
    let kernel = Btf::parse(types.bytes())
        .ok_or("its form is unknown")
        .cannot(ACTION)?;
    guard::check_ring_lock(&kernel)?;
    let trimmed = btf::trim(&kernel, own_types)
        .ok_or("it is damaged")
        .cannot(ACTION)?;
    let trimmed = aya_obj::btf::Btf::parse(&trimmed, Default::default()).cannot(ACTION)?;
    object
        .relocate_btf(&trimmed)
        .map_err(|error| with_causes(&error))
}

fn create_maps(
    object: &mut Object,
    settings: &Settings,
    lengths: &MapLengths,
) -> Result<Maps, Failure> {
    let sees_heap = settings.heap_interval != 0;
    let mut maps = Maps::new();
    for (name, mut definition) in object.maps.drain() {
        match name.as_str() {
            "cpus" => definition.set_max_entries(lengths.states),
            "queues" => definition.set_max_entries(lengths.queues),
            "targets" => definition.set_max_entries(lengths.target_words),
            "ring" => definition.set_max_entries(lengths.ring_bytes),
            "sites" if sees_heap => definition.set_max_entries(MAX_SITES as u32),
            "open_calls" if sees_heap => definition.set_max_entries(OPEN_CALLS),
            "heap_notes" if sees_heap => definition.set_max_entries(HEAP_NOTES as u32),
            _ => {}
        }
        let created = match create_map(definition) {
            // The kernel has taken our types, so we have the privilege. It is memory that we lack.
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
                return Err(Failure::LockedMemory);
            }
            created => created.cannot(format_args!("create the BPF map {name}"))?,
        };
        maps.insert(name, created);
    }
    Ok(maps)
}

fn create_map(definition: aya_obj::Map) -> io::Result<CreatedMap> {
    let example = match definition.inner() {
        Some(inner) => Some(Map::create(&inner, None)?),
        None => None,
    };
    let map = Map::create(&definition, example.as_ref())?;
    if definition.section_kind() == EbpfSectionKind::Rodata {
        map.set(0, definition.data())?;
        map.freeze()?;
    }
    Ok(CreatedMap {
        map,
        definition,
        example,
    })
}

/// Puts the maps' descriptors into the instructions, and appends to each program the functions
/// that it calls.
fn link(object: &mut Object, maps: &Maps) -> Result<()> {
    let functions = object.functions.keys();
    let code_sections = functions.map(|&(section, _)| section).collect();
    let descriptors = maps.iter().map(|(name, created)| {
        let descriptor = created.map.as_fd().as_raw_fd();
        (name.as_str(), descriptor, &created.definition)
    });
    object
        .relocate_maps(descriptors, &code_sections)
        .map_err(|error| with_causes(&error))?;
    object
        .relocate_calls(&code_sections)
        .map_err(|error| with_causes(&error))
}

fn load_program(
    object: &Object,
    name: &str,
    kind: bpf_prog_type,
    types: &OwnedFd,
) -> Result<Verdict> {
    let program = object.programs.get(name).ok_or_else(|| missing(name))?;
    let code = &object.functions[&program.function_key()];
    Ok(syscall::load_program(kind, code, &program.license, types))
}

/// The number in the verifier's line `processed 1234 insns (limit 1000000) ...`.
fn verified_instructions(log: &str) -> Option<u32> {
    let totals = log
        .lines()
        .find_map(|line| line.strip_prefix("processed "))?;
    totals.split(' ').next()?.parse().ok()
}

/// Why the program was not loaded: the verifier's reasons if it gave any, or else the call's.
fn explain_rejection(error: io::Error, log: &str) -> Error {
    let log = log.trim();
    if log.is_empty() || error.raw_os_error() == Some(libc::EPERM) {
        return explain_refusal("load the walker", error);
    }
    let is_total = |line: &str| TOTALS.iter().any(|start| line.starts_with(start));
    let reasons: Vec<_> = log.lines().filter(|line| !is_total(line)).collect();
    Error(format!(
        "the kernel's verifier rejected it: {}",
        reasons.join("; ")
    ))
}

fn explain_refusal(action: &str, error: io::Error) -> Error {
    Error(match error.raw_os_error() {
        Some(libc::EPERM) => format!(
            "loading BPF needs root, or CAP_BPF and CAP_PERFMON; use sudo, or `{}`",
            privilege::setcap_command()
        ),
        Some(libc::ENOSYS) => "this kernel has no BPF".into(),
        Some(libc::EINVAL | libc::E2BIG) => {
            format!("cannot {action}: it needs Linux 5.10 or later ({error})")
        }
        _ => format!("cannot {action}: {error}"),
    })
}

fn missing(name: &str) -> Error {
    Error(format!("the embedded BPF object has no {name}"))
}

/// An error of `aya-obj` and all its causes, on one line.
fn with_causes(error: &dyn std::error::Error) -> Error {
    let mut message = error.to_string();
    let mut next = error.source();
    while let Some(cause) = next {
        message += &format!(": {cause}");
        next = cause.source();
    }
    Error(message.replace('\n', " "))
}
