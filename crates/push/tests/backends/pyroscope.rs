//! What Pyroscope ends up showing, through its own API and through OTLP.

use std::time::{Duration, UNIX_EPOCH};

use unspool_profile::Profile;
use unspool_push::Flags;

use crate::client::{Client, each};
use crate::profiles::{START, in_file, profile, varied};
use crate::pyroscope_mock::{APIS, Api, BURST, Pyroscope};

#[test]
fn a_series_that_is_refused_is_tried_again_without_those_that_were_stored() {
    each(APIS, |api| {
        let pyroscope = Pyroscope::start(api, BURST);
        let counts = pyroscope
            .client()
            .push(profile("a;f 49\nbusy;f 100\nc;f 48"))
            .drained();
        assert_eq!(
            (counts.sent, pyroscope.total(), counts.failures),
            (197, 197, 1),
            "{api:?}"
        );
    });
}

#[test]
fn a_backlog_keeps_within_the_rate_and_the_burst() {
    let name = "x".repeat(20_000);
    let large = profile(&String::from_iter(
        (0..160).map(|index| format!("app;{name}{index} 1\n")),
    ));
    each([Api::Push, Api::OtlpGrpc], |api| {
        let pyroscope = Pyroscope::start(api, BURST);
        let counts = pyroscope.client().push(large.clone()).drained();
        assert_eq!(
            (counts.sent, pyroscope.total(), counts.failures),
            (160, 160, 0),
            "{api:?}"
        );
    });
}

#[test]
fn a_request_above_a_smaller_burst_is_not_tried_for_ever() {
    each(APIS, |api| {
        let pyroscope = Pyroscope::start(api, 10_000.0);
        let counts = pyroscope.client().push(varied(250)).drained();
        assert!(counts.failures > 0);
        assert_eq!((counts.sent, pyroscope.total()), (250, 250), "{api:?}");
    });
}

/// A profile from so many minutes after a time that is 30 minutes too early for the server.
fn at(minutes: u32, text: &str) -> Profile {
    let minute = Duration::from_secs(60);
    Profile {
        start: Some(UNIX_EPOCH + START - minute * 90 + minute * minutes),
        ..profile(text)
    }
}

#[test]
fn one_refusal_drops_all_that_is_outside_the_window_and_nothing_inside_it() {
    each(APIS, |api| {
        let pyroscope = Pyroscope::start(api, BURST);
        let client = pyroscope.client();
        for minutes in [0, 10, 29] {
            client.push(at(minutes, "too large;f 1\nb;f 2"));
        }
        let counts = client.push(at(31, "a;f 20")).drained();
        assert_eq!(
            (
                counts.dropped["too old"],
                counts.failures,
                pyroscope.total()
            ),
            (9, 1, 20),
            "{api:?}"
        );
        assert!(
            client.said().contains("outside of ingestion window"),
            "{}",
            client.said()
        );

        // One from the server's future will be welcome later.
        let counts = client
            .push(at(110, "a;f 5"))
            .until(|counts| counts.failures > 2);
        assert_eq!(
            (counts.waiting, counts.dropped["too old"]),
            (5, 9),
            "{api:?}"
        );
    });
}

#[test]
fn over_otlp_a_frame_with_no_name_is_still_shown() {
    let pyroscope = Pyroscope::start(Api::OtlpHttp, BURST);
    pyroscope.client().push(in_file()).drained();
    assert_eq!(pyroscope.samples()[0].functions, ["app+0x1234"]);
}

#[test]
fn processes_and_threads_of_one_program_share_a_series_unless_their_ids_are_asked_for() {
    let mut workers = profile("a;f 1\nb;f 2\nc;f 4");
    for thread in &mut workers.threads {
        thread.name = "worker".into();
    }
    workers.thread_labels = vec![workers.thread_labels[0].clone(); 3];
    for api in APIS {
        let pyroscope = Pyroscope::start(api, BURST);
        pyroscope.client().push(workers.clone()).drained();
        assert_eq!(
            (pyroscope.series().len(), pyroscope.total()),
            (1, 7),
            "{api:?}"
        );
    }
    let pyroscope = Pyroscope::start(Api::OtlpGrpc, BURST);
    Client::with(
        Flags {
            sends_pids: true,
            ..pyroscope.flags()
        },
        None,
        1 << 30,
    )
    .push(workers)
    .drained();
    let ids = pyroscope
        .series()
        .into_iter()
        .map(|labels| format!("{} {}", labels["process.pid"], labels["thread.id"]));
    assert_eq!(Vec::from_iter(ids), ["1 101", "2 102", "3 103"]);
}
