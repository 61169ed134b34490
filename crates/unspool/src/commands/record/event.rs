//! What `--event` names: one of the kernel's counters, or the calls of a function.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use unspool_elf::{Elf, Source};
use unspool_linux::perf::{Counter, Trigger};
use unspool_symbols::find_function;

use crate::flags::{naming, sampling};

pub(super) fn parse(
    text: &str,
    period: Option<u64>,
    naming: &naming::Arguments,
    sampling: &sampling::Arguments,
) -> Result<Trigger> {
    if let Some(place) = text.strip_prefix("uprobe:") {
        let (path, symbol) = split_place(place, sampling)?;
        return uprobe(&path, symbol, period.unwrap_or(1), naming)
            .with_context(|| format!("cannot probe {symbol} in {}", path.display()));
    }
    let Some(counter) = Counter::ALL
        .into_iter()
        .find(|counter| counter.name == text)
    else {
        let names = Counter::ALL.map(|counter| counter.name).join(", ");
        bail!("there is no event called {text}; use {names} or uprobe:FILE:SYMBOL");
    };
    Ok(Trigger::Counter {
        counter,
        period: period.unwrap_or(counter.usual_period),
    })
}

/// The file and the symbol of `FILE:SYMBOL`. Both can have colons, so it is split at the first
/// colon that has a file before it.
fn split_place<'a>(place: &'a str, sampling: &sampling::Arguments) -> Result<(PathBuf, &'a str)> {
    let shortest_name = match place.split_once(':') {
        Some((file, symbol)) if !file.is_empty() && !symbol.is_empty() => file,
        _ => bail!("cannot probe uprobe:{place}: write it like uprobe:./app:parse"),
    };
    for (colon, _) in place.match_indices(':') {
        if let Some(path) = locate(&place[..colon], sampling) {
            return Ok((path, &place[colon + 1..]));
        }
    }
    bail!("cannot probe {shortest_name}: no such file, command or library")
}

fn uprobe(path: &Path, symbol: &str, period: u64, naming: &naming::Arguments) -> Result<Trigger> {
    // The symbol is looked up through the descriptor that the kernel gets, so both have one file.
    let file = Source::open_regular(path)?;
    let elf = Elf::open(&unspool_elf::path_of(&file))?;
    ensure!(
        elf.arch().name() == env::consts::ARCH,
        "it is for another architecture"
    );
    let address = find_function(&elf, &path.canonicalize()?, symbol, &naming.options())
        .map_err(|cause| anyhow!(cause))?;
    let offset = elf
        .offset_of(address)
        .context("it has none of that function's code")?;
    Ok(Trigger::Call {
        file: file.into(),
        offset,
        period,
    })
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
