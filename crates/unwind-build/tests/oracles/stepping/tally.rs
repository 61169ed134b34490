//! Compares each walk with the truth, and settles with gdb whose fault a difference is.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use unspool_elf::{DebugSearch, Elf};
use unspool_unwind::{Cut, End, Frame, Rule};

use super::process::Process;
use super::{State, gdb};
use crate::support::hex;

/// The last right frame of a walk that was not exact: its file and address, and the cut, or `None`
/// if the walk went on to a wrong frame or claimed a root.
type Place = (PathBuf, u64, Option<Cut>);

/// The walks that went wrong at one place.
struct Miss {
    count: u64,
    rule: Rule,
    /// Of its first occurrence: the true addresses, how many of them were found, and the executable
    /// and a core file.
    truth: Vec<u64>,
    right: usize,
    core: (PathBuf, PathBuf),
}

pub(crate) struct Tally {
    exact: u64,
    misses: BTreeMap<Place, Miss>,
    folder: TempDir,
}

/// Why a walk was not exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    /// A right prefix, where gdb gets no further either.
    Cut(Cut),
    /// A right prefix, where gdb finds the next frame.
    CutBeforeGdb(Cut),
    /// A wrong frame, from a rule that the file states and that misleads gdb too.
    Misled,
    /// A wrong frame, from a rule that the file states, where there is no gdb to ask.
    WrongByFile,
    Wrong,
}

/// Instructions by how their walk went, and for those that were not exact, by function.
#[derive(Default)]
pub(crate) struct Figures {
    pub(crate) exact: u64,
    pub(crate) others: BTreeMap<(Outcome, String), (u64, Vec<u64>)>,
}

impl Tally {
    pub(crate) fn new() -> Self {
        Self {
            exact: 0,
            misses: BTreeMap::new(),
            folder: TempDir::new().unwrap(),
        }
    }

    pub(crate) fn judge(&mut self, process: &Process, now: &State, truth: Vec<Frame>) {
        let (found, end) = process.walk(now.pc(), now.registers());
        let right = found
            .iter()
            .zip(&truth)
            .take_while(|(found, truth)| found == truth)
            .count();
        let cut = match end {
            End::Root if found == truth => {
                self.exact += 1;
                return;
            }
            End::Cut(cut) if right == found.len() => Some(cut),
            _ => None,
        };
        // The process may have been ended by another of its threads.
        let Ok(executable) = std::fs::read_link(format!("/proc/{}/exe", process.thread)) else {
            return;
        };
        let (file, offset) = process.locate(truth[right - 1].lookup_address().0).unwrap();
        let core = self.folder.path().join(self.misses.len().to_string());
        let place = (
            file.path.clone(),
            file.elf.address_of(offset).unwrap().0,
            cut,
        );
        let miss = self.misses.entry(place).or_insert_with(|| {
            gdb::write_core(&core, process, now);
            let truth = truth.iter().map(|frame| frame.pc().0).collect();
            Miss {
                count: 0,
                rule: *file.compiled.table.rule_at(offset),
                truth,
                right,
                core: (executable, core),
            }
        });
        miss.count += 1;
    }

    pub(crate) fn figures(self) -> Figures {
        let cores: Vec<_> = self.misses.values().map(|miss| miss.core.clone()).collect();
        let by_gdb = if cores.is_empty() {
            Vec::new()
        } else {
            gdb::backtraces(self.folder.path(), &cores)
        };
        let mut figures = Figures {
            exact: self.exact,
            ..Figures::default()
        };
        let mut names = BTreeMap::new();
        for (((path, address, cut), miss), by_gdb) in self.misses.iter().zip(by_gdb) {
            // Only a gdb that came as far as we did is a witness against the file.
            let gdb_came = by_gdb.starts_with(&miss.truth[..miss.right]);
            let gdb_is_right = gdb_came && by_gdb.get(miss.right) == miss.truth.get(miss.right);
            let outcome = match *cut {
                Some(cut) if gdb_is_right => Outcome::CutBeforeGdb(cut),
                Some(cut) => Outcome::Cut(cut),
                None if gdb_came && !gdb_is_right && !miss.rule.is_inferred() => Outcome::Misled,
                None if by_gdb.is_empty() && !miss.rule.is_inferred() => Outcome::WrongByFile,
                None => Outcome::Wrong,
            };
            let functions = names.entry(path).or_insert_with(|| functions(path));
            let function = functions
                .range(..=address)
                .next_back()
                .filter(|(_, (end, _))| address < end);
            let name = format!(
                "{} {}",
                path.file_name().unwrap().display(),
                function.map_or("?", |(_, (_, name))| name)
            );
            figures.add(outcome, name, miss.count, &[*address]);
        }
        figures
    }
}

/// The end and name of each function by its start, as far as `nm` knows them.
fn functions(path: &Path) -> BTreeMap<u64, (u64, String)> {
    let debug = Elf::open(path)
        .ok()
        .and_then(|file| DebugSearch::default().find(&file, path));
    let mut functions = BTreeMap::new();
    for (table, path) in [
        ("-SD", path),
        ("-S", debug.as_ref().map_or(path, |(path, _)| path)),
    ] {
        let listing = Command::new("nm")
            .args([table, "--defined-only"])
            .arg(path)
            .output()
            .map(|nm| nm.stdout);
        // A guest has no nm.
        let listing = listing.unwrap_or_default();
        for line in String::from_utf8_lossy(&listing).lines() {
            if let [start, size, _, name] = line.split(' ').collect::<Vec<_>>()[..] {
                let name = name.split('@').next().unwrap().to_owned();
                functions
                    .entry(hex(start))
                    .or_insert((hex(start) + hex(size), name));
            }
        }
    }
    functions
}

impl Figures {
    fn add(&mut self, outcome: Outcome, name: String, count: u64, addresses: &[u64]) {
        let (total, known) = self.others.entry((outcome, name)).or_default();
        *total += count;
        known.extend(addresses);
        known.sort_unstable();
        known.dedup();
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.exact += other.exact;
        for ((outcome, name), (count, addresses)) in other.others {
            self.add(outcome, name, count, &addresses);
        }
    }

    pub(crate) fn count(&self, is_counted: impl Fn(Outcome) -> bool) -> u64 {
        self.others
            .iter()
            .filter(|((outcome, _), _)| is_counted(*outcome))
            .map(|(_, (count, _))| count)
            .sum()
    }

    pub(crate) fn total(&self) -> u64 {
        self.exact + self.count(|_| true)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let misled = self.count(|outcome| outcome == Outcome::Misled);
        let wrong = self.count(|outcome| outcome > Outcome::Misled);
        let total = self.total();
        let exact = self.exact;
        let cut = total - exact - misled - wrong;
        write!(
            out,
            "{total} instructions: {exact} exact, {cut} cut, {misled} misled like gdb, {wrong} wrong"
        )?;
        for ((outcome, name), (count, addresses)) in &self.others {
            write!(
                out,
                "\n{count:8} {outcome:?} in {name} at {:x?}",
                &addresses[..addresses.len().min(6)]
            )?;
        }
        Ok(())
    }
}
