//! Finds the instructions that `--event uprobe:…` and `usdt:…` name.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use unspool_elf::Elf;
use unspool_linux::perf::{Instruction, Source};
use unspool_linux::target::suggest;
use unspool_symbols::find_function;

use crate::flags::{naming, sampling};

/// How many of a file's probes an error lists.
const LISTED_PROBES: usize = 20;

/// The first instruction of the function in `place`, which is `FILE:SYMBOL`.
pub(super) fn function(
    place: &str,
    naming: &naming::Arguments,
    sampling: &sampling::Arguments,
) -> Result<Source> {
    let (path, symbol) = split(place, "uprobe", "./app:parse", sampling)?;
    let found = in_file(&path, |elf| {
        let address = find_function(elf, &path.canonicalize()?, symbol, &naming.options())
            .map_err(|cause| anyhow!(cause))?;
        let offset = elf
            .offset_of(address)
            .context("it has none of that function's code")?;
        Ok(vec![Instruction {
            offset,
            semaphore: None,
        }])
    });
    found.with_context(|| format!("cannot probe {symbol} in {}", path.display()))
}

/// Every place of the probe in `place`, which is `FILE:PROVIDER:NAME`.
pub(super) fn usdt(place: &str, sampling: &sampling::Arguments) -> Result<Source> {
    let (path, wanted) = split(place, "usdt", "./app:provider:name", sampling)?;
    let found = in_file(&path, |elf| {
        let mut instructions = Vec::new();
        let mut names = Vec::new();
        for probe in elf.usdt_probes()? {
            let name = format!("{}:{}", probe.provider, probe.name);
            let instruction = Instruction {
                offset: probe.offset,
                semaphore: probe.semaphore,
            };
            // A linker that merges equal functions keeps the notes of both.
            if name == wanted && !instructions.contains(&instruction) {
                instructions.push(instruction);
            }
            names.push(name);
        }
        ensure!(!names.is_empty(), "it has no USDT probes");
        if instructions.is_empty() {
            let near = suggest(wanted, names.iter().map(String::as_str));
            names.sort();
            names.dedup();
            names.truncate(LISTED_PROBES);
            bail!(
                "no such probe; {}",
                near.unwrap_or(format!("it has {}", names.join(", ")))
            );
        }
        Ok(instructions)
    });
    found.with_context(|| format!("cannot probe {wanted} in {}", path.display()))
}

/// The instructions are looked up through the descriptor that the kernel gets, so both have one file.
fn in_file(path: &Path, find: impl FnOnce(&Elf) -> Result<Vec<Instruction>>) -> Result<Source> {
    let file: File = unspool_elf::Source::open_regular(path)?;
    let elf = Elf::open(&unspool_elf::path_of(&file))?;
    ensure!(
        elf.arch().name() == env::consts::ARCH,
        "it is for another architecture"
    );
    Ok(Source::Uprobes {
        instructions: find(&elf)?,
        file: file.into(),
    })
}

/// The file that `place` starts with, and the rest. Both can have colons, so it is split at the first
/// colon that has a file before it.
fn split<'a>(
    place: &'a str,
    kind: &str,
    example: &str,
    sampling: &sampling::Arguments,
) -> Result<(PathBuf, &'a str)> {
    let shortest_name = match place.split_once(':') {
        Some((file, rest)) if !file.is_empty() && !rest.is_empty() => file,
        _ => bail!("cannot probe {kind}:{place}: write it like {kind}:{example}"),
    };
    for (colon, _) in place.match_indices(':') {
        if let Some(path) = locate(&place[..colon], sampling) {
            return Ok((path, &place[colon + 1..]));
        }
    }
    bail!("cannot probe {shortest_name}: no such file, command or library")
}

/// A path, a command, or a library such as `libc.so.6` or just `libc`.
fn locate(name: &str, sampling: &sampling::Arguments) -> Option<PathBuf> {
    let path = Path::new(name);
    if path.is_file() || name.contains('/') {
        return if path.exists() {
            Some(path.into())
        } else {
            None
        };
    }
    let mut library_folders = sampling.search_path("LD_LIBRARY_PATH");
    library_folders.push(format!("/usr/lib/{}-linux-gnu", env::consts::ARCH).into());
    library_folders.extend(["/usr/lib64", "/usr/lib", "/lib"].map(PathBuf::from));

    for folder in sampling.search_path("PATH").iter().chain(&library_folders) {
        let path = folder.join(name);
        if path.is_file() {
            return Some(path);
        }
    }
    library_folders
        .iter()
        .find_map(|folder| versioned_library(folder, name))
}

/// The first `NAME.so.*` in `folder`.
fn versioned_library(folder: &Path, name: &str) -> Option<PathBuf> {
    let prefix = format!("{name}.so.");
    let entries = folder.read_dir().ok()?.flatten();
    let versions = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    versions.map(|entry| entry.path()).min()
}
