//! HotSpot, against what `jstack` says of the same moment.

use std::collections::BTreeSet;

use super::{assert_each, toolchain};
use crate::harness::{Scratch, WALKERS};

const FLAG: &str = "-XX:+PreserveFramePointer";
const HOT: &str = "THREAD;...;JavaMain;...;Known.main*;Known.hot*";

fn prepare(prefix: &str) -> Scratch {
    Scratch::new(&format!(
        "include={prefix}/lib/jvm/include; [ -d $include ] || include={prefix}/include
        $CC -shared -fPIC -DJNI -I $include -I $include/linux $SRC/runtimes/native.c -o native.so
        {prefix}/bin/javac -d . $SRC/runtimes/Known.java"
    ))
}

/// The main thread's frames in jstack's output, from the root.
fn main_thread(dump: &str) -> String {
    let lines = dump.split("\"main\"").nth(1).expect(dump).lines().take_while(|line| !line.is_empty());
    let mut frames: Vec<_> = lines.filter_map(|line| line.strip_prefix("\tat ")).collect();
    frames.reverse();
    frames.join(";")
}

fn check(prefix: &str) {
    let scratch = prepare(prefix);
    for walker in WALKERS {
        let outcome = scratch.run(&format!("$RECORD {walker} -- {prefix}/bin/java {FLAG} Known stand"));
        let truth = main_thread(&outcome.stdout);
        let recording = scratch.recording(outcome);
        let place = |line: &unspool_profile::Line| match line.line {
            _ if !line.function.starts_with("Known.") => String::new(),
            Some(number) => format!("{}({}:{number})", line.function, line.file.as_deref().unwrap_or_default()),
            None => format!("{}(Native Method)", line.function),
        };
        let found = recording.sources_below("spin", &["[jit]", "[java bytecode]"], place);
        assert_eq!(found, BTreeSet::from([truth]), "{}", recording.through("spin"));

        let spinning = recording.through("spin");
        let order = "THREAD;...;JavaMain;...;Known.main*;Known.relay*;Java_Known_relay;...;Known.calledBack*;\
                     Known.middle*;Known.leaf*;Known.pause*;Known.stand*;Java_Known_stand;spin";
        assert_eq!(spinning.count(order), spinning.samples(), "{spinning}");
        let hot = recording.through("Known.hot*");
        assert!(hot.count(HOT) >= 50.max(hot.samples() * 9 / 10), "{hot}");
        assert!(hot.through("Known.hot_[j]").samples() > 0, "{hot}");
    }
}

#[test]
fn java_stacks_agree_with_jstack_through_jni_to_the_threads_root() {
    check(&toolchain("java-21"));
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_java() {
    assert_each("java", &["17", "20", "21", "22", "23", "24", "25"], check);
}

#[test]
fn without_the_flag_no_compiled_method_has_a_caller_and_the_summary_names_it() {
    let prefix = toolchain("java-21");
    let scratch = prepare(&prefix);
    let outcome = scratch.run(&format!("$RECORD -- {prefix}/bin/java Known"));
    outcome.assert_said(&["Java", FLAG]);
    let hot = scratch.recording(outcome).through("Known.hot_[j]");
    assert_eq!(hot.count("[truncated: *];Known.hot_[j];..."), hot.samples().max(1), "{hot}");
}
