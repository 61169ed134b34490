//! Pieces of shell script that many tests use.

pub(crate) const KERNEL: &str = "--walker kernel";
pub(crate) const USER: &str = "--walker user";
pub(crate) const WALKERS: [&str; 2] = [KERNEL, USER];

/// Makes `./unspool`, since the build folder may be closed to other users.
pub(crate) const COPY_PROFILER: &str = "cp $(command -v unspool) .";

/// Runs the rest of a command without privilege.
pub(crate) const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// `$RECORD` without privilege, after [`COPY_PROFILER`].
pub(crate) const RECORD_AS_NOBODY: &str =
    "setpriv --reuid 65534 --regid 65534 --clear-groups ./$RECORD";

/// Prints the folder of the shell's cgroup in the version 2 tree.
pub(crate) const OWN_CGROUP: &str =
    r#"echo $(findmnt -nf -t cgroup2 -o TARGET)$(sed -n "s/^0:://p" /proc/self/cgroup)"#;

/// Where `scripts/toolchains` has put a release.
pub(crate) fn toolchain(name: &str) -> String {
    format!("${{UNSPOOL_TOOLCHAINS:-$SCRIPTS/../target/toolchains}}/{name}")
}
