//! The compiled kernel walker for this architecture. `make bpf` builds it from `bpf/`.

#[cfg(target_arch = "x86_64")]
pub(super) const OBJECT: &[u8] = include_bytes!("../../objects/x86_64.bpf.o");
#[cfg(target_arch = "aarch64")]
pub(super) const OBJECT: &[u8] = include_bytes!("../../objects/aarch64.bpf.o");
