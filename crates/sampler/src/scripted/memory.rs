//! Tables and waiting samples that do not fit the memory limit.

use unspool_linux::perf::Change;
use unspool_unwind::Cut;

use super::library::{BASE, Library};
use super::script::{PARENT, Script};

/// So many functions make a table far larger than a waiting sample.
const PADDING: usize = 20_000;
const APART: u64 = 1 << 30;

/// A script whose limit holds two and a half tables of padded libraries.
fn script_with_room_for_two_tables() -> Script {
    let mut script = Script::new();
    let library = script.padded_library("library", PADDING);
    script.map(0, 10, PARENT, &library);
    script.sample(0, 20, PARENT, &library);
    script.run(30);
    let table_bytes = script.pipeline.files.tables.bytes();
    // Tables get three quarters of the limit.
    Script::with_memory_limit(table_bytes * 5 / 2 * 4 / 3)
}

/// Builds and maps padded libraries, and gives each with its address.
fn map_libraries(script: &mut Script, count: u64) -> Vec<(Library, u64)> {
    let mut libraries = Vec::new();
    for number in 0..count {
        let library = script.padded_library(&format!("library{number}"), PADDING);
        let base = BASE + number * APART;
        script.change(0, 1, Change::Mapped(PARENT, library.mapped_at(base)));
        libraries.push((library, base));
    }
    libraries
}

#[test]
fn eviction_keeps_the_hottest_table_although_others_were_used_later() {
    let mut script = script_with_room_for_two_tables();
    let libraries = map_libraries(&mut script, 7);
    let (hot, hot_base) = &libraries[0];
    let mut time = 10;
    for burst in libraries[1..].chunks(3) {
        for _ in 0..20 {
            time += 1;
            script.sample_at(0, time, PARENT, hot, *hot_base);
            script.run(time);
        }
        for (cold, base) in burst {
            time += 1;
            script.sample_at(0, time, PARENT, cold, *base);
            script.run(time);
        }
    }

    let stats = &script.pipeline.stats;
    assert_eq!(stats.complete, 2 * 23);
    assert_eq!(stats.tables_evicted, 5);
    assert_eq!(
        script.pipeline.files.tables.built, 7,
        "no table is built twice"
    );
}

#[test]
fn a_table_that_is_no_longer_used_goes_first_and_is_built_again_on_demand() {
    let mut script = script_with_room_for_two_tables();
    let libraries = map_libraries(&mut script, 3);
    let mut sample_and_count_builds = |time, index: usize| {
        let (library, base) = &libraries[index];
        script.sample_at(0, time, PARENT, library, *base);
        let lines = script.lines_until(time);
        assert_eq!(
            lines,
            [format!("{time} parent library{index} library{index} whole")]
        );
        script.pipeline.files.tables.built
    };
    for time in 10..60 {
        sample_and_count_builds(time, 0);
    }
    assert_eq!(sample_and_count_builds(10_000, 1), 2);
    assert_eq!(sample_and_count_builds(10_001, 2), 3);
    assert_eq!(sample_and_count_builds(10_002, 1), 3);
    assert_eq!(sample_and_count_builds(10_003, 2), 3);
    assert_eq!(sample_and_count_builds(10_004, 0), 4);
}

#[test]
fn samples_with_no_room_to_wait_are_cut_and_say_so_but_none_is_dropped() {
    let mut script = Script::with_memory_limit(256 << 10);
    let library = script.library("library");
    script.map(0, 1, PARENT, &library);
    for time in 2..1002 {
        script.sample(0, time, PARENT, &library);
    }

    let lines = script.lines_until(1002);
    assert_eq!(lines.len(), 1000);
    let whole = lines
        .iter()
        .filter(|line| line.ends_with(" library library whole"))
        .count();
    let cut = lines
        .iter()
        .filter(|line| line.ends_with(" Overloaded"))
        .count();
    assert!(
        whole > 0 && cut > 0 && whole + cut == 1000,
        "{whole} whole and {cut} cut"
    );
    assert_eq!(script.pipeline.stats.complete, whole as u64);
}

#[test]
fn a_sample_that_has_waited_for_a_minute_is_cut_and_counted() {
    let mut script = Script::new();
    let library = script.library("library");
    script.map(0, 1, PARENT, &library);
    script.sample(0, 10, PARENT, &library);
    script.sample(0, 50_000, PARENT, &library);
    // One round cannot both open a file and build its table, so the first sample still waits when
    // its time is up.
    assert_eq!(
        script.lines_until(61_000)[1],
        "50000 parent library library whole"
    );
    assert_eq!(script.pipeline.stats.samples, 2);
    assert_eq!(script.pipeline.stats.truncated[Cut::Overloaded.reason()], 1);
}
