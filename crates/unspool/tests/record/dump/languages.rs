//! Python, Java, JavaScript and Go, against each runtime's own account.

use std::collections::BTreeMap;

use super::parsed::{Dump, is_in, list, places};
use crate::harness::scripts::toolchain;
use crate::harness::{Job, Scratch, await_that};

fn dump_of(scratch: &Scratch, job: &Job) -> Dump {
    Dump::by(scratch, &format!("unspool dump --json -p {}", job.pid()))
}

/// Starts a program, and waits until one of its threads reads standard input.
fn start(scratch: &Scratch, command: &str) -> Job {
    let job = scratch.start_until("ready", &format!("exec {command}"));
    let calls = format!("cat /proc/{}/task/*/syscall || true", job.pid());
    await_that("it reads", || {
        let calls = scratch.output(&calls);
        calls.lines().any(|call| call.starts_with("0 0x0 "))
    });
    job
}

/// Each line that `job` has printed is a thread's name, and `FUNCTION:LINE` for its innermost frames
/// in `language`, without their classes.
fn check_own_account(dump: &Dump, job: &Job, language: &str) {
    let printed = job.stdout();
    let accounts: Vec<_> = printed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .collect();
    assert!(!accounts.is_empty());
    for (thread, account) in accounts {
        let group = dump.of_thread(thread);
        let places = places(group, |frame| frame["language"] == language);
        let unqualified = places.iter().map(|place| place.rsplit('.').next().unwrap());
        let ours = unqualified.collect::<Vec<_>>().join(" ");
        assert!(ours.contains(account), "{ours}\n{account}\n{group:#}");
    }
}

#[test]
fn pythons_threads_have_their_names_and_frames() {
    let scratch = Scratch::new("");
    let releases = ["3.9", "3.14"].map(|release| toolchain(&format!("python-{release}")));
    for prefix in ["/usr", &releases[0], &releases[1]] {
        let job = start(&scratch, &format!("{prefix}/bin/python3 $SRC/dump/hung.py"));
        let dump = dump_of(&scratch, &job);
        dump.assert_whole();
        check_own_account(&dump, &job, "python");
        job.finish().expect_status(0);
    }
}

#[test]
fn javas_threads_have_their_names_and_frames() {
    let java = toolchain("java-21");
    let scratch = Scratch::new(&format!("{java}/bin/javac -d . $SRC/dump/Hung.java"));
    let job = start(
        &scratch,
        &format!("{java}/bin/java -XX:+UnlockDiagnosticVMOptions -XX:+ShowHiddenFrames Hung"),
    );
    let dump = dump_of(&scratch, &job);
    check_own_account(&dump, &job, "java");
    let busy = dump.of_thread("busy");
    assert!(busy["truncated"].is_null(), "{busy:#}");
    assert_eq!(places(busy, is_in("Hung.java")), ["Hung.spin:17"]);
    job.finish().expect_status(0);
}

#[test]
fn javascript_has_its_frames() {
    let scratch = Scratch::new("");
    let job = start(
        &scratch,
        &format!("{}/bin/node $SRC/dump/hung.js", toolchain("node-24")),
    );
    let mut dump = dump_of(&scratch, &job);
    dump.assert_whole();
    // Releases differ in what they call the main thread.
    for group in &mut dump.groups {
        if group["threads"][0]["tid"] == job.pid().as_raw() {
            group["threads"][0]["name"] = "node".into();
        }
    }
    check_own_account(&dump, &job, "javascript");
    job.finish().expect_status(0);
}

/// The frames in `main.go` of each parked goroutine in the output of `runtime.Stack`.
fn parked_in(text: &str) -> BTreeMap<u64, Vec<String>> {
    let mut parked = BTreeMap::new();
    for goroutine in text
        .split("goroutine ")
        .filter(|part| part.contains("]:\n"))
    {
        let id = goroutine.split(' ').next().unwrap().parse().unwrap();
        let calls = goroutine.split("created by").next().unwrap();
        let lines: Vec<&str> = calls.lines().skip(1).collect();
        let mut frames = Vec::new();
        for [call, place] in lines.as_chunks().0 {
            if let Some((_, rest)) = place.split_once("main.go:") {
                let function = call.rsplit_once('(').unwrap().0;
                frames.push(format!("{function}:{}", rest.split(' ').next().unwrap()));
            }
        }
        if !goroutine.contains("[running]") {
            parked.insert(id, frames);
        }
    }
    parked
}

#[test]
fn parked_goroutines_are_those_that_go_lists_even_when_stripped() {
    let scratch = Scratch::new("");
    let releases = ["1.18", "1.27"].map(|release| toolchain(&format!("go-{release}")) + "/bin/go");
    for (go, flags) in [
        ("go", ""),
        (&releases[0], "-ldflags='-s -w'"),
        (&releases[1], "-ldflags='-s -w' -buildmode=pie"),
    ] {
        scratch.run(&format!(
            "out=$PWD; cd $SRC/dump/parked; env -u GOROOT {go} build -buildvcs=false {flags} -o $out/parked"
        ));
        let job = start(&scratch, "./parked");
        let dump = dump_of(&scratch, &job);
        let mut ours = BTreeMap::new();
        for group in &dump.groups {
            let mut frames = places(group, is_in("main.go"));
            // Go does not show the wrappers that it makes for a `go` statement.
            frames.retain(|frame| !frame.starts_with("main.main."));
            for id in list(&group["goroutines"]) {
                assert!(group["truncated"].is_null(), "{group:#}");
                if !frames.is_empty() {
                    ours.insert(id.as_u64().unwrap(), frames.clone());
                }
            }
        }
        assert_eq!(ours.len(), 301, "{go}");
        assert_eq!(ours, parked_in(&job.stdout()), "{go}");
        let mut threads = dump
            .groups
            .iter()
            .filter(|group| group["syscall"] == "read");
        assert_eq!(
            places(threads.next().unwrap(), is_in("main.go")),
            ["main.main:42"]
        );
        job.finish().expect_status(0);
    }
}
