//! Drives the `unspool` binary as a user would: as root, on the running kernel, over programs from
//! real compilers.
//!
//! The true stacks come from the sources in `programs/`. Only processes that a test starts are
//! profiled; whatever touches a whole machine runs in a QEMU guest.

mod agent;
mod archives;
mod attach;
mod bad_input;
mod binaries;
#[path = "../../../profile/tests/formats/browser.rs"]
#[expect(dead_code, reason = "the viewer's own tests use the rest")]
mod browser;
mod cargo;
mod choosing;
mod command;
mod containers;
mod descendants;
mod dump;
mod endings;
mod events;
mod files;
mod generated_code;
mod go;
mod guest;
mod harness;
mod heap;
mod inspect;
mod labels;
mod library;
mod linker;
mod outputs;
mod privacy;
mod privilege;
mod processes;
mod rules;
mod runtimes;
mod serve;
mod signals;
mod slow_files;
mod stacks;
mod stripped;
mod sudo;
mod symbolize;
mod system_programs;
mod top;
mod tracing;
mod unmount;
mod uprobes;
mod waits;
mod wakers;
mod walkers;
mod without_btf;
