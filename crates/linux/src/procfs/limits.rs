//! A process's resource limits, from `/proc/PID/limits`.

use nix::sys::resource::{RLIM_INFINITY, Resource};

use super::tasks::folder;

/// The resources in the order of the lines, which is that of their numbers.
const RESOURCES: [Resource; 16] = [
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

/// A process's limit on one resource.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// What is limited.
    pub resource: Resource,
    /// The value that the kernel enforces.
    pub soft: u64,
    /// How far the process may raise that.
    pub hard: u64,
}

/// The limits of a process.
pub fn limits(pid: u32) -> Vec<Limit> {
    let text = std::fs::read_to_string(folder(pid).join("limits")).unwrap_or_default();
    let lines_after_heading = text.lines().skip(1);
    lines_after_heading
        .zip(RESOURCES)
        .map_while(|(line, resource)| parse_line(line, resource))
        .collect()
}

fn parse_line(line: &str, resource: Resource) -> Option<Limit> {
    let mut words = line.get(NAME_COLUMNS..)?.split_whitespace();
    Some(Limit {
        resource,
        soft: parse_value(words.next()?)?,
        hard: parse_value(words.next()?)?,
    })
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
        for (number, limit) in listed.iter().enumerate() {
            assert_eq!(limit.resource as usize, number);
            assert_eq!(Ok((limit.soft, limit.hard)), getrlimit(limit.resource));
        }
    }
}
