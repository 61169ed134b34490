//! What is asked of Ruby, PHP and Perl alike. Each has the same programs in its folder of
//! `programs/runtimes`.

use std::collections::BTreeSet;
use std::path::Path;

use unspool_profile::Line;

use crate::harness::{Recording, Scratch, assert_in_order};

/// A language, and how its frames are named.
pub(crate) struct Script {
    /// Its folder, which also names its mapping.
    pub(crate) name: &'static str,
    pub(crate) extension: &'static str,
    /// What comes before the name of a function that is defined at the top of a file.
    pub(crate) prefix: &'static str,
    /// `known` has at least so many ways to reach `spin`.
    pub(crate) ways: usize,
    /// Makes one stack, of frames written as `function@file:line`, comparable with another.
    pub(crate) normalise: fn(&str, &str) -> String,
}

fn as_printed(line: &Line) -> String {
    let Some(file) = &line.file else {
        return format!("{}@", line.function);
    };
    let file = Path::new(file).file_name().unwrap().to_string_lossy();
    format!("{}@{file}:{}", line.function, line.line.unwrap_or(0))
}

impl Script {
    pub(super) fn scratch(&self) -> Scratch {
        Scratch::new(&format!("cp $SRC/runtimes/{}/* .", self.name))
    }

    /// The samples that are in `spin`.
    pub(super) fn spinning(&self, recording: &Recording) -> Recording {
        recording.through(&format!("{}spin (*", self.prefix))
    }

    /// Compares the callers of `spin` with those that `known` has printed.
    #[track_caller]
    pub(crate) fn assert_agrees(&self, recording: &Recording, printed: &str) {
        let normalise = |stack: &str| (self.normalise)(stack, printed);
        let truth: BTreeSet<_> = printed.lines().map(normalise).collect();
        assert!(truth.len() >= self.ways, "{printed}");
        let spin = format!("{}spin", self.prefix);
        let mapping = format!("[{}]", self.name);
        let mut stacks = BTreeSet::new();
        for stack in recording.source_stacks(&spin, &[&mapping], |line| Some(as_printed(line))) {
            let (callers, _) = stack.split_once(&format!(";{spin}@")).expect(&stack);
            stacks.insert(normalise(callers));
        }
        let wrong = Vec::from_iter(stacks.difference(&truth));
        let missing = Vec::from_iter(truth.difference(&stacks));
        assert!(
            wrong.is_empty() && missing.is_empty(),
            "wrong: {wrong:#?}\nmissing: {missing:#?}\n{recording}"
        );
        let spinning = self.spinning(recording);
        assert!(spinning.cut() <= spinning.samples() / 100, "{spinning}");
    }

    /// Records `known` under `command`, and checks that.
    #[track_caller]
    pub(super) fn check_known(&self, command: &str) -> Recording {
        let scratch = self.scratch();
        let outcome = scratch.run(&format!("$RECORD -- {command} known.{}", self.extension));
        let recording = scratch.recording(&outcome);
        self.assert_agrees(&recording, &outcome.stdout);
        let unread = recording.stat("interpreter_unread");
        assert!(unread <= 10 + recording.samples() / 20, "{recording}");
        recording
    }

    /// In `reuse`, a frame like `made`, with a digit for its `?`, calls `even` or `odd` by that digit.
    #[track_caller]
    pub(super) fn check_reuse(&self, command: &str, made: &str) -> Recording {
        let command = format!("{command} reuse.{}", self.extension);
        let recording = self.scratch().record("", &command);
        let calls = |digits: &str, callee: &str| -> u64 {
            let pattern = |digit: char| {
                let made = made.replace('?', &digit.to_string());
                format!("...;{made};{}{callee} (reuse.*);...", self.prefix)
            };
            digits
                .chars()
                .map(|digit| recording.count(&pattern(digit)))
                .sum()
        };
        let right = calls("02468", "even").min(calls("13579", "odd"));
        let wrong = calls("02468", "odd") + calls("13579", "even");
        assert!(
            right >= 20 && wrong == 0,
            "{right} and {wrong}: {recording}"
        );
        recording
    }

    /// `still` allocates 64 MiB in `hoard`, and then waits in `rest`, below a call from C.
    #[track_caller]
    pub(super) fn check_waits_heap_and_dump(&self, command: &str) {
        let scratch = self.scratch();
        let still = format!("{command} still.{}", self.extension);
        let frame = |name| format!("{}{name} (still.{})", self.prefix, self.extension);

        scratch.run("mkfifo input");
        let mut target = scratch.start(&format!("exec {still} < input"));
        let input = std::fs::File::create(scratch.path("input")).unwrap();
        target.await_text("ready");
        let pid = target.pid();
        let dumped = scratch.output(&format!(
            "until grep -q pipe /proc/{pid}/wchan; do sleep 0.01; done; unspool dump -p {pid}"
        ));
        let rest = format!("{}rest", self.prefix);
        assert_in_order(&dumped, &["read", &rest, "still.", "__libc_start_main"]);
        let waits = scratch.run_recording(&format!("$RECORD --off-cpu -d 0.2 -p {pid}"));
        assert!(
            waits.through(&frame("rest")).samples() >= 100_000,
            "{waits}"
        );
        drop(input);
        target.finish().expect_status(0);

        for walker in ["kernel", "user"] {
            let record = format!("$RECORD --heap --walker {walker} -- {still} < /dev/null");
            let heap = scratch.run_recording(&record);
            assert!(
                heap.through(&frame("hoard")).samples() >= 48 << 20,
                "{heap}"
            );
        }
    }
}
