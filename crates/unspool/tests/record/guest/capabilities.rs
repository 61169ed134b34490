//! The check that an agent confines `CAP_SYS_ADMIN`, on a kernel that wants it for sampling.

const CAP_SYS_ADMIN: u64 = 1 << 21;

/// A number in a thread's `status` file. Capabilities are in hexadecimal.
#[track_caller]
fn field(status: &str, name: &str) -> u64 {
    let digits = status.lines().find_map(|line| line.strip_prefix(name));
    u64::from_str_radix(digits.expect(name).trim(), 16).unwrap()
}

fn has_cap_sys_admin(status: &str) -> bool {
    let sets = ["CapPrm:", "CapInh:", "CapAmb:"];
    sets.iter()
        .any(|set| field(status, set) & CAP_SYS_ADMIN != 0)
}

/// Checks that of the threads whose `status` files are in `statuses`, just one has `CAP_SYS_ADMIN`,
/// and that it has nothing else and a seccomp filter more than the others.
#[track_caller]
pub(super) fn assert_cap_sys_admin_is_confined(statuses: &str) {
    let threads = statuses.split("Name:").skip(1);
    let (holders, others): (Vec<&str>, Vec<&str>) =
        threads.partition(|status| has_cap_sys_admin(status));
    assert!(holders.len() == 1 && others.len() >= 3, "{statuses}");
    assert_eq!(field(holders[0], "CapPrm:"), CAP_SYS_ADMIN);
    assert_eq!(
        field(holders[0], "Seccomp_filters:"),
        field(others[0], "Seccomp_filters:") + 1
    );
}
