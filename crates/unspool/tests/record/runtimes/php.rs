//! PHP, against its own `debug_backtrace`.

use super::releases::assert_each;
use super::scripts::Script;
use crate::harness::scripts::toolchain;
use crate::harness::{Recording, await_that};

pub(crate) const PHP: Script = Script {
    name: "php",
    extension: "php",
    prefix: "",
    ways: 13,
    normalise: |stack, _| stack.into(),
};

/// opcache leaves out a file that has just been written.
const OPCACHE: &str = "-d opcache.enable_cli=1 -d opcache.file_update_protection=0";
const MADE: &str = "{main} (made*?)";

fn check_known(command: &str) -> Recording {
    let recording = PHP.check_known(command);
    for order in [
        "_start;...;{main} (known.php);Shop\\Cart::load (known.php);Shop\\Cart::total (known.php);\
         array_map;...;zend_call_function;Shop\\Cart::*closure* (known.php);spin (known.php);...",
        "...;Shop\\outer (known.php);Shop\\middle (known.php);...;zend_generator_resume;\
         Shop\\inner (known.php);spin (known.php);...",
    ] {
        assert!(recording.count(order) >= 10, "{order}: {recording}");
    }
    recording
}

fn check_jit(php: &str) {
    for mode in ["tracing", "function"] {
        let jit = format!("-d opcache.jit={mode} -d opcache.jit_buffer_size=16M");
        let recording = check_known(&format!("{php} {OPCACHE} {jit}"));
        assert!(
            recording.through("PHP JIT_[j]").samples() >= 100,
            "{recording}"
        );
    }
}

#[test]
fn functions_files_and_lines_are_phps_own_in_generators_and_fibers() {
    check_known("/usr/bin/php");
}

#[test]
fn the_code_of_opcaches_jit_stands_where_the_loop_did() {
    check_jit("/usr/bin/php");
}

#[test]
fn a_freed_file_never_lends_its_name() {
    PHP.check_reuse("/usr/bin/php", MADE);
}

#[test]
fn waits_the_heap_and_dumps_have_its_frames() {
    PHP.check_waits_heap_and_dump("/usr/bin/php");
}

#[test]
fn the_workers_of_php_fpm_are_read_by_its_masters_pid() {
    let scratch = PHP.scratch();
    // Each worker serves one request, so the later ones are forked during the recording, and find
    // the script in opcache's shared memory.
    scratch.write(
        "fpm.conf",
        "error_log = /dev/null\n[www]\nuser = nobody\ngroup = nogroup\nlisten = socket\n\
         pm = static\npm.max_children = 1\npm.max_requests = 1\n",
    );
    let master = scratch.start(&format!(
        "exec /usr/sbin/php-fpm[0-9]* --nodaemonize --prefix $PWD --fpm-config fpm.conf {OPCACHE}"
    ));
    await_that("it listens", || scratch.path("socket").exists());
    let request = "php request.php socket $PWD/known.php";
    scratch.run(request);
    let profiler = scratch.start_recording(&format!("-p {}", master.pid()));
    let printed = scratch.output(&format!("{request}; {request}"));
    master.signal(nix::sys::signal::Signal::SIGTERM);
    PHP.assert_agrees(&scratch.finish_recording(profiler), &printed);
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_php_agrees() {
    assert_each("php", &["7.4", "8.0", "8.1", "8.5"], |prefix| {
        let php = format!("{prefix}/bin/php");
        check_known(&php);
        PHP.check_reuse(&php, MADE);
        PHP.check_waits_heap_and_dump(&php);
    });
    // conda-forge's other builds have no opcache.
    check_jit(&format!("{}/bin/php", toolchain("php-8.5")));
}
