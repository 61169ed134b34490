//! Adds the stack to the message of a panic.

use std::io::Write;
use std::panic;
use std::sync::Once;

use crate::backtrace::Backtrace;

/// What lies between the code that has panicked and the hook.
const MACHINERY: [&str; 7] = [
    "unspool_backtrace::",
    "<alloc::boxed::Box<",
    "std::panicking::",
    "std::sys::backtrace::",
    "__rustc::",
    "rust_begin_unwind",
    "core::panicking::panic_fmt",
];

static HOOK: Once = Once::new();

pub(super) fn install_hook() {
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            earlier(info);
            let mut text = String::from("unspool: the stack of the panic:\n");
            let _ = Backtrace::capture().write(&mut text, &MACHINERY);
            let _ = std::io::stderr().write_all(text.as_bytes());
        }));
    });
}

/// Whether the calling thread is in a panic whose stack has been printed.
pub(super) fn has_been_reported() -> bool {
    HOOK.is_completed() && std::thread::panicking()
}
