//! Backtraces that are cheap enough to put in every error, for programs built without frame
//! pointers, and a crash handler that is one line. It is for Linux on x86-64 and arm64.
//!
//! ```
//! unspool_backtrace::install_crash_handler();
//! let trace = unspool_backtrace::Backtrace::capture(); // addresses only
//! println!("{trace}"); // named now, with inlined calls and lines
//! ```
//!
//! | Where | What |
//! | --- | --- |
//! | `capture/` | Walks the calling thread's stack. It takes no lock and allocates nothing |
//! | `modules/` | Finds the loaded file at an address, and the rules that it has, in the same way |
//! | `prepare.rs` | Builds tables ahead of time |
//! | `names.rs`, `text.rs` | A trace's functions and lines, and its printed form |
//! | `crash/` | The handlers of fatal signals and of panics |
#![allow(
    unsafe_code,
    reason = "it reads its own stack, and the dynamic linker's lists"
)]

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("unspool-backtrace is for Linux on x86-64 and arm64");

mod backtrace;
mod capture;
mod crash;
mod files;
mod modules;
mod names;
mod prepare;
mod system;
mod text;

pub use backtrace::Backtrace;
pub use capture::capture_into;
pub use crash::install_crash_handler;
pub use prepare::prepare;

/// What the C interface is built on. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::capture::capture;
    pub use crate::crash::{AlternateStack, install_signal_handlers, is_naming_crash};
    pub use crate::system::map_memory;
}
