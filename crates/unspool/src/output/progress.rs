//! A status line, shown only on a terminal. It stands at the right edge and leaves the cursor
//! alone, so it does not break into a command's own output.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use nix::unistd::{getpgrp, tcgetpgrp};

const SAVE_CURSOR: &str = "\x1b7";
/// It restores the style too.
const RESTORE_CURSOR: &str = "\x1b8";
const DIM: &str = "\x1b[2m";

/// The line is erased when this is dropped.
pub(crate) struct Progress(Option<Drawer>);

/// The line is drawn by a thread of its own, since a write to a terminal can block.
struct Drawer {
    texts: SyncSender<String>,
    thread: JoinHandle<()>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let has_escapes = std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        if !has_escapes || columns().is_none() {
            return Self(None);
        }
        let (texts, receiver) = sync_channel(1);
        match std::thread::Builder::new().spawn(move || draw_all(&receiver)) {
            Ok(thread) => Self(Some(Drawer { texts, thread })),
            Err(_) => Self(None),
        }
    }

    pub(crate) fn is_shown(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn show(&self, text: impl Display) {
        if let Some(drawer) = &self.0 {
            let _ = drawer.texts.try_send(format!(" unspool: {text}"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(drawer) = self.0.take() {
            drop(drawer.texts);
            let _ = drawer.thread.join();
        }
    }
}

fn draw_all(texts: &Receiver<String>) {
    // Each text is padded to the widest so far, and so covers those before it.
    let mut widest = 0;
    for text in texts {
        widest = widest.max(text.len());
        draw(&text, widest);
    }
    draw("", widest);
}

fn draw(text: &str, width: usize) {
    if let Some(column) = columns().and_then(|columns| columns.checked_sub(width)) {
        let go_to_column = format!("\x1b[{column}G");
        let line = format!("{SAVE_CURSOR}{go_to_column}{DIM}{text:>width$}{RESTORE_CURSOR}");
        let _ = stderr().write_all(line.as_bytes());
    }
}

/// The width of the terminal on standard error, unless we run in its background.
fn columns() -> Option<usize> {
    if tcgetpgrp(stderr()).ok()? != getpgrp() {
        return None;
    }
    Some(terminal_size::terminal_size_of(stderr()).map_or(80, |(width, _)| width.0.into()))
}
