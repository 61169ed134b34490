//! The user whose command we launch, when sudo has made us root.

use std::collections::BTreeMap;
use std::ffi::OsString;

use nix::sys::resource::{getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, setgid, setgroups, setuid};

use crate::procfs::Limit;

/// A user to run a command as.
#[derive(Clone, Debug)]
pub struct Account {
    /// The user's id.
    pub uid: u32,
    /// The id of their own group.
    pub gid: u32,
    /// Those of their other groups.
    pub groups: Vec<u32>,
    /// The command's whole environment. It is looked up on this `PATH`.
    pub environment: BTreeMap<OsString, OsString>,
    /// The limits on resources. Any others stay ours.
    pub limits: Vec<Limit>,
    /// The mask of permissions for new files, if it is known.
    pub umask: Option<u32>,
}

/// An account in the form that a child can take on between fork and exec, where it must not
/// allocate.
pub(super) struct PreparedAccount {
    account: Account,
    groups: Vec<Gid>,
}

impl PreparedAccount {
    pub(super) fn new(account: Account) -> Self {
        let groups = account.groups.iter().copied().map(Gid::from_raw).collect();
        Self { account, groups }
    }

    /// Gives this process the account's limits, umask and ids. It makes only system calls.
    pub(super) fn take_on(&self) -> nix::Result<()> {
        for limit in &self.account.limits {
            set_limit(limit);
        }
        if let Some(mask) = self.account.umask {
            umask(Mode::from_bits_truncate(mask));
        }
        // The user comes last, since the rights to all the rest go with root.
        setgroups(&self.groups)?;
        setgid(self.account.gid.into())?;
        setuid(self.account.uid.into())
    }
}

/// In a container even root may be unable to raise a hard limit. The soft one then goes as far as
/// it can.
fn set_limit(limit: &Limit) {
    if setrlimit(limit.resource, limit.soft, limit.hard).is_err()
        && let Ok((_, our_hard)) = getrlimit(limit.resource)
    {
        let _ = setrlimit(limit.resource, limit.soft.min(our_hard), our_hard);
    }
}
