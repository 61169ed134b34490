//! Builds fixtures, and makes and names profiles of them.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use unspool_elf::{Elf, SegmentKind};
use unspool_profile::{Frame, Line, Mapping, MappingId, Profile};
use unspool_symbols::{Binary, Options, Origin, name_frames};

/// Builds `app` from `ledger.c`, with DWARF.
pub(crate) const LEDGER: &str = "gcc $CFLAGS -g $SRC/ledger.c $SRC/audit.c -o app";
/// Copies `app` to `full`, then moves its symbols and DWARF to `app.debug`.
pub(crate) const SPLIT: &str = "cp app full; objcopy --only-keep-debug app app.debug; strip app";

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
            .env("CFLAGS", "-O2 -Wall -Werror");
        output(shell.env(
            "SRC",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"),
        ))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Options that search the folder `name`.
    pub(crate) fn searching(&self, name: &str) -> Options {
        Options {
            debug_folders: vec![self.path(name)],
            ..Options::default()
        }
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

/// A profile with a frame at each of these addresses of the file, as a recording without names
/// leaves it.
pub(crate) fn record(path: &Path, addresses: &[u64]) -> Profile {
    assert!(!addresses.is_empty());
    let file = Elf::open(path).unwrap();
    let mappings: Vec<Mapping> = (file.segments(SegmentKind::Code))
        .map(|segment| Mapping {
            path: path.to_str().unwrap().to_owned(),
            build_id: file.build_id().map(ToString::to_string),
            code_hash: Some(file.code_hash().unwrap()),
            start: segment.addresses().start,
            end: segment.addresses().end,
            file_offset: segment.offset.0,
        })
        .collect();
    let frame = |&address: &u64| {
        let mapping = mappings
            .iter()
            .position(|mapping| (mapping.start..mapping.end).contains(&address))
            .unwrap();
        Frame::new(MappingId(mapping as u32), address, Vec::new())
    };
    Profile {
        frames: addresses.iter().map(frame).collect(),
        mappings,
        ..Profile::default()
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Named {
    pub(crate) lines: Vec<Vec<Line>>,
    pub(crate) notes: Vec<String>,
}

impl Named {
    /// The outermost function of each frame, or `?`.
    pub(crate) fn functions(&self) -> Vec<&str> {
        self.lines
            .iter()
            .map(|lines| lines.last().map_or("?", |line| &line.function))
            .collect()
    }

    /// Whether some frame has exactly these functions, innermost first.
    pub(crate) fn has(&self, functions: &[&str]) -> bool {
        self.lines
            .iter()
            .any(|lines| lines.iter().map(|line| &line.function).eq(functions))
    }

    pub(crate) fn is_unnamed(&self) -> bool {
        self.lines.iter().all(Vec::is_empty)
    }

    #[track_caller]
    pub(crate) fn assert_noted(&self, words: &[&str]) {
        assert!(
            self.notes
                .iter()
                .any(|note| words.iter().all(|word| note.contains(word))),
            "{:#?}",
            self.notes
        );
    }
}

pub(crate) fn name(profile: &Profile, options: &Options, origin: Origin) -> Named {
    let mut profile = profile.clone();
    let notes = name_frames(&mut profile, options, |_| origin.clone(), |_, _| {});
    Named {
        lines: profile
            .frames
            .into_iter()
            .map(|frame| frame.lines)
            .collect(),
        notes,
    }
}

pub(crate) fn open(path: &Path) -> Origin {
    Origin::Open(Binary::from(Elf::open(path).unwrap()))
}

/// Names these addresses as the recorder would.
pub(crate) fn on_the_spot(path: &Path, addresses: &[u64]) -> Named {
    name(&record(path, addresses), &Options::default(), open(path))
}

/// Every address of these sections.
pub(crate) fn addresses_in(path: &Path, sections: &[&str]) -> Vec<u64> {
    let file = Elf::open(path).unwrap();
    sections
        .iter()
        .filter_map(|name| file.section(name))
        .flat_map(|section| section.addresses())
        .collect()
}

/// Clears `e_shoff`, `e_shnum` and `e_shstrndx`, as `sstrip` does.
pub(crate) fn remove_section_headers(path: &Path) {
    let mut bytes = std::fs::read(path).unwrap();
    let fields = if bytes[4] == 2 {
        [0x28..0x30, 0x3c..0x40]
    } else {
        [0x20..0x24, 0x30..0x34]
    };
    fields.into_iter().for_each(|field| bytes[field].fill(0));
    std::fs::write(path, bytes).unwrap();
}
