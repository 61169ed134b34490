//! What each backend demands of a request.

use unspool_profile::Profile;

use crate::client::Client;
use crate::profiles::{labels, profile, varied};
use crate::requests::{received, taken};
use crate::server::{Server, TAKEN};
use crate::wire::Wire;

#[test]
fn every_otlp_table_starts_with_its_zero_and_labels_follow_the_conventions() {
    let server = Server::start(|_, _| TAKEN);
    let mut sent = profile("app;[truncated: no rule];main;vfs_read_[k] 7");
    let more = [
        ("pod", "web-1"),
        ("namespace", "shop"),
        ("container", "web"),
        ("zone", "a"),
    ];
    sent.thread_labels[0].extend(labels(&more));
    Client::new("otlp+grpc", &server).push(sent).drained();

    let request = &server.seen()[0].messages[0];
    assert!((1..=7).all(|table| request.at(&[2, table])[0].0.is_empty()));
    let resource = taken(&server).remove(0).labels;
    let names = [
        "service.name",
        "k8s.pod.name",
        "process.executable.name",
        "zone",
    ];
    assert_eq!(
        names.map(|name| &resource[name][..]),
        ["shop/web", "web-1", "app", "a"]
    );
    let strings = Vec::from_iter(request.at(&[2, 5]).iter().map(Wire::text));
    for text in ["[truncated: no rule]", "profile.frame.type", "thread.name"] {
        assert!(strings.contains(&text.into()), "{text}");
    }
}

#[test]
fn pyroscope_gets_its_two_names_and_nothing_past_its_limits() {
    let server = Server::start(|_, _| TAKEN);
    let mut deep = profile(&format!("app{};leaf 1", ";down".repeat(1100)));
    for index in 0..40 {
        deep.thread_labels[0].insert(format!("a{index}"), "é".repeat(1500));
    }
    Client::new("pyroscope+http", &server)
        .push(deep)
        .push(varied(17_000))
        .drained();
    assert_eq!(received(&server), 17_001);

    for series in taken(&server) {
        assert_eq!(series.labels["__name__"], "process_cpu");
        assert_eq!(series.labels["service_name"], "app");
        assert!(series.labels.len() < 30);
        assert!(series.labels.values().all(|value| value.len() <= 2048));
        assert!(series.samples.len() <= 16_000 && series.size <= 2 << 20);
    }
    for seen in server.seen() {
        let request = &seen.messages[0];
        assert!(request.at(&[1, 1, 1]).iter().map(Wire::text).is_sorted());
        let sent = Profile::read_pprof(&request.at(&[1, 2, 1])[0].0[..]).unwrap();
        for stack in sent.stacks {
            let expected = if stack.truncated.is_some() { 999 } else { 2 };
            assert_eq!(stack.frames.len(), expected);
        }
    }
}
