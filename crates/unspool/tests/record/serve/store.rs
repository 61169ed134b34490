//! A store with known contents, to be served.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use unspool_profile::Profile;
use unspool_store::Writer;

use crate::harness::Scratch;

/// The executable of the thread `db`.
pub(super) const HOSTILE: &str = "</script><img src=x onerror=alert(1)>";

/// Fills the folder `data` with ten intervals of ten seconds, and gives the Unix time of the first.
///
/// A sample stands for 100 ms. The thread `web` has 10 in `parse` in each of the first five
/// intervals, and 30 in each of the others. The thread `db` has 4 in `scan` in each.
pub(super) fn write_last_hundred_seconds(scratch: &Scratch) -> u64 {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let start = now - now % 10 - 100;
    write_hundred_seconds(scratch, start);
    start
}

/// The same from any Unix time that is a multiple of ten, and later than what the store has.
pub(super) fn write_hundred_seconds(scratch: &Scratch, start: u64) {
    let executable = |path: &str| BTreeMap::from([("executable".into(), path.into())]);
    let mut writer = Writer::open(&scratch.path("data")).unwrap();
    for interval in 0..10 {
        let in_parse = if interval < 5 { 10 } else { 30 };
        let folded = format!("web;main;parse {in_parse}\ndb;main;scan 4\n");
        let profile = Profile {
            start: Some(UNIX_EPOCH + Duration::from_secs(start + 10 * interval)),
            duration: Duration::from_secs(10),
            period: Duration::from_millis(100),
            thread_labels: vec![executable("/opt/web"), executable(HOSTILE)],
            ..Profile::read(folded.as_bytes(), None).unwrap()
        };
        writer.add(&profile).unwrap();
    }
}
