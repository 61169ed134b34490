//! Keeps the walker off kernels that it cannot run on safely.
//!
//! With hardened usercopy, `copy_from_user_nofault` could take the vmalloc lock inside the sampling
//! interrupt, and deadlock. That was so from 5.19 until "mm: Fix copy_from_user_nofault()" reached
//! 6.1.36, 6.3.10 and 6.4.
//!
//! With PREEMPT_RT, the lock of the BPF ring buffer could sleep inside that interrupt
//! (CVE-2024-50138). That was so from 5.8 until "bpf: Use raw_spinlock_t in ringbuf" reached
//! 6.1.115, 6.6.84, 6.11.6 and 6.12.

use std::fs::{self, File};

use super::btf::Btf;
use crate::error::{Context, Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    major: u32,
    minor: u32,
    patch: u32,
}

impl Version {
    const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self {
            major,
            minor,
            patch,
        }
    }

    /// Reads the numbers at the start of a text such as `6.1.0-9-amd64` or `6.2-rc1`.
    fn parse(text: &str) -> Option<Self> {
        let dotted = text
            .split(|c: char| c != '.' && !c.is_ascii_digit())
            .next()?;
        let mut numbers = dotted.split('.');
        let mut next = || numbers.next()?.parse().ok();
        Some(Self::new(next()?, next()?, next().unwrap_or(0)))
    }
}

/// Refuses a kernel that can deadlock when the walker reads user memory.
pub(super) fn check() -> Result<()> {
    let names = nix::sys::utsname::uname().cannot("read the kernel's version")?;
    let release = names.release().to_string_lossy();
    let build = names.version().to_string_lossy();
    let signature = fs::read_to_string("/proc/version_signature").unwrap_or_default();
    if let Some(version) = upstream_version(&release, &build, &signature)
        && can_deadlock(version)
        && may_harden_usercopy(&release)
    {
        return Err(Error(format!(
            "Linux {}.{}.{} can deadlock when BPF reads user memory; 6.1.36, 6.3.10 and 6.4 have \
             the fix",
            version.major, version.minor, version.patch
        )));
    }
    Ok(())
}

const RING_CAN_SLEEP: &str = "this PREEMPT_RT kernel's BPF ring buffer can sleep in the sampling interrupt \
    (CVE-2024-50138); Linux 6.1.115, 6.6.84, 6.11.6 and 6.12 have the fix";

/// Like [`check_ring_lock`], where there are no types to tell by. Only a version that has always had the
/// fix is trusted.
pub(super) fn check_real_time() -> Result<()> {
    let names = nix::sys::utsname::uname().cannot("read the kernel's version")?;
    if may_lack_ring_fix(
        &names.release().to_string_lossy(),
        &names.version().to_string_lossy(),
    ) {
        return Err(Error(RING_CAN_SLEEP.into()));
    }
    Ok(())
}

fn may_lack_ring_fix(release: &str, build: &str) -> bool {
    let is_real_time = build.contains("PREEMPT_RT") || build.contains("PREEMPT RT");
    is_real_time && Version::parse(release).is_none_or(|version| version < Version::new(6, 12, 0))
}

/// Refuses a kernel whose ring buffer can sleep. Vendors of real-time kernels backport fixes and
/// keep their version, so this goes by the type of the ring's lock.
pub(super) fn check_ring_lock(kernel: &Btf<'_>) -> Result<()> {
    if inner_ring_lock(kernel).is_some_and(|name| name.starts_with(b"rt_mutex")) {
        return Err(Error(RING_CAN_SLEEP.into()));
    }
    Ok(())
}

/// The name of the type of `bpf_ringbuf.spinlock.lock`. Under PREEMPT_RT, a `spinlock_t` has such
/// a member, which is an `rt_mutex`, or from 5.15 an `rt_mutex_base`. The `raw_spinlock_t` of the
/// fix has none, nor has the `rqspinlock_t` that followed it.
fn inner_ring_lock<'a>(kernel: &Btf<'a>) -> Option<&'a [u8]> {
    let ring = kernel.structure("bpf_ringbuf")?;
    let spinlock = kernel.member_type(ring, "spinlock")?;
    kernel.name(kernel.member_type(spinlock, "lock")?)
}

fn can_deadlock(version: Version) -> bool {
    (Version::new(5, 19, 0)..Version::new(6, 1, 36)).contains(&version)
        || (Version::new(6, 2, 0)..Version::new(6, 3, 10)).contains(&version)
}

/// Debian and Ubuntu keep the patch level in `release` (`uname -r`) at 0. Debian gives the real one
/// in `build` (`uname -v`), and Ubuntu last in `signature` (`/proc/version_signature`).
fn upstream_version(release: &str, build: &str, signature: &str) -> Option<Version> {
    let mut version = Version::parse(release)?;
    let debian = build.split_once("Debian ").map(|(_, rest)| rest);
    let ubuntu = signature.split_whitespace().last();
    for text in [debian, ubuntu] {
        if let Some(real) = text.and_then(Version::parse)
            && real.major == version.major
            && real.minor == version.minor
        {
            version = version.max(real);
        }
    }
    Some(version)
}

/// A kernel whose configuration cannot be read is taken to have the option.
fn may_harden_usercopy(release: &str) -> bool {
    read_config(release).is_none_or(|config| config.contains("CONFIG_HARDENED_USERCOPY=y"))
}

fn read_config(release: &str) -> Option<String> {
    if let Ok(config) = fs::read_to_string(format!("/boot/config-{release}")) {
        return Some(config);
    }
    let compressed = File::open("/proc/config.gz").ok()?;
    std::io::read_to_string(flate2::read::GzDecoder::new(compressed)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_refused(release: &str, build: &str, signature: &str) -> bool {
        upstream_version(release, build, signature).is_some_and(can_deadlock)
    }

    #[test]
    fn exactly_the_kernels_that_can_deadlock_are_refused() {
        for release in [
            "5.19.0",
            "5.19.17-arch1",
            "6.0.12",
            "6.1",
            "6.1.35",
            "6.2.16-300.fc38.x86_64",
            "6.3.9",
            "6.2-rc1",
        ] {
            assert!(is_refused(release, "#1 SMP", ""), "{release}");
        }
        for release in [
            "5.10.0-35-amd64",
            "5.18.19",
            "6.1.36",
            "6.1.140+",
            "6.3.10",
            "6.4.0",
            "7.3.0",
            "",
            "custom",
        ] {
            assert!(!is_refused(release, "#1 SMP", ""), "{release}");
        }
    }

    /// Whether the types that clang makes of these declarations are refused.
    fn is_lock_refused(spinlock_member: &str, ring_lock: &str) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let source = format!(
            "struct rt_mutex {{ int owner; }}; struct rt_mutex_base {{ int owner; }};
            typedef struct raw_spinlock {{ int raw_lock; }} raw_spinlock_t;
            typedef struct qspinlock {{ int val; }} rqspinlock_t;
            typedef struct spinlock {{ {spinlock_member}; }} spinlock_t;
            struct bpf_ringbuf {{
                struct {{ spinlock_t lock; }} waitq;
                {ring_lock} spinlock;
            }} ring;"
        );
        fs::write(folder.path().join("types.c"), source).unwrap();
        let script = "clang-19 -target bpf -g -c types.c &&
            llvm-objcopy-19 --dump-section .BTF=types types.o";
        let status = std::process::Command::new("sh")
            .args(["-c", script])
            .current_dir(&folder)
            .status();
        assert!(status.unwrap().success());
        let types = fs::read(folder.path().join("types")).unwrap();
        check_ring_lock(&Btf::parse(&types).unwrap()).is_err()
    }

    #[test]
    fn a_ring_is_refused_only_if_its_own_lock_is_a_mutex() {
        for real_time in ["struct rt_mutex lock", "struct rt_mutex_base lock"] {
            assert!(is_lock_refused(real_time, "spinlock_t"));
            assert!(!is_lock_refused(real_time, "raw_spinlock_t"));
            assert!(!is_lock_refused(real_time, "rqspinlock_t"));
        }
        assert!(!is_lock_refused(
            "union { struct raw_spinlock rlock; }",
            "spinlock_t"
        ));
    }

    #[test]
    fn without_types_every_older_real_time_kernel_is_refused() {
        assert!(may_lack_ring_fix(
            "5.10.0-35-rt-amd64",
            "#1 SMP PREEMPT_RT Debian"
        ));
        assert!(!may_lack_ring_fix(
            "6.12.9-rt-amd64",
            "#1 SMP PREEMPT_RT Debian"
        ));
        assert!(!may_lack_ring_fix("5.10.0", "#1 SMP PREEMPT_DYNAMIC"));
    }

    #[test]
    fn the_patch_level_that_a_distribution_hides_decides() {
        assert!(is_refused(
            "6.1.0-9-amd64",
            "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)",
            ""
        ));
        assert!(!is_refused(
            "6.1.0-37-amd64",
            "#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)",
            ""
        ));
        assert!(is_refused(
            "6.2.0-39-generic",
            "#40-Ubuntu SMP",
            "Ubuntu 6.2.0-39.40-generic 6.2.16\n"
        ));
        assert!(!is_refused(
            "6.1.0-1036-oem",
            "#36-Ubuntu SMP",
            "Ubuntu 6.1.0-1036.36-oem 6.1.77\n"
        ));
    }
}
