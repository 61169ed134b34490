//! HotSpot with no flag, against what `jstack` says of the same moment, and against programs whose
//! calls are known.

use std::collections::BTreeSet;

use unspool_profile::Line;

use super::callers::{assert_true_callers, assert_true_callers_of_handler};
use super::releases::assert_each;
use crate::harness::scripts::{KERNEL, USER, WALKERS, toolchain};
use crate::harness::{Recording, Scratch};

const RELEASES: &[&str] = &["8", "11", "17", "20", "21", "22", "23", "24", "25"];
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
            "$RECORD {walker} -- {prefix}/bin/java Known stand"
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
    for check in [
        check,
        check_exceptions,
        check_calls,
        check_handler,
        check_unloading,
    ] {
        assert_each("java", RELEASES, check);
    }
    assert_each("java", &["17", "21", "25"], check_collectors);
    assert_each("java", &["21", "25"], check_virtual_threads);
}

fn compile(prefix: &str, program: &str) -> Scratch {
    Scratch::new(&format!(
        "{prefix}/bin/javac -d . $SRC/runtimes/{program}.java"
    ))
}

const NO_INLINING: &str = "-XX:CompileCommand=quiet '-XX:CompileCommand=dontinline,Calls*::*'";

#[track_caller]
fn assert_calls(recording: &Recording) {
    assert_true_callers(recording, 500);
    let named = recording.thread("a thread with a name that is long, and é一");
    assert!(named.through("Calls.run*").samples() >= 100, "{recording}");
}

fn check_calls(prefix: &str) {
    let scratch = compile(prefix, "Calls");
    for (walker, options) in [
        (KERNEL, NO_INLINING),
        (KERNEL, "-Xint"),
        (KERNEL, ""),
        (USER, NO_INLINING),
    ] {
        let command = format!("{prefix}/bin/java {options} Calls 600");
        let recording = scratch.record(&format!("{walker} -F 1999"), &command);
        // Java 8 does not tell the kernel that a thread has been renamed.
        if prefix.ends_with("-8") {
            assert_true_callers(&recording, 500);
        } else {
            assert_calls(&recording);
        }
    }
}

#[test]
fn short_calls_have_their_true_callers_in_prologues_adapters_and_stubs() {
    check_calls(&toolchain("java-21"));
}

fn check_handler(prefix: &str) {
    let command = format!("{prefix}/bin/java {NO_INLINING} Calls 800");
    assert_true_callers_of_handler(&compile(prefix, "Calls"), &command);
}

#[test]
fn a_signal_handler_has_the_methods_that_it_interrupted() {
    check_handler(&toolchain("java-21"));
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_java_names_the_lambdas_of_kotlin_and_scala_alike() {
    let tools = toolchain("kotlin-and-scala");
    let scratch = Scratch::new(&format!(
        "export PATH={tools}/bin:$PATH JAVA_HOME={tools}/lib/jvm CONDA_PREFIX={tools}
        kotlinc $SRC/runtimes/Lambdas.kt -include-runtime -d kotlin.jar
        scalac $SRC/runtimes/Lambdas.scala
        cp $(find {tools}/ -name scala-library.jar) ."
    ));
    let kotlin = "...;LambdasKt.repeatedly*;LambdasKt$$Lambda.invoke*;LambdasKt.main$lambda$0*;...";
    let scala =
        "...;Lambdas$.repeatedly*;Lambdas$$$Lambda.apply$mcVI$sp*;Lambdas$.$anonfun$main$1*;...";
    for release in ["8", "11", "17", "21", "25"] {
        let java = toolchain(&format!("java-{release}")) + "/bin/java";
        for (arguments, stack) in [
            ("-jar kotlin.jar", kotlin),
            ("-cp scala-library.jar:. Lambdas", scala),
        ] {
            let recording = scratch.record("", &format!("{java} {arguments}"));
            assert!(recording.count(stack) >= 50, "{release}: {recording}");
        }
    }
}

fn check_collectors(prefix: &str) {
    let scratch = compile(prefix, "Calls");
    for options in [
        "UseSerialGC",
        "UseParallelGC",
        "UseZGC",
        "UseShenandoahGC",
        "PreserveFramePointer",
    ] {
        let command = format!("{prefix}/bin/java -Xmx64m -XX:+{options} Calls 600");
        assert_calls(&scratch.record("-F 1999", &command));
    }
}

#[test]
fn a_running_jvm_in_a_container_is_read_on_attaching() {
    let prefix = toolchain("java-21");
    let scratch = compile(&prefix, "Calls");
    let command = format!(
        "unshare -fmp --mount-proc {prefix}/bin/java -XX:+UseZGC -XX:+ZGenerational Calls 1200"
    );
    assert_calls(&scratch.attach("", vec![scratch.start_gated(&command)]));
}

fn check_unloading(prefix: &str) {
    let command = format!("{prefix}/bin/java -Xbatch -XX:+UseSerialGC -Xmx32m Unloading 800");
    let recording = compile(prefix, "Unloading").record("-F 2999", &command);
    let count = |class, callee| {
        recording.count(&format!(
            "...;Unloading${class}.run*;Unloading.{callee}*;..."
        ))
    };
    assert!(
        count("Odd", "odd") >= 50 && count("Even", "even") >= 50,
        "{recording}"
    );
    assert_eq!(
        count("Odd", "even") + count("Even", "odd"),
        0,
        "{recording}"
    );
}

#[test]
fn a_class_that_is_unloaded_lends_no_name() {
    check_unloading(&toolchain("java-21"));
}

fn check_virtual_threads(prefix: &str) {
    let scratch = compile(prefix, "Virtual");
    let whole = "THREAD;...;*Continuation.enterSpecial*;...;Virtual$$Lambda.run*;Virtual.task*;\
                 Virtual.descend*{201};Virtual.innermost*;Virtual.work*;...";
    // Only the kernel walker reads the heap in time.
    let cut = "[truncated: *];...";
    for walker in WALKERS {
        let recording = scratch.record(walker, &format!("{prefix}/bin/java Virtual"));
        let working = recording.through("Virtual.work*");
        working.assert_all_match(100, &[whole, cut]);
        assert!(walker == USER || working.count(whole) >= 100, "{working}");
    }
}

#[test]
fn a_virtual_thread_has_the_frames_that_are_still_on_the_heap() {
    check_virtual_threads(&toolchain("java-21"));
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
    // Any method may stop at a safepoint, which the JVM calls a polling page exception. And
    // what counts, compiles or links a method has that word in names such as `allocate_with_exception`.
    repeating
        .through("*xception*")
        .without("*handle_polling_page_exception*")
        .without("*::build_method_counters*")
        .without("*::frequency_counter_overflow*")
        .without("*::resolve_*")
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

    // While the JVM replaces a frame with the interpreter's, it has none that can be walked.
    // From Java 24, the frame that starts the JVM is larger than the user walker's copy.
    let running = recording.without("Threads::create_vm*");
    let cut = running.without("Deoptimization::unpack_frames*").cut();
    assert!(10 * cut <= repeating.samples(), "{recording}");
}

fn check_exceptions(prefix: &str) {
    let scratch = compile(prefix, "Thrower");
    let check = |walker: &str, options: &str, stub: &str| {
        let command = format!(
            "{prefix}/bin/java -Xbatch -XX:CompileCommand=quiet \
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
    // A JDK whose tables lack a type, as a later one's may.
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
