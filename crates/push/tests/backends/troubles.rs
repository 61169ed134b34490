//! Backends that are away, busy, stuck or particular.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use unspool_push::Flags;

use crate::client::{Client, SCHEMES, each, flags};
use crate::profiles::{ONE, function_name, profile, varied};
use crate::requests::received;
use crate::server::{Reply, Seen, Server, TAKEN};
use crate::wire::nested;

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
    let mut cases: Vec<(_, fn() -> Reply)> =
        vec![("parca+grpc", || Reply::Grpc(14, "", Vec::new()))];
    for scheme in SCHEMES {
        cases.extend(failures.map(|failure| (scheme, failure)));
    }
    each(cases, |(scheme, failure)| {
        let server = Server::start(move |number, _| if number == 0 { failure() } else { TAKEN });
        let flags = Flags {
            timeout: Some(Duration::from_secs(4)),
            ..flags(scheme, &server)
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
    });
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
        let server = Server::start(move |_, seen| {
            if seen.messages[0].0.len() <= 4000 {
                TAKEN
            } else if scheme.ends_with("grpc") {
                Reply::Grpc(8, "grpc: received message larger than max", Vec::new())
            } else {
                Reply::Http(413, &[], "")
            }
        });
        let client = Client::new(scheme, &server);
        assert_eq!(
            (client.push(varied(500)).drained().sent, received(&server)),
            (500, 500),
            "{scheme}"
        );

        let endless = Vec::from_iter((0..900).map(function_name)).join(";");
        client
            .push(profile(&format!("app;{endless} 3\n{ONE}")))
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
fn a_backend_that_finds_everything_too_large_is_asked_seldom_and_later_gets_large_requests() {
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
        let client = Client::with_spool(scheme, &server, &folder);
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
            Client::with_spool(scheme, &server, &folder).drained().sent,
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
fn the_end_does_not_wait_for_a_backend_that_hangs() {
    let server = Server::start(|_, _| Reply::Hang);
    let flags = Flags {
        timeout: Some(Duration::from_secs(99_999)),
        ..flags("otlp+grpc", &server)
    };
    let counts = Client::with(flags, None, 1 << 20)
        .push(profile(ONE))
        .pusher
        .finish(Instant::now() + Duration::from_millis(300));
    assert_eq!((counts.sent, counts.dropped["shutdown"]), (0, 7));
}

#[test]
fn a_token_is_read_anew_and_goes_to_neither_a_log_nor_another_place() {
    let token = tempfile::NamedTempFile::new().unwrap();
    let elsewhere = Server::start(|_, _| TAKEN);
    let location = &*format!("http://{}/", elsewhere.address).leak();
    let redirect = &*Vec::leak(vec![("location", location)]);
    let server = Server::start(move |_, seen| {
        if seen.headers["authorization"] == "Bearer second" {
            TAKEN
        } else {
            Reply::Http(
                307,
                redirect,
                "first-secret, with extra-secret, is not welcome",
            )
        }
    });
    std::fs::write(&token, "\u{feff}first-secret\r\n").unwrap();
    let flags = Flags {
        url: format!("pyroscope+http://{}/prefix", server.address),
        token_file: Some(token.path().into()),
        tenant: Some("team".into()),
        headers: vec!["X-Extra=extra-secret".into()],
        ..Flags::default()
    };
    let client = Client::with(flags, None, 1 << 20);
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
