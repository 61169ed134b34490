//! OpenJDK's HotSpot. Its frames are stepped and named by reading its memory, as a debugger does:
//! nothing is loaded into the JVM, sent to it or written for it. The kernel walker wakes us for new
//! addresses, so that this is done before the JVM exits.
//!
//! | Files | Job |
//! | --- | --- |
//! | `structs.rs` | The tables in which a JVM describes its own structures |
//! | `vm.rs`, `interpreter.rs`, `blob.rs` | Where its code is |
//! | `scopes.rs`, `method.rs` | Which methods and lines that code comes from |
//! | `site.rs`, `rules.rs` | The rule and the methods at one address |
//! | `cache.rs` | Keeps all that for as long as it is true |
//! | `stepping.rs`, `naming.rs` | The user walker's steps, and the names in a sample |
//! | `objects.rs`, `threads.rs`, `virtual_thread.rs` | What is read from the Java heap |
//! | `jvm.rs`, `running.rs` | One process, before and after its JVM has started |

mod blob;
mod cache;
mod interpreter;
mod jvm;
mod layout;
mod method;
mod naming;
mod objects;
mod rules;
mod running;
mod scopes;
mod site;
mod stepping;
mod structs;
mod threads;
mod unloading;
mod virtual_thread;
mod vm;

use unspool_elf::{Dynamic, Elf};

use crate::file::{Contents, FileNames, RuntimeKind};
use crate::unsupported::Unsupported;

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::HOTSPOT_RUNTIME,
    file_names: FileNames::Starting(&["jvm"]),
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
