//! `unspool doctor`

use std::io::{self, BufRead, BufReader, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::SigSet;
use unspool_profile::printable;
use unspool_sampler::{Finding, Launch, Options, Recorder, Target, examine_machine};

use crate::terminal::counted;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Be the command of the trial recording
    #[arg(long, hide = true)]
    spin: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.spin {
        spin();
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
        let (mark, text) = outcome.map_or_else(|remedy| ("no ", remedy), |detail| ("yes", detail));
        let _ = writeln!(
            out,
            "{mark}  {subject}{}{}",
            if text.is_empty() { "" } else { ": " },
            printable(&text)
        );
    }
    Ok(status)
}

fn spin() {
    let spent = || {
        nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID
            .now()
            .map_or(Duration::MAX, Duration::from)
    };
    let start = spent();
    while spent().saturating_sub(start) < Duration::from_millis(200) && start < Duration::MAX {
        (0..100_000).for_each(|turn| _ = std::hint::black_box(turn));
    }
}

fn kernel_names() -> Result<String, String> {
    let list = std::fs::File::open("/proc/kallsyms")
        .map_err(|error| format!("cannot read /proc/kallsyms: {error}"))?;
    let has_address = |line: String| {
        line.split(' ')
            .next()
            .is_some_and(|address| address.contains(|digit| digit != '0'))
    };
    let remedy = "/proc/kallsyms hides its addresses; run with sudo or CAP_SYSLOG, with kernel.kptr_restrict below 2";
    BufReader::new(list)
        .lines()
        .map_while(Result::ok)
        .take(5000)
        .any(has_address)
        .then(String::new)
        .ok_or(remedy.into())
}

fn trial_recording() -> Result<String> {
    let launch = Launch::prepare(
        &["/proc/self/exe", "doctor", "--spin"].map(Into::into),
        SigSet::empty(),
        None,
    )?;
    let mut recorder = Recorder::start(&Options::default(), &Target::Launch(&launch))?;
    let (mut command, deadline) = (launch.release()?, Instant::now() + Duration::from_secs(30));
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
