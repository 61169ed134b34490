//! Queries over a generated week of a busy host.

use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use unspool_profile::{
    Frame, FrameId, Line, Mapping, MappingId, Profile, Sample, Stack, StackId, Thread, ThreadId,
};
use unspool_store::Writer;

use crate::Bench;
use crate::figures::{Figure, heading, row};

const DAYS: u64 = 7;
const INTERVALS_PER_DAY: u64 = 8640;
/// Eight CPUs that are never idle, for 10 seconds at 19 Hz.
const SAMPLES: u64 = 8 * 190;
const SERVICES: u64 = 40;
/// Of each build of a service. The nth commonest has about 1/n of the samples of the first.
const STACKS: u64 = 10_000;
const CALL_SITES: u64 = 3000;

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let folder = std::env::var_os("UNSPOOL_WEEK").map_or(bench.workloads.path("week"), Into::into);
    if !folder.exists() {
        generate(&folder)?;
    }
    let bytes = folder.join("profiles.db").metadata()?.len();
    heading(
        &format!(
            "A week in {} MB, {} MB a day",
            bytes / 1_000_000,
            bytes / DAYS / 1_000_000
        ),
        &["Query", "Seconds"],
    );
    let last = unspool_store::Reader::open(&folder)?
        .span()?
        .map_or(SystemTime::now(), |span| span.end);
    let since = |hours: u64| {
        Ok::<_, anyhow::Error>(format!(
            "--since=@{}",
            last.duration_since(SystemTime::UNIX_EPOCH)?.as_secs() - 3600 * hours
        ))
    };
    let (pprof, html) = (
        bench.workloads.text("week.pb.gz"),
        bench.workloads.text("week.html"),
    );
    for (name, flags) in [
        ("an hour, to pprof", vec![&since(1)?[..], "-o", &pprof]),
        ("an hour, to HTML", vec![&since(1)?, "-o", &html]),
        ("a day, to pprof", vec![&since(24)?, "-o", &pprof]),
        (
            "the week of one service, to pprof",
            vec!["--where=unit=service0.service", "-o", &pprof],
        ),
        ("the week, to pprof", vec!["-o", &pprof]),
        ("the week, as a report", vec![]),
    ] {
        let [seconds] = Figure::gather(bench.repeats, || {
            let (started, mut query) = (Instant::now(), Command::new(&bench.unspool));
            let status = query
                .arg("query")
                .arg("--data")
                .arg(&folder)
                .args(&flags)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()?;
            ensure!(status.success(), "the query for {name} failed");
            Ok([started.elapsed().as_secs_f64()])
        })?;
        row(name, [seconds.show(2)]);
    }
    Ok(())
}

fn mix(number: u64) -> u64 {
    let number = (number ^ number >> 31)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .wrapping_add(1);
    (number ^ number >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 11
}

/// From 0 to below `count`, the lower the likelier.
fn skewed(random: u64, count: u64) -> u64 {
    ((count + 1) as f64).powf(mix(random) as f64 / (1u64 << 53) as f64) as u64 - 1
}

fn generate(folder: &Path) -> Result<()> {
    let (mut writer, end) = (Writer::open(folder)?, SystemTime::now());
    for number in 0..DAYS * INTERVALS_PER_DAY {
        let start = end - Duration::from_secs(10 * (DAYS * INTERVALS_PER_DAY - number));
        let mut profile = interval(number);
        (profile.start, profile.duration, profile.period) = (
            Some(start),
            Duration::from_secs(10),
            Duration::from_secs(1) / 19,
        );
        let new = writer.add(&profile)?;
        let name = |id: &FrameId| {
            let frame = &profile.frames[id.0 as usize];
            let function = format!(
                "service::module{}::function{}",
                frame.address / 1600,
                frame.address / 64
            );
            let line = Line {
                function,
                file: Some(format!("src/module{}.rs", frame.address / 1600)),
                line: Some(frame.address as u32 % 1600 + 1),
            };
            Frame {
                lines: vec![line],
                ..*frame
            }
        };
        if !new.is_empty() {
            profile.frames = new.iter().map(name).collect();
            writer.set_names(&profile.mappings, &profile.frames)?;
        }
    }
    Ok(())
}

/// Each service has four kinds of thread, and is built anew once in the week. The last is a new
/// process each time.
fn interval(number: u64) -> Profile {
    let mut profile = Profile::default();
    let mut frame_ids = vec![None; (SERVICES * CALL_SITES) as usize];
    let (mut stack_ids, mut thread_ids) = (HashMap::new(), HashMap::new());
    let build_of =
        |service: u64| 2 * service + u64::from(number / INTERVALS_PER_DAY > service % DAYS);
    let mapping = |service| Mapping {
        path: format!("/opt/service{service}"),
        code_hash: Some(build_of(service)),
        end: 1 << 30,
        ..Mapping::default()
    };
    profile.mappings = (0..SERVICES).map(mapping).collect();
    for random in number * SAMPLES..(number + 1) * SAMPLES {
        let service = skewed(2 * random, SERVICES);
        let stack = skewed(2 * random + 1, STACKS);
        let pid = if service == SERVICES - 1 {
            10_000 + random % 4_000_000
        } else {
            100 + build_of(service)
        } as u32;
        let thread = *thread_ids.entry((pid, stack % 4)).or_insert_with(|| {
            profile.threads.push(Thread {
                pid,
                tid: pid,
                name: format!("pool{}", stack % 4),
            });
            let labels = [
                ("host", "busy".into()),
                ("executable", format!("/opt/service{service}")),
                ("unit", format!("service{service}.service")),
            ];
            profile
                .thread_labels
                .push(labels.map(|(name, value)| (name.into(), value)).into());
            ThreadId(profile.threads.len() as u32 - 1)
        });
        let stack = *stack_ids.entry((service, stack)).or_insert_with(|| {
            // Stacks of 20 to 40 frames, which share more the nearer the root.
            let site =
                |depth: u64| mix((stack >> (depth / 2)) << 16 | depth << 8 | service) % CALL_SITES;
            let frames = (0..20 + mix(stack) % 21).map(site).map(|site| {
                *frame_ids[(service * CALL_SITES + site) as usize].get_or_insert_with(|| {
                    profile.frames.push(Frame::new(
                        MappingId(service as u32),
                        16 * site,
                        Vec::new(),
                    ));
                    FrameId(profile.frames.len() as u32 - 1)
                })
            });
            profile.stacks.push(Stack {
                frames: frames.collect(),
                truncated: None,
            });
            StackId(profile.stacks.len() as u32 - 1)
        });
        profile.samples.push(Sample::new(thread, stack, 1));
    }
    profile
}
