//! The profiles that the tests push.

use std::time::{Duration, UNIX_EPOCH};

use unspool_profile::{Frame, Labels, Mapping, MappingId, Profile};

/// When every profile begins, since the epoch.
pub(crate) const START: Duration = Duration::from_secs(1_800_000_000);
/// The folded text of a profile with one stack.
pub(crate) const ONE: &str = "app;main;parse 7";

/// From folded text. Each thread is a process, whose executable has its name.
pub(crate) fn profile(text: &str) -> Profile {
    let mut profile = Profile::read(text.as_bytes(), None).unwrap();
    profile.start = Some(UNIX_EPOCH + START);
    profile.duration = Duration::from_secs(10);
    profile.period = Duration::from_millis(50);
    for (pid, thread) in (1..).zip(&mut profile.threads) {
        thread.pid = pid;
        thread.tid = pid + 100;
        let executable = format!("/opt/{}", thread.name);
        profile
            .thread_labels
            .push(labels(&[("executable", &executable)]));
    }
    profile
}

pub(crate) fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

/// Another name for each index. Such names do not compress well.
pub(crate) fn function_name(index: u64) -> String {
    format!("f{:x}", index.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// With `count` distinct stacks of one sample each.
pub(crate) fn varied(count: u64) -> Profile {
    let lines = (0..count).map(|index| format!("app;main;{} 1\n", function_name(index)));
    profile(&String::from_iter(lines))
}

/// Its one frame is in a file with a build id, and has no name.
pub(crate) fn in_file() -> Profile {
    let mut profile = profile("app;main 7");
    profile.mappings = vec![Mapping {
        path: "/opt/app".into(),
        build_id: Some("abcdef".into()),
        code_hash: Some(1),
        start: 0x40_1000,
        end: 0x40_2000,
        file_offset: 0x1000,
    }];
    profile.frames = vec![Frame::new(MappingId(0), 0x40_1234, Vec::new())];
    profile
}
