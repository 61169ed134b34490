//! `unspool agent` and `unspool query`, over processes that the tests start.

use nix::sys::signal::Signal;
use unspool_profile::Profile;

use crate::harness::{CHAIN, Job, Scratch};
use crate::walkers::COPY_PROFILER;

const QUERY: &str = "unspool query --data data";
const CHAIN_STACK: &str = ";main;outer;middle;inner ";

/// An agent that closes five profiles a second, once it is sampling.
pub(crate) struct Agent {
    pub(crate) job: Job,
    address: String,
}

impl Agent {
    pub(crate) fn start(scratch: &Scratch, arguments: &str) -> Self {
        Self::start_as(scratch, "unspool", arguments)
    }

    fn start_as(scratch: &Scratch, program: &str, arguments: &str) -> Self {
        let mut job = scratch.start(&format!(
            "exec {program} agent -F 199 --interval 200ms --listen 0 {arguments}"
        ));
        job.await_text("unspool: recording");
        let address = job.printed()[1]
            .split("metrics are at http://")
            .nth(1)
            .unwrap()
            .split('/')
            .next()
            .unwrap()
            .into();
        Self { job, address }
    }

    /// The whole response.
    pub(crate) fn get(&self, path: &str) -> String {
        use std::io::{Read, Write};
        let (mut stream, mut response) = (
            std::net::TcpStream::connect(&self.address).unwrap(),
            String::new(),
        );
        write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    #[track_caller]
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let page = self.get("/metrics");
        page.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
            .expect(&page)
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, name: &str, holds: impl Fn(f64) -> bool) {
        let mut tries =
            (0..3000).inspect(|_| std::thread::sleep(std::time::Duration::from_millis(40)));
        assert!(
            tries.any(|_| holds(self.metric(name))),
            "{name} never came right:\n{}",
            self.get("/metrics")
        );
    }

    #[track_caller]
    fn await_health(&self, text: &str) {
        self.await_metric("unspool_intervals_total", |_| {
            self.get("/healthz").contains(text)
        });
    }

    /// Waits for this many more intervals to close.
    pub(crate) fn await_intervals(&self, count: u8) {
        let goal = self.metric("unspool_intervals_total") + f64::from(count);
        self.await_metric("unspool_intervals_total", |now| now >= goal);
    }

    /// The samples that it took, lost and dropped.
    pub(crate) fn stop(self) -> [u64; 3] {
        self.job.signal(Signal::SIGTERM);
        totals(&self.job.finish().expect_status(0).stderr)
    }
}

/// The samples that an agent said it took, lost and dropped.
fn totals(said: &str) -> [u64; 3] {
    let summary = said
        .split("stopped after")
        .nth(1)
        .expect(said)
        .replace(',', "");
    let numbers = summary
        .split_whitespace()
        .filter_map(|word| word.parse().ok());
    numbers.take(3).collect::<Vec<_>>().try_into().unwrap()
}

/// The samples in the stacks that have `text`.
#[track_caller]
fn count(scratch: &Scratch, query: &str, text: &str) -> u64 {
    scratch.run(&format!("{QUERY} {query} -o out.folded"));
    let lines = scratch.read("out.folded");
    lines
        .lines()
        .filter(|line| line.contains(text))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

/// A cgroup of a test's own, which scripts know by the link `group`.
pub(crate) struct Group<'a>(&'a Scratch);

impl<'a> Group<'a> {
    pub(crate) fn new(scratch: &'a Scratch) -> Self {
        scratch.run(
            r#"tree=$(awk '$3 == "cgroup2" { print $2; exit }' /proc/mounts)
            ln -s "$(mktemp -d "$tree$(sed -n 's/^0:://p' /proc/self/cgroup)/test-XXXXXX")" group"#,
        );
        Self(scratch)
    }

    /// Runs `command` in the cgroup at `path` below this one.
    fn run(&self, path: &str, command: &str) {
        self.0.run(&format!(
            "mkdir -p group/{path}; echo $$ >group/{path}/cgroup.procs; {command}"
        ));
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        self.0.start("find group/ -depth -type d -printf '%P\n' | while read -r below; do rmdir $(readlink group)/$below; done").finish();
    }
}

#[test]
fn samples_are_found_by_every_label_and_by_time() {
    let scratch = Scratch::new(&format!("{CHAIN}; cp app other"));
    let (group, id, uid) = (
        Group::new(&scratch),
        "5f".repeat(32),
        "11111111-2222-3333-4444-555555555555",
    );
    let agent = Agent::start(&scratch, "--data data --cgroup group --label zone=a");
    group.run("web.service", "echo $$ >pid; exec ./app");
    agent.await_intervals(2);
    scratch.run("date +%Y-%m-%dT%H:%M:%S.%N%:z >between");
    agent.await_intervals(2);
    group.run(&format!("pod{uid}/{id}"), "./other");
    assert!(
        agent.get("/healthz").contains(" 200 ")
            && agent.metric("process_resident_memory_bytes") > 1e6
    );
    let [taken, ..] = agent.stop();

    assert_eq!(
        count(
            &scratch,
            "--since 1h --where zone=a --where host=$(uname -n)",
            ""
        ),
        taken
    );
    let [first, second] = ["app", "other"]
        .map(|thread| count(&scratch, &format!("--where thread={thread}"), CHAIN_STACK));
    assert!(first.min(second) >= 50, "{first} {second}");
    for query in [
        "--where unit=web.service",
        "--where pid=$(cat pid)",
        "--where executable=$PWD/app",
        "--until $(cat between)",
    ] {
        assert_eq!(count(&scratch, query, CHAIN_STACK), first, "{query}");
    }
    let in_pod = [
        format!("--where container_id={id}"),
        format!("--where pod_uid={uid}"),
        "--where 'cgroup=*/pod*'".into(),
    ];
    for query in in_pod
        .iter()
        .map(String::as_str)
        .chain(["--where executable=other", "--since $(cat between)"])
    {
        assert_eq!(count(&scratch, query, CHAIN_STACK), second, "{query}");
    }
    let tags = scratch
        .run(&format!(
            "{QUERY} -o out.pb.gz; go tool pprof -tags out.pb.gz 2>&1; {QUERY} --labels; {QUERY}"
        ))
        .stdout;
    assert!(
        ["): web.service", "unit=web.service", "inner"]
            .iter()
            .all(|text| tags.contains(text)),
        "{tags}"
    );
}

#[test]
fn a_process_that_a_filter_rejects_is_not_sampled() {
    let scratch = Scratch::new(&format!("{CHAIN}; cp app other"));
    scratch.run("unspool agent --data data -F 199 --where 'executable=ot*' -- sh -c './app; ./other; exec ./app'");
    assert_eq!(count(&scratch, "--where executable!=other", ""), 0);
    assert!(count(&scratch, "", CHAIN_STACK) >= 50);
}

#[test]
fn names_outlive_a_deleted_binary_a_container_and_python_even_if_the_agent_is_killed() {
    let scratch = Scratch::new("$CC -g $SRC/chain.c -o app; cp app inside");
    let group = Group::new(&scratch);
    let agent = Agent::start(&scratch, "--data data --cgroup group");
    let container = "unshare -m sh -ec 'mount -t tmpfs none /mnt; mv inside /mnt; /mnt/inside'";
    group.run(
        "a",
        &format!("./app; rm app; {container}; /usr/bin/python3 $SRC/runtimes/bare.py"),
    );
    agent.await_intervals(3);
    let is_named = |thread| {
        count(
            &scratch,
            &format!("--where thread={thread}"),
            &format!(";{thread}+0x"),
        ) == 0
    };
    agent.await_metric("unspool_intervals_total", |_| {
        is_named("app") && is_named("inside")
    });
    agent.job.signal(Signal::SIGKILL);
    agent.job.finish();
    for (thread, text) in [
        ("app", CHAIN_STACK),
        ("inside", CHAIN_STACK),
        ("python3", "outer (bare.py)"),
    ] {
        assert!(
            count(&scratch, &format!("--where thread={thread}"), text) >= 50,
            "{thread}"
        );
    }
    assert!(
        scratch
            .run(&format!("{QUERY} --where thread=app"))
            .stdout
            .contains("chain.c:")
    );
}

#[test]
fn being_killed_at_any_moment_loses_nothing_that_was_stored_and_damages_nothing() {
    let scratch = Scratch::new(CHAIN);
    let target = scratch.start("BURN_SECONDS=999 exec ./app");
    let mut stored = 0;
    for round in 0..6 {
        let agent = Agent::start(&scratch, &format!("--data data -p {}", target.pid()));
        agent.await_metric("unspool_store_bytes", |bytes| bytes > 0.0);
        agent.await_intervals(1);
        let seen = count(&scratch, "", CHAIN_STACK);
        std::thread::sleep(std::time::Duration::from_micros(round * 41_300));
        agent.job.signal(Signal::SIGKILL);
        agent.job.finish();
        assert!(seen >= stored && count(&scratch, "", CHAIN_STACK) >= seen);
        stored = seen;
        let check = "import sqlite3; print(*sqlite3.connect('data/profiles.db').execute('PRAGMA integrity_check'))";
        assert_eq!(
            scratch
                .run(&format!("/usr/bin/python3 -c \"{check}\""))
                .stdout,
            "('ok',)\n"
        );
    }
    assert!(stored > 0);
}

#[test]
fn a_full_disk_loses_nothing_even_if_it_is_full_from_the_start() {
    let scratch = Scratch::new(&format!("{CHAIN}; mkdir disk"));
    let target = scratch.start("BURN_SECONDS=999 exec ./app");
    let mut holder = scratch
        .start("exec unshare -m sh -ec 'mount -t tmpfs -o size=4m none disk; echo ready; cat'");
    holder.await_text("ready");
    let (inside, disk) = (
        format!("nsenter -t {} -m -w", holder.pid()),
        format!("/proc/{}/cwd/disk", holder.pid()),
    );
    scratch.run(&format!("mkdir bin; printf '#!/bin/sh\nexec {inside} %s \"$@\"' $(command -v unspool) >bin/unspool; chmod +x bin/unspool"));
    let fill = format!("cat /dev/zero >{disk}/filler || true");
    let recover = |agent: &Agent| {
        agent.await_metric("unspool_backlog_samples", |held| held >= 60.0);
        agent.await_health("cannot store profiles: the disk is full");
        scratch.run(&format!("rm {disk}/filler"));
        agent.await_health(" 200 ");
    };
    scratch.run(&fill);
    let agent = Agent::start_as(
        &scratch,
        "bin/unspool",
        &format!("--data disk/data -p {}", target.pid()),
    );
    recover(&agent);
    scratch.run(&fill);
    recover(&agent);
    let [taken, lost, dropped] = agent.stop();

    let profile = stored(&scratch, "bin/unspool query --data disk/data");
    assert_eq!((profile.total(), profile.lost, dropped), (taken, lost, 0));
}

/// What a query gives.
fn stored(scratch: &Scratch, query: &str) -> Profile {
    scratch.run(&format!("{query} -o out.pb.gz"));
    Profile::read_pprof(std::fs::File::open(scratch.path("out.pb.gz")).unwrap()).unwrap()
}

/// Runs statements on the store from another program, which keeps its locks until it is finished.
fn hold(scratch: &Scratch, statements: &str) -> Job {
    let script = format!(
        "import sqlite3, sys; c = sqlite3.connect('data/profiles.db', timeout=60); [c.execute(s) for s in {statements}]; print('ready', flush=True); sys.stdin.read()"
    );
    let mut job = scratch.start(&format!("exec /usr/bin/python3 -c \"{script}\""));
    job.await_text("ready");
    job
}

const LOCK: &str = "['BEGIN IMMEDIATE']";

#[test]
fn a_locked_store_gets_everything_later_in_order_and_named_while_pushes_go_on() {
    let (scratch, _backend, address) = crate::push::backend();
    let group = Group::new(&scratch);
    let push = format!("--push otlp+https://{address} --push-ca ca.pem");
    let agent = Agent::start(&scratch, &format!("--data data --cgroup group {push}"));
    agent.await_metric("unspool_store_bytes", |bytes| bytes > 0.0);
    let _query_that_never_ends = hold(&scratch, "['BEGIN', 'SELECT * FROM intervals']");
    let lock = hold(&scratch, LOCK);
    group.run("a", "./app; rm app");
    agent.await_intervals(2);
    let taken = agent.metric("unspool_samples_total");
    agent.await_metric("unspool_push_samples_total", |pushed| pushed == taken);
    agent.await_health("another program has it locked");
    assert_eq!(
        (
            agent.metric("unspool_backlog_samples"),
            count(&scratch, "", "")
        ),
        (taken, 0)
    );

    lock.finish();
    agent.await_metric("unspool_backlog_samples", |held| held == 0.0);
    assert_eq!(agent.stop()[2], 0);
    assert_eq!(count(&scratch, "", ""), taken as u64);
    assert!(count(&scratch, "", CHAIN_STACK) >= 50);
    let out_of_order = "SELECT count(*) FROM intervals a JOIN intervals b ON b.id = a.id + 1 WHERE b.start < a.end";
    let check = format!(
        "import sqlite3; print(*sqlite3.connect('data/profiles.db').execute('{out_of_order}'))"
    );
    assert_eq!(
        scratch
            .run(&format!("/usr/bin/python3 -c \"{check}\""))
            .stdout,
        "(0,)\n"
    );
}

#[test]
fn what_overflows_the_backlog_is_counted_and_what_is_held_at_the_end_gets_a_last_try() {
    let scratch = Scratch::new(CHAIN);
    let target = scratch.start("BURN_SECONDS=999 exec ./app");
    let mut agent = Agent::start(
        &scratch,
        &format!("--data data --backlog-size 64K -p {}", target.pid()),
    );
    let lock = hold(&scratch, LOCK);
    agent.job.await_text("have filled --backlog-size");
    agent.await_intervals(1);
    let held = agent.metric("unspool_backlog_bytes");
    agent.await_intervals(3);
    // Only the names of what is already there may still be added.
    assert!(
        held > 32e3 && agent.metric("unspool_backlog_bytes") < 80e3,
        "{}",
        agent.get("/metrics")
    );

    agent.job.signal(Signal::SIGTERM);
    agent.job.await_text("that found no room");
    lock.finish();
    let [taken, lost, dropped] = totals(&agent.job.finish().expect_status(0).stderr);
    let profile = stored(&scratch, QUERY);
    assert!(dropped > 0);
    assert_eq!(
        (profile.total() + dropped, profile.lost),
        (taken, lost + dropped)
    );
}

#[test]
fn a_store_that_is_locked_from_start_to_end_costs_no_push_and_fails_the_agent() {
    let (scratch, backend, address) = crate::push::backend();
    scratch.run("unspool agent --data data --where pid=0 -- true");
    let lock = hold(
        &scratch,
        "['PRAGMA locking_mode = EXCLUSIVE', 'BEGIN EXCLUSIVE']",
    );
    let command = format!(
        "unspool agent -F 199 --data data --push otlp+https://{address} --push-ca ca.pem -- ./app"
    );
    let outcome = scratch.start(&command).finish().expect_status(1);
    let [taken, _, dropped] = totals(&outcome.stderr);
    outcome.assert_said(&[&format!("did not take the last {taken} samples"), "locked"]);
    outcome.assert_said(&[&format!("pushed {taken} samples")]);
    assert!(taken >= 50 && dropped == taken && backend.printed()[0].contains("/profiles"));
    lock.finish();
    assert_eq!(count(&scratch, "", ""), 0);
}

#[test]
fn a_store_that_is_moved_or_deleted_is_made_anew() {
    let scratch = Scratch::new(&format!("{CHAIN}; mkdir old"));
    let target = scratch.start("BURN_SECONDS=999 exec ./app");
    let agent = Agent::start(&scratch, &format!("--data data -p {}", target.pid()));
    for removal in [
        "true",
        "mv data/profiles.db old/",
        "rm data/profiles.db*",
        "mv data gone",
    ] {
        scratch.run(removal);
        let has_stacks = "unspool query --data data 2>/dev/null | grep -c inner || true";
        agent.await_metric("unspool_samples_total", |_| {
            scratch.run(has_stacks).stdout.trim() != "0"
        });
    }
    scratch
        .start("unspool agent --data data -- true")
        .finish()
        .expect_status(1)
        .assert_said(&["another agent"]);
    assert_eq!(agent.stop()[2], 0);
    assert!(
        scratch
            .run("unspool query --data old")
            .stdout
            .contains("inner")
    );
}

#[test]
fn old_profiles_are_deleted_and_a_deleted_binary_is_let_go() {
    let scratch = Scratch::new(CHAIN);
    let group = Group::new(&scratch);
    let agent = Agent::start(&scratch, "--data data --cgroup group --max-age 2s");
    group.run("a", "./app; rm app");
    let is_held = || {
        !scratch
            .run(&format!(
                "ls -l /proc/{}/fd | grep app || true",
                agent.job.pid()
            ))
            .stdout
            .is_empty()
    };
    agent.await_metric("unspool_complete_stacks_total", |stacks| {
        stacks >= 50.0 && !is_held() && count(&scratch, "", "") == 0
    });
    agent.stop();
}

/// The guests have kernels that do want it.
#[test]
fn cap_sys_admin_is_given_up_by_every_thread_where_the_kernel_does_not_want_it() {
    let scratch = Scratch::new(&format!(
        "{CHAIN}; {COPY_PROFILER}; setcap cap_bpf,cap_perfmon,cap_sys_admin=ep unspool"
    ));
    let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    scratch.run("cp unspool lesser; setcap cap_bpf,cap_perfmon=ep lesser");
    let is_wanted = scratch
        .start(&format!("{nobody} ./lesser agent --data other -- true"))
        .finish()
        .status
        != 0;
    let command = "sh -c 'cat /proc/$PPID/task/*/status >threads; exec ./app'";
    scratch.run(&format!(
        "{nobody} ./unspool agent --data data -F 199 --walker kernel -- {command}"
    ));
    let threads = scratch.read("threads");
    let permitted = Vec::from_iter(
        threads
            .lines()
            .filter_map(|line| line.strip_prefix("CapPrm:\t")),
    );
    let others = permitted
        .iter()
        .filter(|&&set| set == "000000c000000000")
        .count();
    assert!(
        others >= 3 && permitted.len() - others == usize::from(is_wanted),
        "{permitted:?}"
    );
    assert!(count(&scratch, "", CHAIN_STACK) >= 50);
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let scratch = Scratch::new("touch file");
    let target = scratch.start("exec cat");
    let agent = Agent::start(&scratch, &format!("--data data -p {}", target.pid()));
    for (command, status, words) in [
        (
            "agent --data data -- touch ran".into(),
            1,
            &["data", "another agent"][..],
        ),
        (
            "agent --data file -- touch ran".into(),
            1,
            &["cannot use the store in file"],
        ),
        (
            format!("agent --data more --listen {} -- touch ran", agent.address),
            1,
            &["cannot listen", "in use"],
        ),
        (
            "agent --data more --where thread=a -- touch ran".into(),
            1,
            &["by thread"],
        ),
        (
            "agent --data more --label pid=1 -- touch ran".into(),
            2,
            &["sets pid itself"],
        ),
        (
            "agent --data more --max-age 30 -- touch ran".into(),
            2,
            &["needs a unit"],
        ),
        (
            "agent --data more --max-size 500 -- touch ran".into(),
            2,
            &["64K or more"],
        ),
        ("query --data absent".into(), 1, &["absent", "no profiles"]),
        (
            "query --data data --since soon".into(),
            1,
            &["soon", "03:12"],
        ),
        (
            "query --data data --where unti=a".into(),
            1,
            &["no label called unti", "unit"],
        ),
    ] {
        scratch
            .start(&format!("unspool {command}"))
            .finish()
            .expect_status(status)
            .assert_said(words);
    }
    assert!(!scratch.path("ran").exists());
}
