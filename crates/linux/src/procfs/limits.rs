//! A process's resource limits, from `/proc/PID/limits`.

use nix::sys::resource::{RLIM_INFINITY, Resource};

use super::tasks::folder;

/// The resources in the order of the lines, which is that of their numbers.
pub(crate) const RESOURCES: [Resource; 16] = [
    Resource::RLIMIT_CPU,
    Resource::RLIMIT_FSIZE,
    Resource::RLIMIT_DATA,
    Resource::RLIMIT_STACK,
    Resource::RLIMIT_CORE,
    Resource::RLIMIT_RSS,
    Resource::RLIMIT_NPROC,
    Resource::RLIMIT_NOFILE,
    Resource::RLIMIT_MEMLOCK,
    Resource::RLIMIT_AS,
    Resource::RLIMIT_LOCKS,
    Resource::RLIMIT_SIGPENDING,
    Resource::RLIMIT_MSGQUEUE,
    Resource::RLIMIT_NICE,
    Resource::RLIMIT_RTPRIO,
    Resource::RLIMIT_RTTIME,
];

/// In each line, the soft and the hard limit follow a name of this width.
const NAME_COLUMNS: usize = 26;

/// The soft and the hard limit of each resource, in the order of their numbers.
pub fn limits(pid: u32) -> Vec<[u64; 2]> {
    let text = std::fs::read_to_string(folder(pid).join("limits")).unwrap_or_default();
    text.lines().skip(1).map_while(parse_line).collect()
}

fn parse_line(line: &str) -> Option<[u64; 2]> {
    let mut words = line.get(NAME_COLUMNS..)?.split_whitespace();
    Some([parse_value(words.next()?)?, parse_value(words.next()?)?])
}

fn parse_value(word: &str) -> Option<u64> {
    match word {
        "unlimited" => Some(RLIM_INFINITY),
        number => number.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::resource::getrlimit;

    use super::*;

    #[test]
    fn our_own_limits_are_those_that_getrlimit_gives() {
        let listed = limits(std::process::id());
        assert_eq!(listed.len(), RESOURCES.len());
        for (number, resource) in RESOURCES.into_iter().enumerate() {
            assert_eq!(resource as usize, number);
            assert_eq!(Ok(listed[number].into()), getrlimit(resource));
        }
    }
}
