//! Our own messages, which all go to standard error. They may quote names from a profiled program,
//! so control characters are taken out.

use std::fmt::Display;
use std::io::{Write, stderr};

use unspool_profile::printable;

/// Prints a line. A closed standard error must not cost the profile, so a failure is ignored.
pub(crate) fn say(line: impl Display) {
    let _ = writeln!(stderr(), "{}", printable(&line.to_string()));
}

/// Prints a line that says who is speaking, since a profiled command shares the stream.
pub(crate) fn note(line: impl Display) {
    say(format_args!("unspool: {line}"));
}

/// Prints each as a [`note`].
pub(crate) fn notes(lines: impl IntoIterator<Item = impl Display>) {
    for line in lines {
        note(line);
    }
}
