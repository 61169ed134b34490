//! What each backend demands of a request.

use std::collections::BTreeMap;

use unspool_profile::Profile;

use crate::server::{Server, TAKEN};
use crate::wire::Wire;
use crate::{Client, profile, received, varied};

fn pairs(all: Vec<Wire>, value: &[u64]) -> Vec<(String, String)> {
    all.iter()
        .filter_map(|pair| Some((pair.all(1)[0].text(), pair.at(value).first()?.text())))
        .collect()
}

#[test]
fn every_otlp_table_starts_with_its_zero_and_labels_follow_the_conventions() {
    let (server, mut sent) = (
        Server::start(|_, _| TAKEN),
        profile("app;[truncated: no rule];main;vfs_read_[k] 7"),
    );
    sent.thread_labels[0].extend(
        [
            ("pod", "web-1"),
            ("namespace", "shop"),
            ("container", "web"),
            ("zone", "a"),
        ]
        .map(|(name, value)| (name.into(), value.into())),
    );
    Client::new("otlp+grpc", &server).push(sent).drained();
    let request = &server.seen()[0].messages[0];
    assert!((1..=7).all(|table| request.at(&[2, table])[0].0.is_empty()));
    let resource = BTreeMap::from_iter(pairs(request.at(&[1, 1, 1]), &[2, 1]));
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
    assert!(
        ["[truncated: no rule]", "profile.frame.type", "thread.name"]
            .iter()
            .all(|text| strings.contains(&text.to_string()))
    );
}

#[test]
fn pyroscope_gets_its_two_names_and_nothing_past_its_limits() {
    let server = Server::start(|_, _| TAKEN);
    let mut deep = profile(&format!("app{};leaf 1", ";down".repeat(1100)));
    deep.thread_labels[0].extend((0..40).map(|index| (format!("a{index}"), "é".repeat(1500))));
    Client::new("pyroscope+http", &server)
        .push(deep)
        .push(varied(17_000))
        .drained();
    assert_eq!(received(&server), 17_001);
    for series in server
        .seen()
        .iter()
        .flat_map(|seen| seen.messages[0].all(1))
    {
        let (labels, raw) = (pairs(series.all(1), &[2]), &series.at(&[2, 1])[0].0);
        assert!(
            labels.contains(&("__name__".into(), "process_cpu".into()))
                && labels.contains(&("service_name".into(), "app".into()))
        );
        assert!(
            labels.is_sorted()
                && labels.len() < 30
                && labels.iter().all(|(_, value)| value.len() <= 2048)
        );
        let sent = Profile::read_pprof(&raw[..]).unwrap();
        assert!(
            sent.samples.len() <= 16_000
                && u32::from_le_bytes(*raw.last_chunk().unwrap()) <= 2 << 20
        );
        assert!(sent.stacks.iter().all(|stack| stack.frames.len() == 2
            || stack.frames.len() == 999 && stack.truncated.is_some()));
    }
}
