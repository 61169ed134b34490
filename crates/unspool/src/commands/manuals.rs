//! `unspool manuals`: writes the man pages and shell completions, for whoever builds a package.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder like /usr/share
    folder: PathBuf,
}

pub(super) fn run(arguments: &Arguments, whole: &clap::Command) -> Result<()> {
    let folder = |name| create_folder(arguments.folder.join(name));
    clap_mangen::generate_to(whole.clone(), folder("man/man1")?)
        .context("cannot write the man pages")?;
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

fn create_folder(path: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}
