//! Whether the kernel that perf recorded is the one that runs, so that its names hold.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use nix::sys::utsname::uname;
use unspool_elf::BuildId;

/// How perf starts the path of the kernel's own code. The name of a symbol follows.
pub(super) const KERNEL_PATH: &str = "[kernel.kallsyms]";

#[derive(Default)]
pub(super) struct RecordedKernel {
    pub(super) release: Option<String>,
    pub(super) build_id: Option<BuildId>,
    /// A symbol at the start of its code, and that symbol's address, which changes with each boot.
    pub(super) start: Option<(String, u64)>,
}

impl RecordedKernel {
    pub(super) fn is_running(&self) -> bool {
        let Some((symbol, address)) = &self.start else {
            return false;
        };
        self.is_this_build() && address_of(symbol) == Some(*address)
    }

    fn is_this_build(&self) -> bool {
        if let Some(BuildId(id)) = &self.build_id
            && !id.is_empty()
            && let Ok(notes) = fs::read("/sys/kernel/notes")
        {
            return notes.windows(id.len()).any(|bytes| bytes == id);
        }
        uname().is_ok_and(|own| own.release().to_str() == self.release.as_deref())
    }
}

/// The kernel is slow to write its list of symbols, but those that perf goes by come early in it. `None`
/// if addresses are hidden from us.
fn address_of(symbol: &str) -> Option<u64> {
    let list = BufReader::new(File::open("/proc/kallsyms").ok()?);
    let end = format!(" {symbol}");
    let mut lines = list.lines().map_while(Result::ok);
    let line = lines.find(|line| line.ends_with(&end))?;
    let (address, _) = line.split_once(' ')?;
    u64::from_str_radix(address, 16).ok().filter(|&it| it != 0)
}
