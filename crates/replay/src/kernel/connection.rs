//! The process that runs the walker, and the commands that it takes. `c/main.c` lists them.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

pub(super) struct Connection {
    child: Child,
    commands: BufWriter<ChildStdin>,
    answers: BufReader<ChildStdout>,
}

impl Connection {
    /// Starts `executable` in its own folder, which must hold the files of the maps.
    pub(super) fn open(executable: &Path) -> Self {
        let mut child = Command::new(executable)
            .current_dir(executable.parent().unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            commands: BufWriter::with_capacity(64 << 10, child.stdin.take().unwrap()),
            answers: BufReader::new(child.stdout.take().unwrap()),
            child,
        }
    }

    pub(super) fn command(&mut self, name: &str, number: u64) {
        self.bytes(format!("{name} {number:x}\n").as_bytes());
    }

    /// Sends a command whose number is the length of the bytes that follow it.
    pub(super) fn command_with(&mut self, name: &str, bytes: &[u8]) {
        self.command(name, bytes.len() as u64);
        self.bytes(bytes);
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        if self.commands.write_all(bytes).is_err() {
            self.report_crash();
        }
    }

    /// Waits for the next line from the walker.
    pub(super) fn answer(&mut self) -> String {
        let mut line = String::new();
        if self.commands.flush().is_err() || self.answers.read_line(&mut line).unwrap() == 0 {
            self.report_crash();
        }
        line.trim_end().into()
    }

    /// Fails with what a sanitizer or a stub has printed.
    fn report_crash(&mut self) -> ! {
        let mut report = String::new();
        let mut errors = self.child.stderr.take().unwrap();
        errors.read_to_string(&mut report).unwrap();
        panic!("the kernel walker has crashed:\n{report}");
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
