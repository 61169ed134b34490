//! Ruby's own interpreter, CRuby. `bpf/runtimes/ruby` reads its frames, which take the place of the
//! calls of `rb_vm_exec`.
//!
//! `build.rs` finds where a build keeps things. `interpreter.rs` finds the loop in a stack, and
//! steps YJIT's code. `function.rs` names a function, with `objects.rs`, `symbols.rs`, `classes.rs`
//! and `lines.rs`. `stopped.rs` reads a thread that the kernel walker has not seen.

mod build;
mod classes;
mod function;
mod interpreter;
mod layout;
mod lines;
mod objects;
mod stopped;
mod symbols;

use unspool_elf::{Dynamic, Elf, VirtualAddress};

use crate::file::{Contents, FileNames, RuntimeKind};
use crate::memory::field;
use crate::unsupported::Unsupported;

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::RUBY_RUNTIME,
    file_names: FileNames::Starting(&["ruby"]),
    recognise,
};

fn recognise(file: &Elf, exports: &Dynamic<'_>) -> Option<Contents> {
    let version = VirtualAddress(exports.export("ruby_api_version")?.start);
    let [major, minor]: [u32; 2] = field(&file.read_up_to(version, 8).ok()?, 0)?;
    Some(
        match build::RubyBuild::examine(file, exports, (major, minor)) {
            Some(build) => Contents::Runtime(Box::new(build)),
            None => Unsupported::contents(&format!("Ruby {major}.{minor}"), "Ruby 3.1 to 4.0"),
        },
    )
}
