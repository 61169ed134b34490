//! Profiles that only the viewer's tests need.

use std::time::Duration;

use unspool_profile::{
    Baseline, Frame, FrameId, LabelSetId, Line, Mapping, MappingId, Measure, Moment, Profile,
    Sample, Stack, StackId, Thread, ThreadId,
};

use crate::fixture::{from_stacks, typical};

/// One second of [`typical`]'s stacks by the clock, where `libfoo.so` is the C library and `worker`
/// another process:
///
/// ```text
/// app       0 to 200 ms   next, running
/// app     200 to 900 ms   vfs_read, waiting
/// app     900 to 1000 ms  parse, running
/// worker  400 to 600 ms   [truncated: wait not sampled], waiting
/// ```
pub(super) fn wall() -> Profile {
    let mut profile = Profile {
        measures: vec![Measure::time("wall")],
        duration: Duration::from_secs(1),
        ..typical()
    };
    profile.mappings[1].path = "/lib/libc.so.6".into();
    profile.threads[1].pid = 42;
    profile.stacks[3] = Stack {
        frames: vec![],
        truncated: Some("wait not sampled".into()),
    };
    let running = LabelSetId::EMPTY;
    let waiting = profile.label_sets.intern_waiting();
    for (sample, milliseconds, labels) in [
        (0, 0..200, running),
        (2, 200..900, waiting),
        (3, 400..600, waiting),
        (1, 900..1000, running),
    ] {
        let count = (milliseconds.end - milliseconds.start) * 1000;
        profile.samples[sample].values[0] = count;
        profile.samples[sample].labels = labels;
        profile.timeline.push(Moment {
            time: milliseconds.start * 1000,
            sample: sample as u32,
            count,
        });
    }
    profile
}

/// The baseline is scaled by 2:
///
/// ```text
///                before  after
/// main  added         0     20
/// main  grows        10     50
/// main  removed      20      0
/// main  same         15     30
/// ```
pub(super) fn comparison() -> Profile {
    let names = ["added", "grows", "removed", "same"].map(|name| ["all", "main", name]);
    let mut profile = from_stacks(&names.each_ref().map(|names| (&names[..], 0)));
    profile.threads.truncate(1);
    let samples = |counts: [u64; 4]| {
        let sample = |(stack, count)| Sample::new(ThreadId(0), StackId(stack), count);
        (0..)
            .zip(counts)
            .filter(|&(_, count)| count > 0)
            .map(sample)
            .collect()
    };
    Profile {
        title: "new".into(),
        samples: samples([20, 50, 0, 30]),
        baseline: Some(Baseline {
            title: "old".into(),
            samples: samples([0, 10, 20, 15]),
            scale: 2.0,
            ..Baseline::default()
        }),
        ..profile
    }
}

pub(super) const LARGE_STACKS: u32 = 200_000;

/// Distinct stacks of 20 to 40 frames among 20,000 functions, in 8 threads, each with some moments
/// in 100 s. Stack `n` belongs to thread `n % 8`, and stack 123,456 alone ends in `needle`.
pub(super) fn large(moments_each: u64) -> Profile {
    const FUNCTIONS: u32 = 20_000;
    let frame = |id: u32| {
        let function = if id == FUNCTIONS {
            "needle".into()
        } else {
            format!("app::module{}::function{id}", id % 97)
        };
        let line = Line {
            function,
            file: Some(format!("src/module{}.rs", id % 97)),
            line: Some(id / 97 + 1),
        };
        Frame::new(MappingId(0), id.into(), vec![line])
    };
    let mix = |value: u64| {
        value
            .wrapping_add(1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
    };
    // Each of the first 18 calls goes by one bit of the stack's number, and the rest are shared
    // with no other stack.
    let stack = |number: u32| {
        let mut path = 0;
        let call = |depth: u64| {
            path =
                mix(path ^ (u64::from(number) >> depth.saturating_sub(2) & u64::from(depth > 1)));
            FrameId((path % u64::from(FUNCTIONS)) as u32)
        };
        let mut frames: Vec<_> = (0..20 + mix(number.into()) % 21).map(call).collect();
        if number == 123_456 {
            frames.push(FrameId(FUNCTIONS));
        }
        frames.reverse();
        Stack {
            frames,
            truncated: None,
        }
    };
    let sample = |n| Sample::new(ThreadId(n % 8), StackId(n), moments_each);
    let moments = u64::from(LARGE_STACKS) * moments_each;
    let moment = |n| Moment {
        time: n * 100_000_000 / moments,
        sample: (n % u64::from(LARGE_STACKS)) as u32,
        count: 1,
    };
    Profile {
        mappings: vec![Mapping::default()],
        frames: (0..=FUNCTIONS).map(frame).collect(),
        stacks: (0..LARGE_STACKS).map(stack).collect(),
        threads: (0..8)
            .map(|n| Thread {
                pid: 1,
                tid: n + 1,
                name: format!("worker{n}"),
            })
            .collect(),
        samples: (0..LARGE_STACKS).map(sample).collect(),
        timeline: (0..moments).map(moment).collect(),
        ..Profile::default()
    }
}
