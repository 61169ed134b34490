//! Reads each backend's requests by the field numbers in its specification, into one form.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use unspool_profile::{Labels, Profile};

use crate::server::{Seen, Server};
use crate::wire::Wire;

pub(crate) struct Series {
    pub(crate) labels: Labels,
    /// `NAME/UNIT`
    pub(crate) measure: String,
    pub(crate) time: SystemTime,
    pub(crate) duration: Duration,
    /// As a pprof that is not compressed.
    pub(crate) size: usize,
    pub(crate) samples: Vec<Sample>,
}

#[derive(Clone, Default)]
pub(crate) struct Sample {
    /// Those that a backend would add to its series'.
    pub(crate) labels: Labels,
    /// Over OTLP only, leaf first.
    pub(crate) functions: Vec<String>,
    pub(crate) frame_types: Vec<String>,
    /// Over OTLP only: the trace's id and then the span's, or nothing.
    pub(crate) link: Vec<u8>,
    pub(crate) value: u64,
}

/// The series in a request to any backend.
pub(crate) fn series_in(seen: &Seen) -> Vec<Series> {
    let request = &seen.messages[0];
    match seen.method() {
        "Push" => request
            .all(1)
            .iter()
            .map(|series| from_pprof(series, &[1]))
            .collect(),
        "WriteRaw" => request
            .all(2)
            .iter()
            .map(|series| from_pprof(series, &[1, 1]))
            .collect(),
        "ShouldInitiateUpload" => Vec::new(),
        _ => {
            let dictionary = Dictionary::of(request);
            request
                .all(1)
                .iter()
                .map(|resource| dictionary.series(resource))
                .collect()
        }
    }
}

/// The series in the requests that the server has taken.
pub(crate) fn taken(server: &Server) -> Vec<Series> {
    let seen = server.seen();
    seen.iter()
        .filter(|seen| seen.was_taken)
        .flat_map(series_in)
        .collect()
}

/// The sum of their samples' values.
pub(crate) fn received(server: &Server) -> u64 {
    let samples = taken(server).into_iter().flat_map(|series| series.samples);
    samples.map(|sample| sample.value).sum()
}

/// A series of Pyroscope's or Parca's, whose labels are at `path`.
fn from_pprof(series: &Wire, path: &[u64]) -> Series {
    let raw = &series.at(&[2, 1])[0].0;
    let profile = Profile::read_pprof(&raw[..]).unwrap();
    assert_eq!(profile.measures.len(), 1);
    let mut samples = Vec::new();
    for sample in &profile.samples {
        let mut labels = profile.label_sets[sample.labels].clone();
        let thread = &profile.thread(sample.thread).name;
        if !thread.is_empty() {
            assert_eq!(labels.insert("thread".into(), thread.clone()), None);
        }
        samples.push(Sample {
            labels,
            value: profile.value(sample),
            ..Sample::default()
        });
    }
    let mut labels = Labels::new();
    for pair in series.at(path) {
        assert_eq!(
            labels.insert(pair.all(1)[0].text(), pair.all(2)[0].text()),
            None
        );
    }
    Series {
        labels,
        measure: format!("{}/{}", profile.measure().name, profile.measure().unit),
        time: profile.start.unwrap(),
        duration: profile.duration,
        size: u32::from_le_bytes(*raw.last_chunk().unwrap()) as usize,
        samples,
    }
}

/// The tables of an OTLP request.
struct Dictionary {
    bytes: usize,
    locations: Vec<Wire>,
    functions: Vec<Wire>,
    links: Vec<Wire>,
    strings: Vec<Wire>,
    attributes: Vec<Wire>,
    stacks: Vec<Wire>,
}

/// A field that is left out is zero.
fn number(message: &Wire, field: u64) -> usize {
    message.all(field).first().map_or(0, Wire::number) as usize
}

/// An attribute's value. A number makes a label as text does.
fn value_of(attribute: &Wire) -> String {
    match attribute.at(&[2, 1]).first() {
        Some(text) => text.text(),
        None => attribute.at(&[2, 3])[0].number().to_string(),
    }
}

impl Dictionary {
    fn of(request: &Wire) -> Self {
        Self {
            bytes: request.all(2)[0].0.len(),
            locations: request.at(&[2, 2]),
            functions: request.at(&[2, 3]),
            links: request.at(&[2, 4]),
            strings: request.at(&[2, 5]),
            attributes: request.at(&[2, 6]),
            stacks: request.at(&[2, 7]),
        }
    }

    /// The string whose index is in this field.
    fn text(&self, message: &Wire, field: u64) -> String {
        self.strings[number(message, field)].text()
    }

    fn series(&self, resource: &Wire) -> Series {
        let [profile] = &resource.at(&[2, 2])[..] else {
            panic!("a resource has not exactly one profile");
        };
        let samples: Vec<_> = profile
            .all(2)
            .iter()
            .map(|each| self.sample(each))
            .collect();
        let sample_bytes = samples.iter().map(|sample| 2 * sample.functions.len() + 12);
        let nanoseconds = u64::from_le_bytes(profile.all(3)[0].0[..].try_into().unwrap());
        let sample_type = &profile.all(1)[0];
        let attributes = resource.at(&[1, 1]);
        Series {
            labels: attributes
                .iter()
                .map(|each| (each.all(1)[0].text(), value_of(each)))
                .collect(),
            measure: format!(
                "{}/{}",
                self.text(sample_type, 1),
                self.text(sample_type, 2)
            ),
            time: UNIX_EPOCH + Duration::from_nanos(nanoseconds),
            duration: Duration::from_nanos(number(profile, 4) as u64),
            size: self.bytes + sample_bytes.sum::<usize>(),
            samples,
        }
    }

    fn sample(&self, message: &Wire) -> Sample {
        let mut sample = Sample {
            value: number(message, 4) as u64,
            ..Sample::default()
        };
        for index in message.packed(2) {
            let attribute = &self.attributes[index];
            assert_eq!(
                sample
                    .labels
                    .insert(self.text(attribute, 1), value_of(attribute)),
                None
            );
        }
        for index in self.stacks[number(message, 1)].packed(1) {
            let location = &self.locations[index];
            sample
                .frame_types
                .push(value_of(&self.attributes[location.packed(4)[0]]));
            for line in location.all(3) {
                sample
                    .functions
                    .push(self.text(&self.functions[number(&line, 1)], 1));
            }
        }
        let link = &self.links[number(message, 3)];
        for id in link.all(1).into_iter().chain(link.all(2)) {
            sample.link.extend(id.0);
        }
        sample
    }
}
