//! The command line. Each subcommand is a module of `commands`. They share the flags in `flags`,
//! the running of a user's command in `launch`, and the ways to write things out in `output`.

mod commands;
mod flags;
mod import;
mod launch;
mod output;

use std::process::ExitCode;

use unspool_linux::privilege::confine_cap_sys_admin;
use unspool_linux::this_process::configure_allocator;

use crate::commands::CommandLine;
use crate::output::terminal;

fn main() -> ExitCode {
    configure_allocator();
    if let Err(error) = confine_cap_sys_admin() {
        terminal::note(error);
        return ExitCode::FAILURE;
    }
    match CommandLine::read().run() {
        Ok(status) => status,
        Err(error) => {
            terminal::note(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
