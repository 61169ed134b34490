//! ELF files that are mapped from inside another file, as Android maps libraries from an APK.

use crate::harness::scripts::KERNEL;
use crate::harness::{
    Scratch, Truth, assert_known_stacks, assert_known_stacks_on_attaching, spends,
};

/// Builds `app`, and `bundle`, which has `red.so` and `blue.so` after whatever `$head` holds.
const BUNDLE: &str = r#"$CC $SRC/members.c -o app
    member() {
        name=$1; shift
        $CC -g -shared -fPIC -nostdlib -DNAME=$name -Wl,-e,$name $SRC/member.c -o $name.so "$@"
    }
    member red -DSIZE=400; member blue -DSIZE=1000 -fuse-ld=lld -Wl,--build-id=none
    cp ${head:-$SRC/members.c} bundle
    truncate -s 1M bundle; cat red.so >>bundle
    truncate -s 3M bundle; cat blue.so $SRC/members.c >>bundle"#;
const RUN: &str = "./app bundle 1048576 3145728";
const STACKS: Truth = &[
    spends(50, "START;main;use;red;red_inner"),
    spends(50, "START;main;use;blue;blue_inner"),
];

#[track_caller]
fn assert_has_both_members(folded: &str) {
    for stack in [";main;use;red;red_inner ", ";main;use;blue;blue_inner "] {
        assert!(folded.contains(stack), "no {stack} in:\n{folded}");
    }
}

#[test]
fn each_member_of_an_archive_is_walked_and_named() {
    assert_known_stacks(BUNDLE, RUN, STACKS);
}

#[test]
fn attaching_finds_the_members() {
    assert_known_stacks_on_attaching(BUNDLE, RUN, STACKS);
}

#[test]
fn members_appended_to_the_program_itself_are_told_from_it() {
    assert_known_stacks(
        &format!("head=app; {BUNDLE}"),
        "./bundle bundle 1048576 3145728",
        STACKS,
    );
}

#[test]
fn members_of_an_archive_in_memory_are_not_taken_for_generated_code() {
    Scratch::new(BUNDLE)
        .record("", &format!("env IN_MEMORY=1 {RUN}"))
        .assert_stacks(STACKS);
}

#[test]
fn a_stripped_members_function_is_shown_by_its_start_in_the_archive() {
    let scratch = Scratch::new(&format!(
        "{BUNDLE}; strip red.so -o bare.so; dd if=bare.so of=bundle bs=1M seek=1"
    ));
    // GNU ld gives this code the address that is its offset.
    let start = (1 << 20) + scratch.address_of("red.so", "red_inner");
    let stack = format!("START;main;use;red;bundle+{start:#x}");
    scratch
        .record(KERNEL, "./app bundle 1048576")
        .assert_stacks(&[spends(100, &stack)]);
}

#[test]
fn members_are_named_later_from_the_archive_or_from_their_own_files() {
    let scratch = Scratch::new(BUNDLE);
    scratch.record("--no-symbols", RUN);
    for change in [
        "mkdir debug",
        "mv bundle debug",
        "rm debug/bundle; mv red.so blue.so debug",
    ] {
        scratch.run(&format!(
            "{change}; unspool symbolize out.pb.gz --debug-dir debug -o named.folded"
        ));
        assert_has_both_members(&scratch.read("named.folded"));
    }
}

#[test]
fn the_agent_names_members() {
    let scratch = Scratch::new(BUNDLE);
    scratch.run(&format!(
        "unspool agent -F 199 --data data -- {RUN}; unspool query --data data -o out.folded"
    ));
    assert_has_both_members(&scratch.read("out.folded"));
}
