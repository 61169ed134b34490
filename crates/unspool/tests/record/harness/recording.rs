//! What a recording wrote, and the checks on it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::path::Path;

use serde_json::Value;
use unspool_profile::{Frame, Profile, Stack};

use super::folded::Line;
use super::pattern::{Pattern, fits};
use super::truth::{BURN_SECONDS, Truth, least_samples};

/// How many stacks the message of a failure shows.
const SHOWN_STACKS: usize = 12;

#[derive(Clone)]
pub(crate) struct Recording {
    lines: Vec<Line>,
    stats: Value,
    pub(crate) profile: Profile,
    /// The CPU time that the percentages of a [`Truth`] are of.
    burn_seconds: f64,
    /// The command and what it said, for the message of a failure.
    origin: String,
}

impl Recording {
    /// Reads the `.folded`, `.pb.gz` and `.json` files at `stem`, and checks that their counts add
    /// up.
    #[track_caller]
    pub(crate) fn read(stem: &Path, origin: String) -> Self {
        let text = |extension| fs::read_to_string(stem.with_extension(extension)).expect(&origin);
        let pprof = File::open(stem.with_extension("pb.gz")).expect(&origin);
        let recording = Self {
            lines: text("folded").lines().map(Line::parse).collect(),
            stats: serde_json::from_str(&text("json")).unwrap(),
            profile: Profile::read_pprof(pprof).unwrap(),
            burn_seconds: BURN_SECONDS,
            origin,
        };
        recording.assert_counts_add_up();
        recording
    }

    #[track_caller]
    fn assert_counts_add_up(&self) {
        assert_eq!(self.samples(), self.profile.total(), "{self}");

        let cut_by_reason = self.stats["truncated"].as_object().unwrap();
        let cut: u64 = cut_by_reason.values().flat_map(Value::as_u64).sum();
        let user_stacks = self.stat("samples") - self.stat("no_user_stack");
        assert_eq!(self.stat("complete") + cut, user_stacks, "{self}");
        let walked = self.stat("walked_in_kernel") + self.stat("walked_in_user");
        assert_eq!(walked, user_stacks, "{self}");

        // With any other measure, `--stats` counts stacks and the profile has their weights.
        if self.profile.measure().is_samples() {
            assert_eq!(self.samples(), self.stat("samples"), "{self}");
            assert_eq!(self.cut(), cut, "{self}");
        }
    }

    /// For a program that was run for `factor` times as long as usual.
    pub(crate) fn with_longer_burn(mut self, factor: u32) -> Self {
        self.burn_seconds *= f64::from(factor);
        self
    }

    /// A count from `--stats`.
    #[track_caller]
    pub(crate) fn stat(&self, name: &str) -> u64 {
        let Some(count) = self.stats[name].as_u64() else {
            panic!("no {name} in {}", self.stats);
        };
        count
    }

    pub(crate) fn samples(&self) -> u64 {
        self.sum(|_| true)
    }

    /// The samples whose stack does not reach its root.
    pub(crate) fn cut(&self) -> u64 {
        self.sum(Line::is_cut)
    }

    /// The samples whose stack matches `pattern`.
    pub(crate) fn count(&self, pattern: &str) -> u64 {
        let pattern = Pattern::new(pattern);
        self.sum(|line| pattern.matches(&line.frames))
    }

    /// Each stack's frames from the root, with its samples.
    pub(crate) fn stacks(&self) -> impl Iterator<Item = (&[String], u64)> {
        self.lines.iter().map(|line| (&line.frames[..], line.count))
    }

    /// Narrows the stacks to those that have a frame like `glob`.
    pub(crate) fn through(&self, glob: &str) -> Self {
        self.narrowed(|line| line.has(glob))
    }

    /// Narrows the stacks to those that have no frame like `glob`.
    pub(crate) fn without(&self, glob: &str) -> Self {
        self.narrowed(|line| !line.has(glob))
    }

    /// Narrows the stacks to those of threads with a name like `glob`.
    pub(crate) fn thread(&self, glob: &str) -> Self {
        self.narrowed(|line| fits(glob, &line.thread))
    }

    /// The pids of the threads called `name`.
    pub(crate) fn pids(&self, name: &str) -> BTreeSet<u32> {
        let threads = self.profile.threads.iter();
        let named = threads.filter(|thread| thread.name == name);
        named.map(|thread| thread.pid).collect()
    }

    /// The frames of one of the profile's stacks, from the root.
    fn frames_of(&self, stack: &Stack) -> impl Iterator<Item = &Frame> {
        let ids = stack.frames.iter().rev();
        ids.map(|id| &self.profile.frames[id.0 as usize])
    }

    /// Whether `function` is in one of the profile's stacks.
    pub(crate) fn stack_has(&self, stack: &Stack, function: &str) -> bool {
        let mut lines = self.frames_of(stack).flat_map(|frame| &frame.lines);
        lines.any(|line| line.function == function)
    }

    /// The distinct stacks through `function`, from the root. Each is the texts that `show` gives
    /// for its frames in `mappings`, with `;` between them.
    pub(crate) fn source_stacks(
        &self,
        function: &str,
        mappings: &[&str],
        show: impl Fn(&unspool_profile::Line) -> Option<String>,
    ) -> BTreeSet<String> {
        let mut shown = BTreeSet::new();
        for stack in &self.profile.stacks {
            if !self.stack_has(stack, function) {
                continue;
            }
            let mut texts = Vec::new();
            for frame in self.frames_of(stack) {
                let mapping = &self.profile.mappings[frame.mapping.0 as usize];
                if mappings.contains(&mapping.path.as_str()) {
                    texts.extend(frame.lines.iter().rev().filter_map(&show));
                }
            }
            shown.insert(texts.join(";"));
        }
        shown
    }

    /// Checks that each true stack has the samples that its time calls for, and that no stack
    /// contradicts the truth.
    #[track_caller]
    pub(crate) fn assert_stacks(&self, truth: Truth) {
        assert!(
            truth.iter().any(|stack| stack.percent.is_some()),
            "the test is too weak: an empty recording would pass for {truth:?}"
        );
        self.assert_none_contradicts(&Vec::from_iter(truth.iter().map(|stack| stack.pattern)));
        for stack in truth {
            let Some(percent) = stack.percent else {
                continue;
            };
            let seconds = percent as f64 / 100.0 * self.burn_seconds;
            let due = (seconds / self.profile.period.as_secs_f64()).floor();
            // A busy machine can keep the profiler from its rings. Samples that it counted as lost
            // make up for those that are missing, but for no more than half.
            let found = self.count(stack.pattern);
            let excused = self.stat("lost").min(found);
            assert!(
                found + excused >= least_samples(due),
                "{found} samples where {due} were due in {}: {self}",
                stack.pattern
            );
        }
    }

    /// Like [`Recording::assert_stacks`], for stacks whose shares of the time are not known.
    /// Together they must have `least` samples.
    #[track_caller]
    pub(crate) fn assert_at_least(&self, least: u64, patterns: &[&str]) {
        self.assert_none_contradicts(patterns);
        self.assert_enough(least, self.count_any(patterns), patterns);
    }

    /// Checks that there are `least` samples, and that every one matches one of `patterns`.
    #[track_caller]
    pub(crate) fn assert_all_match(&self, least: u64, patterns: &[&str]) {
        let parsed = parse(patterns);
        let others = self.narrowed(|line| !matches_any(&parsed, line));
        assert!(others.lines.is_empty(), "not {patterns:?}: {others}");
        self.assert_enough(least, self.samples(), patterns);
    }

    #[track_caller]
    fn assert_enough(&self, least: u64, found: u64, patterns: &[&str]) {
        assert!(least > 0, "the test is too weak: it asks for no sample");
        assert!(found >= least, "only {found} are {patterns:?}: {self}");
    }

    /// Checks that a stack with the innermost named frame of a pattern matches one, but for a cut;
    /// that hardly any stack is cut; and that little is left over for start-up and exit.
    #[track_caller]
    fn assert_none_contradicts(&self, truth: &[&str]) {
        let patterns = parse(truth);
        let others = self.narrowed(|line| !matches_any(&patterns, line));

        let wrong = others.narrowed(|line| contradicts(&patterns, line));
        assert!(
            wrong.lines.is_empty(),
            "stacks differ from {truth:?}: {wrong}"
        );
        assert!(
            others.cut() <= 1 + self.samples() / 100,
            "stacks are cut: {others}"
        );
        let unexplained = others.narrowed(Line::has_user_frames);
        assert!(
            unexplained.samples() <= 20 + self.samples() / 10,
            "more than start-up and exit is not {truth:?}: {unexplained}"
        );
    }

    fn count_any(&self, patterns: &[&str]) -> u64 {
        let patterns = parse(patterns);
        self.sum(|line| matches_any(&patterns, line))
    }

    fn narrowed(&self, keep: impl Fn(&Line) -> bool) -> Self {
        let mut narrowed = self.clone();
        narrowed.lines.retain(keep);
        narrowed
    }

    fn sum(&self, is_counted: impl Fn(&Line) -> bool) -> u64 {
        let counted = self.lines.iter().filter(|line| is_counted(line));
        counted.map(|line| line.count).sum()
    }
}

fn parse(patterns: &[&str]) -> Vec<Pattern> {
    patterns.iter().map(|text| Pattern::new(text)).collect()
}

fn matches_any(patterns: &[Pattern], line: &Line) -> bool {
    patterns.iter().any(|pattern| pattern.matches(&line.frames))
}

/// Whether `line`, which matches none of `patterns`, should have matched one.
fn contradicts(patterns: &[Pattern], line: &Line) -> bool {
    if line.is_cut() {
        let below_the_cut = &line.frames[1..];
        if patterns.iter().any(|each| each.ends_with(below_the_cut)) {
            return false;
        }
    }
    let mut names = patterns.iter().filter_map(Pattern::innermost_name);
    names.any(|name| line.has(name))
}

impl fmt::Display for Recording {
    /// Shows the most frequent stacks, cut ones first, and where they came from.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self.lines.iter().collect();
        lines.sort_by_key(|line| Reverse((line.is_cut(), line.count)));
        writeln!(out, "{} samples", self.samples())?;
        for line in lines.iter().take(SHOWN_STACKS) {
            writeln!(out, "{line}")?;
        }
        write!(out, "from {}{}", self.origin, self.stats)
    }
}
