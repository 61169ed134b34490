//! OpenJDK's HotSpot. Its code is named by reading its memory, as a debugger does: nothing is
//! loaded into the JVM, sent to it or written for it. The kernel walker wakes us for each new
//! address, so that this is done before the JVM exits.
//!
//! `structs.rs` reads the tables in which a JVM describes its own structures. With those, `vm.rs`
//! finds its code, `blob.rs` a piece of that, and `method.rs` a method. `cache.rs` keeps what they
//! have read, and `naming.rs` names a sample's frames from that.

mod blob;
mod cache;
mod frames;
mod jvm;
mod layout;
mod method;
mod naming;
mod structs;
mod stubs;
mod vm;

use unspool_elf::{Dynamic, Elf};

use crate::file::{Contents, RuntimeKind};
use crate::unsupported::Unsupported;

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::HOTSPOT_RUNTIME,
    file_names: &["jvm"],
    recognise,
};

fn recognise(_: &Elf, exports: &Dynamic<'_>) -> Option<Contents> {
    if let Some(tables) = structs::Exports::find(exports) {
        return Some(Contents::Runtime(Box::new(tables)));
    }
    // Every JVM supplies these two, one to the launcher and one to the class library.
    exports.export("JNI_CreateJavaVM")?;
    exports.export("JVM_DefineClassWithSource")?;
    let note = vm::not_understood("a JVM other than HotSpot");
    Some(Contents::Runtime(Box::new(Unsupported { note })))
}
