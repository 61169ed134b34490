//! OpenTelemetry's thread context (OTEP 4947): the request that a thread is working on.
//!
//! An SDK exports a thread-local pointer to a record, which has the ids of a trace and a span, and some
//! attributes. `bpf/runtimes/otel` copies the record at each sample, and `context.rs` makes labels of it. The
//! names of the attributes are in the process context (OTEP 4719), which `process.rs` reads.

mod context;
mod layout;
mod process;

use unspool_elf::{Dynamic, Elf};

use crate::file::{Contents, FileNames, RuntimeKind};
use crate::tls::Tls;

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::OTEL_RUNTIME,
    file_names: FileNames::Any,
    recognise,
};

fn recognise(file: &Elf, exports: &Dynamic<'_>) -> Option<Contents> {
    let variable = exports.export("otel_thread_ctx_v1")?.start;
    let tls = Tls::of(file, exports)?;
    Some(Contents::Runtime(Box::new(layout::Config {
        tls,
        variable,
    })))
}
