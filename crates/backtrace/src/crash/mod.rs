//! Prints the stack of a thread that has crashed, and then lets the process die as it would have.
//!
//! | File | Job |
//! | --- | --- |
//! | `signals.rs` | Installs the handler, lets one thread report, and passes the signal on |
//! | `stacks.rs` | The stacks that the handler runs on |
//! | `report.rs` | What is printed |
//! | `child.rs` | Names the frames in a copy of the process, which may fail or hang by itself |
//! | `output.rs` | Writes to standard error, for a limited time |
//! | `panics.rs` | The hook for Rust's panics |

mod child;
mod output;
mod panics;
mod report;
mod signals;
mod stacks;

pub use child::is_naming_crash;
pub use signals::install_signal_handlers;
pub use stacks::AlternateStack;

/// Has fatal signals and panics print their stacks to standard error. The process then goes on as it
/// would have: a handler or a hook that was there before is called, and a signal kills it with the same
/// status and core dump. Calling this again does nothing.
pub fn install_crash_handler() {
    if let Err(error) = install_signal_handlers() {
        eprintln!("unspool: cannot install the crash handler: {error}");
    }
    panics::install_hook();
}
