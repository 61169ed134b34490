//! Profiles to test with.

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use unspool_profile::{
    Code, Format, Frame, FrameId, Labels, Language, Line, Mapping, MappingId, Measure, Moment,
    Profile, Sample, Stack, StackId, Thread, ThreadId,
};

pub(crate) const HOSTILE: &str =
    "</script><img src=x onerror=alert(1)><!--<script>&amp\"'{{profile}}";

pub(crate) fn bytes(format: Format, profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.write(profile, &mut bytes).unwrap();
    bytes
}

pub(crate) fn text(format: Format, profile: &Profile) -> String {
    String::from_utf8(bytes(format, profile)).unwrap()
}

/// 100 samples with a frame of every kind:
///
/// ```text
/// app     main  parse  <u8 as Read>::next (inlined)          50
/// app     main  parse                                        10
/// app     main  libfoo.so+0x1a2b  vfs_read (kernel)          25
/// worker  [truncated: no rule]  parse                        15
/// ```
pub(crate) fn typical() -> Profile {
    let mapping = |path: &str, start, file_offset| Mapping {
        path: path.into(),
        start,
        end: start + 0x8000,
        file_offset,
        ..Mapping::default()
    };
    let source = |function: &str, line| Line {
        function: function.into(),
        file: Some("app.rs".into()),
        line: Some(line),
    };
    let frame = |mapping, address, lines| Frame::new(MappingId(mapping), address, lines);
    let stack = |frames: &[u32], truncated: Option<&str>| Stack {
        frames: frames.iter().copied().map(FrameId).collect(),
        truncated: truncated.map(Into::into),
    };
    let sample = |thread, stack, count| Sample::new(ThreadId(thread), StackId(stack), count);
    Profile {
        title: "app --fast".into(),
        start: Some(UNIX_EPOCH + Duration::from_secs(1_700_000_000)),
        duration: Duration::from_millis(2500),
        period: Duration::from_millis(1),
        lost: 7,
        mappings: vec![
            Mapping {
                build_id: Some("abcdef01".into()),
                ..mapping("/opt/app", 0x40_1000, 0x1000)
            },
            mapping("/opt/libfoo.so", 0x5000, 0x1000),
            mapping("[kernel.kallsyms]", 0xffff_ffff_8100_0000, 0),
        ],
        frames: vec![
            frame(0, 0x40_1010, vec![source("main", 3)]),
            frame(
                0,
                0x40_1020,
                vec![source("<u8 as Read>::next", 30), source("parse", 12)],
            ),
            frame(0, 0x40_1030, vec![source("parse", 14)]),
            frame(1, 0x5a2b, vec![]),
            frame(2, 0xffff_ffff_8100_0040, vec![named("vfs_read")]).with_code(Code::KERNEL),
        ],
        stacks: vec![
            stack(&[1, 0], None),
            stack(&[2, 0], None),
            stack(&[4, 3, 0], None),
            stack(&[2], Some("no rule")),
        ],
        threads: vec![
            Thread {
                pid: 41,
                tid: 41,
                name: "app".into(),
            },
            Thread {
                pid: 41,
                tid: 42,
                name: "worker".into(),
            },
        ],
        samples: vec![
            sample(0, 0, 50),
            sample(0, 1, 10),
            sample(0, 2, 25),
            sample(1, 3, 15),
        ],
        ..Profile::default()
    }
}

/// [`typical`] in microseconds of wall time, with a timeline. The 25 in `vfs_read` are a wait.
pub(crate) fn wall() -> Profile {
    let moments = [
        (0, 0, 49),
        (10, 3, 15),
        (1000, 2, 25),
        (2000, 0, 1),
        (2_000_000, 1, 10),
    ];
    let timeline = moments
        .map(|(time, sample, count)| Moment {
            time,
            sample,
            count,
        })
        .into();
    let mut profile = Profile {
        measures: vec![Measure::time("wall")],
        period: Duration::ZERO,
        timeline,
        ..typical()
    };
    profile.samples[2].labels = profile.label_sets.intern_waiting();
    profile
}

/// [`typical`], as `--no-symbols` would have recorded it.
pub(crate) fn unnamed() -> Profile {
    let mut profile = typical();
    profile.mappings[0].code_hash = Some(u64::MAX);
    profile.mappings[1].code_hash = Some(0);
    for frame in &mut profile.frames {
        frame.lines.clear();
    }
    profile
}

/// [`typical`], where the 10 in `parse` are instead in a function of each runtime, called from it.
pub(crate) fn with_runtimes() -> Profile {
    let mut profile = typical();
    for (path, function, file, code) in [
        (
            "[python]",
            "load",
            Some("/app/load.py"),
            Code::interpreted(Language::Python),
        ),
        (
            "[javascript]",
            "render",
            Some("/app/view.js"),
            Code::jit(Language::JavaScript),
        ),
        (
            "[java bytecode]",
            "Shop.open",
            Some("Shop.java"),
            Code::interpreted(Language::Java),
        ),
        (
            "[jit]",
            "Cart.total",
            Some("Cart.kt"),
            Code::jit(Language::Java),
        ),
        ("[jit]", "trace_7", None, Code::jit(Language::Unknown)),
    ] {
        if profile.mappings.last().unwrap().path != path {
            profile.mappings.push(Mapping::unbounded(path));
        }
        let line = Line {
            file: file.map(Into::into),
            ..named(function)
        };
        let mapping = MappingId(profile.mappings.len() as u32 - 1);
        let id = FrameId(profile.frames.len() as u32);
        let frame = Frame::new(mapping, id.0.into(), vec![line]);
        profile.frames.push(frame.with_code(code));
        profile.stacks[1].frames.insert(0, id);
    }
    profile
}

pub(crate) fn labels(pairs: &[(&str, &str)]) -> Labels {
    let mut labels = Labels::new();
    for &(name, value) in pairs {
        labels.insert(name.into(), value.into());
    }
    labels
}

pub(crate) fn named(function: &str) -> Line {
    Line {
        function: function.into(),
        ..Line::default()
    }
}

/// A profile from stacks written as a thread's name, then functions from the root. Each gets a
/// thread of its own.
pub(crate) fn from_stacks<S: AsRef<str>>(stacks: &[(&[S], u64)]) -> Profile {
    let mut profile = Profile {
        mappings: vec![Mapping::default()],
        ..Profile::default()
    };
    let mut ids = HashMap::new();
    for (index, &(names, count)) in (0..).zip(stacks) {
        let frames = names[1..].iter().rev().map(S::as_ref).map(|name| {
            *ids.entry(name).or_insert_with(|| {
                let id = profile.frames.len() as u32;
                profile
                    .frames
                    .push(Frame::new(MappingId(0), id.into(), vec![named(name)]));
                FrameId(id)
            })
        });
        profile.stacks.push(Stack {
            frames: frames.collect(),
            truncated: None,
        });
        profile.threads.push(Thread {
            pid: 1,
            tid: index,
            name: names[0].as_ref().into(),
        });
        profile
            .samples
            .push(Sample::new(ThreadId(index), StackId(index), count));
    }
    profile
}
