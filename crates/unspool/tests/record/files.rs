//! Files and mappings that change, vanish or look alike.

use crate::harness::programs::{BLUE, CHAIN, CHAIN_STACKS, RED};
use crate::harness::scripts::WALKERS;
use crate::harness::{
    Scratch, TrueStack, assert_known_stacks, assert_known_stacks_on_attaching, spends,
};

const LIBRARIES: &str = "colours libred.so libblue.so -shared -fPIC";
const MOVED_TEXT: &str = "colours libred.so libblue.so -shared -fPIC -Wl,-z,separate-code
    $CC $SRC/moved_text.c -o app -L. -lred -Wl,-rpath,$PWD";
const MOVED_STACK: TrueStack = spends(100, RED.pattern);
const HOLE: &str = "$CC -fno-toplevel-reorder $SRC/generated.c -o app";
const HOLE_STACK: TrueStack = spends(100, "START;main;enter;[anon]+0x*;callback");

#[test]
fn library_loaded_where_another_was_is_told_from_it() {
    let truth = [
        spends(50, "START;main;use_red;red;red_inner"),
        spends(50, "START;main;use_blue;blue;blue_inner"),
    ];
    assert_known_stacks(
        &format!("{LIBRARIES}; $CC $SRC/dlopen.c -o app"),
        "./app",
        &truth,
    );
}

#[test]
fn text_on_both_sides_of_a_hole_keeps_its_file() {
    assert_known_stacks(HOLE, "./app hole", &[HOLE_STACK]);
    assert_known_stacks_on_attaching(HOLE, "./app hole", &[HOLE_STACK]);
}

#[test]
fn text_copied_to_anonymous_memory_keeps_its_file() {
    assert_known_stacks(MOVED_TEXT, "./app mmap", &[MOVED_STACK]);
}

#[test]
fn text_replaced_by_mremap_keeps_its_file() {
    assert_known_stacks(MOVED_TEXT, "./app mremap", &[MOVED_STACK]);
}

#[test]
fn text_that_was_moved_before_attaching_keeps_its_file() {
    assert_known_stacks_on_attaching(MOVED_TEXT, "./app mmap", &[MOVED_STACK]);
}

#[test]
fn two_files_with_one_build_id_are_told_apart() {
    let build = "colours red blue -Wl,--build-id=0x0123456789abcdef";
    assert_known_stacks(build, "sh -c './red; ./blue'", &[RED, BLUE]);
    let recording = Scratch::new(build).record("", "./red");
    let mapping = recording
        .profile
        .mappings
        .iter()
        .find(|mapping| mapping.path.ends_with("/red"))
        .unwrap();
    assert_eq!(mapping.build_id.as_deref(), Some("0123456789abcdef"));
}

#[test]
fn stripped_twin_does_not_cost_the_other_its_names() {
    let scratch = Scratch::new("colours red blue; strip red -o twin");
    for walker in WALKERS {
        let recording = scratch.record(walker, "sh -c './twin; ./red'");
        recording
            .thread("twin")
            .assert_stacks(&[spends(50, "*;*libc*{2};*{3,7}")]);
        recording.thread("red").assert_stacks(&[RED]);
    }
}

#[test]
fn executable_deleted_before_it_starts_is_read_from_its_mapping() {
    assert_known_stacks(
        CHAIN,
        "sh -c 'cp app gone; exec 3<gone; rm gone; exec /proc/self/fd/3'",
        CHAIN_STACKS,
    );
}

#[test]
fn memfd_executable_is_read_from_its_mapping() {
    assert_known_stacks(
        &format!("{CHAIN}; $CC $SRC/memfd.c -o memfd"),
        "./memfd app",
        CHAIN_STACKS,
    );
}

#[test]
fn executable_replaced_between_runs_is_told_from_its_successor() {
    let command = "sh -c 'cp red app; ./app; rm app; cp blue app; ./app; rm app'";
    assert_known_stacks("colours red blue", command, &[RED, BLUE]);
}

#[test]
fn executable_replaced_before_attaching_is_read_from_its_mapping() {
    let scratch = Scratch::new("colours red blue");
    for walker in WALKERS {
        scratch.run("cp red app");
        let target = scratch.start_gated("./app");
        scratch.run("rm app; cp blue app");
        scratch.attach(walker, vec![target]).assert_stacks(&[RED]);
    }
}

#[test]
fn executable_rewritten_in_place_never_lends_its_names_to_what_it_was() {
    let scratch = Scratch::new("colours red blue; ln -s app before; ln -s app after");
    for walker in WALKERS {
        let recording = scratch.record(
            walker,
            "sh -c 'cp red app; ./before; cat blue >app; ./after'",
        );
        recording.thread("after").assert_stacks(&[BLUE]);
        // The old bytes are gone by the time of naming.
        recording
            .thread("before")
            .assert_stacks(&[spends(50, "*;*libc*{2};*{3,7}")]);
        assert_eq!(
            recording.thread("before").through("blue*").samples(),
            0,
            "{recording}"
        );
    }
}

/// Checks that what `harm` does to `libred.so` after its use, or `prepare` before, costs no other
/// file's frames.
#[track_caller]
fn assert_only_the_library_suffers(prepare: &str, harm: &str) {
    let scratch = Scratch::new(&format!(
        "{LIBRARIES}; $CC $SRC/dlopen.c -o app; {prepare}; mv libred.so original"
    ));
    for walker in WALKERS {
        let recording = scratch.record(
            walker,
            &format!("sh -c 'cp original libred.so; ./app; {harm}'"),
        );
        recording
            .through("blue_inner")
            .assert_stacks(&[spends(50, "START;main;use_blue;blue;blue_inner")]);
        let whole = recording.count("START;main;use_red;*red*{2};...");
        let cut = recording.count("[truncated: *];*red*{1,2};...");
        assert!(whole + cut >= 100, "{recording}");
    }
}

#[test]
fn library_truncated_while_recording_costs_only_its_own_frames() {
    assert_only_the_library_suffers("true", "truncate -s 100 libred.so");
}

#[test]
fn library_overwritten_while_recording_costs_only_its_own_frames() {
    assert_only_the_library_suffers(
        "true",
        "yes | head -c 9000 | dd of=libred.so bs=64 seek=1 conv=notrunc",
    );
}

#[test]
fn library_with_damaged_unwind_information_costs_only_its_own_frames() {
    let damage =
        "objcopy -O binary -j .eh_frame libred.so frames; yes | head -c $(wc -c <frames) >noise
        objcopy --update-section .eh_frame=noise libred.so";
    assert_only_the_library_suffers(damage, "true");
}
