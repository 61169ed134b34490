//! The few commands of `bpf(2)` that we use.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use aya_obj::Function;
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_type};

/// `BPF_LOG_STATS`: the verifier writes its errors and totals, and not every step.
const LOG_STATS: u32 = 4;

fn blank() -> bpf_attr {
    // SAFETY: the union holds only numbers.
    unsafe { std::mem::zeroed() }
}

/// # Safety Each address in `attributes` must be that of as much memory as the command reads or
/// writes there.
unsafe fn call(command: bpf_cmd, mut attributes: bpf_attr) -> io::Result<i32> {
    // SAFETY: by the caller's promise.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command as u32,
            &raw mut attributes,
            size_of::<bpf_attr>(),
        )
    };
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result as i32)
    }
}

/// # Safety
/// As for [`call`], and the command must return a new descriptor.
unsafe fn open(command: bpf_cmd, attributes: bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: by the caller's promise.
    unsafe { call(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// A map whose keys, if it has any, are 32-bit indices.
pub(super) struct Map {
    pub(super) fd: OwnedFd,
    pub(super) value_size: usize,
}

impl Map {
    /// `inner` is like each map that a map of maps will hold.
    pub(super) fn create(definition: &aya_obj::Map, inner: Option<&Self>) -> io::Result<Self> {
        let mut attributes = blank();
        attributes.__bindgen_anon_1.map_type = definition.map_type();
        attributes.__bindgen_anon_1.key_size = definition.key_size();
        attributes.__bindgen_anon_1.value_size = definition.value_size();
        attributes.__bindgen_anon_1.max_entries = definition.max_entries();
        attributes.__bindgen_anon_1.map_flags = definition.map_flags();
        attributes.__bindgen_anon_1.inner_map_fd =
            inner.map_or(0, |inner| inner.fd.as_raw_fd() as u32);
        // SAFETY: there is no address.
        let fd = unsafe { open(bpf_cmd::BPF_MAP_CREATE, attributes) }?;
        Ok(Self {
            fd,
            value_size: definition.value_size() as usize,
        })
    }

    pub(super) fn set(&self, index: u32, value: &[u8]) -> io::Result<()> {
        assert_eq!(value.len(), self.value_size);
        let mut attributes = self.attributes();
        attributes.__bindgen_anon_2.key = &raw const index as u64;
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = value.as_ptr() as u64;
        // SAFETY: the key and the value have the map's sizes.
        unsafe { call(bpf_cmd::BPF_MAP_UPDATE_ELEM, attributes) }.map(drop)
    }

    /// Makes the values constants, to us and to the verifier.
    pub(super) fn freeze(&self) -> io::Result<()> {
        // SAFETY: there is no address.
        unsafe { call(bpf_cmd::BPF_MAP_FREEZE, self.attributes()) }.map(drop)
    }

    fn attributes(&self) -> bpf_attr {
        let mut attributes = blank();
        attributes.__bindgen_anon_2.map_fd = self.fd.as_raw_fd() as u32;
        attributes
    }
}

pub(super) fn load_types(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = blank();
    attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: the address and the size are those of `btf`.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, attributes) }
}

/// Runs a `raw_tracepoint` program here and now, with one argument.
pub(super) fn run_program(program: &OwnedFd, argument: u64) -> io::Result<()> {
    let mut attributes = blank();
    attributes.test.prog_fd = program.as_raw_fd() as u32;
    (attributes.test.ctx_in, attributes.test.ctx_size_in) =
        (&raw const argument as u64, size_of::<u64>() as u32);
    // SAFETY: the address and the size are those of `argument`.
    unsafe { call(bpf_cmd::BPF_PROG_TEST_RUN, attributes) }.map(drop)
}

/// Loads a program, and gives what the verifier wrote.
pub(super) fn load_program(
    kind: bpf_prog_type,
    program: &Function,
    license: &std::ffi::CStr,
    types: &OwnedFd,
) -> (io::Result<OwnedFd>, String) {
    let (functions, mut log) = (program.func_info.func_info_bytes(), vec![0u8; 64 << 10]);
    let mut attributes = blank();
    // SAFETY: each address and length is that of a slice which outlives the call.
    let loaded = unsafe {
        let load = &mut attributes.__bindgen_anon_3;
        load.prog_type = kind as u32;
        load.prog_name
            .iter_mut()
            .zip(b"unspool")
            .for_each(|(to, &letter)| *to = letter as _);
        (load.insns, load.insn_cnt) = (
            program.instructions.as_ptr() as u64,
            program.instructions.len() as u32,
        );
        (load.license, load.prog_btf_fd) = (license.as_ptr() as u64, types.as_raw_fd() as u32);
        (load.func_info, load.func_info_rec_size) =
            (functions.as_ptr() as u64, program.func_info_rec_size as u32);
        load.func_info_cnt = (functions.len() / program.func_info_rec_size) as u32;
        (load.log_buf, load.log_size, load.log_level) =
            (log.as_mut_ptr() as u64, log.len() as u32, LOG_STATS);
        // The verifier gives up when a signal is pending, as after SIGSTOP.
        let interrupted = |loaded: &io::Result<_>| {
            loaded
                .as_ref()
                .is_err_and(|error| error.raw_os_error() == Some(libc::EAGAIN))
        };
        let mut attempts = (0..5).map(|_| open(bpf_cmd::BPF_PROG_LOAD, attributes));
        attempts
            .find(|loaded| !interrupted(loaded))
            .unwrap_or_else(|| Err(io::ErrorKind::Interrupted.into()))
    };
    (
        loaded,
        String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned(),
    )
}
