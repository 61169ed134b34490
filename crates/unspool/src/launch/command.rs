//! Starts the command that the user has given, as that user.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, io};

use anyhow::{Context, Result};
use unspool_linux::target::{Launch, Launched};

use super::invoker;
use super::signals::Signals;
use crate::output::{privacy, terminal};

// The statuses that a shell gives for a command that it cannot start.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub(crate) struct Command<'a> {
    pub(crate) words: &'a [OsString],
    /// Under sudo it is to run as root, and not as the user who ran sudo.
    pub(crate) as_root: bool,
}

impl Command<'_> {
    /// Forks its process, which is held before its start. It will have `variables` besides its environment.
    pub(crate) fn prepare(
        &self,
        signals: &Signals,
        variables: Vec<(OsString, OsString)>,
    ) -> Result<Launch> {
        let account = if self.as_root {
            None
        } else {
            invoker::account()
        };
        Launch::prepare_with(self.words, signals.original_mask, account, variables)
            .context("cannot start a process")
    }

    /// A variable as it will have that, or else empty.
    pub(crate) fn variable(&self, name: &str) -> OsString {
        let mut value = None;
        if !self.words.is_empty() && !self.as_root {
            value = invoker::variable(name);
        }
        value.or_else(|| env::var_os(name)).unwrap_or_default()
    }

    /// The folders in a variable such as `PATH`.
    pub(crate) fn search_path(&self, variable: &str) -> Vec<PathBuf> {
        env::split_paths(&self.variable(variable)).collect()
    }

    /// The file that it will run, if there is one.
    pub(crate) fn program(&self) -> Option<PathBuf> {
        let program = self.words.first()?;
        if program.as_encoded_bytes().contains(&b'/') {
            return Some(program.into());
        }
        let is_executable = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
        };
        self.search_path("PATH")
            .into_iter()
            .map(|folder| folder.join(program))
            .find(is_executable)
    }

    /// What a profile of it is called.
    pub(crate) fn title(&self, privacy: privacy::Arguments) -> String {
        if privacy.with_source {
            self.words.join(" ".as_ref()).display().to_string()
        } else {
            privacy::safe_title(self.words)
        }
    }

    /// Starts the command. If that fails, it says why, and the error is the status that a shell
    /// would give.
    pub(crate) fn release(&self, launch: Launch) -> Result<Launched, ExitCode> {
        let error = match launch.release() {
            Ok(command) => return Ok(command),
            Err(error) => error,
        };
        let program = self.words[0].display();
        if self.is_missing(&error) {
            terminal::note(format_args!(
                "cannot run {program}: no such command, or its interpreter is missing; check its \
                 name and PATH"
            ));
            return Err(ExitCode::from(NOT_FOUND));
        }
        let cause = if error.kind() != io::ErrorKind::PermissionDenied {
            &error.to_string()
        } else if !self.as_root && invoker::find().is_some() {
            "permission denied; under sudo it runs as you, unless you give --as-root"
        } else {
            "permission denied; it must be an executable file"
        };
        terminal::note(format_args!("cannot run {program}: {cause}"));
        Err(ExitCode::from(CANNOT_RUN))
    }

    /// Whether the command failed to start because there is no such program.
    fn is_missing(&self, error: &io::Error) -> bool {
        let program = &self.words[0];
        let is_path = program.as_encoded_bytes().contains(&b'/');
        match error.kind() {
            io::ErrorKind::NotFound => true,
            // A folder of PATH that may not be searched gives the same error as a file that may not
            // be run.
            io::ErrorKind::PermissionDenied if !is_path => {
                let folders = self.search_path("PATH");
                !folders.iter().any(|folder| folder.join(program).exists())
            }
            _ => false,
        }
    }
}
