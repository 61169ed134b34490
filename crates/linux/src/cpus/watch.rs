//! Notices CPUs that come online. One that has been offline has lost its events, however short the
//! time, and needs new ones.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};
use rustc_hash::FxHashMap;

use super::list::{FOLDER, online};
use crate::error::Result;

/// The netlink group in which the kernel announces changes to devices.
const KERNEL_UEVENTS: u32 = 1;

/// Remembers the CPUs that it has seen online.
pub struct Watch {
    /// A socket for the kernel's announcements of devices, which do not reach every container.
    uevents: Option<OwnedFd>,
    /// The inode of each CPU's `topology` folder, which is made anew whenever it comes online.
    topology_inodes: FxHashMap<u32, Option<u64>>,
}

impl Watch {
    /// Starts to watch, and gives the CPUs that are online now.
    pub fn start() -> Result<(Self, Vec<u32>)> {
        let mut watch = Self {
            uevents: listen_to_uevents().ok(),
            topology_inodes: FxHashMap::default(),
        };
        let cpus = watch.newly_online()?;
        Ok((watch, cpus))
    }

    /// A descriptor that is readable when something may have changed.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.uevents.as_ref().map(AsFd::as_fd)
    }

    /// The CPUs that have come online since the last call, be it for the first time or again.
    pub fn newly_online(&mut self) -> Result<Vec<u32>> {
        // The announcements only wake us, so they are discarded unread.
        if let Some(uevents) = &self.uevents {
            while socket::recv(uevents.as_raw_fd(), &mut [0], MsgFlags::empty()).is_ok() {}
        }
        let mut new_cpus = Vec::new();
        for cpu in online()? {
            let topology = std::fs::metadata(format!("{FOLDER}/cpu{cpu}/topology"));
            let inode = topology.ok().map(|folder| folder.ino());
            if self.topology_inodes.insert(cpu, inode) != Some(inode) {
                new_cpus.push(cpu);
            }
        }
        Ok(new_cpus)
    }
}

fn listen_to_uevents() -> nix::Result<OwnedFd> {
    let uevents = socket::socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
        SockProtocol::NetlinkKObjectUEvent,
    )?;
    socket::bind(uevents.as_raw_fd(), &NetlinkAddr::new(0, KERNEL_UEVENTS))?;
    Ok(uevents)
}
