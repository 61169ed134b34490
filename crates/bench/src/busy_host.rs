//! Makes up a store with a week of profiles of a busy host. It is the same every time.
//!
//! Each service has four kinds of thread, and is built anew once in the week. The last service is a
//! new process in every sample.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use unspool_profile::{
    Frame, FrameId, Labels, Line, Mapping, MappingId, Profile, Sample, Stack, StackId, Thread,
    ThreadId,
};
use unspool_store::Writer;

pub(crate) const DAYS: u64 = 7;
const INTERVAL: Duration = Duration::from_secs(10);
const INTERVALS_PER_DAY: u64 = 8640;
/// Those of an interval: eight CPUs that are never idle, at 19 Hz.
const SAMPLES: u64 = 8 * 190;
const SERVICES: u64 = 40;
/// Of each build of a service. The nth commonest has about 1/n of the samples of the first.
const STACKS: u64 = 10_000;
const CALL_SITES: u64 = 3000;

pub(crate) fn generate(folder: &Path) -> Result<()> {
    let mut writer = Writer::open(folder)?;
    let intervals = DAYS * INTERVALS_PER_DAY;
    let start = SystemTime::now() - INTERVAL * intervals as u32;
    for number in 0..intervals {
        let profile = Profile {
            start: Some(start + INTERVAL * number as u32),
            duration: INTERVAL,
            period: Duration::from_secs(1) / 19,
            ..Interval::make(number)
        };
        let unnamed = writer.add(&profile)?;
        if !unnamed.is_empty() {
            let frames: Vec<_> = unnamed.iter().map(|&id| named(profile.frame(id))).collect();
            writer.set_names(&profile.mappings, &frames)?;
        }
    }
    Ok(())
}

fn named(frame: &Frame) -> Frame {
    let module = frame.address / 1600;
    let line = Line {
        function: format!("service::module{module}::function{}", frame.address / 64),
        file: Some(format!("src/module{module}.rs")),
        line: Some(frame.address as u32 % 1600 + 1),
    };
    Frame {
        lines: vec![line],
        ..*frame
    }
}

/// Scrambles a number into one of 53 bits that looks random.
fn mix(number: u64) -> u64 {
    let number = (number ^ number >> 31)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .wrapping_add(1);
    (number ^ number >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 11
}

/// From 0 to below `count`, the lower the likelier.
fn skewed(seed: u64, count: u64) -> u64 {
    let fraction = mix(seed) as f64 / (1u64 << 53) as f64;
    ((count + 1) as f64).powf(fraction) as u64 - 1
}

/// One interval while it is being made, with the ids of what its profile has so far.
#[derive(Default)]
struct Interval {
    profile: Profile,
    /// By service and call site.
    frames: Vec<Option<FrameId>>,
    /// By service and the stack's number in it.
    stacks: HashMap<(u64, u64), StackId>,
    /// By pid and pool.
    threads: HashMap<(u32, u64), ThreadId>,
}

impl Interval {
    /// The samples of the week's interval with this number.
    fn make(number: u64) -> Profile {
        let day = number / INTERVALS_PER_DAY;
        let mut interval = Self {
            frames: vec![None; (SERVICES * CALL_SITES) as usize],
            ..Self::default()
        };
        for service in 0..SERVICES {
            interval.profile.mappings.push(Mapping {
                path: format!("/opt/service{service}"),
                code_hash: Some(build_of(service, day)),
                end: 1 << 30,
                ..Mapping::default()
            });
        }
        for seed in number * SAMPLES..(number + 1) * SAMPLES {
            let service = skewed(2 * seed, SERVICES);
            let stack = skewed(2 * seed + 1, STACKS);
            let pid = if service == SERVICES - 1 {
                10_000 + seed % 4_000_000
            } else {
                100 + build_of(service, day)
            };
            let thread = interval.thread(service, pid as u32, stack % 4);
            let stack = interval.stack(service, stack);
            interval.profile.samples.push(Sample::new(thread, stack, 1));
        }
        interval.profile
    }

    fn thread(&mut self, service: u64, pid: u32, pool: u64) -> ThreadId {
        if let Some(&id) = self.threads.get(&(pid, pool)) {
            return id;
        }
        let id = ThreadId(self.profile.threads.len() as u32);
        self.profile.threads.push(Thread {
            pid,
            tid: pid,
            name: format!("pool{pool}"),
        });
        self.profile.thread_labels.push(Labels::from([
            ("host".into(), "busy".into()),
            ("executable".into(), format!("/opt/service{service}")),
            ("unit".into(), format!("service{service}.service")),
        ]));
        self.threads.insert((pid, pool), id);
        id
    }

    /// Stacks have 20 to 40 frames, and share more of them the nearer the root.
    fn stack(&mut self, service: u64, number: u64) -> StackId {
        if let Some(&id) = self.stacks.get(&(service, number)) {
            return id;
        }
        let mut frames = Vec::new();
        for depth in 0..20 + mix(number) % 21 {
            let site = mix((number >> (depth / 2)) << 16 | depth << 8 | service) % CALL_SITES;
            frames.push(self.frame(service, site));
        }
        let id = StackId(self.profile.stacks.len() as u32);
        self.profile.stacks.push(Stack {
            frames,
            truncated: None,
        });
        self.stacks.insert((service, number), id);
        id
    }

    fn frame(&mut self, service: u64, site: u64) -> FrameId {
        let frames = &mut self.profile.frames;
        *self.frames[(service * CALL_SITES + site) as usize].get_or_insert_with(|| {
            frames.push(Frame::new(MappingId(service as u32), 16 * site, Vec::new()));
            FrameId(frames.len() as u32 - 1)
        })
    }
}

/// A number for the binary that a service runs on that day.
fn build_of(service: u64, day: u64) -> u64 {
    let has_been_rebuilt = day > service % DAYS;
    if has_been_rebuilt {
        2 * service + 1
    } else {
        2 * service
    }
}
