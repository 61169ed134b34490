//! Measures, labels of samples and languages. The pusher's code has heard of none of these names,
//! but for OpenTelemetry's `trace_id` and `span_id`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use unspool_profile::{Code, Labels, Language, Measure, Profile, Sample};

use crate::client::{Client, SCHEMES, each};
use crate::profiles::{ONE, labels, profile};
use crate::requests::{received, taken};
use crate::server::{Reply, Server, TAKEN};

/// Two processes with three measures, of which the second process lacks one.
fn three_measures() -> Profile {
    let mut profile = profile("a;f 0\nb;f 0");
    profile.measures = vec![
        Measure::samples(),
        Measure::new("power:energy-pkg", "microjoules"),
        Measure::new("inuse_sockets", "count"),
    ];
    profile.samples[0].values = [3, 5 << 40, 20].into();
    profile.samples[1].values = [4, 1, 0].into();
    profile
}

#[track_caller]
fn assert_has_three_measures(server: &Server) {
    let mut totals = BTreeMap::<String, u64>::new();
    for series in taken(server) {
        let total: u64 = series.samples.iter().map(|sample| sample.value).sum();
        *totals.entry(series.measure).or_default() += total;
    }
    let expected = [
        ("samples/count".into(), 7),
        ("power_energy_pkg/microjoules".into(), (5 << 40) + 1),
        ("inuse_sockets/count".into(), 20),
    ];
    assert_eq!(totals, expected.into());
}

#[test]
fn every_backend_gets_every_measure() {
    each(SCHEMES, |scheme| {
        let server = Server::start(|_, _| TAKEN);
        let counts = Client::new(scheme, &server)
            .push(three_measures())
            .drained();
        assert_has_three_measures(&server);
        // 7 CPU samples, and 3 values of other measures.
        assert_eq!(counts.sent, 10, "{scheme}");
    });
}

#[test]
fn a_measure_names_its_profile_and_parca_gets_a_level_without_a_duration() {
    for (scheme, level_seconds) in [("pyroscope+http", 10), ("parca+grpc", 0)] {
        let server = Server::start(|_, _| TAKEN);
        Client::new(scheme, &server)
            .push(three_measures())
            .drained();
        let mut seen = BTreeMap::new();
        for series in taken(&server) {
            seen.insert(series.labels["__name__"].clone(), series.duration);
        }
        let expected = [
            ("process_cpu".into(), Duration::from_secs(10)),
            ("power_energy_pkg".into(), Duration::from_secs(10)),
            ("inuse_sockets".into(), Duration::from_secs(level_seconds)),
        ];
        assert_eq!(seen, expected.into(), "{scheme}");
    }
}

#[test]
fn after_a_restart_each_measure_is_sent_once() {
    each(SCHEMES, |scheme| {
        let folder = tempfile::tempdir().unwrap();
        // For Parca the first two requests are two measures. For the others they are one.
        let server = Server::start(|number, _| match number {
            2 => Reply::Http(503, &[("retry-after", "3000")], ""),
            _ => TAKEN,
        });
        let client = Client::with_spool(scheme, &server, &folder);
        client
            .push(three_measures())
            .until(|_| client.said().contains("cannot push"));
        let before = client.end();
        assert!(before.sent > 0 && before.waiting > 0, "{before:?}");

        let after = Client::with_spool(scheme, &server, &folder).drained();
        assert_eq!(before.sent + after.sent, 10, "{scheme}");
        assert_has_three_measures(&server);
    });
}

/// One stack, with these labels and counts.
fn labelled(samples: impl IntoIterator<Item = (Labels, u64)>) -> Profile {
    let mut profile = profile(ONE);
    let Sample { thread, stack, .. } = profile.samples.remove(0);
    for (labels, count) in samples {
        let labels = profile.label_sets.intern(labels);
        profile.samples.push(Sample {
            labels,
            ..Sample::new(thread, stack, count)
        });
    }
    profile
}

/// The totals by the labels that a backend would know a series by.
fn by_series(server: &Server) -> BTreeMap<Labels, u64> {
    let mut totals = BTreeMap::new();
    for series in taken(server) {
        for sample in series.samples {
            let mut labels = series.labels.clone();
            for (name, value) in sample.labels {
                assert_eq!(labels.insert(name, value), None);
            }
            *totals.entry(labels).or_default() += sample.value;
        }
    }
    totals
}

/// The totals by one label's value.
fn by_label(server: &Server, name: &str) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for (labels, total) in by_series(server) {
        *totals
            .entry(labels.get(name).cloned().unwrap_or_default())
            .or_default() += total;
    }
    totals
}

#[test]
fn every_backend_gets_the_labels_of_samples_also_from_the_spool() {
    each(SCHEMES, |scheme| {
        // After the failure, the batch is read back from its bytes.
        let server = Server::start(|number, _| match number {
            0 => Reply::Http(503, &[], ""),
            _ => TAKEN,
        });
        let samples = [
            (labels(&[]), 1),
            (labels(&[("tenant", "acme"), ("route", "/cart")]), 2),
            (labels(&[("tenant", "zéta"), ("route", "")]), 4),
        ];
        Client::new(scheme, &server)
            .push(labelled(samples))
            .drained();
        let tenants = [("".into(), 1), ("acme".into(), 2), ("zéta".into(), 4)];
        assert_eq!(by_label(&server, "tenant"), tenants.into(), "{scheme}");
        let routes = [("".into(), 5), ("/cart".into(), 2)];
        assert_eq!(by_label(&server, "route"), routes.into(), "{scheme}");
    });
}

#[test]
fn a_samples_label_gets_a_name_that_is_allowed_and_replaces_none_of_its_series() {
    each(SCHEMES, |scheme| {
        let server = Server::start(|_, _| TAKEN);
        let long = "é".repeat(1500);
        let own = [
            ("service.name", "other"),
            ("__name__", "other"),
            ("2 a-b", &long),
        ];
        Client::new(scheme, &server)
            .push(labelled([(labels(&own), 1)]))
            .drained();

        let (series, _) = by_series(&server).pop_first().unwrap();
        let service = if scheme.starts_with("otlp") {
            "service.name"
        } else {
            "service_name"
        };
        assert_eq!(series[service], "app", "{scheme}");
        assert_eq!(series[&format!("exported_{service}")], "other", "{scheme}");
        assert_eq!(series["exported___name__"], "other", "{scheme}");
        assert_eq!(series["_2_a_b"], "é".repeat(1024), "{scheme}");
    });
}

#[test]
fn a_series_for_pyroscope_has_room_for_the_labels_of_its_samples() {
    let server = Server::start(|_, _| TAKEN);
    let many = |prefix: &str| {
        (0..40)
            .map(|index| (format!("{prefix}{index}"), "x".into()))
            .collect()
    };
    let mut sent = labelled([(many("own"), 1)]);
    sent.thread_labels[0] = many("given");
    Client::new("pyroscope+http", &server).push(sent).drained();
    let (series, _) = by_series(&server).pop_first().unwrap();
    assert_eq!(series.len(), 30);
    assert!(series.contains_key("own0") && series.contains_key("service_name"));
}

/// 2,000 samples, each in a trace of its own.
fn traced() -> Profile {
    labelled((1..=2000u64).map(|id| {
        let trace = format!("{id:032x}");
        let span = format!("{id:016X}");
        let request = id.to_string();
        let phase = ["parse", "render"][id as usize % 2];
        let own = [
            ("trace_id", &trace[..]),
            ("span_id", &span),
            ("request", &request),
            ("phase", phase),
        ];
        (labels(&own), 1)
    }))
}

#[test]
fn ids_make_no_series_and_cost_no_sample() {
    each(SCHEMES, |scheme| {
        let server = Server::start(|_, _| TAKEN);
        let client = Client::new(scheme, &server);
        client.push(traced()).push(traced()).drained();
        assert_eq!(by_series(&server).len(), 2, "{scheme}");
        assert_eq!(by_label(&server, "phase")["parse"], 2000, "{scheme}");
        assert_eq!(received(&server), 4000, "{scheme}");
        let notes = client
            .said()
            .matches("the label request would make too many series")
            .count();
        assert_eq!(notes, 1, "{}", client.said());
    });
}

#[test]
fn over_otlp_each_sample_is_linked_to_its_span() {
    let server = Server::start(|_, _| TAKEN);
    Client::new("otlp+grpc", &server).push(traced()).drained();
    let samples = taken(&server).into_iter().flat_map(|series| series.samples);
    let links: BTreeSet<_> = samples.map(|sample| sample.link).collect();
    let link = |id: u64| [&u128::from(id).to_be_bytes()[..], &id.to_be_bytes()].concat();
    assert!(links == (1..=2000).map(link).collect());
}

#[test]
fn over_otlp_a_frames_type_is_its_language_whatever_its_mapping_is_called() {
    let server = Server::start(|number, _| match number {
        0 => Reply::Http(503, &[], ""),
        _ => TAKEN,
    });
    let mut sent = profile("app;native;python;java;script;kernel 1");
    for frame in &mut sent.frames {
        frame.code = match &frame.lines[0].function[..] {
            "python" => Code::jit(Language::Python),
            "java" => Code::jit(Language::Java),
            "script" => Code::interpreted(Language::JavaScript),
            "kernel" => Code::KERNEL,
            _ => Code::NATIVE,
        };
    }
    Client::new("otlp+http", &server).push(sent).drained();
    assert_eq!(
        taken(&server)[0].samples[0].frame_types,
        ["kernel", "v8js", "jvm", "cpython", "native"]
    );
}
