//! V8, as in Node. All its code has frame pointers, so there is nothing to step. Its frames are named
//! by reading its heap.
//!
//! | Files | Job |
//! | --- | --- |
//! | `build.rs` | Where a release keeps things, by the constants that it exports for debuggers |
//! | `heap.rs` | Objects and strings |
//! | `script.rs`, `function.rs`, `positions.rs` | A function's name, and the lines of its bytecode |
//! | `code.rs`, `translation.rs`, `wasm.rs` | The compiled code at an address, and what it was compiled from |
//! | `lines.rs` | The functions and lines at each address of a piece of code |
//! | `cache.rs`, `functions.rs`, `site.rs`, `span.rs` | Keep all that for as long as it is true |
//! | `frames.rs`, `naming.rs` | What a copy of a stack holds, and the names in a sample |
//! | `dialect.rs` | Its perf map and jitdump, which name what could not be read |

mod build;
mod cache;
mod code;
mod dialect;
mod engine;
mod frames;
mod function;
mod functions;
mod heap;
mod layout;
mod lines;
mod naming;
mod positions;
mod script;
mod site;
mod span;
mod translation;
mod wasm;

use unspool_elf::{Dynamic, Elf};

use crate::file::{Contents, FileNames, RuntimeKind};

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::V8_RUNTIME,
    file_names: FileNames::Starting(&["node"]),
    recognise,
};

fn recognise(file: &Elf, exports: &Dynamic<'_>) -> Option<Contents> {
    // v8::V8::GetVersion()
    exports.export("_ZN2v82V810GetVersionEv")?;
    let release = build::Release::examine(file, exports).map(Into::into);
    Some(Contents::Runtime(Box::new(engine::V8Build(release))))
}
