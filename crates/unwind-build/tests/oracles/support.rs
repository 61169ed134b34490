//! Builds fixtures, and looks rules up in them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use unspool_elf::{Elf, VirtualAddress};
use unspool_unwind::Rule;
use unspool_unwind_build::{Compiled, SourceSummary, compile};

pub(crate) const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

/// A folder to build in.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new(script: &str) -> Self {
        let scratch = Self(TempDir::new().unwrap());
        scratch.run(script);
        scratch
    }

    /// Runs a script here and returns its output. `$SRC` is the folder of fixtures.
    pub(crate) fn run(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(self.0.path())
            .env("CFLAGS", "-Wall -Werror");
        output(shell.env(
            "SRC",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"),
        ))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

pub(crate) fn output(command: &mut Command) -> String {
    let result = command.env_remove("DEBUGINFOD_URLS").output();
    let result = result.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [out, errors] =
        [result.stdout, result.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(
        result.status.success(),
        "{command:?} failed:\n{out}{errors}"
    );
    out
}

/// The folder of programs of one of the toolchains that `scripts/toolchains` installs.
pub(crate) fn toolchain(name: &str) -> String {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/toolchains");
    let folder = Path::new(&std::env::var("UNSPOOL_TOOLCHAINS").unwrap_or(default.into()))
        .join(name)
        .join("bin");
    let found = folder.canonicalize();
    found
        .unwrap_or_else(|_| panic!("{} is missing; run scripts/toolchains", folder.display()))
        .display()
        .to_string()
}

pub(crate) fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16)
        .unwrap_or_else(|_| panic!("{text:?} is not hexadecimal"))
}

/// A file and its table.
pub(crate) struct Binary {
    pub(crate) path: PathBuf,
    pub(crate) elf: Elf,
    pub(crate) compiled: Compiled,
}

impl Binary {
    pub(crate) fn open(path: &Path) -> Self {
        Self::of(
            path,
            Elf::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display())),
        )
    }

    pub(crate) fn of(path: &Path, elf: Elf) -> Self {
        Self {
            path: path.into(),
            compiled: compile(&elf, None).unwrap(),
            elf,
        }
    }

    pub(crate) fn rule_at(&self, address: u64) -> Rule {
        let offset = self.elf.offset_of(VirtualAddress(address));
        offset.map_or(Rule::Missing, |offset| *self.compiled.table.rule_at(offset))
    }

    /// What the source of this name gave.
    #[track_caller]
    pub(crate) fn source(&self, name: &str) -> &SourceSummary {
        let source = self
            .compiled
            .sources
            .iter()
            .find(|source| source.name == name);
        source.unwrap_or_else(|| panic!("{name} was not read"))
    }
}

/// The address of each symbol, according to `nm`.
pub(crate) fn symbols(path: &Path) -> HashMap<String, u64> {
    let listing = output(Command::new("nm").arg("--defined-only").arg(path));
    let symbol = |line: &str| {
        Some((
            line.rsplit_once(' ')?.1.to_owned(),
            hex(line.split_once(' ')?.0),
        ))
    };
    listing.lines().filter_map(symbol).collect()
}

/// Clears `e_shoff`, `e_shnum` and `e_shstrndx`, as `sstrip` does.
pub(crate) fn remove_section_headers(bytes: &mut [u8]) {
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
}
