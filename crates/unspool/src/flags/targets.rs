//! Finds the processes, the unit or the container that a user has named.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};
use unspool_agent::{container_id, containers_named};
use unspool_linux::target::{all_cgroups, pids_named, suggest};

/// Each takes `inspect` and `ps`, and knows its own containers' names.
const ENGINES: [&str; 3] = ["docker", "podman", "nerdctl"];
const UNIT_KINDS: [&str; 3] = [".service", ".scope", ".slice"];

/// Each word is a pid, several with white space between them, or a name.
pub(crate) fn processes(words: &[String]) -> Result<Vec<u32>> {
    let mut pids = Vec::new();
    for word in words {
        // `-p "$(pgrep worker)"` gives one word, which is empty if there is no worker.
        ensure!(
            !word.trim().is_empty(),
            "-p was given an empty word; if a command was to list the pids, it has found none"
        );
        let numbers: Result<Vec<u32>, _> = word.split_whitespace().map(str::parse).collect();
        match numbers {
            Ok(numbers) => pids.extend(numbers),
            Err(_) => pids.extend(pids_named(word)?),
        }
    }
    pids.sort_unstable();
    pids.dedup();
    Ok(pids)
}

fn name_of(cgroup: &Path) -> &str {
    cgroup
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

/// The cgroup of a unit of systemd, which has the unit's name.
pub(crate) fn unit(name: &str) -> Result<PathBuf> {
    let mut units = all_cgroups();
    units.retain(|cgroup| {
        UNIT_KINDS
            .iter()
            .any(|kind| name_of(cgroup).ends_with(kind))
    });
    let service = format!("{name}.service");
    let found = Vec::from_iter(
        units
            .iter()
            .filter(|cgroup| [name, &service].contains(&name_of(cgroup))),
    );
    let depth = |cgroup: &Path| cgroup.components().count();
    match found[..] {
        [] => {
            let whole = units.iter().map(|cgroup| name_of(cgroup));
            let short = whole.clone().map(|unit| unit.trim_end_matches(".service"));
            let near = suggest(name, short).or_else(|| suggest(name, whole));
            bail!(
                "no unit called '{name}' is running; {}",
                near.unwrap_or("see `systemctl list-units`".into())
            )
        }
        // Parents come first, so the system's own unit is before a user's or a container's.
        [first, second, ..] if depth(first) == depth(second) => bail!(
            "several units are called '{name}'; give --cgroup {} or --cgroup {}",
            first.display(),
            second.display()
        ),
        [first, ..] => Ok(first.clone()),
    }
}

/// The cgroup of the container that has `name`, or whose id starts with that.
pub(crate) fn container(name: &str) -> Result<PathBuf> {
    let cgroups = all_cgroups();
    let mut running = BTreeMap::new();
    for cgroup in &cgroups {
        if let Some(id) = container_id(name_of(cgroup)) {
            running.entry(id).or_insert(cgroup);
        }
    }
    // As for the engines themselves, a name goes before the start of an id.
    let question = ["container", "inspect", "--format", "{{.Id}}", "--", name];
    let mut ids = Vec::from_iter(ENGINES.iter().find_map(|engine| ask(engine, &question)));
    ids.extend(containers_named(name));
    ids.retain(|id| running.contains_key(id.as_str()));
    if ids.is_empty() && !name.is_empty() {
        ids.extend(
            running
                .keys()
                .filter(|id| id.starts_with(name))
                .map(|&id| id.to_owned()),
        );
    }
    ids.sort();
    ids.dedup();
    match &ids[..] {
        [] => {
            let question = ["ps", "--format", "{{.Names}}"];
            let lists = Vec::from_iter(ENGINES.iter().filter_map(|engine| ask(engine, &question)));
            let near = suggest(name, lists.iter().flat_map(|list| list.lines()));
            bail!(
                "no running container is called '{name}' or has an id that starts so; {}",
                near.unwrap_or("see `docker ps` or `crictl ps`".into())
            )
        }
        [id] => Ok(running[id.as_str()].clone()),
        several => {
            let starts = Vec::from_iter(several.iter().take(8).map(|id| &id[..12]));
            bail!(
                "'{name}' could be any of {} containers; give one's id: {}",
                several.len(),
                starts.join(", ")
            )
        }
    }
}

/// What an engine prints, unless it is not installed, fails or hangs.
fn ask(engine: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new("timeout")
        .args(["5", engine])
        .args(arguments)
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().into())
}
