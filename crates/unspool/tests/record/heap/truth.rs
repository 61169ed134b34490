//! What the programs of `programs/heap` allocate, and how a recording is compared with that.

use unspool_profile::{Measure, Profile};

use crate::harness::Recording;

pub(super) const EXACT: &str = "--heap --heap-interval 1";
pub(super) const MIB: u64 = 1 << 20;

/// The libraries of the allocators that replace glibc's.
pub(super) const ALLOCATORS: [&str; 3] = [
    "libjemalloc.so.2",
    "libtcmalloc_minimal.so.4",
    "libmimalloc.so.2",
];

/// The blocks and bytes that were allocated, and those that are in use, under the stacks that have
/// `function` and not `except`.
pub(super) fn figures(profile: &Profile, function: &str, except: &str) -> [u64; 4] {
    let mut sums = [0; 4];
    for sample in &profile.samples {
        let frames = profile.stack(sample.stack).frames.iter();
        let lines = Vec::from_iter(frames.flat_map(|&frame| &profile.frame(frame).lines));
        let has = |name: &str| lines.iter().any(|line| line.function == name);
        for (sum, measure) in sums.iter_mut().zip(Measure::of_heap()) {
            if has(function) && !has(except) {
                *sum += sample.values[profile.measure_named(&measure.name).unwrap().index()];
            }
        }
    }
    sums
}

pub(super) fn of(recording: &Recording, function: &str) -> [u64; 4] {
    figures(&recording.profile, function, "before_resize")
}

/// Checks that each function has allocated ten blocks of its size, and kept three.
#[track_caller]
pub(crate) fn assert_three_of_ten(recording: &Recording, sites: &[(&str, u64)]) {
    for &(function, size) in sites {
        assert_eq!(
            of(recording, function),
            [10, 10 * size, 3, 3 * size],
            "{function}: {recording}"
        );
    }
}

/// Checks what `entry_points.c` does in its first process.
#[track_caller]
pub(super) fn assert_entry_points(recording: &Recording) {
    assert_three_of_ten(
        recording,
        &[
            ("by_malloc", 100),
            ("by_calloc", 200),
            ("by_memalign", 300),
            ("by_aligned_alloc", 448),
            ("by_posix_memalign", 500),
            ("by_valloc", 600),
            ("by_strdup", 700),
            ("by_realloc", 800),
            ("by_reallocarray", 900),
            ("by_large", 40 * MIB),
            ("in_thread", 1100),
        ],
    );
    assert_eq!(
        figures(&recording.profile, "before_resize", ""),
        [20, 200, 0, 0],
        "{recording}"
    );
    assert_eq!(of(recording, "in_vain"), [1, 77, 1, 77], "{recording}");
    assert_eq!(recording.count("START;main;by_malloc"), 1000, "{recording}");
    assert_eq!(
        (recording.cut(), recording.stat("lost")),
        (0, 0),
        "{recording}"
    );
}

#[track_caller]
pub(crate) fn assert_mappings(recording: &Recording) {
    assert_eq!(
        of(recording, "by_mmap"),
        [2, 10 * MIB, 1, 5 * MIB],
        "{recording}"
    );
}

#[track_caller]
pub(crate) fn assert_children(recording: &Recording) {
    assert_three_of_ten(recording, &[("in_child", 1200), ("after_exec", 1300)]);
    assert_eq!(of(recording, "before_exec"), [1, 1400, 0, 0], "{recording}");
}

#[track_caller]
pub(super) fn assert_within(percent: u64, found: u64, truth: u64, what: &str) {
    assert!(
        100 * found.abs_diff(truth) <= percent * truth,
        "{what}: {found}, and not {truth}"
    );
}
