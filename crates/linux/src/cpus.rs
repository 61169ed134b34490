//! The machine's CPUs, by number.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};
use rustc_hash::FxHashMap;

use crate::error::{Context, Result};

/// Notices CPUs that come online. One that has been offline has lost its events, however short the
/// time.
pub struct Watch {
    /// The kernel's announcements of devices, which do not reach every container.
    announcements: Option<OwnedFd>,
    /// The inode of each CPU's `topology` folder, which is made anew whenever it comes online.
    lives: FxHashMap<u32, Option<u64>>,
}

impl Watch {
    /// Also gives the CPUs that are online now.
    pub fn start() -> Result<(Self, Vec<u32>)> {
        let (flags, protocol) = (
            SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
            SockProtocol::NetlinkKObjectUEvent,
        );
        let announcements =
            socket::socket(AddressFamily::Netlink, SockType::Datagram, flags, protocol).ok();
        let announcements = announcements
            .filter(|fd| socket::bind(fd.as_raw_fd(), &NetlinkAddr::new(0, 1)).is_ok());
        let mut watch = Self {
            announcements,
            lives: FxHashMap::default(),
        };
        watch.newly_online().map(|cpus| (watch, cpus))
    }

    /// Readable when something may have changed.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.announcements.as_ref().map(AsFd::as_fd)
    }

    pub fn newly_online(&mut self) -> Result<Vec<u32>> {
        while self
            .source()
            .is_some_and(|fd| socket::recv(fd.as_raw_fd(), &mut [0], MsgFlags::empty()).is_ok())
        {
        }
        let life = |cpu| {
            std::fs::metadata(format!("{FOLDER}/cpu{cpu}/topology"))
                .ok()
                .map(|folder| folder.ino())
        };
        let is_new = |&cpu: &u32| {
            let now = life(cpu);
            self.lives.insert(cpu, now) != Some(now)
        };
        Ok(online()?.into_iter().filter(is_new).collect())
    }
}

const FOLDER: &str = "/sys/devices/system/cpu";

pub fn online() -> Result<Vec<u32>> {
    listed("online")
}

/// One more than the highest number that a CPU can ever have.
pub fn limit() -> Result<usize> {
    Ok(listed("possible")?
        .last()
        .map_or(0, |&last| last as usize + 1))
}

fn listed(kind: &str) -> Result<Vec<u32>> {
    let path = format!("{FOLDER}/{kind}");
    let text = std::fs::read_to_string(&path).cannot(format_args!("read {path}"))?;
    parse(&text)
        .ok_or("it is not a list of CPUs")
        .cannot(format_args!("read {path}"))
}

fn parse(text: &str) -> Option<Vec<u32>> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Some(
        text.trim()
            .split(',')
            .map(range)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_has_ranges_and_holes() {
        assert_eq!(super::parse("0-2,5,7-8\n"), Some(vec![0, 1, 2, 5, 7, 8]));
        assert_eq!(super::parse("\n"), None);
    }
}
