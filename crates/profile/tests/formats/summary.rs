//! What the terminal summary is made of.

use std::borrow::Cow;

use unspool_profile::{Profile, printable};

use crate::fixture::{from_stacks, named, typical};

fn hottest(profile: &Profile, limit: usize) -> Vec<String> {
    let rows = profile.hottest(limit).into_iter();
    rows.map(|hot| format!("{} {} {}", hot.name, hot.self_count, hot.total_count)).collect()
}

#[test]
fn functions_are_ordered_by_self_count_without_threads_or_markers() {
    let expected = ["<u8 as Read>::next 50 50", "parse 25 75", "vfs_read 25 25", "main 0 85", "libfoo.so+0x1a2b 0 25"];
    assert_eq!(hottest(&typical(), 10), expected);
    assert_eq!(hottest(&typical(), 2), expected[..2]);
    assert!(Profile::default().hottest(10).is_empty());
}

#[test]
fn recursion_counts_once_per_stack() {
    let profile = from_stacks(&[(&["t", "f", "g", "f", "g", "f"], 3), (&["t", "f", "g"], 2), (&["t"], 9)]);
    assert_eq!(hottest(&profile, 10), ["f 3 5", "g 2 5"]);
}

#[test]
fn inlined_uses_join_their_function_but_the_kernel_stays_apart() {
    let mut profile = typical();
    profile.frames[1].lines[0] = named("parse");
    profile.frames[4].lines[0] = named("parse");
    assert_eq!(hottest(&profile, 2), ["parse 75 75", "parse 25 25"]);
    assert_eq!(profile.hottest(2).iter().map(|hot| hot.kernel).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn control_characters_are_spelled_out() {
    assert_eq!(
        printable("\x1b[2J\r\n\0\x7f\u{9b}\u{202e}\u{2066}\u{2028}"),
        r"\u{1b}[2J\r\n\u{0}\u{7f}\u{9b}\u{202e}\u{2066}\u{2028}"
    );
    assert_eq!(hottest(&from_stacks(&[(&["t", "\x1b[2J"], 1)]), 1), [r"\u{1b}[2J 1 1"]);
}

#[test]
fn ordinary_text_is_not_copied() {
    assert!(matches!(printable(r#"größe::<'a, "名前"> \"#), Cow::Borrowed(_)));
}
