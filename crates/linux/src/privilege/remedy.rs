//! Tells the user how to get a privilege that we lack.

use crate::procfs;

/// The ways to be allowed what a `perf_event_paranoid` of `level` allows everyone.
pub fn remedy(level: i64) -> String {
    let needed = sampling_capabilities();
    format!("run with sudo or with {needed}, or `sudo sysctl kernel.perf_event_paranoid={level}`")
}

/// The names of the capabilities that let a process sample everything on this machine.
pub fn sampling_capabilities() -> &'static str {
    if may_need_cap_sys_admin() {
        "CAP_PERFMON and CAP_SYS_ADMIN"
    } else {
        "CAP_PERFMON"
    }
}

/// The command that lets anyone use the kernel walker by running this program.
pub(crate) fn setcap_command() -> String {
    let capabilities = if may_need_cap_sys_admin() {
        "cap_bpf,cap_perfmon,cap_sys_admin"
    } else {
        "cap_bpf,cap_perfmon"
    };
    let program = std::env::current_exe().unwrap_or_else(|_| "unspool".into());
    format!("sudo setcap {capabilities}=ep {}", program.display())
}

/// Linux's own levels end at 2. A higher one is a sign of Debian's or Ubuntu's patch.
fn may_need_cap_sys_admin() -> bool {
    procfs::sysctl("perf_event_paranoid").is_some_and(|level| level > 2)
}
