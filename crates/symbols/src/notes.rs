//! What the user should know about names that are missing.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

/// Notes from every thread. They come out sorted and once each, however the work was shared.
#[derive(Default)]
pub(crate) struct Notes {
    lines: Mutex<BTreeSet<String>>,
    without_package: Mutex<BTreeSet<String>>,
    /// The debug files that other files link to.
    missing_links: Mutex<BTreeSet<String>>,
}

impl Notes {
    pub(crate) fn add(&self, subject: impl Display, problem: impl Display) {
        self.lines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(format!("{subject}: {problem}"));
    }

    /// Notes that an earlier naming gave.
    pub(crate) fn add_lines(&self, lines: &BTreeSet<String>) {
        self.lines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(lines.iter().cloned());
    }

    /// A distribution's file whose debug package is not installed. That is ordinary, so all such
    /// share one line.
    pub(crate) fn add_without_package(&self, name: impl Display) {
        self.without_package
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.to_string());
    }

    /// A JDK has dozens of these, so they share a line too.
    pub(crate) fn add_missing_link(&self, name: impl Display) {
        self.missing_links
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.to_string());
    }

    pub(crate) fn into_lines(self) -> Vec<String> {
        let [lines, names, links] = [self.lines, self.without_package, self.missing_links]
            .map(|set| set.into_inner().unwrap_or_else(PoisonError::into_inner));
        let remedy = "install their debug packages or set DEBUGINFOD_URLS for more names";
        let merged = [
            (!links.is_empty()).then(|| {
                format!(
                    "missing debug files: {}; give their folder with --debug-dir",
                    first_few(&links)
                )
            }),
            (!names.is_empty())
                .then(|| format!("no debug files for {}; {remedy}", first_few(&names))),
        ];
        // Names of files come from files, and must not steer a terminal.
        lines
            .into_iter()
            .chain(merged.into_iter().flatten())
            .map(|line| line.replace(char::is_control, "\u{fffd}"))
            .collect()
    }
}

/// `a, b, c and 4 more`.
pub(crate) fn first_few(names: &BTreeSet<String>) -> String {
    const SHOWN: usize = 3;
    let shown = names
        .iter()
        .take(SHOWN)
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(", ");
    if names.len() > SHOWN {
        format!("{shown} and {} more", names.len() - SHOWN)
    } else {
        shown
    }
}
