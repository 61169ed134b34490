//! V8, as in Node. It names its code in a perf map or a jitdump, and all of it has frame pointers.
//!
//! All interpreted functions have their frames in one builtin, and each such frame points to its
//! bytecode. A perf map lists that bytecode too.

mod dialect;
mod engine;
mod layout;

use unspool_elf::{Dynamic, Elf};

use crate::file::{Contents, RuntimeKind};

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::V8_RUNTIME,
    file_names: &["node"],
    recognise,
};

fn recognise(_: &Elf, exports: &Dynamic<'_>) -> Option<Contents> {
    // v8::V8::GetVersion()
    exports.export("_ZN2v82V810GetVersionEv")?;
    Some(Contents::Runtime(Box::new(engine::AnyBuild)))
}
