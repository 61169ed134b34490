//! `cargo unspool`: has Cargo build a target with debug information, and run it under
//! `unspool record`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow};
use clap::{ArgGroup, Parser};

/// Its own profile has its own folder in `target`, so the usual builds are not redone.
const PROFILE: &str = "unspool";

#[derive(Parser)]
#[command(bin_name = "cargo", max_term_width = 120)]
enum Cargo {
    /// Builds a binary, example, test or bench of the current project, and profiles it
    #[command(version)]
    Unspool(Arguments),
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("target").args(["bin", "example", "test", "bench", "lib"])))]
struct Arguments {
    /// This binary [default: the one that `cargo run` would]
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// This example
    #[arg(long, value_name = "NAME")]
    example: Option<String>,
    /// This integration test
    #[arg(long, value_name = "NAME")]
    test: Option<String>,
    /// This bench
    #[arg(long, value_name = "NAME")]
    bench: Option<String>,
    /// The library's unit tests
    #[arg(long)]
    lib: bool,
    /// The package of a workspace
    #[arg(short, long, value_name = "SPEC")]
    package: Option<String>,
    /// Features to turn on
    #[arg(long, value_name = "LIST")]
    features: Option<String>,
    /// Turn on all features
    #[arg(long)]
    all_features: bool,
    /// Leave out the default features
    #[arg(long)]
    no_default_features: bool,
    /// The path of Cargo.toml
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<String>,
    /// The Cargo profile to build like [default: release, or bench for a bench]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Run the profiler under sudo, for the kernel walker. The build and the program still run as
    /// you
    #[arg(long)]
    sudo: bool,

    /// Where to write [repeatable; default: profile.pb.gz and profile.html]
    #[arg(
        short,
        long = "output",
        value_name = "FILE",
        help_heading = "As for unspool record"
    )]
    outputs: Vec<PathBuf>,
    /// Samples per second of CPU time
    #[arg(
        short = 'F',
        long,
        value_name = "HZ",
        help_heading = "As for unspool record"
    )]
    frequency: Option<String>,
    /// Stop after this long
    #[arg(short, long, help_heading = "As for unspool record")]
    duration: Option<String>,
    /// Record where threads wait
    #[arg(long, help_heading = "As for unspool record")]
    off_cpu: bool,
    /// Record running and waiting together
    #[arg(long, help_heading = "As for unspool record")]
    wall: bool,
    /// Record an event
    #[arg(short, long, help_heading = "As for unspool record")]
    event: Option<String>,
    /// Take one event in this many
    #[arg(
        short = 'c',
        long,
        value_name = "COUNT",
        help_heading = "As for unspool record"
    )]
    period: Option<String>,
    /// Put source text and all of the program's arguments in the outputs
    #[arg(long, help_heading = "As for unspool record")]
    with_source: bool,

    /// For the program
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

fn main() -> ExitCode {
    let Cargo::Unspool(arguments) = Cargo::parse();
    // `exec` returns only if it fails.
    let error = match command(&arguments) {
        Ok(mut cargo) => anyhow!("cannot run cargo: {}", cargo.exec()),
        Err(error) => error,
    };
    eprintln!("unspool: {error:#}");
    ExitCode::FAILURE
}

/// `--name=value` for each that is given, and `--name` for each that is on.
fn flags(values: &[(&str, &Option<String>)], switches: &[(&str, bool)]) -> Vec<String> {
    let mut flags = Vec::new();
    for (name, value) in values {
        if let Some(value) = value {
            flags.push(format!("--{name}={value}"));
        }
    }
    for &(name, is_on) in switches {
        if is_on {
            flags.push(format!("--{name}"));
        }
    }
    flags
}

fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// The target triple that Cargo builds for by default.
fn host() -> Result<String> {
    let output = cargo().arg("-vV").output().context("cannot run cargo")?;
    let version = String::from_utf8_lossy(&output.stdout);
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    Ok(host.context("`cargo -vV` names no host")?.into())
}

/// The Cargo command that builds the target and runs it. The profiler is made Cargo's runner, and
/// so gets the folder and the variables that the program expects.
fn command(given: &Arguments) -> Result<Command> {
    let host = host()?;
    let verb = if given.bench.is_some() {
        "bench"
    } else if given.test.is_some() || given.lib {
        "test"
    } else {
        "run"
    };
    let like = if given.bench.is_some() {
        "bench"
    } else {
        "release"
    };
    // Cargo reads these as TOML, whose strings and arrays can be written as JSON's.
    let settings = [
        format!(
            "profile.{PROFILE}.inherits={}",
            serde_json::to_string(given.profile.as_deref().unwrap_or(like))?
        ),
        format!("profile.{PROFILE}.debug=\"limited\""),
        format!("profile.{PROFILE}.strip=false"),
        format!(
            "target.\"{host}\".runner={}",
            serde_json::to_string(&runner(given)?)?
        ),
    ];
    let mut command = cargo();
    command
        .args([verb, "--profile", PROFILE])
        .args(settings.iter().flat_map(|setting| ["--config", setting]));
    command.env_remove(format!(
        "CARGO_TARGET_{}_RUNNER",
        host.to_uppercase().replace('-', "_")
    ));
    command.args(flags(
        &[
            ("bin", &given.bin),
            ("example", &given.example),
            ("test", &given.test),
            ("bench", &given.bench),
            ("package", &given.package),
            ("features", &given.features),
            ("manifest-path", &given.manifest_path),
        ],
        &[
            ("lib", given.lib),
            ("all-features", given.all_features),
            ("no-default-features", given.no_default_features),
        ],
    ));
    command.arg("--").args(&given.arguments);
    Ok(command)
}

/// The `unspool record` command line that Cargo is to put before the program's.
fn runner(given: &Arguments) -> Result<Vec<String>> {
    let mut words = vec![as_text(&profiler())?.into(), "record".into()];
    let mut outputs = given.outputs.clone();
    if outputs.is_empty() {
        outputs = vec!["profile.pb.gz".into(), "profile.html".into()];
    }
    // The paths are made absolute because tests and benches run in their package's folder.
    for output in outputs {
        words.push(format!("--output={}", as_text(&absolute(output)?)?));
    }
    words.extend(flags(
        &[
            ("frequency", &given.frequency),
            ("duration", &given.duration),
            ("event", &given.event),
            ("period", &given.period),
        ],
        &[
            ("off-cpu", given.off_cpu),
            ("wall", given.wall),
            ("with-source", given.with_source),
            ("sudo", given.sudo),
        ],
    ));
    words.push("--".into());
    Ok(words)
}

/// The `unspool` beside this program, or else the one on `PATH`.
fn profiler() -> PathBuf {
    match std::env::current_exe().map(|own| own.with_file_name("unspool")) {
        Ok(beside) if beside.is_file() => beside,
        _ => "unspool".into(),
    }
}

fn as_text(path: &Path) -> Result<&str> {
    path.to_str()
        .with_context(|| format!("{} is not UTF-8", path.display()))
}
