//! Our own messages, which all go to standard error. Whatever they quote of a profiled program
//! stays text.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use unspool_profile::printable;

/// Prints a line. A closed standard error must not cost the profile, so a failure is ignored.
pub(crate) fn say(line: impl Display) {
    let _ = writeln!(stderr(), "{}", printable(&line.to_string()));
}

/// Prints a line that says who is speaking, since a profiled command shares the stream.
pub(crate) fn note(line: impl Display) {
    say(format_args!("unspool: {line}"));
}

/// `1234567` as `1,234,567`.
pub(crate) fn grouped(number: impl Display) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(",")
}

/// `1 sample`, `1,234 samples`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
}

/// A status line, shown only on a terminal. It stands at the right edge and leaves the cursor
/// alone, so it does not break into a command's own output. It is drawn by a thread of its own,
/// since a terminal can block.
pub(crate) struct Progress(Option<(SyncSender<String>, JoinHandle<()>)>);

impl Progress {
    pub(crate) fn new() -> Self {
        let can_draw =
            columns().is_some() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        let (sender, texts) = sync_channel::<String>(1);
        let draw_all = move || {
            let mut widest = 0;
            for text in texts.into_iter().chain([String::new()]) {
                widest = widest.max(text.len());
                if let Some(column) = columns().and_then(|columns| columns.checked_sub(widest)) {
                    let _ = stderr().write_all(
                        format!("\x1b7\x1b[{column}G\x1b[2m{text:>widest$}\x1b8").as_bytes(),
                    );
                }
            }
        };
        Self(
            can_draw
                .then(|| std::thread::Builder::new().spawn(draw_all).ok())
                .flatten()
                .map(|thread| (sender, thread)),
        )
    }

    pub(crate) fn is_shown(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn show(&self, text: impl Display) {
        if let Some((sender, _)) = &self.0 {
            let _ = sender.try_send(format!(" unspool: {text}"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

/// The width of the terminal on standard error, unless we run in its background.
fn columns() -> Option<usize> {
    nix::unistd::tcgetpgrp(stderr())
        .ok()
        .filter(|&foreground| foreground == nix::unistd::getpgrp())?;
    Some(terminal_size::terminal_size_of(stderr()).map_or(80, |(width, _)| width.0.into()))
}
