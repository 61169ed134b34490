//! HotSpot, against what `jstack` says of the same moment.

use std::collections::BTreeSet;

use super::{assert_each, toolchain};
use crate::harness::{KERNEL, Scratch, USER, WALKERS};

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

fn check(prefix: &str) {
    let scratch = prepare(prefix);
    for walker in WALKERS {
        let outcome = scratch.run(&format!(
            "$RECORD {walker} -- {prefix}/bin/java {FLAG} Known stand"
        ));
        let truth = main_thread(&outcome.stdout);
        let recording = scratch.recording(outcome);
        let place = |line: &unspool_profile::Line| match line.line {
            _ if !line.function.starts_with("Known.") => String::new(),
            Some(number) => format!(
                "{}({}:{number})",
                line.function,
                line.file.as_deref().unwrap_or_default()
            ),
            None => format!("{}(Native Method)", line.function),
        };
        let found = recording.sources_below("spin", &["[jit]", "[java bytecode]"], place);
        assert_eq!(
            found,
            BTreeSet::from([truth]),
            "{}",
            recording.through("spin")
        );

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
    assert_each(
        "java",
        &["17", "20", "21", "22", "23", "24", "25"],
        check_exceptions,
    );
    for release in ["8", "11"] {
        assert_one_note(
            &Scratch::new(""),
            &format!("{}/bin/java", toolchain(&format!("java-{release}"))),
            release,
        );
    }
}

#[test]
fn without_the_flag_no_compiled_method_has_a_caller_and_the_summary_names_it() {
    let prefix = toolchain("java-21");
    let scratch = prepare(&prefix);
    let outcome = scratch.run(&format!("$RECORD -- {prefix}/bin/java Known"));
    outcome.assert_said(&["Java", FLAG]);
    let hot = scratch.recording(outcome).through("Known.hot_[j]");
    assert_eq!(
        hot.count("[truncated: *];Known.hot_[j];..."),
        hot.samples().max(1),
        "{hot}"
    );
}

/// `rép一𝒜` in `Thrower.java` calls `catching`, which calls `relaying`, which calls `throwing`.
fn check_exceptions(prefix: &str) {
    let scratch = Scratch::new(&format!(
        "{prefix}/bin/javac -d . $SRC/runtimes/Thrower.java"
    ));
    let common = "-Xbatch -XX:CompileCommand=quiet '-XX:CompileCommand=dontinline,Thrower::*'";
    let interpreted = "-XX:CompileCommand=exclude,Thrower::";
    for (walker, options, stub) in [
        (KERNEL, "-XX:-TieredCompilation", "ExceptionBlob*"),
        (USER, "-XX:-TieredCompilation", "ExceptionBlob*"),
        (
            KERNEL,
            "-XX:-TieredCompilation -XX:-OmitStackTraceInFastThrow -Ddivisor=0",
            "UncommonTrapBlob*",
        ),
        (
            KERNEL,
            &format!("-XX:TieredStopAtLevel=1 {interpreted}catching"),
            "*unwind_exception*",
        ),
        (
            KERNEL,
            &format!("-XX:TieredStopAtLevel=1 {interpreted}relaying"),
            "*unwind_exception*",
        ),
    ] {
        let command = format!("{prefix}/bin/java {FLAG} {common} {options} Thrower");
        let recording = scratch.record(&format!("{walker} -F 2999"), &command);
        let repeating = recording.through("Thrower.rép一𝒜*");
        assert!(
            repeating.through(stub).samples() >= 5,
            "no {stub} in {recording}"
        );
        let catching = "THREAD;...;Thrower.main*;Thrower.rép一𝒜*;Thrower.catching*";
        for (inner, expected) in [
            ("*xception*", format!("{catching};...")),
            ("*rethrow*", format!("{catching};...")),
            (
                "Thrower.relaying*",
                format!("{catching};Thrower.relaying*;..."),
            ),
            (
                "Thrower.throwing*",
                format!("{catching};Thrower.relaying*;Thrower.throwing*;..."),
            ),
        ] {
            let samples = repeating.through(inner);
            assert_eq!(
                samples.count(&expected),
                samples.samples(),
                "{inner}: {samples}"
            );
        }
        // Any method may be deoptimised once or twice while the JVM warms up.
        let trapped = repeating.through("Deoptimization::uncommon_trap*");
        assert!(
            trapped.samples() <= trapped.through("Thrower.throwing*").samples() + 5,
            "{trapped}"
        );
        for (outer, inner) in [
            ("rép", "rép"),
            ("catching", "catching"),
            ("relaying", "relaying"),
            ("computing", ""),
        ] {
            let impossible = format!("...;Thrower.{outer}*;...;Thrower.{inner}*;...");
            assert_eq!(repeating.count(&impossible), 0, "{impossible}: {repeating}");
        }
        // The adapters between interpreted and compiled code move their return address, and are
        // always cut.
        let cut = recording.cut() - recording.count("[truncated: *];*adapters*");
        assert!(10 * cut <= repeating.samples(), "{recording}");
    }
}

#[test]
fn a_method_stays_on_the_stack_while_the_jvm_looks_for_its_handler() {
    check_exceptions(&toolchain("java-21"));
}

fn assert_one_note(scratch: &Scratch, java: &str, release: &str) {
    let outcome = scratch.run(&format!("$RECORD -- {java} -Xshare:off -version"));
    assert_eq!(
        outcome.stderr.matches("unspool reads OpenJDK").count(),
        1,
        "{}",
        outcome.stderr
    );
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
