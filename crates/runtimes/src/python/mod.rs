//! CPython. `bpf/runtimes/python` reads its frames, and this puts them in place of the evaluation
//! loops that run them. Such a loop is one call of the C function `_PyEval_EvalFrameDefault`.
//!
//! `build.rs` and `releases.rs` find where a build keeps things. `placement.rs` matches the frames
//! of a sample to its loops, and `code.rs` and `lines.rs` name them. `stopped.rs` and `threads.rs`
//! read a thread that the kernel walker has not seen.
//! `thread_name.rs` and `objects.rs` read what Python calls a thread.

mod build;
mod code;
mod greenlet;
mod interpreter;
mod layout;
mod lines;
mod objects;
mod placement;
mod releases;
mod stopped;
mod thread_name;
mod threads;

use unspool_elf::{Dynamic, Elf};

use crate::file::{Contents, FileNames, RuntimeKind};
use crate::unsupported::Unsupported;

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::PYTHON_RUNTIME,
    file_names: FileNames::Starting(&["python", "_greenlet"]),
    recognise,
};

fn recognise(file: &Elf, exports: &Dynamic<'_>) -> Option<Contents> {
    if exports.export("PyCode_Type").is_none() {
        return greenlet::recognise(exports);
    }
    Some(match build::PythonBuild::examine(file, exports) {
        Ok(build) => Contents::Runtime(Box::new(build)),
        Err(release) => Unsupported::contents(&release, "CPython 3.9 to 3.15"),
    })
}
