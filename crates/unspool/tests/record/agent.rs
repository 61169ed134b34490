//! `unspool agent` and `unspool query`, over processes that the tests start.

use nix::sys::signal::Signal;

use crate::harness::{CHAIN, Job, Scratch};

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
        let mut job = scratch.start(&format!("exec {program} agent -F 199 --interval 200ms --listen 0 {arguments}"));
        job.await_text("unspool: recording");
        let address =
            job.printed()[1].split("metrics are at http://").nth(1).unwrap().split('/').next().unwrap().into();
        Self { job, address }
    }

    /// The whole response.
    pub(crate) fn get(&self, path: &str) -> String {
        use std::io::{Read, Write};
        let (mut stream, mut response) = (std::net::TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    #[track_caller]
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let page = self.get("/metrics");
        page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).expect(&page).parse().unwrap()
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, name: &str, holds: impl Fn(f64) -> bool) {
        let mut tries = (0..3000).inspect(|_| std::thread::sleep(std::time::Duration::from_millis(40)));
        assert!(tries.any(|_| holds(self.metric(name))), "{name} never came right:\n{}", self.get("/metrics"));
    }

    /// Waits for this many more intervals to close.
    pub(crate) fn await_intervals(&self, count: u8) {
        let goal = self.metric("unspool_intervals_total") + f64::from(count);
        self.await_metric("unspool_intervals_total", |now| now >= goal);
    }

    /// The samples that it took, lost and dropped.
    pub(crate) fn stop(self) -> [u64; 3] {
        self.job.signal(Signal::SIGTERM);
        let said = self.job.finish().expect_status(0).stderr.replace(',', "");
        let words = said.split("stopped after").nth(1).unwrap().split_whitespace();
        words.filter_map(|word| word.parse().ok()).take(3).collect::<Vec<_>>().try_into().unwrap()
    }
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
        self.0.run(&format!("mkdir -p group/{path}; echo $$ >group/{path}/cgroup.procs; {command}"));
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
    let (group, id, uid) = (Group::new(&scratch), "5f".repeat(32), "11111111-2222-3333-4444-555555555555");
    let agent = Agent::start(&scratch, "--data data --cgroup group --label zone=a");
    group.run("web.service", "echo $$ >pid; exec ./app");
    agent.await_intervals(2);
    scratch.run("date +%Y-%m-%dT%H:%M:%S.%N%:z >between");
    agent.await_intervals(2);
    group.run(&format!("pod{uid}/{id}"), "./other");
    assert!(agent.get("/healthz").contains(" 200 ") && agent.metric("process_resident_memory_bytes") > 1e6);
    let [taken, ..] = agent.stop();

    assert_eq!(count(&scratch, "--since 1h --where zone=a --where host=$(uname -n)", ""), taken);
    let [first, second] =
        ["app", "other"].map(|thread| count(&scratch, &format!("--where thread={thread}"), CHAIN_STACK));
    assert!(first.min(second) >= 50, "{first} {second}");
    for query in
        ["--where unit=web.service", "--where pid=$(cat pid)", "--where executable=$PWD/app", "--until $(cat between)"]
    {
        assert_eq!(count(&scratch, query, CHAIN_STACK), first, "{query}");
    }
    let in_pod =
        [format!("--where container_id={id}"), format!("--where pod_uid={uid}"), "--where 'cgroup=*/pod*'".into()];
    for query in in_pod.iter().map(String::as_str).chain(["--where executable=other", "--since $(cat between)"]) {
        assert_eq!(count(&scratch, query, CHAIN_STACK), second, "{query}");
    }
    let tags = scratch
        .run(&format!("{QUERY} -o out.pb.gz; go tool pprof -tags out.pb.gz 2>&1; {QUERY} --labels; {QUERY}"))
        .stdout;
    assert!(["): web.service", "unit=web.service", "inner"].iter().all(|text| tags.contains(text)), "{tags}");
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
    group.run("a", &format!("./app; rm app; {container}; /usr/bin/python3 $SRC/runtimes/bare.py"));
    agent.await_intervals(3);
    let is_named = |thread| count(&scratch, &format!("--where thread={thread}"), &format!(";{thread}+0x")) == 0;
    agent.await_metric("unspool_intervals_total", |_| is_named("app") && is_named("inside"));
    agent.job.signal(Signal::SIGKILL);
    agent.job.finish();
    for (thread, text) in [("app", CHAIN_STACK), ("inside", CHAIN_STACK), ("python3", "outer (bare.py)")] {
        assert!(count(&scratch, &format!("--where thread={thread}"), text) >= 50, "{thread}");
    }
    assert!(scratch.run(&format!("{QUERY} --where thread=app")).stdout.contains("chain.c:"));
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
        assert_eq!(scratch.run(&format!("/usr/bin/python3 -c \"{check}\"")).stdout, "('ok',)\n");
    }
    assert!(stored > 0);
}

#[test]
fn a_full_disk_does_not_stop_sampling_and_every_drop_is_counted() {
    let scratch = Scratch::new(&format!("{CHAIN}; mkdir disk"));
    let target = scratch.start("BURN_SECONDS=999 exec ./app");
    let mut holder = scratch.start("exec unshare -m sh -ec 'mount -t tmpfs -o size=4m none disk; echo ready; cat'");
    holder.await_text("ready");
    let (inside, disk) = (format!("nsenter -t {} -m -w", holder.pid()), format!("/proc/{}/cwd/disk", holder.pid()));
    scratch.run(&format!("mkdir bin; printf '#!/bin/sh\nexec {inside} %s \"$@\"' $(command -v unspool) >bin/unspool; chmod +x bin/unspool"));
    let agent = Agent::start_as(&scratch, "bin/unspool", &format!("--data disk/data -p {}", target.pid()));
    agent.await_metric("unspool_store_bytes", |bytes| bytes > 0.0);
    scratch.run(&format!("cat /dev/zero >{disk}/filler || true"));
    agent.await_metric("unspool_dropped_samples_total{reason=\"store\"}", |dropped| dropped >= 60.0);
    assert!(agent.get("/healthz").contains("cannot store profiles: the disk is full"));
    scratch.run(&format!("rm {disk}/filler"));
    agent.await_intervals(2);
    let [taken, lost, dropped] = agent.stop();

    scratch.run("bin/unspool query --data disk/data -o out.pb.gz");
    let profile =
        unspool_profile::Profile::read_pprof(std::fs::File::open(scratch.path("out.pb.gz")).unwrap()).unwrap();
    assert_eq!((profile.total() + dropped, profile.lost), (taken, lost + dropped));
}

#[test]
fn a_query_that_never_ends_or_a_locked_store_does_not_stop_sampling() {
    let scratch = Scratch::new(CHAIN);
    let target = scratch.start("BURN_SECONDS=999 exec ./app");
    let agent = Agent::start(&scratch, &format!("--data data -p {}", target.pid()));
    let hold = |statements| {
        let script = format!(
            "import sqlite3, sys; c = sqlite3.connect('data/profiles.db'); [c.execute(s) for s in {statements}]; print('ready', flush=True); sys.stdin.read()"
        );
        let mut job = scratch.start(&format!("exec /usr/bin/python3 -c \"{script}\""));
        job.await_text("ready");
        job
    };
    let _reader = hold("['BEGIN', 'SELECT * FROM intervals']");
    let before = count(&scratch, "", "");
    agent.await_metric("unspool_samples_total", |_| count(&scratch, "", "") > before + 50);
    assert_eq!(agent.metric("unspool_dropped_samples_total{reason=\"store\"}"), 0.0);

    let writer = hold("['BEGIN IMMEDIATE']");
    agent.await_metric("unspool_dropped_samples_total{reason=\"backlog\"}", |dropped| dropped > 0.0);
    writer.finish();
    agent.await_intervals(2);
    let [taken, _, dropped] = agent.stop();
    assert_eq!(count(&scratch, "", "") + dropped, taken);
}

#[test]
fn a_store_that_is_moved_or_deleted_is_made_anew() {
    let scratch = Scratch::new(&format!("{CHAIN}; mkdir old"));
    let target = scratch.start("BURN_SECONDS=999 exec ./app");
    let agent = Agent::start(&scratch, &format!("--data data -p {}", target.pid()));
    for removal in ["true", "mv data/profiles.db old/", "rm data/profiles.db*", "mv data gone"] {
        scratch.run(removal);
        let has_stacks = "unspool query --data data 2>/dev/null | grep -c inner || true";
        agent.await_metric("unspool_samples_total", |_| scratch.run(has_stacks).stdout.trim() != "0");
    }
    scratch.start("unspool agent --data data -- true").finish().expect_status(1).assert_said(&["another agent"]);
    assert_eq!(agent.stop()[2], 0);
    assert!(scratch.run("unspool query --data old").stdout.contains("inner"));
}

#[test]
fn old_profiles_are_deleted_and_a_deleted_binary_is_let_go() {
    let scratch = Scratch::new(CHAIN);
    let group = Group::new(&scratch);
    let agent = Agent::start(&scratch, "--data data --cgroup group --max-age 2s");
    group.run("a", "./app; rm app");
    let is_held = || !scratch.run(&format!("ls -l /proc/{}/fd | grep app || true", agent.job.pid())).stdout.is_empty();
    agent.await_metric("unspool_complete_stacks_total", |stacks| {
        stacks >= 50.0 && !is_held() && count(&scratch, "", "") == 0
    });
    agent.stop();
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let scratch = Scratch::new("touch file");
    let target = scratch.start("exec cat");
    let agent = Agent::start(&scratch, &format!("--data data -p {}", target.pid()));
    for (command, status, words) in [
        ("agent --data data -- touch ran".into(), 1, &["data", "another agent"][..]),
        ("agent --data file -- touch ran".into(), 1, &["cannot use the store in file"]),
        (format!("agent --data more --listen {} -- touch ran", agent.address), 1, &["cannot listen", "in use"]),
        ("agent --data more --where thread=a -- touch ran".into(), 1, &["by thread"]),
        ("agent --data more --label pid=1 -- touch ran".into(), 2, &["sets pid itself"]),
        ("agent --data more --max-age 30 -- touch ran".into(), 2, &["needs a unit"]),
        ("agent --data more --max-size 500 -- touch ran".into(), 2, &["64K or more"]),
        ("query --data absent".into(), 1, &["absent", "no profiles"]),
        ("query --data data --since soon".into(), 1, &["soon", "03:12"]),
        ("query --data data --where unti=a".into(), 1, &["no label called unti", "unit"]),
    ] {
        scratch.start(&format!("unspool {command}")).finish().expect_status(status).assert_said(words);
    }
    assert!(!scratch.path("ran").exists());
}
