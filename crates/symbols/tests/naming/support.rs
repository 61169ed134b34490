//! Builds fixtures, and asks for the names of addresses in them.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use unspool_elf::{Elf, SegmentKind, VirtualAddress};
use unspool_symbols::{
    Binary, CodeSegment, Line, Location, Options, Origin, Request, name_addresses,
};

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
    let out = String::from_utf8_lossy(&result.stdout).into_owned();
    let errors = String::from_utf8_lossy(&result.stderr);
    assert!(
        result.status.success(),
        "{command:?} failed:\n{out}{errors}"
    );
    out
}

/// A request for each code segment of the file, with those of `addresses` that it holds.
pub(crate) fn record(path: &Path, addresses: &[u64]) -> Vec<Request> {
    assert!(!addresses.is_empty());
    let file = Elf::open(path).unwrap();
    let mut requests = Vec::new();
    for segment in file.segments(SegmentKind::Code) {
        let within = addresses
            .iter()
            .filter(|address| segment.addresses().contains(address));
        requests.push(Request {
            segment: CodeSegment {
                path: path.to_str().unwrap().to_owned(),
                build_id: file.build_id().map(ToString::to_string),
                code_hash: Some(file.code_hash().unwrap()),
                addresses: segment.addresses(),
                file_offset: segment.offset,
            },
            locations: within
                .map(|&address| Location::new(VirtualAddress(address)))
                .collect(),
        });
    }
    // Tests compare the answers with their addresses by position.
    let asked = locations(&requests).map(|location| location.address.0);
    assert!(asked.eq(addresses.iter().copied()));
    requests
}

pub(crate) fn locations(requests: &[Request]) -> impl Iterator<Item = &Location> {
    requests.iter().flat_map(|request| &request.locations)
}

/// The lines of each address, and the notes.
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

pub(crate) fn name(requests: &[Request], options: &Options, origin: Origin) -> Named {
    name_each(requests, options, |_| origin.clone())
}

/// `origin` is given the index of a request.
pub(crate) fn name_each(
    requests: &[Request],
    options: &Options,
    origin: impl Fn(usize) -> Origin + Sync,
) -> Named {
    let mut requests = requests.to_vec();
    let notes = name_addresses(&mut requests, options, origin, |_, _| {});
    Named {
        lines: locations(&requests)
            .map(|location| location.lines.clone())
            .collect(),
        notes: notes.iter().map(ToString::to_string).collect(),
    }
}

pub(crate) fn open(path: &Path) -> Origin {
    Origin::Open(Binary::from(Elf::open(path).unwrap()))
}

/// Names these addresses as the recorder would.
pub(crate) fn on_the_spot(path: &Path, addresses: &[u64]) -> Named {
    name(&record(path, addresses), &Options::default(), open(path))
}

/// Requests for all the code in `app`, and its names on the spot from `full`.
pub(crate) fn recorded(scratch: &Scratch) -> (Vec<Request>, Named) {
    let addresses = addresses_in(&scratch.path("app"), &[".text", ".plt", ".plt.got"]);
    let truth = on_the_spot(&scratch.path("full"), &addresses);
    assert!(truth.has(&["record_entry", "record_pair", "exported"]));
    assert!(truth.has(&["__cxa_finalize@plt"]));
    (record(&scratch.path("app"), &addresses), truth)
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
    let is_64 = bytes[4] == 2;
    let fields = if is_64 {
        [0x28..0x30, 0x3c..0x40]
    } else {
        [0x20..0x24, 0x30..0x34]
    };
    for field in fields {
        bytes[field].fill(0);
    }
    std::fs::write(path, bytes).unwrap();
}
