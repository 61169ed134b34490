//! The walker's object, relocated for this kernel and linked to its maps.
//!
//! `aya-obj` parses and relocates it. The system calls are ours, because `aya`'s own loader would
//! first parse all of the kernel's types, which doubles the delay before a command starts.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya_obj::btf::BtfFeatures;
use aya_obj::generated::{BPF_PSEUDO_MAP_VALUE, bpf_prog_type};
use aya_obj::{EbpfSectionKind, Object};
use nix::libc;

use super::kernel::Kernel;
use super::layout::Settings;
use super::object::OBJECT;
use super::syscall::{self, Map};
use crate::error::{Context, Error, Result};
use crate::privilege;

/// What Linux 5.10 knows of BTF: functions, global ones too, and data sections. The other five
/// features came later.
const OLDEST_BTF: BtfFeatures =
    BtfFeatures::new(true, true, true, false, false, false, false, false);

/// How the lines start in which the verifier gives its totals.
const TOTALS: [&str; 4] = ["verification time", "stack depth", "subprog ", "processed "];

/// The first half of an instruction that loads 64 bits, such as the address of a map's value.
const LOAD_WIDE: u8 = 0x18;

/// The section that holds nothing but the settings, which is a map too.
const SETTINGS: &str = ".rodata";

/// The lengths of the maps whose size depends on the recording, by their names in C.
pub(super) type MapLengths = Vec<(&'static str, u32)>;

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

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::LockedMemory => {
                Error("too little memory may be locked; raise `ulimit -l` to 32768 or more".into())
            }
            Failure::Other(error) => error,
        }
    }
}

pub(super) struct CreatedMap {
    pub(super) map: Map,
    pub(super) definition: aya_obj::Map,
    /// For a map of maps, the example that showed the kernel what it will hold.
    pub(super) example: Option<Map>,
}

/// By their names in C.
type Maps = HashMap<String, CreatedMap>;

/// An object whose programs are ready to be loaded.
pub(super) struct Prepared {
    object: Object,
    types: OwnedFd,
    maps: Maps,
}

/// A program that the verifier has accepted.
pub(super) struct Verified {
    pub(super) program: OwnedFd,
    /// How many instructions it went through, if it said.
    pub(super) instructions: Option<u32>,
}

impl Prepared {
    pub(super) fn new(kernel: &Kernel, lengths: &MapLengths) -> Result<Self, Failure> {
        let mut object = Object::parse(OBJECT).cannot("read the embedded BPF object")?;
        let own_types = object
            .fixup_and_sanitize_btf(&OLDEST_BTF)
            .cannot("read the walker's types")?
            .ok_or_else(|| missing("BTF"))?
            .to_bytes();
        let types = syscall::load_types(&own_types)
            .map_err(|error| explain_refusal("load the walker's types", error))?;
        object
            .relocate_btf(&kernel.types(&own_types)?)
            .map_err(|error| with_causes(&error))?;
        let maps = create_maps(&mut object, lengths)?;
        link(&mut object, &maps)?;
        Ok(Self {
            object,
            types,
            maps,
        })
    }

    /// A map must stay open until the programs that use it are loaded.
    pub(super) fn take_map(&mut self, name: &str) -> Result<CreatedMap> {
        self.maps.remove(name).ok_or_else(|| missing(name))
    }

    /// Loads the program called `name`, with `settings` of its own.
    pub(super) fn load(
        &self,
        name: &str,
        kind: bpf_prog_type,
        settings: &Settings,
    ) -> Result<Verified> {
        let program = self
            .object
            .programs
            .get(name)
            .ok_or_else(|| missing(name))?;
        let linked = self.maps.get(SETTINGS).ok_or_else(|| missing(SETTINGS))?;
        let own = constant_map(&linked.definition, settings).cannot("set the walker up")?;
        let mut code = self.object.functions[&program.function_key()].clone();
        for instruction in &mut code.instructions {
            if instruction.code == LOAD_WIDE
                && u32::from(instruction.src_reg()) == BPF_PSEUDO_MAP_VALUE
                && instruction.imm == linked.map.as_fd().as_raw_fd()
            {
                instruction.imm = own.as_fd().as_raw_fd();
            }
        }
        let verdict = syscall::load_program(kind, &code, &program.license, &self.types);
        Ok(Verified {
            instructions: verified_instructions(&verdict.log),
            program: verdict
                .program
                .map_err(|error| explain_rejection(error, &verdict.log))?,
        })
    }
}

/// The verifier knows what a frozen map holds, and drops the code that its values switch off.
fn constant_map(definition: &aya_obj::Map, settings: &Settings) -> io::Result<Map> {
    debug_assert_eq!(definition.section_kind(), EbpfSectionKind::Rodata);
    let map = Map::create(definition, None)?;
    map.set(0, bytemuck::bytes_of(settings))?;
    map.freeze()?;
    Ok(map)
}

fn create_maps(object: &mut Object, lengths: &MapLengths) -> Result<Maps, Failure> {
    let mut maps = Maps::new();
    for (name, mut definition) in object.maps.drain() {
        if let Some(&(_, length)) = lengths.iter().find(|(sized, _)| *sized == name) {
            definition.set_max_entries(length);
        }
        let created = match create_map(definition) {
            Ok(created) => created,
            // The kernel has taken our types, so we have the privilege. It is memory that we lack.
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
                return Err(Failure::LockedMemory);
            }
            Err(error) => {
                return Err(explain_refusal(&format!("create the BPF map {name}"), error).into());
            }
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
            format!(
                "cannot {action}: it needs the BPF of Linux 5.10, which this kernel lacks ({error})"
            )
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
