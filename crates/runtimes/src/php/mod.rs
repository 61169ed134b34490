//! PHP. `bpf/runtimes/php` reads its frames, which take the place of the calls of `execute_ex`.
//!
//! `build.rs` finds where a build keeps things. `interpreter.rs` finds the loop in a stack, and
//! steps the code of opcache's JIT. `stopped.rs` reads a thread that the kernel walker has not seen.

mod build;
mod function;
mod interpreter;
mod layout;
mod stopped;

use unspool_elf::{Dynamic, Elf};

use crate::file::{Contents, FileNames, RuntimeKind};
use crate::unsupported::Unsupported;

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::PHP_RUNTIME,
    file_names: FileNames::Starting(&["php"]),
    recognise,
};

fn recognise(file: &Elf, exports: &Dynamic<'_>) -> Option<Contents> {
    let execute = exports.export("execute_ex")?;
    exports.export("zend_execute_ex")?;
    Some(match build::PhpBuild::examine(file, exports, execute) {
        Some(build) => Contents::Runtime(Box::new(build)),
        None => Unsupported::contents("a release of PHP", "PHP 7.4 to 8.5"),
    })
}
