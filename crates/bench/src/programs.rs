//! Has `workloads/programs.mk` build programs in `target/bench`, where they are kept between runs.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const FOLDER: &str = "target/bench";

/// Brings the files with these names up to date, and gives their folder. `unspool` is the binary
/// that is measured.
pub(crate) fn build(names: &[&str], unspool: &Path) -> Result<PathBuf> {
    let mut make = tool("make");
    make.args([
        "--silent",
        "--jobs=2",
        "--file=crates/bench/workloads/programs.mk",
    ]);
    // Those of `make bench` can name a job server whose descriptors did not pass through sudo.
    make.env_remove("MAKEFLAGS");
    make.env("UNSPOOL", unspool);
    if names.contains(&"queries") {
        make.env("SQLITE", sqlite_sources()?);
    }
    for name in names {
        make.arg(format!("{FOLDER}/{name}"));
    }
    let status = make.status().context("cannot run make")?;
    ensure!(status.success(), "cannot build {}", names.join(", "));
    Ok(Path::new(REPOSITORY).join(FOLDER))
}

/// The folder of the amalgamation that our own dependency on SQLite brings.
fn sqlite_sources() -> Result<PathBuf> {
    let output = tool("cargo")
        .args(["metadata", "--locked", "--format-version=1"])
        .arg("--filter-platform=host-tuple")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo cannot list our packages");
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages
        .find(|package| package["name"] == "libsqlite3-sys")
        .and_then(|package| package["manifest_path"].as_str())
        .context("libsqlite3-sys is not among our packages")?;
    Ok(Path::new(manifest).with_file_name("sqlite3"))
}

/// Under sudo it runs as the user, who could not delete or rebuild what root had made.
fn tool(program: &str) -> Command {
    let id = |variable| std::env::var(variable).ok()?.parse().ok();
    let mut command = Command::new(program);
    command.current_dir(REPOSITORY);
    if let Some(user) = id("SUDO_UID")
        && let Some(group) = id("SUDO_GID")
    {
        command.uid(user).gid(group);
    }
    command
}
