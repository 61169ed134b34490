//! A file system can be unmounted soon after its last program has exited, and the frames still get
//! their names.

use crate::harness::programs::{CHAIN, CHAIN_FOLDED, CHAIN_STACKS};
use crate::harness::scripts::WALKERS;
use crate::harness::{Backend, Job, Outcome, Scratch, spends};

/// `sh unmount FOLDER` tries for 20 s. It must give up before the profiler would close a file
/// merely for being idle, since that would pass for the behaviour under test.
const UNMOUNT: &str = "mkdir box; echo 'for _ in $(seq 200); do
        if umount $1 2>/dev/null; then exit; fi
        sleep 0.1
    done
    umount $1' >unmount";
/// Leaves the names and lines of `app` in `app.debug` alone.
const SPLIT: &str =
    "objcopy --only-keep-debug app app.debug; objcopy -S --add-gnu-debuglink=app.debug app";
const RUN_IN_BOX: &str = "mount -t tmpfs none box; mv app app.debug box; box/app; sh unmount box";

/// Starts `profiler` over `script`, both in one mount namespace of their own. The script's failure
/// is the profiler's.
fn start(scratch: &Scratch, profiler: &str, script: &str) -> Job {
    scratch.write("script", script);
    scratch.start(&format!("exec unshare -m {profiler} -- sh -e script"))
}

#[track_caller]
fn profile(scratch: &Scratch, profiler: &str, script: &str) -> Outcome {
    start(scratch, profiler, script).finish().expect_status(0)
}

fn split_chain(flags: &str) -> Scratch {
    Scratch::new(&format!("{UNMOUNT}; {CHAIN} -g {flags}; {SPLIT}"))
}

#[test]
fn a_recording_keeps_names_and_lines_from_a_file_system_that_has_gone() {
    for walker in WALKERS {
        let scratch = split_chain("");
        let outcome = profile(&scratch, &format!("$RECORD {walker}"), RUN_IN_BOX);
        assert!(
            !outcome.stderr.contains("cannot read"),
            "{}",
            outcome.stderr
        );
        let recording = scratch.recording(&outcome);
        recording.thread("app").assert_stacks(CHAIN_STACKS);
        assert!(
            scratch
                .output("unspool report out.pb.gz")
                .contains("chain.c:")
        );
    }
}

#[test]
fn a_root_directory_is_let_go_of_too() {
    let scratch = split_chain("-static");
    let script = "mount -t tmpfs none box; mv app app.debug box; chroot box /app; sh unmount box";
    scratch
        .recording(&profile(&scratch, "$RECORD", script))
        .thread("app")
        .assert_stacks(CHAIN_STACKS);
}

#[test]
fn a_frame_that_no_call_made_keeps_its_name() {
    let scratch = Scratch::new(&format!(
        "{UNMOUNT}; $CC -static $SRC/coroutine.c -o app; touch app.debug"
    ));
    let recording = scratch.recording(&profile(&scratch, "$RECORD", RUN_IN_BOX));
    recording
        .thread("app")
        .assert_stacks(&[spends(100, "__start_context;coroutine;inner")]);
}

#[test]
fn the_agent_stores_the_names() {
    let scratch = split_chain("");
    profile(
        &scratch,
        "unspool agent -F 199 --interval 1h --data data",
        RUN_IN_BOX,
    );
    scratch.run("unspool query --data data -o out.folded");
    scratch.assert_file_has("out.folded", CHAIN_FOLDED);
}

#[test]
fn a_profile_that_awaits_its_names_can_still_get_them() {
    let scratch = split_chain("");
    scratch.run("mkdir debug; cp app app.debug debug");
    assert!(
        scratch
            .recording(&profile(&scratch, "$RECORD --no-symbols", RUN_IN_BOX))
            .profile
            .awaits_names()
    );
    scratch.run("unspool symbolize out.pb.gz --debug-dir debug -o named.folded");
    scratch.assert_file_has("named.folded", CHAIN_FOLDED);
}

#[test]
fn a_library_is_let_go_of_once_it_is_unloaded_while_its_program_runs_on() {
    let scratch = Scratch::new(&format!(
        "{UNMOUNT}; colours libred.so libblue.so -shared -fPIC"
    ));
    let script = r#"mount -t tmpfs none box; mv libred.so box; python3 -c '
import _ctypes, ctypes, subprocess
library = ctypes.CDLL("box/libred.so")
library.red(ctypes.c_double(0.5))
_ctypes.dlclose(library._handle)
subprocess.run(["sh", "unmount", "box"], check=True)'"#;
    let recording = scratch.recording(&profile(&scratch, "$RECORD", script));
    recording
        .through("red_inner")
        .assert_stacks(&[spends(50, "...;red;red_inner")]);
}

#[test]
fn a_file_that_is_still_run_through_another_mount_does_not_keep_the_first_busy() {
    let scratch = Scratch::new(&format!(
        "{UNMOUNT}; {CHAIN}; ln -s app second; mkdir other; mkfifo gate ready"
    ));
    // The second program runs only once the first one's mount has gone, and its own goes before the
    // naming.
    let script = "mount -t tmpfs none other; mv app second other; mount --bind other box
        box/app; GATE=1 other/second <gate >ready & exec 3>gate; read _ <ready
        sh unmount box; exec 3>&-; wait $!; sh unmount other";
    let recording = scratch.recording(&profile(&scratch, "$RECORD", script));
    for thread in ["app", "second"] {
        recording.thread(thread).assert_stacks(CHAIN_STACKS);
    }
}

#[test]
fn a_backend_gets_the_names_and_the_starts_of_stripped_functions() {
    let scratch = Scratch::new(&format!("{UNMOUNT}; {CHAIN}; strip app -o bare"));
    let backend = Backend::start(&scratch);
    let start = scratch.address_of("app", "inner");
    profile(
        &scratch,
        &format!(
            "unspool agent -F 199 --interval 1h {}",
            backend.push_options()
        ),
        "mount -t tmpfs none box; mv app bare box; box/app; box/bare; sh unmount box",
    );
    scratch.run(&format!(
        "zcat request* >sent; grep -aq middle sent; grep -aqF bare+{start:#x} sent"
    ));
}

#[test]
fn an_upload_that_waits_for_its_backend_holds_nothing() {
    let scratch = split_chain("");
    // It takes connections, and never answers.
    let backend = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = format!(
        "unspool agent -F 199 --interval 200ms --push parca+grpc://{}",
        backend.local_addr().unwrap()
    );
    let mut job = start(&scratch, &agent, &format!("{RUN_IN_BOX}; echo unmounted"));
    job.await_text("unmounted");
    drop(backend);
    job.finish().expect_status(0);
}

#[test]
fn top_shows_the_names_and_the_starts_of_stripped_functions() {
    let scratch = split_chain("");
    let start = scratch.address_of("app.debug", "inner");
    let script = format!(
        "objcopy -R .gnu_debuglink app bare; ./bare; {RUN_IN_BOX}; touch unmounted; sleep 600"
    );
    scratch.write("script", &script);
    scratch.run(&format!(
        r". $SRC/terminal.sh
        keys 'unshare -m unspool top --window 1h -- sh -e script; echo status $?' Enter
        await_success test -e unmounted; await '% inner'; await '% bare\+{start:#x}'
        keys q; await 'status 0$'"
    ));
}
