//! `unspool manuals`: writes the man pages and shell completions, for whoever builds a package. The
//! pages' descriptions and examples are also under `--help`.

mod man;
mod page;
mod texts;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap_complete::Shell;

use self::page::Page;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder like /usr/share
    folder: PathBuf,
}

pub(super) fn run(arguments: &Arguments, whole: &clap::Command) -> Result<()> {
    let folder = |name| create_folder(arguments.folder.join(name));
    write_man_pages(whole, &folder("man/man1")?).context("cannot write the man pages")?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "unspool"),
        (Shell::Zsh, "zsh/vendor-completions", "_unspool"),
        (Shell::Fish, "fish/vendor_completions.d", "unspool.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut whole.clone(), "unspool", &mut script);
        fs::write(folder(place)?.join(name), script)
            .with_context(|| format!("cannot write the completions for {shell}"))?;
    }
    Ok(())
}

fn write_man_pages(whole: &clap::Command, folder: &Path) -> Result<()> {
    let mut whole = whole.clone().disable_help_subcommand(true);
    // This gives each subcommand its full name, such as `unspool-record`.
    whole.build();
    for command in whole.get_subcommands().chain([&whole]) {
        let name = command.get_display_name().unwrap_or(command.get_name());
        let page = page_of(command).with_context(|| format!("{name} has no page"))?;
        let mut roff = Vec::new();
        man::write(command, page, &mut roff)?;
        fs::write(folder.join(format!("{name}.1")), roff)?;
    }
    Ok(())
}

fn page_of(command: &clap::Command) -> Option<&'static Page> {
    let mut pages = texts::ALL.into_iter();
    pages.find(|page| page.command == command.get_name())
}

/// The same command, whose `--help` and that of each subcommand has its description and examples.
pub(super) fn with_long_help(command: clap::Command) -> clap::Command {
    let command = command.mut_subcommands(with_long_help);
    match page_of(&command) {
        Some(page) => page.add_to_help(command),
        None => command,
    }
}

fn create_folder(path: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}
