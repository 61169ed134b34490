//! Folded text, against lines written out in full.

use unspool_profile::{Format, Profile};

use crate::fixture::{from_stacks, text, typical};

fn folded(stacks: &[(&[&str], u64)]) -> String {
    text(Format::Folded, &from_stacks(stacks))
}

#[test]
fn lines_run_from_thread_to_leaf_and_mark_each_kind() {
    assert_eq!(
        text(Format::Folded, &typical()),
        "app;main;libfoo.so+0x1a2b;vfs_read_[k] 25\n\
         app;main;parse 10\n\
         app;main;parse;<u8 as Read>::next_[i] 50\n\
         worker;[truncated: no rule];parse 15\n"
    );
}

#[test]
fn equal_lines_are_merged_and_sorted_as_text() {
    assert_eq!(
        folded(&[
            (&["t", "f", "g"], 1),
            (&["t", "f.cold"], 2),
            (&["t", "f", "g"], 3),
            (&["t", "f"], 5),
            (&["t", "f (x)"], 6)
        ]),
        "t;f (x) 6\nt;f 5\nt;f.cold 2\nt;f;g 4\n"
    );
}

#[test]
fn separators_in_names_do_not_break_a_line() {
    assert_eq!(
        folded(&[(&["a;b\n", "f<[u8; 4]>"], 1), (&["a;b\n", "f<[u8: 4]>"], 2)]),
        "a:b\\n;f<[u8: 4]> 3\n"
    );
}

#[test]
fn blank_names_get_a_stand_in() {
    assert_eq!(
        folded(&[(&["", "f"], 1), (&["  ", ""], 2)]),
        "[unnamed];[unnamed] 2\n[unnamed];f 1\n"
    );
}

#[test]
fn no_line_reads_as_a_comment_or_as_having_two_counts() {
    assert_eq!(
        folded(&[
            (&["# t", "f"], 1),
            (&["#"], 2),
            (&["pool 2"], 3),
            (&["pool 2", "step 1.5"], 4)
        ]),
        "#_ 2\n#_t;f 1\npool 2;step_1.5 4\npool_2 3\n"
    );
}

#[test]
fn an_unnamed_frame_shows_a_short_name_for_its_file() {
    for (path, name) in [
        ("/opt/libfoo.so (deleted)", "libfoo.so"),
        ("/memfd:jit/code (deleted)", "memfd:jit/code"),
        ("[vdso]", "[vdso]"),
        ("[anon:a/b]", "[anon:a/b]"),
        ("", "[unknown]"),
    ] {
        let mut profile = typical();
        profile.mappings[1].path = path.into();
        assert!(
            text(Format::Folded, &profile).contains(&format!("main;{name}+0x1a2b;")),
            "{path}"
        );
    }
}

#[test]
fn no_samples_give_no_lines() {
    assert_eq!(text(Format::Folded, &Profile::default()), "");
    assert_eq!(folded(&[(&["t", "f"], 0)]), "");
}
