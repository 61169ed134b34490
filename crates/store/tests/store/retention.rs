//! What is too old or too much goes away.

use std::time::Duration;

use unspool_profile::FrameId;
use unspool_store::Retention;

use crate::example::*;

#[test]
fn old_intervals_go_with_the_stacks_and_names_that_only_they_had() {
    let (folder, mut writer) = filled();
    let retention = Retention {
        age: Duration::from_secs(15),
        ..FOREVER
    };
    writer.prune(retention, at(35)).unwrap();
    let tables = ["intervals", "stacks", "frames", "functions"];
    assert_eq!(tables.map(|table| rows(&folder, table)), [1, 2, 3, 2]);

    assert_eq!(writer.add(&interval(30, 0x20, 1)).unwrap(), [FrameId(1)]);
    assert_eq!(
        folded(&folder, &matching(&["pid=10"])),
        "web;main;app+0x20 1\nweb;main;app+0x30 100\n"
    );
}

#[test]
fn a_store_that_is_too_large_loses_its_oldest_intervals_and_shrinks() {
    const LIMIT: u64 = 200 << 10;
    let (folder, mut writer) = filled();
    for step in 3..3000 {
        writer.add(&interval(10 * step, 0x100 + step, 1)).unwrap();
        let bytes = if step < 2500 { u64::MAX } else { LIMIT };
        writer.prune(Retention { bytes, ..FOREVER }, at(0)).unwrap();
    }
    drop(writer);

    let size = folder.path().join("profiles.db").metadata().unwrap().len();
    assert!((LIMIT / 2..=LIMIT).contains(&size), "{size}");
    let span = reader(&folder).span().unwrap().unwrap();
    assert!(
        span.start > at(10_000) && span.end == at(30_000),
        "{span:?}"
    );
    let stacks = folded(&folder, &matching(&["pid=10"])).lines().count();
    assert_eq!(stacks as i64, rows(&folder, "intervals"));
}
