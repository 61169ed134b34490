//! The spool's files: across restarts, within their limit, and from other releases.
//! `fixtures/README.md` says how the old ones were made.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tempfile::TempDir;
use unspool_profile::{Format, Profile};

use crate::client::{Client, SCHEMES, each, flags};
use crate::profiles::{ONE, profile};
use crate::requests::{received, taken};
use crate::server::{Reply, Server, TAKEN};

const AWAY_FOR_LONG: Reply = Reply::Http(503, &[("retry-after", "3000")], "");

/// The commits whose agents have written a fixture, and the samples that each had not sent.
const AGENTS: [(&str, u64); 2] = [("e0e9920", 64), ("de364f7", 55)];

fn fixture(path: &str) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).join(path)
}

/// The names of the batches in a folder, in order.
fn batches(folder: impl AsRef<Path>) -> Vec<String> {
    let mut names = Vec::new();
    for file in fs::read_dir(folder).unwrap() {
        names.push(file.unwrap().file_name().into_string().unwrap());
    }
    names.retain(|name| name.contains(".batch"));
    names.sort();
    names
}

fn copy_of(folder: impl AsRef<Path>) -> TempDir {
    let copy = TempDir::new().unwrap();
    for name in batches(&folder) {
        fs::copy(folder.as_ref().join(&name), copy.path().join(&name)).unwrap();
    }
    copy
}

#[test]
fn the_sent_part_of_a_batch_is_not_sent_again_after_a_kill() {
    let folder = TempDir::new().unwrap();
    let server = Server::start(|number, _| if number == 2 { AWAY_FOR_LONG } else { TAKEN });
    let client = Client::with_spool("pyroscope+http", &server, &folder);
    client.push(profile("a;f 1\nb;f 2\nc;f 4\nd;f 8\ne;f 16"));
    client.until(|counts| !client.said().is_empty() && counts.sent == received(&server));

    let after_kill = copy_of(&folder);
    Client::with_spool("pyroscope+http", &server, &after_kill).drained();
    assert_eq!(received(&server), 31);
}

#[test]
fn it_keeps_the_newest_within_its_limit_and_drains_after_a_restart() {
    let folder = TempDir::new().unwrap();
    let is_up = Arc::new(AtomicBool::new(false));
    let state = Arc::clone(&is_up);
    let server = Server::start(move |_, _| {
        if state.load(Relaxed) {
            TAKEN
        } else {
            AWAY_FOR_LONG
        }
    });
    let start = || Client::with(flags("otlp+http", &server), Some(folder.path()), 3 * 4096);

    let client = start();
    client
        .push(profile("app;main 1"))
        .until(|_| client.said().contains("wait in the spool"));
    for count in [2, 4, 8, 16] {
        client.push(profile(&format!("app;main {count}")));
    }
    let counts = client.end();
    assert_eq!(counts.waiting + counts.dropped["spool full"], 31);
    assert_eq!(counts.waiting_bytes, 3 * 4096);
    assert!(counts.waiting >= 24, "{counts:?}");

    is_up.store(true, Relaxed);
    assert_eq!(start().drained().sent, counts.waiting);
    assert_eq!(received(&server), counts.waiting);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

fn as_folded(profile: &Profile) -> Vec<u8> {
    let mut text = Vec::new();
    Format::Folded.write(profile, &mut text).unwrap();
    text
}

/// Folded text with each stack once, in order.
fn normalized(folded: &[u8]) -> String {
    String::from_utf8(as_folded(&Profile::read(folded, None).unwrap())).unwrap()
}

/// Checks that Pyroscope has taken the stacks that the old agent had not sent, each once.
#[track_caller]
fn assert_has_the_unsent_stacks(server: &Server, agent: &str) {
    let mut folded = Vec::new();
    for seen in server.seen().iter().filter(|seen| seen.was_taken) {
        let raw = &seen.messages[0].at(&[1, 2, 1])[0].0;
        folded.extend(as_folded(&Profile::read_pprof(&raw[..]).unwrap()));
    }
    let expected = fs::read(fixture(&format!("{agent}/unsent.folded"))).unwrap();
    assert_eq!(normalized(&folded), normalized(&expected));
}

#[test]
fn an_old_agents_spool_is_sent_whole() {
    for (agent, unsent) in AGENTS {
        each(SCHEMES, |scheme| {
            let server = Server::start(|_, _| TAKEN);
            let folder = copy_of(fixture(agent));
            let counts = Client::with_spool(scheme, &server, &folder).drained();
            assert_eq!(counts.sent, unsent, "{agent} {scheme}");
            assert_eq!(received(&server), unsent, "{agent} {scheme}");
            assert_eq!(batches(&folder), [""; 0]);
            for series in taken(&server) {
                assert_eq!(series.labels["tier"], "front end");
            }
            if scheme == "pyroscope+http" {
                assert_has_the_unsent_stacks(&server, agent);
            }
        });
    }
}

#[test]
fn an_old_agents_threads_keep_their_ids_and_its_frames_their_languages() {
    let server = Server::start(|_, _| TAKEN);
    let folder = copy_of(fixture("e0e9920"));
    let mut flags = flags("otlp+http", &server);
    flags.sends_pids = true;
    Client::with(flags, Some(folder.path()), 1 << 20).drained();

    let mut frame_types = Vec::new();
    for series in taken(&server) {
        for sample in series.samples {
            let is_main_thread = sample.labels["thread.id"] == series.labels["process.pid"];
            assert_eq!(is_main_thread, sample.labels["thread.name"] != "worker");
            frame_types.extend(sample.frame_types);
        }
    }
    frame_types.sort();
    frame_types.dedup();
    assert_eq!(frame_types, ["cpython", "kernel", "native"]);
}

#[test]
fn an_old_batch_that_is_partly_sent_stays_of_its_version_beside_new_ones() {
    let folder = copy_of(fixture("e0e9920"));
    let before = fs::read(folder.path().join("1798567686397538-1-36.batch1")).unwrap();
    let server = Server::start(|number, _| if number == 1 { AWAY_FOR_LONG } else { TAKEN });
    let client = Client::with_spool("pyroscope+http", &server, &folder);
    client.until(|_| client.said().contains("wait in the spool"));
    client.push(profile(ONE));
    let left = 36 - client.end().sent;

    let names = batches(&folder);
    let partly_sent = format!("1798567686397538-1-{left}.batch1");
    assert_eq!(
        names,
        [
            &partly_sent,
            "1798567688000000-2-28.batch1",
            "1800000000000000-3-7.batch2"
        ]
    );
    assert!(
        fs::read(folder.path().join(partly_sent))
            .unwrap()
            .starts_with(&before)
    );

    fs::remove_file(folder.path().join("1800000000000000-3-7.batch2")).unwrap();
    Client::with_spool("pyroscope+http", &server, &folder).drained();
    assert_has_the_unsent_stacks(&server, "e0e9920");
}

#[test]
fn both_versions_give_the_same_request_and_a_damaged_batch_costs_only_itself() {
    let server = Server::start(|_, _| TAKEN);
    let folder = TempDir::new().unwrap();
    let batch = fs::read(fixture("version-1.batch1")).unwrap();
    fs::write(folder.path().join("4-1-2.batch2"), &batch).unwrap();
    fs::write(
        folder.path().join("5-2-9.batch1"),
        &batch[..batch.len() / 2],
    )
    .unwrap();
    fs::write(folder.path().join("6-3-7.batch1"), &batch).unwrap();
    let counts = Client::with_spool("otlp+http", &server, &folder).drained();
    assert_eq!(counts.sent, 7);
    assert_eq!(counts.dropped["damaged"], 11);

    Client::new("otlp+http", &server)
        .push(profile(ONE))
        .drained();
    let seen = server.seen();
    assert!(seen[0].messages[0].0 == seen[1].messages[0].0);
}

#[test]
fn a_later_releases_batch_is_reported_and_left_alone() {
    let server = Server::start(|_, _| TAKEN);
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("5-1-9.batch3"), "anything").unwrap();
    let client = Client::with_spool("otlp+http", &server, &folder);
    assert_eq!(client.push(profile(ONE)).drained().sent, 7);
    let note = "has batches of version 3, and this release knows only up to 2";
    assert!(client.said().contains(note), "{}", client.said());
    assert_eq!(batches(&folder), ["5-1-9.batch3"]);
}
