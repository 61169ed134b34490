//! Backends that are away, busy, stuck or particular.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use unspool_push::Flags;

use crate::server::{Reply, Seen, Server, TAKEN};
use crate::wire::nested;
use crate::{Client, SCHEMES, each, profile, received, varied};

const ONE: &str = "app;main;parse 7";

fn has(seen: &Seen, text: &str) -> bool {
    seen.messages[0]
        .0
        .windows(text.len())
        .any(|bytes| bytes == text.as_bytes())
}

#[test]
fn a_passing_failure_is_retried_and_nothing_is_sent_twice() {
    let failures: [fn() -> Reply; 7] = [
        || Reply::Http(429, &[], ""),
        || Reply::Http(500, &[], ""),
        || Reply::Http(503, &[], ""),
        || Reply::Http(401, &[], ""),
        || Reply::Http(404, &[], ""),
        || {
            Reply::Http(
                200,
                &[("content-type", "text/html; charset=utf-8")],
                "Log in",
            )
        },
        || Reply::Hang,
    ];
    let unavailable: (_, fn() -> Reply) = ("parca+grpc", || Reply::Grpc(14, "", Vec::new()));
    each(
        SCHEMES
            .into_iter()
            .flat_map(|scheme| failures.map(|failure| (scheme, failure)))
            .chain([unavailable]),
        |(scheme, failure)| {
            let server =
                Server::start(move |number, _| if number == 0 { failure() } else { TAKEN });
            let flags = Flags {
                url: format!("{scheme}://{}", server.address),
                timeout: Some(Duration::from_secs(4)),
                ..Flags::default()
            };
            let client = Client::with(flags, None, 1 << 30);
            let counts = client
                .push(profile(ONE))
                .push(profile("app;main 1"))
                .drained();
            assert_eq!(
                (counts.sent, received(&server), counts.failures),
                (8, 8, 1),
                "{scheme}: {}",
                client.said()
            );
        },
    );
}

#[test]
fn the_next_try_is_no_sooner_than_the_backend_asks() {
    let retry_info = nested(
        3,
        &[
            nested(1, b"type.googleapis.com/google.rpc.RetryInfo"),
            nested(2, &nested(1, &[8, 3])),
        ]
        .concat(),
    );
    each(["pyroscope+http", "otlp+grpc"], |scheme| {
        let details = retry_info.clone();
        let server = Server::start(move |number, _| match (number, scheme) {
            (0, "otlp+grpc") => Reply::Grpc(8, "slow down", details.clone()),
            (0, _) => Reply::Http(429, &[("retry-after", "3")], ""),
            _ => TAKEN,
        });
        assert_eq!(
            Client::new(scheme, &server)
                .push(profile(ONE))
                .drained()
                .sent,
            7
        );
        assert!(server.seen()[1].time - server.seen()[0].time >= Duration::from_secs(3));
    });
}

#[test]
fn pauses_grow_while_the_backend_stays_away() {
    let server = Server::start(|number, _| {
        if number < 3 {
            Reply::Http(503, &[], "")
        } else {
            TAKEN
        }
    });
    let client = Client::new("otlp+http", &server);
    client.push(profile(ONE)).drained();
    assert!(server.seen()[3].time - server.seen()[2].time >= Duration::from_secs(2));
    assert_eq!(client.said().matches("cannot push").count(), 1);
}

#[test]
fn a_batch_that_is_too_large_is_split_until_it_fits() {
    each(SCHEMES, |scheme| {
        let server = Server::start(move |_, seen| match seen.messages[0].0.len() > 4000 {
            true if scheme.ends_with("grpc") => {
                Reply::Grpc(8, "grpc: received message larger than max", Vec::new())
            }
            true => Reply::Http(413, &[], ""),
            false => TAKEN,
        });
        let client = Client::new(scheme, &server);
        assert_eq!(
            (client.push(varied(500)).drained().sent, received(&server)),
            (500, 500),
            "{scheme}"
        );

        let endless = String::from_iter(
            (0..900u64).map(|index| format!(";f{:x}", index.wrapping_mul(0x9e37_79b9_7f4a_7c15))),
        );
        client
            .push(profile(&format!("app{endless} 3\n{ONE}")))
            .until(|counts| counts.sent == 507);
        // The stack may wait for one more sign that the backend works.
        let counts = client.push(profile(ONE)).drained();
        assert_eq!(
            (counts.sent, counts.dropped["too large"]),
            (514, 3),
            "{scheme}"
        );
    });
}

#[test]
fn a_backend_that_finds_everything_too_large_is_asked_seldom_and_later_gets_it_all_in_large_requests()
 {
    each(SCHEMES, |scheme| {
        let server = Server::start(|number, _| {
            if number < 7 {
                Reply::Http(413, &[], "")
            } else {
                TAKEN
            }
        });
        let client = Client::new(scheme, &server);
        let counts = client.push(varied(16)).drained();
        assert_eq!(
            (counts.sent, received(&server), counts.failures),
            (16, 16, 7),
            "{scheme}"
        );
        // Pauses of at least 0.5, 1 and 2 seconds, once there is nothing left to halve.
        assert!(server.seen()[7].time - server.seen()[4].time >= Duration::from_millis(3500));

        client.push(varied(1000)).drained();
        let so_far = server.seen().len();
        client.push(varied(500)).drained();
        assert!(
            so_far < 25 && server.seen().len() == so_far + 1,
            "{scheme}: {so_far}"
        );
    });
}

#[test]
fn a_backend_with_a_fixed_limit_is_seldom_sent_too_much() {
    let server = Server::start(|_, seen| {
        if seen.messages[0].0.len() > 2000 {
            Reply::Http(413, &[], "")
        } else {
            TAKEN
        }
    });
    let client = Client::new("otlp+http", &server);
    client.push(varied(100)).drained();
    for _ in 0..20 {
        client.push(varied(100));
    }
    let counts = client.drained();
    assert_eq!(received(&server), 2100);
    assert!(
        counts.failures as usize * 8 < server.seen().len(),
        "{counts:?} of {}",
        server.seen().len()
    );
}

#[test]
fn profiles_wait_for_as_long_as_the_backend_does_not_let_us_in() {
    let cases: [(_, fn() -> Reply); 6] = [
        ("pyroscope+http", || Reply::Http(401, &[], "")),
        ("otlp+http", || Reply::Http(403, &[], "")),
        ("otlp+http", || Reply::Http(407, &[], "")),
        ("otlp+http", || Reply::Http(302, &[], "")),
        ("otlp+grpc", || Reply::Grpc(16, "", Vec::new())),
        ("parca+grpc", || Reply::Grpc(7, "", Vec::new())),
    ];
    each(cases, |(scheme, refusal)| {
        let folder = tempfile::tempdir().unwrap();
        let is_welcome = Arc::new(AtomicBool::new(false));
        let state = is_welcome.clone();
        let server = Server::start(move |_, _| {
            if state.load(Relaxed) {
                TAKEN
            } else {
                refusal()
            }
        });
        let flags = || Flags {
            url: format!("{scheme}://{}", server.address),
            ..Flags::default()
        };
        let client = Client::with(flags(), Some(folder.path()), 1 << 20);
        client
            .push(profile(ONE))
            .until(|counts| counts.failures >= 3);
        let counts = client.end();
        assert_eq!(
            (counts.waiting, counts.dropped.values().sum()),
            (7, 0),
            "{scheme}"
        );

        is_welcome.store(true, Relaxed);
        assert_eq!(
            Client::with(flags(), Some(folder.path()), 1 << 20)
                .drained()
                .sent,
            7
        );
    });
}

#[test]
fn a_series_that_is_forbidden_holds_up_no_other() {
    let server = Server::start(|_, seen| {
        if has(seen, "/opt/bad") {
            Reply::Http(403, &[], "")
        } else {
            TAKEN
        }
    });
    let client = Client::new("otlp+http", &server);
    let counts = client
        .push(profile("bad;main 2\ngood;main 1"))
        .push(profile(ONE))
        .until(|counts| counts.sent == 8);
    assert_eq!((counts.waiting, received(&server)), (2, 8));
}

#[test]
fn the_sent_part_of_a_batch_is_not_sent_again_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(|number, _| {
        if number == 2 {
            Reply::Http(503, &[("retry-after", "3000")], "")
        } else {
            TAKEN
        }
    });
    let flags = || Flags {
        url: format!("pyroscope+http://{}", server.address),
        ..Flags::default()
    };
    let client = Client::with(flags(), Some(folder.path()), 1 << 20);
    client
        .push(profile("a;f 1\nb;f 2\nc;f 4\nd;f 8\ne;f 16"))
        .until(|counts| counts.failures == 1);
    // The files as `kill -9` would leave them.
    let copy = tempfile::tempdir().unwrap();
    client.until(|counts| counts.sent == received(&server) && !client.said().is_empty());
    for file in folder.path().read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    Client::with(flags(), Some(copy.path()), 1 << 20).drained();
    assert_eq!(received(&server), 31);
}

#[test]
fn a_slow_backend_gets_several_series_at_once_and_their_errors_count_as_one() {
    // Rounds of 1, 2 and 4 are taken. One of 8 fails, and so does the first try after it.
    let server = Server::start(|number, _| {
        let reply = if (7..16).contains(&number) {
            Reply::Http(500, &[], "")
        } else {
            TAKEN
        };
        Reply::After(Duration::from_millis(150), Box::new(reply))
    });
    let client = Client::new("pyroscope+http", &server);
    let counts = client
        .push(profile(&String::from_iter(
            (0..20).map(|index| format!("app{index};f 1\n")),
        )))
        .drained();
    assert_eq!(
        (counts.sent, received(&server), counts.failures),
        (20, 20, 9)
    );
    assert!(server.most_at_once() > 1);
}

#[test]
fn a_backend_that_is_sometimes_busy_is_not_sent_smaller_requests() {
    let server = Server::start(|number, _| {
        if number % 2 == 0 {
            Reply::Http(429, &[], "")
        } else {
            TAKEN
        }
    });
    Client::new("otlp+http", &server)
        .push(varied(50))
        .push(varied(50))
        .drained();
    assert_eq!((received(&server), server.seen().len()), (100, 4));
}

#[test]
fn a_rejected_batch_is_dropped_and_counted_and_holds_up_no_other() {
    let cases: [(_, fn() -> Reply); 3] = [
        ("pyroscope+http", || Reply::Http(400, &[], "too odd")),
        ("pyroscope+http", || {
            Reply::Http(429, &[], "Maximum active series limit exceeded, too odd")
        }),
        ("otlp+grpc", || Reply::Grpc(3, "too%20odd", Vec::new())),
    ];
    each(cases, |(scheme, refusal)| {
        let server = Server::start(move |_, seen| {
            if has(seen, "/opt/bad") {
                refusal()
            } else {
                TAKEN
            }
        });
        let client = Client::new(scheme, &server);
        let counts = client
            .push(profile("bad;main 2"))
            .push(profile(ONE))
            .drained();
        assert_eq!(
            (counts.sent, counts.dropped["rejected"], counts.failures),
            (7, 2, 1),
            "{scheme}"
        );
        assert!(client.said().contains("too odd"), "{}", client.said());
    });
}

#[test]
fn a_partial_success_is_counted_and_not_retried() {
    let partial = nested(1, &[&[8, 1][..], &nested(2, b"one is odd")].concat());
    let server = Server::start(move |_, seen| {
        if has(seen, "/opt/b") {
            Reply::Taken(partial.clone())
        } else {
            TAKEN
        }
    });
    let client = Client::new("otlp+http", &server);
    let counts = client.push(profile("a;f 9\nb;f 5")).drained();
    assert_eq!(
        (counts.sent, counts.dropped["rejected"], server.seen().len()),
        (9, 5, 2)
    );
    let said = client.said.clone();
    client.end();
    assert!(said.lock().unwrap().contains("one is odd"));
}

#[test]
fn a_warning_that_comes_with_a_success_is_told_once() {
    each(["otlp+http", "otlp+grpc"], |scheme| {
        let server = Server::start(|_, _| Reply::Taken(nested(1, &nested(2, b"please upgrade"))));
        let client = Client::new(scheme, &server);
        assert_eq!(
            client.push(profile(ONE)).push(profile(ONE)).drained().sent,
            14
        );
        assert_eq!(client.said().matches("please upgrade").count(), 1);
    });
}

#[test]
fn the_spool_keeps_the_newest_within_its_limit_and_drains_after_a_restart() {
    let (is_up, folder) = (
        Arc::new(AtomicBool::new(false)),
        tempfile::tempdir().unwrap(),
    );
    let state = is_up.clone();
    let server = Server::start(move |_, _| {
        if state.load(Relaxed) {
            TAKEN
        } else {
            Reply::Http(503, &[("retry-after", "3000")], "")
        }
    });
    let start = || {
        Client::with(
            Flags {
                url: format!("otlp+http://{}", server.address),
                ..Flags::default()
            },
            Some(folder.path()),
            3 * 4096,
        )
    };
    let client = start();
    client
        .push(profile("app;main 1"))
        .until(|counts| counts.failures == 1 && client.said().contains("spool"));
    std::thread::sleep(Duration::from_millis(100));
    for count in [2, 4, 8, 16] {
        client.push(profile(&format!("app;main {count}")));
    }
    let counts = client.end();
    assert_eq!(
        (
            counts.waiting + counts.dropped["spool full"],
            counts.waiting_bytes
        ),
        (31, 3 * 4096)
    );
    assert!(counts.waiting >= 24, "{counts:?}");

    is_up.store(true, Relaxed);
    let client = start();
    assert_eq!(
        (client.drained().sent, received(&server)),
        (counts.waiting, counts.waiting)
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

/// The fixture is what version 1 made of `ONE`. It must never be made again.
#[test]
fn a_spool_of_version_1_is_sent_and_a_damaged_batch_costs_only_itself() {
    let (server, folder) = (Server::start(|_, _| TAKEN), tempfile::tempdir().unwrap());
    let batch = include_bytes!("../fixtures/version-1.batch1");
    std::fs::write(
        folder.path().join("5-1-9.batch1"),
        &batch[..batch.len() / 2],
    )
    .unwrap();
    std::fs::write(folder.path().join("6-2-7.batch1"), batch).unwrap();
    let flags = || Flags {
        url: format!("otlp+http://{}", server.address),
        ..Flags::default()
    };
    let counts = Client::with(flags(), Some(folder.path()), 1 << 20).drained();
    assert_eq!((counts.sent, counts.dropped["damaged"]), (7, 9));
    Client::with(flags(), None, 1 << 20)
        .push(profile(ONE))
        .drained();
    assert!(server.seen()[0].messages[0].0 == server.seen()[1].messages[0].0);
}

#[test]
fn the_end_does_not_wait_for_a_backend_that_hangs() {
    let server = Server::start(|_, _| Reply::Hang);
    let flags = Flags {
        url: format!("otlp+grpc://{}", server.address),
        timeout: Some(Duration::from_secs(99_999)),
        ..Flags::default()
    };
    let counts = Client::with(flags, None, 1 << 20)
        .push(profile(ONE))
        .pusher
        .finish(Instant::now() + Duration::from_millis(300));
    assert_eq!((counts.sent, counts.dropped["shutdown"]), (0, 7));
}

#[test]
fn a_token_is_read_anew_and_goes_to_neither_a_log_nor_another_place() {
    let (token, elsewhere) = (
        tempfile::NamedTempFile::new().unwrap(),
        Server::start(|_, _| TAKEN),
    );
    let place = &*Vec::leak(vec![(
        "location",
        &*format!("http://{}/", elsewhere.address).leak(),
    )]);
    let server =
        Server::start(
            move |_, seen| match seen.headers["authorization"] == "Bearer second" {
                true => TAKEN,
                false => Reply::Http(
                    307,
                    place,
                    "first-secret, with extra-secret, is not welcome",
                ),
            },
        );
    std::fs::write(&token, "\u{feff}first-secret\r\n").unwrap();
    let (url, token_file) = (
        format!("pyroscope+http://{}/prefix", server.address),
        Some(token.path().into()),
    );
    let client = Client::with(
        Flags {
            url,
            token_file,
            tenant: Some("team".into()),
            headers: vec!["X-Extra=extra-secret".into()],
            ..Flags::default()
        },
        None,
        1 << 20,
    );
    client
        .push(profile(ONE))
        .until(|counts| counts.waiting == 7 && !client.said().is_empty());
    std::fs::write(&token, "second").unwrap();
    client.push(profile(ONE)).drained();

    let seen = server.seen();
    let sent = [
        &seen[0].headers["authorization"],
        &seen[seen.len() - 1].headers["authorization"],
        &seen[0].headers["x-scope-orgid"],
        &seen[0].headers["x-extra"],
    ];
    assert_eq!(
        sent,
        [
            "Bearer first-secret",
            "Bearer second",
            "team",
            "extra-secret"
        ]
    );
    assert_eq!(
        (&seen[0].path[..], elsewhere.seen().len()),
        ("/prefix/push.v1.PusherService/Push", 0)
    );
    assert!(
        client.said().contains("is not welcome") && !client.said().contains("-secret"),
        "{}",
        client.said()
    );
}
