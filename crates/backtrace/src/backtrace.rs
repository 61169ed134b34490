//! A trace that is captured now and named later.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::capture::{capture_into, is_permanent};
use crate::modules::{Lifetime, Module};
use crate::names::Namer;
use crate::text::Trace;

/// Most stacks fit a buffer of so many frames on the stack. None gets more than the second.
const USUAL_FRAMES: usize = 128;
const MAX_FRAMES: usize = 1 << 20;

static NAMER: Mutex<Namer> = Mutex::new(Namer::new());

/// The return addresses of a thread's stack at some moment. Formatting it names them, with their
/// inlined calls and lines.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Backtrace {
    addresses: Box<[usize]>,
    /// A hash of the libraries among them that could be unloaded.
    libraries: u64,
}

impl Backtrace {
    /// Captures the calling thread's stack. This allocates; [`capture_into`] does not.
    #[inline(never)]
    pub fn capture() -> Self {
        let mut usual = [0; USUAL_FRAMES];
        let mut count = capture_into(&mut usual);
        // The first address is in this function.
        if count < usual.len() {
            return Self::from_addresses(usual.get(1..count).unwrap_or_default());
        }
        let mut all = usual.to_vec();
        while count == all.len() && count < MAX_FRAMES {
            all.resize(MAX_FRAMES.min(8 * count), 0);
            count = capture_into(&mut all);
        }
        Self::from_addresses(all.get(1..count).unwrap_or_default())
    }

    /// A trace of what [`capture_into`] has stored. Their libraries must still be loaded.
    pub fn from_addresses(addresses: &[usize]) -> Self {
        Self {
            addresses: addresses.into(),
            libraries: hash_of_libraries(addresses),
        }
    }

    /// Innermost first.
    pub fn addresses(&self) -> &[usize] {
        &self.addresses
    }

    /// Writes it without its first functions, as long as their names start with one of `hidden`.
    pub(crate) fn write(&self, out: &mut dyn fmt::Write, hidden: &[&str]) -> fmt::Result {
        let trace = Trace {
            addresses: &self.addresses,
            starts_interrupted: false,
            is_outdated: hash_of_libraries(&self.addresses) != self.libraries,
            hidden,
        };
        // The lock is not held while `out` runs, which may be the program's own code.
        trace.write(out, &mut |module, address| {
            let mut namer = NAMER.lock().unwrap_or_else(PoisonError::into_inner);
            namer.lines_at(module, address)
        })
    }
}

fn hash_of_libraries(addresses: &[usize]) -> u64 {
    let mut sum = 0u64;
    let mut known = 0..0;
    for &address in addresses {
        let address = (address as u64).saturating_sub(1);
        if known.contains(&address) || is_permanent(address + 1) {
            continue;
        }
        let Some(module) = Module::with_code_at(address) else {
            continue;
        };
        known = module.addresses();
        if let Lifetime::Unloadable(identity) = module.lifetime {
            sum = sum.rotate_left(7) ^ identity.unwrap_or(known.start ^ known.end.rotate_left(32));
        }
    }
    sum
}

impl fmt::Display for Backtrace {
    /// One line for each function, and one for each recursion that has been folded.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(out, &["unspool_backtrace::"])
    }
}

impl fmt::Debug for Backtrace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "Backtrace:")?;
        fmt::Display::fmt(self, out)
    }
}
