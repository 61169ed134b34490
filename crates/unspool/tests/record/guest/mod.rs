//! Other kernels and arm64, in QEMU: their verifiers, the whole-machine mode, CPU hotplug and
//! sysctls.

mod capabilities;
mod cases;
mod checks;
mod installed;
mod kernels;
mod machine;

pub(crate) use machine::{Guest, Outputs};
