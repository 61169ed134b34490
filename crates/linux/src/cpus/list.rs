//! The lists of CPUs in sysfs.

use crate::error::{Context, Result};

pub(super) const FOLDER: &str = "/sys/devices/system/cpu";

/// The CPUs that are online now, in order.
pub fn online() -> Result<Vec<u32>> {
    read_list("online")
}

/// One more than the highest number that a CPU can ever have.
pub(crate) fn limit() -> Result<usize> {
    let possible = read_list("possible")?;
    Ok(possible.last().map_or(0, |&last| last as usize + 1))
}

fn read_list(name: &str) -> Result<Vec<u32>> {
    let path = format!("{FOLDER}/{name}");
    let text = std::fs::read_to_string(&path).cannot(format_args!("read {path}"))?;
    parse(&text)
        .ok_or("it is not a list of CPUs")
        .cannot(format_args!("read {path}"))
}

fn parse(text: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u32 = first.parse().ok()?;
        cpus.extend(first..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_has_ranges_and_holes() {
        assert_eq!(super::parse("0-2,5,7-8\n"), Some(vec![0, 1, 2, 5, 7, 8]));
        assert_eq!(super::parse("\n"), None);
    }
}
