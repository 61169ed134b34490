//! Perl. `bpf/runtimes/perl` reads its frames, which take the place of the calls of
//! `Perl_runops_standard`.
//!
//! `build.rs` finds where a build keeps things, and `interpreter.rs` finds the loop in a stack.
//! `function.rs` names a frame and finds its line. `stopped.rs` reads a thread that the kernel walker
//! has not seen.

mod build;
mod function;
mod interpreter;
mod layout;
mod stopped;

use unspool_elf::{Dynamic, Elf, VirtualAddress};

use crate::file::{Contents, FileNames, RuntimeKind};
use crate::unsupported::Unsupported;

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::PERL_RUNTIME,
    file_names: FileNames::Starting(&["perl"]),
    recognise,
};

fn recognise(file: &Elf, exports: &Dynamic<'_>) -> Option<Contents> {
    exports.export("Perl_runops_standard")?;
    let version = VirtualAddress(exports.export("PL_version")?.start);
    let release = *file.read_up_to(version, 1).ok()?.first()?;
    Some(match build::PerlBuild::examine(file, exports, release) {
        Some(build) => Contents::Runtime(Box::new(build)),
        None => Unsupported::contents(&format!("Perl 5.{release}"), "Perl 5.32 to 5.44"),
    })
}
