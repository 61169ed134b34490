//! Creates the walker's maps and loads its program. `aya-obj` parses and relocates the object;
//! `aya`'s own loader would first parse all of the kernel's types.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use aya_obj::btf::{Btf, BtfFeatures};
use aya_obj::generated::bpf_prog_type::{
    BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_PERF_EVENT, BPF_PROG_TYPE_RAW_TRACEPOINT,
};
use aya_obj::{EbpfSectionKind, Object};

use super::layout::Settings;
use super::syscall::{self, Map};
use super::{OBJECT, btf, guard};
use crate::error::{Context, Error, Result};
use crate::privilege;

/// What Linux 5.10 knows: functions, global ones too, and data sections.
const OLDEST_BTF: BtfFeatures =
    BtfFeatures::new(true, true, true, false, false, false, false, false);

pub(super) struct Loaded {
    pub(super) program: OwnedFd,
    /// The program of `bpf/stopped.h`, if waits are recorded and the kernel takes it.
    pub(super) register_reader: Option<OwnedFd>,
    pub(super) verified_instructions: Option<u32>,
    /// The map that showed the arena what its slabs are like.
    pub(super) first_slab: Option<Map>,
    maps: HashMap<String, (Map, aya_obj::Map)>,
}

impl Loaded {
    /// A map, and its definition.
    pub(super) fn take(&mut self, name: &str) -> Result<(Map, aya_obj::Map)> {
        self.maps.remove(name).ok_or_else(|| missing(name))
    }
}

/// `lengths` replace the numbers of entries that the object gives its maps. `None` if they do not
/// fit the limit on locked memory, which counts them before Linux 5.11.
pub(super) fn load(settings: &Settings, lengths: &[(&str, u32)]) -> Result<Option<Loaded>> {
    let mut object = Object::parse(OBJECT).cannot("read the embedded BPF object")?;
    object
        .patch_map_data([("settings", (bytemuck::bytes_of(settings), true))].into())
        .cannot("set the walker up")?;
    let types = object
        .fixup_and_sanitize_btf(&OLDEST_BTF)
        .cannot("read the walker's types")?;
    let types = types.ok_or_else(|| missing("BTF"))?.to_bytes();
    let loaded_types =
        syscall::load_types(&types).map_err(|error| refused("load the walker's types", error))?;

    let kernel_types = std::fs::read(guard::BTF).cannot("read the kernel's BTF")?;
    let kernel_types = btf::Btf::parse(&kernel_types)
        .ok_or("its form is unknown")
        .cannot("read the kernel's BTF")?;
    guard::check_ring_lock(&kernel_types)?;
    let kernel_types = btf::trim(&kernel_types, &types)
        .ok_or("it is damaged")
        .cannot("read the kernel's BTF")?;
    let kernel_types =
        Btf::parse(&kernel_types, Default::default()).cannot("read the kernel's BTF")?;
    object
        .relocate_btf(&kernel_types)
        .map_err(|error| with_causes(&error))?;

    // Having loaded types, we have the privilege, so a refusal is for memory.
    let is_locked = |error: &io::Error| error.raw_os_error() == Some(libc::EPERM);
    let (mut maps, mut first_slab) = (HashMap::new(), None);
    for (name, mut definition) in object.maps.drain() {
        lengths
            .iter()
            .filter(|length| length.0 == name)
            .for_each(|length| definition.set_max_entries(length.1));
        let map = match create(&definition, &mut first_slab) {
            Err(error) if is_locked(&error) => return Ok(None),
            map => map.cannot(format_args!("create the BPF map {name}"))?,
        };
        maps.insert(name, (map, definition));
    }
    let code = object
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    let descriptors = maps
        .iter()
        .map(|(name, (map, definition))| (name.as_str(), map.fd.as_raw_fd(), definition));
    (object
        .relocate_maps(descriptors, &code)
        .and_then(|()| object.relocate_calls(&code)))
    .map_err(|error| with_causes(&error))?;

    let load = |name, kind| {
        let program = object.programs.get(name).ok_or_else(|| missing(name))?;
        Ok(syscall::load_program(
            kind,
            &object.functions[&program.function_key()],
            &program.license,
            &loaded_types,
        ))
    };
    let (loaded, log) = match settings.call_period {
        0 => load("on_sample", BPF_PROG_TYPE_PERF_EVENT)?,
        _ => load("on_call", BPF_PROG_TYPE_KPROBE)?,
    };
    let register_reader = match settings.sees_switches {
        0 => None,
        _ => load("read_stopped", BPF_PROG_TYPE_RAW_TRACEPOINT)?.0.ok(),
    };
    let program = loaded.map_err(|error| match log.trim() {
        _ if error.raw_os_error() == Some(libc::EPERM) => refused("load the walker", error),
        "" => refused("load the walker", error),
        log => Error(format!(
            "the kernel's verifier rejected it: {}",
            reasons(log)
        )),
    })?;
    let count = log.lines().find_map(|line| {
        line.strip_prefix("processed ")?
            .split(' ')
            .next()?
            .parse()
            .ok()
    });
    Ok(Some(Loaded {
        program,
        register_reader,
        verified_instructions: count,
        first_slab,
        maps,
    }))
}

fn create(definition: &aya_obj::Map, template: &mut Option<Map>) -> io::Result<Map> {
    let inner = definition
        .inner()
        .map(|inner| Map::create(&inner, None))
        .transpose()?;
    let map = Map::create(definition, inner.as_ref())?;
    *template = inner.or(template.take());
    if definition.section_kind() == EbpfSectionKind::Rodata {
        map.set(0, definition.data())?;
        map.freeze()?;
    }
    Ok(map)
}

fn reasons(log: &str) -> String {
    let is_total = |line: &&str| {
        ["verification time", "stack depth", "processed "]
            .iter()
            .any(|start| line.starts_with(start))
    };
    log.lines()
        .filter(|line| !is_total(line))
        .collect::<Vec<_>>()
        .join("; ")
}

fn refused(action: &str, error: io::Error) -> Error {
    Error(match error.raw_os_error() {
        Some(libc::EPERM) => {
            format!(
                "loading BPF needs root, or CAP_BPF and CAP_PERFMON; use sudo, or `{}`",
                privilege::setcap_command()
            )
        }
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

fn with_causes(error: &(dyn std::error::Error + 'static)) -> Error {
    let causes = std::iter::successors(Some(error), |error| error.source());
    Error(
        causes
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(": ")
            .replace('\n', " "),
    )
}
