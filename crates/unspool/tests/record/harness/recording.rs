//! What a recording wrote, and the checks on it.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::path::Path;

use serde_json::Value;
use unspool_profile::Profile;

use super::BURN_SECONDS;
use super::pattern::{Pattern, fits};

/// The stacks that a program has, as patterns, each with the least percentage of [`BURN_SECONDS`]
/// spent in it.
pub(crate) type Truth<'a> = &'a [(u64, &'a str)];

/// A line of folded text, less the frames in which a program reads its clock.
#[derive(Clone)]
struct Line {
    thread: String,
    frames: Vec<String>,
    count: u64,
}

impl Line {
    fn parse(text: &str) -> Self {
        let (stack, count) = text.rsplit_once(' ').unwrap();
        let mut names = stack.split(';').map(String::from);
        let thread = names.next().unwrap();
        Self {
            thread,
            frames: names
                .take_while(|name| !name.starts_with("burn_clock"))
                .collect(),
            count: count.parse().unwrap(),
        }
    }

    fn is_cut(&self) -> bool {
        self.frames
            .first()
            .is_some_and(|root| root.starts_with("[truncated: "))
    }

    fn has(&self, glob: &str) -> bool {
        self.frames.iter().any(|frame| fits(glob, frame))
    }
}

#[derive(Clone)]
pub(crate) struct Recording {
    lines: Vec<Line>,
    stats: Value,
    pub(crate) profile: Profile,
    /// How it came about, for a failure's message.
    story: String,
}

impl Recording {
    /// Reads the `.folded`, `.pb.gz` and `.json` files at `stem`, and checks that their counts add
    /// up.
    #[track_caller]
    pub(crate) fn read(stem: &Path, story: String) -> Self {
        let text = |extension| fs::read_to_string(stem.with_extension(extension)).expect(&story);
        let recording = Self {
            lines: text("folded").lines().map(Line::parse).collect(),
            stats: serde_json::from_str(&text("json")).unwrap(),
            profile: Profile::read_pprof(File::open(stem.with_extension("pb.gz")).unwrap())
                .unwrap(),
            story,
        };
        let stat = |name| recording.stat(name);
        let cut: u64 = recording.stats["truncated"]
            .as_object()
            .unwrap()
            .values()
            .flat_map(Value::as_u64)
            .sum();
        assert_eq!(
            recording.samples(),
            recording.profile.total(),
            "{recording}"
        );
        let totals = [
            stat("complete") + cut + stat("no_user_stack"),
            stat("walked_in_kernel") + stat("walked_in_user") + stat("no_user_stack"),
        ];
        assert_eq!(totals, [stat("samples"); 2], "{recording}");
        if recording.profile.measure().is_samples() {
            assert_eq!(
                (recording.samples(), recording.cut()),
                (stat("samples"), cut),
                "{recording}"
            );
        }
        recording
    }

    /// A count from `--stats`.
    #[track_caller]
    pub(crate) fn stat(&self, name: &str) -> u64 {
        self.stats[name]
            .as_u64()
            .unwrap_or_else(|| panic!("no {name} in {}", self.stats))
    }

    pub(crate) fn samples(&self) -> u64 {
        self.sum(|_| true)
    }

    pub(crate) fn cut(&self) -> u64 {
        self.sum(Line::is_cut)
    }

    /// The samples whose stack matches `pattern`.
    pub(crate) fn count(&self, pattern: &str) -> u64 {
        let pattern = Pattern::new(pattern);
        self.sum(|line| pattern.matches(&line.frames))
    }

    /// Narrows the stacks to those that have a frame like `glob`.
    pub(crate) fn through(&self, glob: &str) -> Self {
        self.narrowed(|line| line.has(glob))
    }

    /// Narrows the stacks to those of threads with a name like `glob`.
    pub(crate) fn thread(&self, glob: &str) -> Self {
        self.narrowed(|line| fits(glob, &line.thread))
    }

    /// The pids of the threads called `name`.
    pub(crate) fn pids(&self, name: &str) -> BTreeSet<u32> {
        self.profile
            .threads
            .iter()
            .filter(|thread| thread.name == name)
            .map(|thread| thread.pid)
            .collect()
    }

    /// The distinct stacks through `function`, from the root, by what `show` makes of their frames
    /// in `mappings`.
    pub(crate) fn sources_below(
        &self,
        function: &str,
        mappings: &[&str],
        show: impl Fn(&unspool_profile::Line) -> String,
    ) -> BTreeSet<String> {
        let Profile {
            stacks,
            frames,
            mappings: all,
            ..
        } = &self.profile;
        let stacks = stacks
            .iter()
            .map(|stack| stack.frames.iter().map(|id| &frames[id.0 as usize]));
        let through = stacks.filter(|stack| {
            stack
                .clone()
                .flat_map(|frame| &frame.lines)
                .any(|line| line.function == function)
        });
        through
            .map(|stack| {
                let own = stack
                    .filter(|frame| mappings.contains(&&all[frame.mapping.0 as usize].path[..]));
                let shown = own.flat_map(|frame| &frame.lines).rev().map(&show);
                shown
                    .filter(|text| !text.is_empty())
                    .collect::<Vec<_>>()
                    .join(";")
            })
            .collect()
    }

    /// Checks that each true stack has its samples, that no stack through a true one's last named
    /// frame differs from the truth, and that hardly any is cut.
    #[track_caller]
    pub(crate) fn assert_stacks(&self, truth: Truth) {
        let patterns: Vec<_> = truth.iter().map(|(_, text)| Pattern::new(text)).collect();
        let mut others =
            self.narrowed(|line| !patterns.iter().any(|pattern| pattern.matches(&line.frames)));
        let wrong = others.narrowed(|line| {
            patterns
                .iter()
                .flat_map(Pattern::landmark)
                .any(|name| line.has(name))
                && !(line.is_cut()
                    && patterns
                        .iter()
                        .any(|pattern| pattern.ends_with(&line.frames[1..])))
        });
        assert!(
            wrong.lines.is_empty(),
            "stacks differ from {truth:?}: {wrong}"
        );
        assert!(
            others.cut() <= 1 + self.samples() / 100,
            "stacks are cut: {others}"
        );
        others
            .lines
            .retain(|line| !line.frames.iter().all(|frame| frame.ends_with("_[k]")));
        assert!(
            others.samples() <= 20 + self.samples() / 10,
            "more than start-up and exit is not {truth:?}: {others}"
        );

        // A busy machine can keep the profiler from its rings, but what is lost must then be
        // counted.
        let lost = self.stat("lost");
        for &(percent, text) in truth {
            let due =
                (percent as f64 / 100.0 * BURN_SECONDS / self.profile.period.as_secs_f64()).floor();
            let (found, least) = (
                self.count(text),
                (0.85 * due).min(due - 3.0 * due.sqrt()).max(0.0) as u64,
            );
            assert!(
                found + lost.min(found) >= least,
                "{found} samples where {due} were due in {text}: {self}"
            );
        }
    }

    fn narrowed(&self, keep: impl Fn(&Line) -> bool) -> Self {
        let mut narrowed = self.clone();
        narrowed.lines.retain(keep);
        narrowed
    }

    fn sum(&self, counts: impl Fn(&Line) -> bool) -> u64 {
        self.lines
            .iter()
            .filter(|line| counts(line))
            .map(|line| line.count)
            .sum()
    }
}

impl fmt::Display for Recording {
    /// The most frequent stacks, cut ones first, and the story.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self.lines.iter().collect();
        lines.sort_by_key(|line| std::cmp::Reverse((line.is_cut(), line.count)));
        writeln!(out, "{} samples", self.samples())?;
        for line in lines.iter().take(12) {
            let runs = line.frames.chunk_by(|a, b| a == b || a.ends_with("_[k]"));
            let names: Vec<_> = runs
                .map(|run| {
                    if run.len() > 1 {
                        format!("{}{{{}}}", run[0], run.len())
                    } else {
                        run[0].clone()
                    }
                })
                .collect();
            writeln!(
                out,
                "{:6} {};{:.1000}",
                line.count,
                line.thread,
                names.join(";")
            )?;
        }
        write!(out, "from {}{}", self.story, self.stats)
    }
}
