//! Runs the examples, which `cargo test` has built. The C interface has the tests of all else, in
//! `crates/unspool/tests/record/library`.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

fn run(example: &str, argument: &str) -> Output {
    let tests = std::env::current_exe().unwrap();
    let path = tests
        .ancestors()
        .nth(2)
        .unwrap()
        .join("examples")
        .join(example);
    let mut shell = Command::new("sh");
    shell
        .args(["-c", "ulimit -c 0; exec \"$@\"", "sh"])
        .arg(path)
        .arg(argument);
    shell.env_remove("RUST_BACKTRACE").output().unwrap()
}

#[track_caller]
fn assert_in_order(bytes: &[u8], parts: &[&str]) {
    let text = String::from_utf8_lossy(bytes);
    let mut rest = &text[..];
    for part in parts {
        rest = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("no {part} in {text}"))
            .1;
    }
    assert!(text.matches("#0 ").count() == 1, "{text}");
}

#[test]
fn an_errors_trace_starts_where_it_was_captured_and_ends_at_the_root() {
    let output = run("errors", "x");
    assert_in_order(
        &output.stdout,
        &[
            "x: invalid digit",
            "\n#0  errors::parse",
            "errors::main",
            "_start",
        ],
    );
}

#[test]
fn a_panic_has_its_message_and_then_its_stack_and_keeps_its_status() {
    let output = run("crash", "panic");
    assert_in_order(
        &output.stderr,
        &[
            "on purpose",
            "the stack of the panic",
            "\n#0  crash::crash",
            "crash::main",
        ],
    );
    assert_eq!(output.status.code(), Some(101));
}

#[test]
fn a_bad_pointer_is_reported_before_rusts_own_handler_gives_up() {
    let output = run("crash", "pointer");
    assert_in_order(
        &output.stderr,
        &["SIGSEGV at address 0x4 ", "crash::crash", "crash::main"],
    );
    assert_eq!(output.status.signal(), Some(libc::SIGSEGV));
}

#[test]
fn an_overflow_in_a_thread_is_folded_and_still_ends_with_rusts_message_and_abort() {
    let output = run("crash", "overflow");
    let parts = [
        "(stack overflow)",
        "crash::recurse",
        "that frame repeats",
        "has overflowed its stack",
    ];
    assert_in_order(&output.stderr, &parts);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
}
