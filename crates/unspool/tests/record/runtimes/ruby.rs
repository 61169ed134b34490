//! Ruby, against its own `caller_locations`.

use super::releases::assert_each;
use super::scripts::Script;
use crate::harness::scripts::toolchain;

pub(crate) const RUBY: Script = Script {
    name: "ruby",
    extension: "rb",
    prefix: "Object#",
    ways: 16,
    normalise,
};

/// Before 3.3 a class that is soon gone may lose its name, so the method has one too.
const MADE: &str = "*run*? (made)";

/// Ruby gives a method that is written in C, or built in, the place of its caller. Before 3.4 it
/// prints no classes.
fn normalise(stack: &str, printed: &str) -> String {
    let mut frames = Vec::new();
    let mut callers_place = "";
    for frame in stack.split(';') {
        let (name, place) = frame.split_once('@').unwrap();
        if !["", ":0"].contains(&place) && !place.starts_with("<internal:") {
            callers_place = place;
        }
        let method = name.rfind(" in ").map_or(0, |at| at + " in ".len());
        let (block, mut method) = name.split_at(method);
        if !printed.contains("Cart#") {
            method = method.rsplit(['#', '.']).next().unwrap();
        }
        frames.push(format!("{block}{method}@{callers_place}"));
    }
    frames.join(";")
}

fn check_known(command: &str) -> crate::harness::Recording {
    let recording = RUBY.check_known(command);
    for order in [
        "_start;...;<main> (known.rb);...;Shop::Cart.load (known.rb);Shop::Cart#total (known.rb);...",
        "...;Shop::Cart#matched (known.rb);Enumerable#sort_by;...;rb_yield*;...;\
         block in Shop::Cart#matched (known.rb);...",
        "...;Array#sort;...;rb_ary_sort*;...;Shop::Cart#<=> (known.rb);...",
        "...;Shop::Taxed.rate (known.rb);...",
        "...;start_thread;...;block in <main> (known.rb);...;Shop::Taxed#tax (known.rb);...",
        "...;nameless (known.rb);...",
    ] {
        assert!(recording.count(order) >= 10, "{order}: {recording}");
    }
    recording
}

fn check_reuse(ruby: &str) {
    for (stack, _) in RUBY.check_reuse(ruby, MADE).stacks() {
        for frame in stack {
            if let Some((class, method)) = frame.split_once("#run") {
                assert_eq!(method, format!("{} (made)", &class[1..]));
            }
        }
    }
}

fn check_yjit(ruby: &str) {
    let recording = check_known(&format!("{ruby} --yjit --yjit-call-threshold=1"));
    let compiled = recording.through("Ruby JIT_[j]");
    assert!(compiled.samples() >= 100, "{recording}");
    assert!(compiled.cut() <= compiled.samples() / 100, "{compiled}");
}

#[test]
fn functions_files_and_lines_are_rubys_own_in_threads_fibers_and_children() {
    check_known("/usr/bin/ruby");
}

#[test]
fn the_newest_release_agrees_with_and_without_yjit() {
    let ruby = format!("{}/bin/ruby", toolchain("ruby-4.0"));
    check_known(&ruby);
    check_yjit(&ruby);
}

#[test]
fn a_freed_class_never_lends_its_name() {
    check_reuse("/usr/bin/ruby --disable-gems");
}

#[test]
fn waits_the_heap_and_dumps_have_its_frames() {
    RUBY.check_waits_heap_and_dump("/usr/bin/ruby --disable-gems");
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_ruby_agrees() {
    assert_each("ruby", &["3.1", "3.2", "3.3", "3.4", "4.0"], |prefix| {
        let ruby = format!("{prefix}/bin/ruby");
        check_known(&ruby);
        // conda-forge's build of that release has no YJIT.
        if !prefix.ends_with("3.2") {
            check_yjit(&ruby);
        }
        check_reuse(&ruby);
        RUBY.check_waits_heap_and_dump(&ruby);
    });
}
