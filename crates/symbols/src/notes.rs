//! What the user should know about names that are missing.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// One line for the user.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    /// Something is missing, damaged or from another build. The text says what.
    Problem(String),
    /// These debug files are linked to, and were not found. A JDK has dozens, so they share a line.
    MissingDebugFiles(BTreeSet<String>),
    /// These files of the distribution lack their debug packages. That is ordinary, so they share a
    /// line too.
    MissingDebugPackages(BTreeSet<String>),
}

impl Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Problem(text) => text.clone(),
            Self::MissingDebugFiles(names) => format!(
                "missing debug files: {}; give their folder with --debug-dir",
                first_few(names)
            ),
            Self::MissingDebugPackages(names) => format!(
                "no debug files for {}; install their debug packages or set DEBUGINFOD_URLS for \
                 more names",
                first_few(names)
            ),
        };
        // The text quotes names from untrusted files, which must not send a terminal commands.
        out.write_str(&text.replace(char::is_control, "\u{fffd}"))
    }
}

/// Collects notes from every thread. They come out sorted and once each, however the work was
/// shared.
#[derive(Default)]
pub(crate) struct Notes(Mutex<Collected>);

#[derive(Default)]
struct Collected {
    problems: BTreeSet<String>,
    missing_debug_files: BTreeSet<String>,
    missing_debug_packages: BTreeSet<String>,
}

impl Notes {
    fn lock(&self) -> MutexGuard<'_, Collected> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn add(&self, subject: impl Display, problem: impl Display) {
        self.lock().problems.insert(format!("{subject}: {problem}"));
    }

    pub(crate) fn add_missing_debug_file(&self, name: impl Display) {
        self.lock().missing_debug_files.insert(name.to_string());
    }

    /// `name` is that of the file whose package is missing.
    pub(crate) fn add_missing_debug_package(&self, name: impl Display) {
        self.lock().missing_debug_packages.insert(name.to_string());
    }

    /// Adds the notes that an earlier naming gave.
    pub(crate) fn add_earlier(&self, notes: &BTreeSet<Note>) {
        let mut all = self.lock();
        for note in notes.iter().cloned() {
            match note {
                Note::Problem(text) => {
                    all.problems.insert(text);
                }
                Note::MissingDebugFiles(names) => all.missing_debug_files.extend(names),
                Note::MissingDebugPackages(names) => all.missing_debug_packages.extend(names),
            }
        }
    }

    pub(crate) fn finish(self) -> Vec<Note> {
        let all = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut notes: Vec<Note> = all.problems.into_iter().map(Note::Problem).collect();
        if !all.missing_debug_files.is_empty() {
            notes.push(Note::MissingDebugFiles(all.missing_debug_files));
        }
        if !all.missing_debug_packages.is_empty() {
            notes.push(Note::MissingDebugPackages(all.missing_debug_packages));
        }
        notes
    }
}

/// `a, b, c and 4 more`.
pub(crate) fn first_few(names: &BTreeSet<String>) -> String {
    const SHOWN: usize = 3;
    let shown: Vec<&str> = names.iter().take(SHOWN).map(String::as_str).collect();
    let shown = shown.join(", ");
    if names.len() > SHOWN {
        format!("{shown} and {} more", names.len() - SHOWN)
    } else {
        shown
    }
}
