//! Builds the programs that are profiled, and gives their command lines.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads");

/// A program and what it is to do.
#[derive(Clone, Copy)]
pub(crate) enum Workload {
    /// The shape and depth for `stacks.c`, and whether it thrashes the caches.
    Stacks(&'static str, u32, bool),
    /// A release in `target/toolchains`, or none for Debian's; and a script.
    Python(Option<&'static str>, &'static str),
    Clang,
    Rustc,
}

pub(crate) const ALL: [(&str, Workload); 14] = [
    ("chain of 8", Workload::Stacks("chain", 8, false)),
    ("chain of 32", Workload::Stacks("chain", 32, false)),
    ("chain of 120", Workload::Stacks("chain", 120, false)),
    ("chain of 512", Workload::Stacks("chain", 512, false)),
    ("random paths", Workload::Stacks("random", 32, false)),
    ("cold chain of 32", Workload::Stacks("chain", 32, true)),
    ("cold random paths", Workload::Stacks("random", 32, true)),
    ("32 frames of 64 KiB", Workload::Stacks("large", 32, false)),
    ("fork and exec storm", Workload::Stacks("storm", 32, false)),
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

pub(crate) struct Workloads(TempDir);

impl Workloads {
    pub(crate) fn build() -> Result<Self> {
        let workloads = Self(tempfile::tempdir()?);
        let include = format!("-I{SOURCES}/../../../bpf");
        let builds: [(&str, &str, &str, &[&str]); 6] = [
            ("gcc", "stacks.c", "stacks", &["-fomit-frame-pointer"]),
            (
                "gcc",
                "stacks.c",
                "stacks-fp",
                &["-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer"],
            ),
            ("gcc", "switches.c", "switches", &[]),
            ("gcc", "scale.c", "scale", &[]),
            (
                "gcc",
                "scale.c",
                "scale.so",
                &["-DLIBRARY", "-shared", "-fPIC"],
            ),
            (
                "clang-19",
                "frame_pointers.c",
                "baseline.o",
                &["-target", "bpfel", "-g", "-c", &include],
            ),
        ];
        for (compiler, source, output, flags) in builds {
            let mut command = Command::new(compiler);
            command
                .args(["-O2", "-Wall", "-Werror"])
                .args(flags)
                .arg(Path::new(SOURCES).join(source));
            let status = command.arg("-o").arg(workloads.path(output)).status();
            ensure!(
                status
                    .with_context(|| format!("cannot run {compiler}"))?
                    .success(),
                "cannot build {source}"
            );
        }
        Ok(workloads)
    }

    /// A file in the scratch folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn text(&self, name: &str) -> String {
        self.path(name).to_string_lossy().into_owned()
    }

    /// A command that runs for `seconds`; `None` if it cannot be had with frame pointers.
    pub(crate) fn command(
        &self,
        workload: Workload,
        seconds: f64,
        frame_pointers: bool,
    ) -> Option<Vec<String>> {
        let script = match workload {
            Workload::Stacks(shape, depth, cold) => {
                let program = self.text(if frame_pointers {
                    "stacks-fp"
                } else {
                    "stacks"
                });
                let words = [
                    program,
                    shape.into(),
                    depth.to_string(),
                    seconds.to_string(),
                ];
                return Some(
                    words
                        .into_iter()
                        .chain(cold.then(|| "cold".into()))
                        .collect(),
                );
            }
            _ if frame_pointers => return None,
            Workload::Python(release, script) => {
                let prefix = release.map_or("/usr".into(), |release| {
                    format!("$0/../../../target/toolchains/python-{release}")
                });
                &format!("exec \"{prefix}/bin/python3\" \"$0/{script}\"")
            }
            Workload::Clang => "while :; do clang++ -O2 -c \"$0/heavy.cc\" -o \"$1/heavy.o\"; done",
            Workload::Rustc => "while :; do rustc -O \"$0/heavy.rs\" -o \"$1/heavy\"; done",
        };
        Some(
            [
                "timeout",
                &seconds.to_string(),
                "sh",
                "-c",
                script,
                SOURCES,
                &self.text(""),
            ]
            .map(String::from)
            .into(),
        )
    }
}
