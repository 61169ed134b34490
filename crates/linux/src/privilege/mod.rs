//! Keeps `CAP_SYS_ADMIN` to the one system call that needs it, and words the remedies for a lack of
//! privilege.
//!
//! Debian and Ubuntu patch `perf_event_open` to refuse everyone without that capability,
//! `CAP_PERFMON` or not, at their default `kernel.perf_event_paranoid` of 3 or 4. So the unit, the
//! DaemonSet and `setcap` must grant it, though it allows nearly everything. We cannot just drop it
//! after starting, because a CPU that comes online needs new events.
//!
//! Capabilities and seccomp filters belong to threads. One thread, the opener, keeps the
//! capability, under a filter that lets it do little but open events for the others. They give it
//! up for good.

mod opener;
mod remedy;
mod syscall;

pub use opener::confine_cap_sys_admin;
pub(crate) use opener::open_event;
pub(crate) use remedy::setcap_command;
pub use remedy::{remedy, sampling_capabilities};
pub(crate) use syscall::PerfEventOpen;
