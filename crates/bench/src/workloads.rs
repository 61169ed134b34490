//! Builds the programs that are profiled, and gives their command lines.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads");

/// A program and what it is to do.
#[derive(Clone, Copy)]
pub(crate) enum Workload {
    /// The shape and depth for `stacks.c`, and what it does to the processor's caches.
    Stacks(&'static str, u32, Caches),
    /// A release in `target/toolchains`, or none for Debian's; and a script.
    Python(Option<&'static str>, &'static str),
    Clang,
    Rustc,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caches {
    Warm,
    /// The workload streams through more memory than they hold.
    Cold,
}

/// How a workload was compiled.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Build {
    Usual,
    WithFramePointers,
}

pub(crate) const ALL: [(&str, Workload); 14] = [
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
    ("clang++", Workload::Clang),
];

/// A scratch folder, with the built programs in it.
pub(crate) struct Workloads(TempDir);

impl Workloads {
    pub(crate) fn build() -> Result<Self> {
        let workloads = Self(tempfile::tempdir()?);
        let include = format!("-I{SOURCES}/../../../bpf");
        let frame_pointers = ["-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer"];
        let library = ["-DLIBRARY", "-shared", "-fPIC"];
        let bpf = ["-target", "bpfel", "-g", "-c", &include];
        workloads.compile("gcc", "stacks.c", "stacks", &["-fomit-frame-pointer"])?;
        workloads.compile("gcc", "stacks.c", "stacks-fp", &frame_pointers)?;
        workloads.compile("gcc", "switches.c", "switches", &[])?;
        workloads.compile("gcc", "scale.c", "scale", &[])?;
        workloads.compile("gcc", "scale.c", "scale.so", &library)?;
        workloads.compile("clang-19", "frame_pointers.c", "baseline.o", &bpf)?;
        Ok(workloads)
    }

    fn compile(&self, compiler: &str, source: &str, output: &str, flags: &[&str]) -> Result<()> {
        let status = Command::new(compiler)
            .args(["-O2", "-Wall", "-Werror"])
            .args(flags)
            .arg(Path::new(SOURCES).join(source))
            .arg("-o")
            .arg(self.path(output))
            .status()
            .with_context(|| format!("cannot run {compiler}"))?;
        ensure!(status.success(), "cannot build {source}");
        Ok(())
    }

    /// A file in the scratch folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The same as a word for a command line.
    pub(crate) fn text(&self, name: &str) -> String {
        self.path(name).to_string_lossy().into_owned()
    }

    /// A command that runs for `seconds`; `None` if the workload has no such build.
    pub(crate) fn command(
        &self,
        workload: Workload,
        seconds: f64,
        build: Build,
    ) -> Option<Vec<String>> {
        let seconds = seconds.to_string();
        // In a script, `$0` is the folder of the sources and `$1` the scratch folder.
        let script = match workload {
            Workload::Stacks(shape, depth, caches) => {
                let program = match build {
                    Build::Usual => self.text("stacks"),
                    Build::WithFramePointers => self.text("stacks-fp"),
                };
                let mut words = vec![program, shape.into(), depth.to_string(), seconds];
                if caches == Caches::Cold {
                    words.push("cold".into());
                }
                return Some(words);
            }
            _ if build == Build::WithFramePointers => return None,
            Workload::Python(release, script) => {
                let prefix = match release {
                    Some(release) => format!("$0/../../../target/toolchains/python-{release}"),
                    None => "/usr".into(),
                };
                &format!("exec \"{prefix}/bin/python3\" \"$0/{script}\"")
            }
            Workload::Clang => "while :; do clang++ -O2 -c \"$0/heavy.cc\" -o \"$1/heavy.o\"; done",
            Workload::Rustc => "while :; do rustc -O \"$0/heavy.rs\" -o \"$1/heavy\"; done",
        };
        let scratch = self.text("");
        let words = ["timeout", &seconds, "sh", "-c", script, SOURCES, &scratch];
        Some(words.map(String::from).into())
    }
}
