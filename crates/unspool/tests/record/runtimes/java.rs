//! HotSpot, against what `jstack` says of the same moment.

use std::collections::BTreeSet;

use unspool_profile::Line;

use super::releases::assert_each;
use crate::harness::scripts::{KERNEL, USER, WALKERS, toolchain};
use crate::harness::{Recording, Scratch};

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
    let lines = dump
        .split("\"main\"")
        .nth(1)
        .expect(dump)
        .lines()
        .take_while(|line| !line.is_empty());
    let mut frames: Vec<_> = lines
        .filter_map(|line| line.strip_prefix("\tat "))
        .collect();
    frames.reverse();
    frames.join(";")
}

/// A frame of the class `Known`, in the form of jstack's output.
fn as_jstack_shows(line: &Line) -> Option<String> {
    let function = &line.function;
    if !function.starts_with("Known.") {
        return None;
    }
    let file = line.file.as_deref().unwrap_or_default();
    Some(match line.line {
        Some(number) => format!("{function}({file}:{number})"),
        None => format!("{function}(Native Method)"),
    })
}

fn check(prefix: &str) {
    let scratch = prepare(prefix);
    for walker in WALKERS {
        let outcome = scratch.run(&format!(
            "$RECORD {walker} -- {prefix}/bin/java {FLAG} Known stand"
        ));
        let truth = main_thread(&outcome.stdout);
        let recording = scratch.recording(&outcome);
        let stacks =
            recording.source_stacks("spin", &["[jit]", "[java bytecode]"], as_jstack_shows);
        assert_eq!(
            stacks,
            BTreeSet::from([truth]),
            "{}",
            recording.through("spin")
        );

        let spinning = recording.through("spin");
        let order = "THREAD;...;JavaMain;...;Known.main*;Known.relay*;Java_Known_relay;...;\
                     Known.calledBack*;Known.middle*;Known.leaf*;Known.pause*;Known.stand*;\
                     Java_Known_stand;spin";
        spinning.assert_all_match(50, &[order]);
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
fn every_runtime_of_java_has_its_true_stacks_or_one_note() {
    let understood = ["17", "20", "21", "22", "23", "24", "25"];
    assert_each("java", &understood, check);
    assert_each("java", &understood, check_exceptions);
    for release in ["8", "11"] {
        let java = format!("{}/bin/java", toolchain(&format!("java-{release}")));
        assert_one_note(&Scratch::new(""), &java, release);
    }
}

#[test]
fn without_the_flag_no_compiled_method_has_a_caller_and_the_summary_names_it() {
    let prefix = toolchain("java-21");
    let scratch = prepare(&prefix);
    let outcome = scratch.run(&format!("$RECORD -- {prefix}/bin/java Known"));
    outcome.assert_said(&["Java", FLAG]);
    let hot = scratch.recording(&outcome).through("Known.hot_[j]");
    hot.assert_all_match(50, &["[truncated: *];Known.hot_[j];..."]);
}

/// A method of `Thrower.java`. It calls `catching`, which calls `relaying`, which calls `throwing`.
const REPEATING: &str = "Thrower.rép一𝒜*";

/// Checks a recording of `Thrower.java` in which the JVM's `stub` has handled the exceptions.
#[track_caller]
fn assert_exceptions_have_their_methods(recording: &Recording, stub: &str) {
    let repeating = recording.through(REPEATING);
    assert!(
        repeating.through(stub).samples() >= 5,
        "no {stub} in {recording}"
    );

    let catching = format!("THREAD;...;Thrower.main*;{REPEATING};Thrower.catching*");
    let relaying = format!("{catching};Thrower.relaying*");
    let throwing = format!("{relaying};Thrower.throwing*");
    // Any method may stop at a safepoint, which the JVM calls a polling page exception.
    repeating
        .through("*xception*")
        .without("*handle_polling_page_exception*")
        .assert_all_match(5, &[&format!("{catching};...")]);
    repeating
        .through("Thrower.relaying*")
        .assert_all_match(5, &[&format!("{relaying};...")]);
    // Whether these two get samples depends on which compiler has made the code.
    for (frame, callers) in [("*rethrow*", &catching), ("Thrower.throwing*", &throwing)] {
        let own = repeating.through(frame);
        assert_eq!(
            own.count(&format!("{callers};...")),
            own.samples(),
            "{frame}: {own}"
        );
    }

    // Any method may be deoptimised once or twice while the JVM warms up.
    let trapped = repeating.through("Deoptimization::uncommon_trap*");
    let in_throwing = trapped.through("Thrower.throwing*").samples();
    assert!(trapped.samples() <= in_throwing + 5, "{trapped}");

    for impossible in [
        "...;Thrower.rép*;...;Thrower.rép*;...",
        "...;Thrower.catching*;...;Thrower.catching*;...",
        "...;Thrower.relaying*;...;Thrower.relaying*;...",
        "...;Thrower.computing*;...;Thrower.*;...",
    ] {
        assert_eq!(repeating.count(impossible), 0, "{impossible}: {repeating}");
    }

    // The adapters between interpreted and compiled code move their return address, and are always
    // cut.
    let cut = recording.cut() - recording.count("[truncated: *];*adapters*");
    assert!(10 * cut <= repeating.samples(), "{recording}");
}

fn check_exceptions(prefix: &str) {
    let scratch = Scratch::new(&format!(
        "{prefix}/bin/javac -d . $SRC/runtimes/Thrower.java"
    ));
    let check = |walker: &str, options: &str, stub: &str| {
        let command = format!(
            "{prefix}/bin/java {FLAG} -Xbatch -XX:CompileCommand=quiet \
                '-XX:CompileCommand=dontinline,Thrower::*' {options} Thrower"
        );
        let recording = scratch.record(&format!("{walker} -F 2999"), &command);
        assert_exceptions_have_their_methods(&recording, stub);
    };

    let c2 = "-XX:-TieredCompilation";
    check(KERNEL, c2, "ExceptionBlob*");
    check(USER, c2, "ExceptionBlob*");
    let dividing_by_zero = format!("{c2} -XX:-OmitStackTraceInFastThrow -Ddivisor=0");
    check(KERNEL, &dividing_by_zero, "UncommonTrapBlob*");
    for interpreted in ["catching", "relaying"] {
        let c1 =
            format!("-XX:TieredStopAtLevel=1 -XX:CompileCommand=exclude,Thrower::{interpreted}");
        check(KERNEL, &c1, "*unwind_exception*");
    }
}

#[test]
fn a_method_stays_on_the_stack_while_the_jvm_looks_for_its_handler() {
    check_exceptions(&toolchain("java-21"));
}

fn assert_one_note(scratch: &Scratch, java: &str, release: &str) {
    let outcome = scratch.run(&format!("$RECORD -- {java} -Xshare:off -version"));
    outcome.assert_said_once("unspool reads OpenJDK");
    outcome.assert_said(&[
        &format!("Java {release} "),
        "without the names of its methods",
    ]);
}

#[test]
fn a_release_that_is_not_understood_says_so_once() {
    // A JDK whose tables lack a type, as those of JDK 11 lack this one.
    let scratch = Scratch::new(&format!(
        r"jdk=$(realpath {}/lib/jvm); cp -as $jdk jdk
        for file in bin/java lib/libjli.so; do cp --remove-destination $jdk/$file jdk/$file; done
        LC_ALL=C sed -i 's/GrowableArrayBase\x00/GrowableArrayGone\x00/' jdk/lib/server/libjvm.so",
        toolchain("java-21")
    ));
    assert_one_note(&scratch, "jdk/bin/java", "21");
}

#[test]
fn a_jvm_that_is_not_hotspot_says_so() {
    let outcome =
        Scratch::new("$CC -rdynamic $SRC/runtimes/impostor.c -o jvm").run("$RECORD -- ./jvm");
    outcome.assert_said(&[
        "a JVM other than HotSpot",
        "without the names of its methods",
    ]);
}
