//! `cargo unspool`: has Cargo build a target with debug information, and run it under
//! `unspool record`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{PathBuf, absolute};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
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
    let error = command(&arguments).map_or_else(
        |error| error,
        |mut cargo| anyhow::anyhow!("cannot run cargo: {}", cargo.exec()),
    );
    eprintln!("unspool: {error:#}");
    ExitCode::FAILURE
}

/// `--name=value` for each that is given, and `--name` for each that is on.
fn flags(values: &[(&str, &Option<String>)], switches: &[(&str, bool)]) -> Vec<String> {
    let values = values
        .iter()
        .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
    values
        .chain(
            switches
                .iter()
                .filter(|(_, on)| *on)
                .map(|(name, _)| format!("--{name}")),
        )
        .collect()
}

/// As Cargo's runner, the profiler gets the folder and the variables that the program expects.
fn command(given: &Arguments) -> Result<Command> {
    let cargo = || Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    let version = cargo()
        .arg("-vV")
        .output()
        .context("cannot run cargo")?
        .stdout;
    let version = String::from_utf8_lossy(&version);
    let host = version
        .lines()
        .find_map(|line| line.strip_prefix("host: "))
        .context("`cargo -vV` names no host")?;
    let (verb, like) = match given {
        Arguments { bench: Some(_), .. } => ("bench", "bench"),
        Arguments { test: Some(_), .. } | Arguments { lib: true, .. } => ("test", "release"),
        _ => ("run", "release"),
    };
    // JSON's strings and arrays are TOML's too.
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
    let Arguments {
        bin,
        example,
        test,
        bench,
        package,
        features,
        manifest_path,
        ..
    } = given;
    command.args(flags(
        &[
            ("bin", bin),
            ("example", example),
            ("test", test),
            ("bench", bench),
            ("package", package),
            ("features", features),
            ("manifest-path", manifest_path),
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

fn runner(given: &Arguments) -> Result<Vec<String>> {
    let text = |path: PathBuf| {
        path.to_str()
            .map(String::from)
            .with_context(|| format!("{} is not UTF-8", path.display()))
    };
    let beside = std::env::current_exe()
        .ok()
        .map(|own| own.with_file_name("unspool"))
        .filter(|path| path.is_file());
    let mut words = vec![text(beside.unwrap_or("unspool".into()))?, "record".into()];
    let usual = ["profile.pb.gz", "profile.html"].map(PathBuf::from);
    // Tests and benches run in their package's folder.
    for output in if given.outputs.is_empty() {
        &usual[..]
    } else {
        &given.outputs
    } {
        words.push(format!("--output={}", text(absolute(output)?)?));
    }
    let Arguments {
        frequency,
        duration,
        event,
        period,
        ..
    } = given;
    words.extend(flags(
        &[
            ("frequency", frequency),
            ("duration", duration),
            ("event", event),
            ("period", period),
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
