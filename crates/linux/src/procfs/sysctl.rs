//! The kernel's settings in `/proc/sys`.

/// The number in `/proc/sys/kernel/NAME`, if this kernel has that setting.
pub fn sysctl(name: &str) -> Option<i64> {
    let text = std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}
