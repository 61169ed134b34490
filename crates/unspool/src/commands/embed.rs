//! `unspool embed`: writes a file's unwind table, functions and lines into the file itself.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use unspool_elf::embedded::{Embedded, NAME, Part};
use unspool_elf::{Elf, Rewrite, Strip};
use unspool_profile::{counted, grouped};
use unspool_symbols::collect_names;
use unspool_unwind::Abi;
use unspool_unwind_build::compile;
use xattr::FileExt;

use crate::flags::naming;
use crate::output::destination::{Destination, give_to_invoker};
use crate::output::terminal;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An executable or a shared library
    #[arg(value_name = "ELF")]
    file: PathBuf,
    /// Write the result here, and leave ELF as it is
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Remove the debug information and the table of symbols afterwards
    #[arg(long)]
    strip: bool,
    #[command(flatten)]
    naming: naming::Arguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    arguments.naming.check()?;
    embed(arguments).with_context(|| format!("cannot embed in {}", arguments.file.display()))
}

fn embed(arguments: &Arguments) -> Result<()> {
    // A library is usually named by a link, and that is to stay one.
    let path = fs::canonicalize(&arguments.file)?;
    let file = Elf::open(&path)?;
    ensure!(
        Abi::of(file.arch()).is_some(),
        "it is not for 64-bit x86 or Arm"
    );
    let rewrite = Rewrite::of(&file)?;
    let destination = Destination::check(arguments.output.as_ref().unwrap_or(&path))?;

    let section = match file.embedded()? {
        Some(bytes) => {
            let kept = Embedded::parse(&bytes)
                .map_err(|problem| anyhow!("it has a {NAME}, but {problem}"))?;
            ensure!(
                kept.has_lines || arguments.naming.debug_folders.is_empty(),
                "it has a {NAME} with no lines, which cannot be replaced; start from the file as it was linked"
            );
            terminal::note(format_args!(
                "it has a {NAME} section already, which is kept"
            ));
            None
        }
        None => Some(make_section(&file, &path, arguments)?),
    };
    let strip = if arguments.strip {
        Strip::All
    } else {
        Strip::Nothing
    };
    let original = File::open(&path)?;
    let mut size = 0;
    destination.write_file(|out| {
        rewrite
            .write(section.as_deref(), strip, out)
            .map_err(std::io::Error::other)?;
        size = out.metadata()?.len();
        match arguments.output {
            Some(_) => copy_mode(&original, out),
            None => copy_attributes(&original, out),
        }
    })?;

    let shown = arguments
        .output
        .as_ref()
        .unwrap_or(&arguments.file)
        .display();
    let mut line = format!(
        "wrote {shown}: {}, from {}",
        counted(size, "byte"),
        grouped(file.source().size())
    );
    if let Some(section) = section {
        line += &format!("; {NAME} has {}", grouped(section.len() as u64));
    }
    terminal::note(line);
    Ok(())
}

fn make_section(file: &Elf, path: &Path, arguments: &Arguments) -> Result<Vec<u8>> {
    let names =
        collect_names(file, path, &arguments.naming.options()).map_err(|why| anyhow!(why))?;
    if !names.has_lines {
        terminal::note(
            "it has no DWARF, so only its symbols are embedded; -g adds lines and inlined calls",
        );
    }
    let compiled = compile(file, names.debug_file.as_ref())?;
    for source in &compiled.sources {
        if let Some(error) = &source.error {
            bail!("{}: {error}", source.name);
        }
    }
    let table = compiled.table.to_parts(file);
    let mut parts: [&[u8]; Part::COUNT] = Default::default();
    for (part, bytes) in parts.iter_mut().zip(table.iter().chain(&names.parts)) {
        *part = bytes;
    }
    let section = Embedded {
        arch: file.arch(),
        has_lines: names.has_lines,
        parts,
    };
    section.to_bytes().context("the section would pass 4 GiB")
}

/// A copy has another owner, so it does not get the bits that lend the owner's rights.
fn copy_mode(from: &File, to: &File) -> std::io::Result<()> {
    give_to_invoker(to);
    to.set_permissions(fs::Permissions::from_mode(from.metadata()?.mode() & 0o777))
}

/// A program may depend on its owner, on being set-user-ID, and on the capabilities among its
/// extended attributes. A change of owner clears the latter two, so it comes first.
fn copy_attributes(from: &File, to: &File) -> std::io::Result<()> {
    let status = from.metadata()?;
    fchown(to, Some(status.uid()), Some(status.gid()))?;
    to.set_permissions(status.permissions())?;
    for name in from.list_xattr().into_iter().flatten() {
        let value = from.get_xattr(&name)?;
        if let Some(value) = &value
            && to.get_xattr(&name)?.as_ref() != Some(value)
        {
            to.set_xattr(&name, value)?;
        }
    }
    Ok(())
}
