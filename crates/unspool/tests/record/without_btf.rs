//! The kernel walker, where it must find the kernel's fields for itself. Each of these needs some of them.

use crate::harness::programs::{BEFORE_EXEC, BLUE, FORK, FORK_STACKS, RED, THREAD_EXEC};
use crate::harness::{Recording, Scratch, spends};

/// Runs `$RECORD` with `arguments` in the namespaces that `unshare` makes with `options`, where the kernel's
/// BTF is covered.
#[track_caller]
fn record(scratch: &Scratch, options: &str, arguments: &str) -> Recording {
    let recording = scratch.run_recording(&format!(
        "unshare -m {options} sh -ec 'mount -t tmpfs none /sys/kernel/btf; $RECORD --walker kernel {arguments}'"
    ));
    assert!(
        recording.stat("walked_in_kernel") > recording.samples() / 4,
        "{recording}"
    );
    recording
}

#[test]
fn an_exec_and_a_new_library_are_noticed() {
    let scratch = Scratch::new(THREAD_EXEC);
    record(&scratch, "", "-- ./app ./red").assert_stacks(&[BEFORE_EXEC, RED]);
    let scratch =
        Scratch::new("colours libred.so libblue.so -shared -fPIC; $CC $SRC/dlopen.c -o app");
    let recording = record(&scratch, "", "-- ./app");
    for (caller, colour) in [("use_red", RED), ("use_blue", BLUE)] {
        let pattern = colour.pattern.replace("main", &format!("main;{caller}"));
        recording
            .through(caller)
            .through("*_inner")
            .assert_stacks(&[spends(25, &pattern)]);
    }
}

#[test]
fn time_in_the_kernel_has_its_user_stack() {
    let recording = record(&Scratch::new("$CC $SRC/syscall.c -o app"), "", "-- ./app");
    recording
        .through("main")
        .assert_stacks(&[spends(90, "START;main;reader;...")]);
}

#[test]
fn a_child_is_picked_out_in_a_pid_namespace() {
    let scratch = Scratch::new(FORK);
    // With no cgroup, the walker must tell the command's children by their parents.
    scratch.write("hidden", "mount -t tmpfs none /sys/fs/cgroup; exec \"$@\"");
    record(&scratch, "--pid --fork --mount-proc sh hidden", "-- ./app").assert_stacks(FORK_STACKS);
}

#[test]
fn a_thread_pointer_leads_to_the_threads_variables() {
    let scratch = Scratch::new(crate::labels::IN_EXECUTABLE);
    crate::labels::assert_contexts(&record(&scratch, "", "-- ./app"));
}
