//! What `--event` names.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use unspool_elf::{Elf, Source};
use unspool_sampler::{Counter, Trigger};
use unspool_symbols::find_function;

use crate::{naming, sampling};

/// The trigger, and what its occurrences are called.
pub(super) fn parse(
    text: &str,
    period: Option<u64>,
    naming: &naming::Arguments,
    sampling: &sampling::Arguments,
) -> Result<(Trigger, &'static str)> {
    if let Some(place) = text.strip_prefix("uprobe:") {
        return Ok((
            uprobe(place, period.unwrap_or(1), naming, sampling)?,
            "calls",
        ));
    }
    let Some(counter) = Counter::ALL
        .into_iter()
        .find(|counter| counter.name == text)
    else {
        let names = Counter::ALL.map(|counter| counter.name).join(", ");
        bail!("there is no event called {text}; use {names} or uprobe:FILE:SYMBOL");
    };
    Ok((
        Trigger::Counter(counter, period.unwrap_or(counter.usual_period)),
        counter.name,
    ))
}

fn uprobe(
    place: &str,
    period: u64,
    naming: &naming::Arguments,
    sampling: &sampling::Arguments,
) -> Result<Trigger> {
    // Both a path and a symbol can have colons.
    let mut splits = place
        .match_indices(':')
        .map(|(at, _)| (&place[..at], &place[at + 1..]));
    let first = splits
        .clone()
        .next()
        .filter(|(file, symbol)| !file.is_empty() && !symbol.is_empty());
    let (name, _) = first.with_context(|| {
        format!("cannot probe uprobe:{place}: write it like uprobe:./app:parse")
    })?;
    let found = splits.find_map(|(file, symbol)| Some((locate(file, sampling)?, symbol)));
    let (path, symbol) =
        found.with_context(|| format!("cannot probe {name}: no such file, command or library"))?;
    let find = || {
        let file = Source::open_regular(&path)?;
        let elf = Elf::open(&unspool_elf::path_of(&file))?;
        ensure!(
            elf.arch().name() == env::consts::ARCH,
            "it is for another architecture"
        );
        let address = find_function(&elf, &path.canonicalize()?, symbol, &naming.options())
            .map_err(|cause| anyhow!(cause))?;
        Ok(Trigger::Call(
            file.into(),
            elf.offset_of(address)
                .context("it has none of that function's code")?,
            period,
        ))
    };
    find().with_context(|| format!("cannot probe {symbol} in {}", path.display()))
}

/// A path, a command, or a library such as `libc.so.6` or just `libc`.
fn locate(name: &str, sampling: &sampling::Arguments) -> Option<PathBuf> {
    if Path::new(name).is_file() || name.contains('/') {
        return Some(PathBuf::from(name)).filter(|path| path.exists());
    }
    let system = [
        &format!("/usr/lib/{}-linux-gnu", env::consts::ARCH),
        "/usr/lib64",
        "/usr/lib",
        "/lib",
    ]
    .map(PathBuf::from);
    let libraries = [&sampling.search_path("LD_LIBRARY_PATH")[..], &system].concat();
    let versioned = |folder: &PathBuf| {
        let paths = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
        paths
            .filter(|path| {
                path.file_name()
                    .is_some_and(|file| file.to_string_lossy().starts_with(&format!("{name}.so.")))
            })
            .min()
    };
    let exact = sampling
        .search_path("PATH")
        .iter()
        .chain(&libraries)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    exact.or_else(|| libraries.iter().find_map(versioned))
}
