//! The programs that are profiled, and their command lines.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use crate::programs;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads");

/// A program and what it is to do.
#[derive(Clone, Copy)]
pub(crate) enum Workload {
    /// The shape and depth for `stacks.c`, and what it does to the processor's caches.
    Stacks(&'static str, u32, Caches),
    /// A chain of 32 whose thread has trace ids and one attribute.
    InRequest,
    /// A release in `target/toolchains`, or none for Debian's; and a script.
    Python(Option<&'static str>, &'static str),
    /// One of Debian's other interpreters, and its chain of 30 frames.
    Script(&'static str, &'static str),
    /// A chain of 40 compiled methods, on the release that `make test` uses.
    Java,
    Clang,
    Rustc,
    /// The Go compiler builds its standard library.
    Go,
    /// ESLint runs in one process, with default flags.
    Node,
    Sqlite,
    /// unspool converts and compares large profiles.
    Unspool,
}

impl Workload {
    /// Whether it is one of the real programs that can be walked both ways.
    pub(crate) fn is_real(self) -> bool {
        matches!(self, Self::Go | Self::Node | Self::Sqlite | Self::Unspool)
    }

    /// What the frame-pointer walk is timed on, to compare with this. It cannot see Python's
    /// frames, so a chain of those is compared with a native one.
    pub(crate) fn baseline(self) -> Option<Self> {
        match self {
            Self::InRequest | Self::Python(_, "chain.py") | Self::Script(..) => {
                Some(Self::Stacks("chain", 32, Caches::Warm))
            }
            Self::Python(..) | Self::Clang | Self::Rustc => None,
            _ => Some(self),
        }
    }

    /// The files that it needs from `programs.mk`.
    fn programs(self) -> &'static [&'static str] {
        match self {
            Self::InRequest => &["stacks-request"],
            Self::Sqlite => &["queries", "queries-fp"],
            Self::Unspool => &["unspool", "unspool-fp", "before.folded", "after.folded"],
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caches {
    Warm,
    /// The workload streams through more memory than they hold.
    Cold,
}

/// How a workload was compiled. Go and Node always have frame pointers, and have one build.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Build {
    Usual,
    WithFramePointers,
}

/// The synthetic workloads on which the slower comparisons are made.
pub(crate) const HEADLINE: [&str; 3] = ["chain of 32", "chain of 120", "random paths"];

pub(crate) const ALL: [(&str, Workload); 23] = [
    ("chain of 8", Workload::Stacks("chain", 8, Caches::Warm)),
    ("chain of 32", Workload::Stacks("chain", 32, Caches::Warm)),
    ("chain of 120", Workload::Stacks("chain", 120, Caches::Warm)),
    ("chain of 512", Workload::Stacks("chain", 512, Caches::Warm)),
    ("random paths", Workload::Stacks("random", 32, Caches::Warm)),
    (
        "cold chain of 32",
        Workload::Stacks("chain", 32, Caches::Cold),
    ),
    (
        "cold random paths",
        Workload::Stacks("random", 32, Caches::Cold),
    ),
    (
        "32 frames of 64 KiB",
        Workload::Stacks("large", 32, Caches::Warm),
    ),
    (
        "fork and exec storm",
        Workload::Stacks("storm", 32, Caches::Warm),
    ),
    ("32 frames in a request", Workload::InRequest),
    ("python3", Workload::Python(None, "busy.py")),
    (
        "30 frames of Python 3.9",
        Workload::Python(Some("3.9"), "chain.py"),
    ),
    (
        "30 frames of Python 3.11",
        Workload::Python(None, "chain.py"),
    ),
    (
        "30 frames of Python 3.14",
        Workload::Python(Some("3.14"), "chain.py"),
    ),
    ("30 frames of Ruby", Workload::Script("ruby", "chain.rb")),
    ("30 frames of PHP", Workload::Script("php", "chain.php")),
    ("30 frames of Perl", Workload::Script("perl", "chain.pl")),
    ("40 frames of Java", Workload::Java),
    ("clang++", Workload::Clang),
    ("Go", Workload::Go),
    ("Node", Workload::Node),
    ("SQLite", Workload::Sqlite),
    ("unspool", Workload::Unspool),
];

/// The programs that take only moments to build.
const SMALL_PROGRAMS: [&str; 6] = [
    "stacks",
    "stacks-fp",
    "switches",
    "scale",
    "scale.so",
    "baseline.o",
];

/// A scratch folder, with the built programs in it.
pub(crate) struct Workloads {
    scratch: TempDir,
    /// The binary that is measured.
    unspool: PathBuf,
}

impl Workloads {
    pub(crate) fn new(unspool: &Path) -> Result<Self> {
        let workloads = Self {
            scratch: tempfile::tempdir()?,
            unspool: unspool.to_owned(),
        };
        workloads.provide(&SMALL_PROGRAMS)?;
        Ok(workloads)
    }

    /// Puts these files in the scratch folder, unless they are there. unspool treats a file by its
    /// age, so a new copy keeps the figures from depending on when the file was built.
    fn provide(&self, names: &[&str]) -> Result<()> {
        if names.iter().all(|name| self.path(name).exists()) {
            return Ok(());
        }
        let folder = programs::build(names, &self.unspool)?;
        for name in names {
            std::fs::copy(folder.join(name), self.path(name))?;
        }
        Ok(())
    }

    /// A file in the scratch folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// The same as a word for a command line.
    pub(crate) fn text(&self, name: &str) -> String {
        self.path(name).to_string_lossy().into_owned()
    }

    /// A command that runs for `seconds`, or until SIGTERM. What it needs is built first.
    pub(crate) fn command(
        &self,
        workload: Workload,
        seconds: f64,
        build: Build,
    ) -> Result<Vec<String>> {
        self.provide(workload.programs())?;
        let seconds = seconds.to_string();
        let suffix = match build {
            Build::Usual => "",
            Build::WithFramePointers => "-fp",
        };
        // In a script, `$0` is the folder of the sources and `$1` the scratch folder.
        let script = match workload {
            Workload::Stacks(shape, depth, caches) => {
                let program = self.text(&format!("stacks{suffix}"));
                let mut words = vec![program, shape.into(), depth.to_string(), seconds];
                if caches == Caches::Cold {
                    words.push("cold".into());
                }
                return Ok(words);
            }
            Workload::InRequest => {
                return Ok(vec![self.text("stacks-request"), "chain".into(), "32".into(), seconds]);
            }
            Workload::Sqlite => return Ok(vec![self.text(&format!("queries{suffix}")), seconds]),
            Workload::Python(release, script) => {
                let prefix = match release {
                    Some(release) => format!("$0/../../../target/toolchains/python-{release}"),
                    None => "/usr".into(),
                };
                &format!("exec \"{prefix}/bin/python3\" \"$0/{script}\"")
            }
            Workload::Script(program, script) => &format!("exec /usr/bin/{program} \"$0/{script}\""),
            Workload::Java => &format!(
                "PATH=$0/../../../target/toolchains/java-21/bin; javac -d \"$1/$$\" \"$0/runtimes/Chain.java\"
                exec java -cp \"$1/$$\" -XX:-Inline {} Chain",
                match build {
                    Build::Usual => "",
                    Build::WithFramePointers => "-XX:+PreserveFramePointer",
                }
            ),
            Workload::Clang => "while clang++ -O2 -c \"$0/heavy.cc\" -o \"$1/heavy.o\"; do :; done",
            Workload::Rustc => "while rustc -O \"$0/heavy.rs\" -o \"$1/heavy\"; do :; done",
            Workload::Go => "exec sh \"$0/go.sh\" \"$1\"",
            Workload::Node => "exec node \"$0/lint.cjs\"",
            Workload::Unspool => &format!("exec sh \"$0/reports.sh\" \"$1\" unspool{suffix}"),
        };
        let scratch = self.text("");
        let words = ["timeout", &seconds, "sh", "-c", script, SOURCES, &scratch];
        Ok(words.map(String::from).into())
    }
}
