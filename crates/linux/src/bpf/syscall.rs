//! The few commands of `bpf(2)` that we use. This module has `unsafe` code.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use aya_obj::Function;
use aya_obj::generated::bpf_map_type::{
    BPF_MAP_TYPE_ARRAY, BPF_MAP_TYPE_ARRAY_OF_MAPS, BPF_MAP_TYPE_RINGBUF,
};
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};
use nix::errno::Errno;
use nix::libc;

/// `BPF_LOG_STATS`: the verifier writes its errors and totals, and not every step.
const LOG_STATS: u32 = 4;
const LOG_BYTES: usize = 64 << 10;

/// The verifier gives up when a signal is pending, as after SIGSTOP, so loading is tried again.
const LOAD_ATTEMPTS: usize = 5;

/// As `bpftool prog` shows it.
const PROGRAM_NAME: &[u8; 16] = b"unspool\0\0\0\0\0\0\0\0\0";

fn blank_attributes() -> bpf_attr {
    // SAFETY: the union holds only numbers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// Each address in `attributes` must be that of as much memory as the command reads or writes
/// there.
unsafe fn call(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<RawFd> {
    let size = size_of::<bpf_attr>();
    let attributes = std::ptr::from_mut(attributes);
    // SAFETY: `attributes` has that size, and the caller answers for the addresses in it.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size) };
    Ok(Errno::result(result)? as RawFd)
}

/// # Safety
///
/// As for [`call`], and the command must return a new descriptor.
unsafe fn open(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller promises both.
    unsafe { Ok(OwnedFd::from_raw_fd(call(command, attributes)?)) }
}

/// A BPF map, with what it was created as.
pub(super) struct Map {
    fd: OwnedFd,
    kind: u32,
    value_size: usize,
    max_entries: usize,
}

impl Map {
    /// Creates a map. For a map of maps, `inner` is an example of those that it will hold.
    pub(super) fn create(definition: &aya_obj::Map, inner: Option<&Self>) -> io::Result<Self> {
        let mut attributes = blank_attributes();
        attributes.__bindgen_anon_1.map_type = definition.map_type();
        attributes.__bindgen_anon_1.key_size = definition.key_size();
        attributes.__bindgen_anon_1.value_size = definition.value_size();
        attributes.__bindgen_anon_1.max_entries = definition.max_entries();
        attributes.__bindgen_anon_1.map_flags = definition.map_flags();
        if let Some(inner) = inner {
            attributes.__bindgen_anon_1.inner_map_fd = inner.fd.as_raw_fd() as u32;
        }
        // SAFETY: there is no address, and the command returns a new descriptor.
        let fd = unsafe { open(bpf_cmd::BPF_MAP_CREATE, &mut attributes) }?;
        Ok(Self {
            fd,
            kind: definition.map_type(),
            value_size: definition.value_size() as usize,
            max_entries: definition.max_entries() as usize,
        })
    }

    pub(super) fn value_size(&self) -> usize {
        self.value_size
    }

    /// The size of all the values of an array. The kernel pads each to 8 bytes.
    pub(super) fn array_size(&self) -> usize {
        self.value_size.next_multiple_of(8) * self.max_entries
    }

    /// The room for records, if this is a ring buffer.
    pub(super) fn ring_size(&self) -> Option<usize> {
        (self.kind == BPF_MAP_TYPE_RINGBUF as u32).then_some(self.max_entries)
    }

    pub(super) fn into_fd(self) -> OwnedFd {
        self.fd
    }

    /// Sets one value of an array, or of an array of maps.
    pub(super) fn set(&self, index: u32, value: &[u8]) -> io::Result<()> {
        let arrays = [BPF_MAP_TYPE_ARRAY as u32, BPF_MAP_TYPE_ARRAY_OF_MAPS as u32];
        if !arrays.contains(&self.kind) || value.len() != self.value_size {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut attributes = self.attributes();
        attributes.__bindgen_anon_2.key = &raw const index as u64;
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = value.as_ptr() as u64;
        // SAFETY: for these kinds of map the kernel reads a 32-bit key and one value.
        unsafe { call(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attributes) }?;
        Ok(())
    }

    /// Makes the values constants, to us and to the verifier.
    pub(super) fn freeze(&self) -> io::Result<()> {
        // SAFETY: there is no address.
        unsafe { call(bpf_cmd::BPF_MAP_FREEZE, &mut self.attributes()) }?;
        Ok(())
    }

    fn attributes(&self) -> bpf_attr {
        let mut attributes = blank_attributes();
        attributes.__bindgen_anon_2.map_fd = self.fd.as_raw_fd() as u32;
        attributes
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Gives the kernel the BTF that describes a program's functions.
pub(super) fn load_types(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = blank_attributes();
    attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: the address and the size are those of `btf`, and the command returns a new
    // descriptor.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }
}

/// Runs a `raw_tracepoint` program here and now, with one argument.
pub(super) fn run_program(program: &OwnedFd, argument: u64) -> io::Result<()> {
    let mut attributes = blank_attributes();
    attributes.test.prog_fd = program.as_raw_fd() as u32;
    attributes.test.ctx_in = &raw const argument as u64;
    attributes.test.ctx_size_in = size_of_val(&argument) as u32;
    // SAFETY: the address and the size are those of `argument`.
    unsafe { call(bpf_cmd::BPF_PROG_TEST_RUN, &mut attributes) }?;
    Ok(())
}

/// Has a `raw_tracepoint` program run at the tracepoint `name`, until the result is closed.
pub(super) fn attach_to_tracepoint(program: &OwnedFd, name: &CStr) -> io::Result<OwnedFd> {
    let mut attributes = blank_attributes();
    attributes.raw_tracepoint.name = name.as_ptr() as u64;
    attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    // SAFETY: the name ends with a null byte, and the command returns a new descriptor.
    unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes) }
}

/// Has a program run at a perf event, and get `cookie` there, until the result is closed.
pub(super) fn link_to_event(
    program: &OwnedFd,
    event: BorrowedFd<'_>,
    cookie: u64,
) -> io::Result<OwnedFd> {
    let mut attributes = blank_attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attributes.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
    attributes.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
    attributes
        .link_create
        .__bindgen_anon_3
        .perf_event
        .bpf_cookie = cookie;
    // SAFETY: there is no address, and the command returns a new descriptor.
    match unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) } {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            Err(io::Error::other("that needs Linux 5.15 or later"))
        }
        link => link,
    }
}

/// Whether the verifier accepts a program of one function.
pub(super) fn accepts(kind: bpf_prog_type, instructions: &[bpf_insn]) -> bool {
    let mut attributes = blank_attributes();
    attributes.__bindgen_anon_3.prog_type = kind as u32;
    attributes.__bindgen_anon_3.insns = instructions.as_ptr() as u64;
    attributes.__bindgen_anon_3.insn_cnt = instructions.len() as u32;
    attributes.__bindgen_anon_3.license = c"Dual MIT/GPL".as_ptr() as u64;
    // SAFETY: the address and the length are those of `instructions`, and the licence ends with a null byte.
    unsafe { load_despite_signals(&mut attributes) }.is_ok()
}

/// # Safety
///
/// As for [`call`].
unsafe fn load_despite_signals(attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    for _ in 0..LOAD_ATTEMPTS {
        // SAFETY: the caller answers for the addresses, and the command returns a new descriptor.
        match unsafe { open(bpf_cmd::BPF_PROG_LOAD, attributes) } {
            Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => {}
            outcome => return outcome,
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

/// What came of loading a program.
pub(super) struct Verdict {
    pub(super) program: io::Result<OwnedFd>,
    /// What the verifier wrote, whether it took the program or not.
    pub(super) log: String,
}

/// Loads a program whose functions are described by `types`, from [`load_types`].
pub(super) fn load_program(
    kind: bpf_prog_type,
    program: &Function,
    license: &CStr,
    types: &OwnedFd,
) -> Verdict {
    let functions = program.func_info.func_info_bytes();
    let function_count = functions.len().checked_div(program.func_info_rec_size);
    let mut log = vec![0u8; LOG_BYTES];

    let mut attributes = blank_attributes();
    // SAFETY: every member of the union holds only numbers, and all its bytes are initialised.
    let load = unsafe { &mut attributes.__bindgen_anon_3 };
    load.prog_type = kind as u32;
    load.prog_name = bytemuck::cast(*PROGRAM_NAME);
    load.insns = program.instructions.as_ptr() as u64;
    load.insn_cnt = program.instructions.len() as u32;
    load.license = license.as_ptr() as u64;
    load.prog_btf_fd = types.as_raw_fd() as u32;
    load.func_info = functions.as_ptr() as u64;
    load.func_info_rec_size = program.func_info_rec_size as u32;
    load.func_info_cnt = function_count.unwrap_or(0) as u32;
    load.log_buf = log.as_mut_ptr() as u64;
    load.log_size = log.len() as u32;
    load.log_level = LOG_STATS;

    // SAFETY: each address and length is that of a slice which outlives the call. The kernel writes
    // only to `log`.
    let program = unsafe { load_despite_signals(&mut attributes) };
    let text = log.split(|&byte| byte == 0).next().unwrap_or_default();
    Verdict {
        program,
        log: String::from_utf8_lossy(text).into_owned(),
    }
}
