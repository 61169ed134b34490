//! A running native program, against its source and against gdb.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;

use super::parsed::{Dump, is_in, list, places};
use crate::harness::scripts::{AS_NOBODY, COPY_PROFILER};
use crate::harness::{Job, Scratch, await_that, folded};

const BUILD: &str = "$CC -g -pthread $SRC/dump/hung.c -o hung";
const ODD_NAME: &str = "red\x1b[31m\n";

/// `function`, with the line of `hung.c` that has `text`.
fn at(function: &str, text: &str) -> String {
    let source = include_str!("../programs/dump/hung.c");
    let index = source.lines().position(|line| line.contains(text));
    format!("{function}:{}", index.unwrap() + 1)
}

/// Returns when all its threads but one sleep.
fn start(scratch: &Scratch, command: &str) -> Job {
    let job = scratch.start_gated(command);
    let script = format!(
        "cat /proc/{}/task/*/status | grep -c '^State:.[^S]'",
        job.pid()
    );
    await_that("one thread is awake", || scratch.output(&script) == "1\n");
    job
}

fn check_threads(dump: &Dump) {
    dump.assert_whole();
    assert_eq!(dump.groups.len(), 6, "{:#?}", dump.groups);
    let own = |name| places(dump.of_thread(name), is_in("hung.c"));
    let doing = |name| {
        let group = dump.of_thread(name);
        (group["status"].as_str().unwrap(), group["syscall"].as_str())
    };

    assert_eq!(list(&dump.of_thread("locker")["threads"]).len(), 40);
    assert_eq!(doing("locker"), ("sleeping", Some("futex")));
    assert_eq!(
        own("locker"),
        [
            at("take_lock", "// the lock"),
            at("locker", "// the inlined call")
        ]
    );
    assert_eq!(doing("poller"), ("sleeping", Some("epoll_wait")));
    assert_eq!(own("poller"), [at("poller", "REQUIRE(epoll_wait")]);
    assert_eq!(doing("hung"), ("sleeping", Some("read")));
    assert_eq!(own("hung"), [at("main", "gate();")]);
    assert_eq!(doing("spinner"), ("running", None));
    assert_eq!(own("spinner")[1..], [at("spinner", "  spin();")]);
    assert_eq!(own(ODD_NAME)[1..], [at("signalled", "raise(")]);
    let mut deep = vec![at("descend", "descend(depth - 1)"); 500];
    deep.push(at("deep", "descend(500)"));
    assert_eq!(own("deep")[1..], deep);
}

#[test]
fn each_thread_has_its_stack_and_system_call_and_goes_on_undisturbed() {
    let scratch = Scratch::new(&format!("{BUILD}; {COPY_PROFILER}"));
    let job = start(&scratch, &format!("{AS_NOBODY} ./hung 40"));
    for wrapper in ["", AS_NOBODY, "", AS_NOBODY] {
        let script = format!("{wrapper} ./unspool dump --json -p {}", job.pid());
        check_threads(&Dump::by(&scratch, &script));
    }
    job.finish().expect_status(0);
}

#[test]
fn a_stopped_process_stays_stopped() {
    let scratch = Scratch::new(BUILD);
    let job = start(&scratch, "./hung 2");
    job.signal(Signal::SIGSTOP);
    let states = format!("grep -h ^State /proc/{}/task/*/status | sort -u", job.pid());
    let is_stopped = || scratch.output(&states) == "State:\tT (stopped)\n";
    await_that("all threads stop", is_stopped);
    let dump = Dump::by(&scratch, &format!("unspool dump --json -p {}", job.pid()));
    dump.assert_whole();
    assert!(dump.groups.iter().all(|group| group["status"] == "stopped"));
    await_that("they stay stopped", is_stopped);
}

#[test]
fn the_functions_and_lines_of_a_thousand_threads_are_gdbs() {
    let scratch = Scratch::new(BUILD);
    let job = start(&scratch, "./hung 1000");
    let dump = Dump::by(&scratch, &format!("unspool dump --json -p {}", job.pid()));
    let mut ours = BTreeMap::new();
    for group in &dump.groups {
        for thread in list(&group["threads"]) {
            ours.insert(thread["tid"].to_string(), places(group, is_in("hung.c")));
        }
    }
    let printed = scratch.output(&format!(
        "gdb -nx -batch -iex 'set debug-file-directory /none' -p {} -ex 'thread apply all bt'",
        job.pid()
    ));
    let mut gdbs = BTreeMap::new();
    for thread in printed.split("\nThread ").skip(1) {
        let tid = thread
            .split("LWP ")
            .nth(1)
            .unwrap()
            .split(')')
            .next()
            .unwrap();
        let mut frames = Vec::new();
        for line in thread.lines() {
            if let Some((call, number)) = line.split_once("hung.c:") {
                let function = call.split(" (").next().unwrap().rsplit(' ').next().unwrap();
                frames.push(format!("{function}:{number}"));
            }
        }
        gdbs.insert(tid.to_owned(), frames);
    }
    // It has moved on.
    let spinner = dump.of_thread("spinner")["threads"][0]["tid"].to_string();
    ours.remove(&spinner);
    gdbs.remove(&spinner);
    assert_eq!(ours.len(), 1004);
    assert_eq!(ours, gdbs);
}

#[test]
fn text_groups_threads_folds_recursion_and_escapes_names() {
    let name = format!("hung-{}", std::process::id());
    let scratch = Scratch::new(&format!("{BUILD}; mv hung {name}"));
    let job = start(&scratch, &format!("./{name} 40"));
    let text = scratch.output(&format!(
        "unspool dump -p {name} -o all.folded -o all.pb.gz"
    ));
    for part in [
        &format!("pid {} \"{name}\": 45 threads\n", job.pid()),
        "\n40 threads, sleeping in futex: ",
        " and 32 more\n",
        "take_lock (inlined) at ",
        "\n1 thread, running: ",
        "that frame repeats 499 more times",
    ] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
    assert!(
        !text.contains('\x1b') && text.lines().count() < 80,
        "{text}"
    );
    let stacks = scratch.read("all.folded");
    assert_eq!(
        (folded::total(&stacks), folded::count(&stacks, ";take_lock")),
        (45, 40)
    );
    let report = scratch.output("unspool report all.pb.gz");
    assert!(report.contains("45 threads"), "{report}");
}

#[test]
fn a_process_that_cannot_be_read_is_refused_with_the_cause() {
    let scratch = Scratch::new(&format!("{BUILD}; {COPY_PROFILER}"));
    let job = start(&scratch, "./hung 1");
    let pid = job.pid().to_string();
    let refusal = |script: &str| scratch.expect(1, script);
    refusal(&format!("{AS_NOBODY} ./unspool dump -p {pid}")).assert_said(&[&pid, "--sudo"]);
    refusal("unspool dump -p 4194304").assert_said(&["4194304"]);
    refusal("unspool dump -p no-such-name").assert_said(&["no-such-name"]);
    refusal(&format!("unspool dump -p {pid} -o out.doc")).assert_said(&["out.doc"]);
}
