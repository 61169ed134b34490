//! One call chain, through each compiler, linker and source of unwind information.

use crate::harness::programs::{CHAIN, CHAIN_PATTERN, CHAIN_STACKS};
use crate::harness::scripts::WALKERS;
use crate::harness::{Scratch, assert_known_stacks, spends};

const NO_EH_FRAME: &str = "$CC -fno-asynchronous-unwind-tables $SRC/chain.c -o app";
const SPLIT_DEBUG_FILE: &str = "objcopy --only-keep-debug app app.debug
    objcopy --strip-all --add-gnu-debuglink=app.debug app";

/// Checks the chain, and that stated rules rather than guesses found it.
#[track_caller]
fn assert_exact_chain(build: &str) {
    let scratch = Scratch::new(build);
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app");
        recording.assert_stacks(CHAIN_STACKS);
        assert!(
            recording.stat("inferred") <= recording.samples() / 10,
            "{recording}"
        );
    }
}

#[test]
fn position_independent_executable_is_walked() {
    assert_exact_chain(&format!("{CHAIN} -fPIE -pie"));
}

#[test]
fn executable_at_a_fixed_address_is_walked() {
    assert_exact_chain(&format!("{CHAIN} -no-pie"));
}

#[test]
fn static_pie_is_walked() {
    assert_exact_chain(&format!("{CHAIN} -static-pie"));
}

#[test]
fn output_of_clang_and_lld_is_walked() {
    assert_exact_chain("clang $CFLAGS -fuse-ld=lld $SRC/chain.c -o app");
}

#[test]
fn output_of_mold_is_walked() {
    assert_exact_chain(&format!("{CHAIN} -fuse-ld=mold"));
}

#[test]
fn segments_aligned_to_large_pages_are_walked() {
    assert_exact_chain(&format!("{CHAIN} -Wl,-z,max-page-size=0x200000"));
}

#[test]
fn each_executable_segment_has_its_own_bias() {
    assert_exact_chain(
        "$CC -ffunction-sections -c $SRC/chain.c
        objcopy --rename-section .text.middle=.far chain.o
        gcc chain.o -Wl,--section-start=.far=0x800000 -o app
        test $(readelf -lW app | grep -c 'LOAD.* R E') = 2",
    );
}

#[test]
fn file_without_build_id_is_walked() {
    assert_exact_chain(&format!("{CHAIN} -Wl,--build-id=none"));
}

#[test]
fn program_headers_alone_are_enough() {
    assert_exact_chain(&format!(
        "{CHAIN} -rdynamic; llvm-objcopy --strip-sections app"
    ));
}

#[test]
fn eh_frame_without_its_header_is_enough() {
    assert_exact_chain(&format!("{CHAIN} -Wl,--no-eh-frame-hdr"));
}

#[test]
fn compressed_debug_frame_is_enough() {
    assert_exact_chain(&format!("{NO_EH_FRAME} -g -gz"));
}

#[test]
fn debug_frame_in_a_separate_file_is_enough() {
    assert_exact_chain(&format!("{NO_EH_FRAME} -g; {SPLIT_DEBUG_FILE}"));
}

#[test]
fn sframe_is_enough() {
    assert_exact_chain(
        "$CC -Wa,--gsframe -c $SRC/chain.c; objcopy --remove-section .eh_frame chain.o
        gcc chain.o -Wl,-z,now -o app",
    );
}

#[test]
fn names_come_from_a_linked_debug_file() {
    assert_exact_chain(&format!("{CHAIN} -g; {SPLIT_DEBUG_FILE}"));
}

#[test]
fn frame_pointers_alone_give_whole_stacks_that_count_as_inferred() {
    let scratch = Scratch::new(&format!("{NO_EH_FRAME} -fno-omit-frame-pointer"));
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app");
        recording.assert_stacks(CHAIN_STACKS);
        assert!(
            recording.stat("inferred") >= recording.count(CHAIN_PATTERN),
            "{recording}"
        );
    }
}

#[test]
fn stripped_function_does_not_take_the_name_of_the_exported_one_before_it() {
    let build = "colours app blue -fno-toplevel-reorder -rdynamic -s";
    assert_known_stacks(build, "./app", &[spends(50, "START;main;red;app+0x*")]);
}
