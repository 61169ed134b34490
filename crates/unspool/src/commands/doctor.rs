//! `unspool doctor`: tries what this machine allows, and gives the remedy for each lack.

use std::io::{self, BufRead, BufReader, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::SigSet;
use nix::time::ClockId;
use unspool_linux::target::{Launch, Target};
use unspool_profile::{counted, printable};
use unspool_sampler::{Finding, Options, Recorder, examine_machine};

/// The CPU time that the command of the trial recording uses.
const SPIN: Duration = Duration::from_millis(200);
/// The first lines of `/proc/kallsyms` can be per-CPU variables, whose addresses are rightly zero.
const KALLSYMS_LINES_TRIED: usize = 5000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Be the command of the trial recording
    #[arg(long, hide = true)]
    spin: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.spin {
        spin()?;
        return Ok(ExitCode::SUCCESS);
    }
    let names = nix::sys::utsname::uname()?;
    let mut findings = examine_machine();
    findings.push(Finding {
        subject: "name kernel frames",
        outcome: kernel_names(),
    });
    let trial = trial_recording().map_err(|error| format!("{error:#}"));
    let status = if trial.is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    };
    findings.push(Finding {
        subject: "record a command",
        outcome: trial,
    });

    let mut out = io::stdout().lock();
    let _ = writeln!(
        out,
        "Linux {} on {}",
        names.release().display(),
        names.machine().display()
    );
    for Finding { subject, outcome } in findings {
        let (mark, text) = match outcome {
            Ok(detail) => ("yes", detail),
            Err(remedy) => ("no ", remedy),
        };
        let separator = if text.is_empty() { "" } else { ": " };
        let _ = writeln!(out, "{mark}  {subject}{separator}{}", printable(&text));
    }
    Ok(status)
}

fn spin() -> nix::Result<()> {
    let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let end = cpu_time()? + SPIN;
    while cpu_time()? < end {
        for turn in 0..100_000 {
            std::hint::black_box(turn);
        }
    }
    Ok(())
}

fn kernel_names() -> Result<String, String> {
    let list = std::fs::File::open("/proc/kallsyms")
        .map_err(|error| format!("cannot read /proc/kallsyms: {error}"))?;
    let lines = BufReader::new(list).lines().map_while(Result::ok);
    for line in lines.take(KALLSYMS_LINES_TRIED) {
        let address = line.split(' ').next().unwrap_or_default();
        if address.contains(|digit| digit != '0') {
            return Ok(String::new());
        }
    }
    let remedy = "run with sudo or CAP_SYSLOG, with kernel.kptr_restrict below 2";
    Err(format!("/proc/kallsyms hides its addresses; {remedy}"))
}

fn trial_recording() -> Result<String> {
    let launch = Launch::prepare(
        &["/proc/self/exe", "doctor", "--spin"].map(Into::into),
        SigSet::empty(),
        None,
    )?;
    let mut recorder = Recorder::start(&Options::default(), &Target::Launch(&launch))?;
    let mut command = launch.release()?;
    let deadline = Instant::now() + Duration::from_secs(30);
    while command.status().is_none() && Instant::now() < deadline {
        recorder.poll(Duration::from_millis(20), None, drop)?;
    }
    let stats = recorder.finish(drop)?.stats;
    ensure!(
        stats.complete > 0,
        "none of {} had a whole stack",
        counted(stats.samples, "sample")
    );
    let walker = if stats.verified_instructions.is_some() {
        "kernel"
    } else {
        "user"
    };
    Ok(format!(
        "{}, {} complete, with the {walker} walker",
        counted(stats.samples, "sample"),
        stats.complete
    ))
}
