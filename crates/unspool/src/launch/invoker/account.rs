//! Undoes for a command what sudo has changed: the user, the environment, limits, the umask and
//! open descriptors. They are taken from the user's own processes above sudo, so a command gets
//! nothing that the user does not have.

use std::ffi::{OsStr, OsString};

use unspool_linux::target::Account;
use unspool_linux::{procfs, this_process};

use super::environment;
use super::user::{find, find_even_root, is_unspool, nearest_process_of};
use crate::output::terminal;

/// What a command needs to run as it would have without sudo. That holds for root too, whose
/// variables sudo resets.
pub(crate) fn account() -> Option<Account> {
    let user = find_even_root()?;
    let is_root = user.uid == 0;
    let environment = environment::of(user.uid);
    if !environment.is_whole {
        if is_root {
            return None;
        }
        terminal::note(
            "the variables that you had exported cannot be read, and the command may lack some; \
             leave out sudo, and give --sudo",
        );
    }
    // Root's nearest process is this one, whose limits have been raised for profiling.
    let their_process = if is_root {
        None
    } else {
        nearest_process_of(user.uid)
    };
    Some(Account {
        uid: user.uid,
        gid: user.gid,
        groups: user.groups,
        environment: environment.variables,
        limits: their_process.map(procfs::limits).unwrap_or_default(),
        umask: their_process.and_then(procfs::umask),
    })
}

/// A variable of the environment that [`account`] gives.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    let mut environment = environment::of(find_even_root()?.uid);
    environment.variables.remove(OsStr::new(name))
}

/// If `--sudo` has brought us here, takes the descriptors that unspool was first started with, as
/// for `<(command)`. This must come before we open any of our own.
pub(crate) fn take_descriptors() {
    if let Some(user) = find()
        && let Some(their_process) = nearest_process_of(user.uid)
        && is_unspool(their_process)
        && let Err(error) = this_process::take_descriptors(their_process)
    {
        terminal::note(format_args!(
            "cannot pass open descriptors on through sudo: {error}"
        ));
    }
}
