//! A mock that behaves as Parca's profile store and debuginfo service do.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use unspool_elf::Source;
use unspool_profile::{Frame, FrameId, Line, Mapping, MappingId, Profile};
use unspool_push::{Flags, Opener, UploadCounts};

use crate::client::{Client, each, flags};
use crate::profiles::{in_file, profile};
use crate::requests::{received, taken};
use crate::server::{Reply, Seen, Server, TAKEN};
use crate::wire::{Wire, nested};

/// Values of `BuildIDType` and of `UploadStrategy`.
const GNU: u64 = 1;
const GRPC: u8 = 1;
const SIGNED_URL: u8 = 2;

fn file() -> Vec<u8> {
    (0..1_200_000u32).map(|index| (index % 251) as u8).collect()
}

fn opener(_: usize) -> Option<Opener> {
    Some(Box::new(|| Some(Source::from_bytes(file()))))
}

#[derive(Default)]
struct Behaviour {
    /// Where files go, if not to the server itself.
    bucket: Option<String>,
    /// How many uploads meet the read timeout.
    timeouts: u32,
    /// How long its debuginfod servers take to say that they have nothing.
    lookup: Duration,
}

struct Parca {
    behaviour: Behaviour,
    /// For each build id that an upload has begun for, whether it is finished.
    uploads: BTreeMap<String, bool>,
}

impl Parca {
    fn answer(&mut self, seen: &Seen) -> Reply {
        let request = &seen.messages[0];
        match seen.method() {
            "ShouldInitiateUpload" => self.should_initiate(request),
            "InitiateUpload" => self.initiate(request),
            "Upload" if self.behaviour.timeouts > 0 => {
                self.behaviour.timeouts -= 1;
                Reply::Grpc(13, "upload debuginfo: i/o timeout", Vec::new())
            }
            "MarkUploadFinished" => {
                assert_eq!(request.all(2)[0].text(), "ticket");
                self.uploads.insert(build_id(request), true);
                TAKEN
            }
            _ => TAKEN,
        }
    }

    fn should_initiate(&self, request: &Wire) -> Reply {
        let no_because = |reason: &str| Reply::Taken(nested(2, reason.as_bytes()));
        match self.uploads.get(&build_id(request)) {
            // Field 1 is true.
            None => self.after_lookup(&request.all(5)[0], Reply::Taken(vec![1 << 3, 1])),
            Some(false) => no_because("A previous upload is still in-progress and not stale yet"),
            Some(true) => no_because("Debuginfo already exists"),
        }
    }

    fn initiate(&mut self, request: &Wire) -> Reply {
        if self.uploads.contains_key(&build_id(request)) {
            return Reply::Grpc(9, "should not be attempted", Vec::new());
        }
        self.uploads.insert(build_id(request), false);
        let strategy = match &self.behaviour.bucket {
            Some(url) => [vec![3 << 3, SIGNED_URL], nested(4, url.as_bytes())].concat(),
            None => vec![3 << 3, GRPC],
        };
        let instructions = nested(1, &[nested(2, b"ticket"), strategy].concat());
        self.after_lookup(&request.all(6)[0], Reply::Taken(instructions))
    }

    fn after_lookup(&self, id_type: &Wire, reply: Reply) -> Reply {
        match id_type.number() {
            GNU => Reply::After(self.behaviour.lookup, Box::new(reply)),
            _ => reply,
        }
    }
}

fn build_id(request: &Wire) -> String {
    request.all(1)[0].text()
}

fn parca(behaviour: Behaviour) -> Server {
    let parca = Mutex::new(Parca {
        behaviour,
        uploads: BTreeMap::new(),
    });
    Server::start(move |_, seen| parca.lock().unwrap().answer(seen))
}

/// The counts after so many uploads of [`file`], and no failure.
fn uploaded(files: u64) -> UploadCounts {
    UploadCounts {
        files,
        bytes: files * 1_200_000,
        failures: 0,
    }
}

fn calls(server: &Server, name: &str) -> Vec<Seen> {
    server
        .seen()
        .into_iter()
        .filter(|seen| seen.method() == name)
        .collect()
}

/// Every profile that the server has been sent.
fn written(server: &Server) -> Vec<Profile> {
    let raw = calls(server, "WriteRaw")
        .into_iter()
        .flat_map(|seen| seen.messages[0].at(&[2, 2, 1]));
    raw.map(|raw| Profile::read_pprof(&raw.0[..]).unwrap())
        .collect()
}

fn push_twice(server: &Server) -> Client {
    let client = Client::new("parca+grpc", server);
    for _ in 0..2 {
        client.pusher.push(in_file(), opener);
    }
    client.drained();
    client
}

#[test]
fn it_gets_the_linkers_addresses_and_each_file_once() {
    let bucket = Server::start(|_, _| TAKEN);
    for url in [None, Some(format!("http://{}/signed", bucket.address))] {
        let server = parca(Behaviour {
            bucket: url.clone(),
            ..Behaviour::default()
        });
        assert_eq!(push_twice(&server).end().uploads, uploaded(1));
        let content = match url {
            Some(_) => bucket.seen()[0].messages[0].0.clone(),
            None => calls(&server, "Upload")[0]
                .messages
                .iter()
                .flat_map(|part| part.all(2))
                .flat_map(|piece| piece.0)
                .collect(),
        };
        assert!(content == file());
        assert_eq!(
            ["InitiateUpload", "MarkUploadFinished"].map(|name| calls(&server, name).len()),
            [1, 1]
        );

        let sent = written(&server).remove(0);
        let whole = Mapping {
            start: 0,
            end: u64::MAX,
            file_offset: 0,
            ..in_file().mappings.remove(0)
        };
        assert_eq!(
            (sent.mappings, sent.frames),
            (vec![whole], in_file().frames)
        );
    }
}

#[test]
fn it_gets_no_file_that_it_has_not_asked_for() {
    let answers: [fn() -> Reply; 3] = [
        || TAKEN,
        || Reply::Grpc(13, "broken", Vec::new()),
        || Reply::Grpc(12, "no such service", Vec::new()),
    ];
    for answer in answers {
        let server = Server::start(move |_, seen| {
            if seen.method() == "WriteRaw" {
                TAKEN
            } else {
                answer()
            }
        });
        assert_eq!(push_twice(&server).end().uploads.files, 0);
        let questions = calls(&server, "ShouldInitiateUpload").len();
        assert!(
            questions > 0 && questions + calls(&server, "WriteRaw").len() == server.seen().len()
        );
        assert_eq!(received(&server), 14);
    }
}

/// The server drops the labels of a pprof's samples.
#[test]
fn a_thread_and_its_pid_are_labels_of_the_series() {
    let server = parca(Behaviour::default());
    let mut sent = profile("reader;f 1\nwriter;f 2");
    sent.thread_labels[1] = sent.thread_labels[0].clone();
    Client::new("parca+grpc", &server).push(sent).drained();
    let mut described = Vec::new();
    for series in taken(&server) {
        let [thread, pid] = ["thread", "pid"].map(|name| &series.labels[name]);
        described.push(format!("{thread} {pid} {}", series.samples[0].value));
    }
    assert_eq!(described, ["reader 1 1", "writer 2 2"]);
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn an_upload_that_was_cut_off_goes_on_without_waiting_to_become_stale() {
    let server = parca(Behaviour {
        timeouts: 1,
        ..Behaviour::default()
    });
    let client = push_twice(&server);
    assert_eq!(
        client.until(|counts| counts.waiting_uploads == 0).uploads,
        uploaded(1)
    );
    assert!(!client.pusher.needs_names(&in_file()));
}

/// [`in_file`] as the agent would name it, with a second stack of 3 samples in a file whose build
/// id is `fedcba`.
fn named_in_two_files() -> Profile {
    let mut both = profile("app;first 7\napp;second 3");
    both.mappings = vec![in_file().mappings.remove(0); 2];
    both.mappings[1].build_id = Some("fedcba".into());
    both.mappings[1].code_hash = Some(2);
    both.frames.clear();
    for (index, function) in (0..).zip(["first", "second"]) {
        let lines = vec![Line {
            function: function.into(),
            ..Line::default()
        }];
        both.frames.push(Frame {
            mapping: MappingId(index),
            lines,
            ..in_file().frames.remove(0)
        });
        let stack = both.samples[index as usize].stack;
        both.stacks[stack.index()].frames = vec![FrameId(index)];
    }
    both
}

/// The count of each profile, and the name of its one frame.
fn names(profiles: &[Profile]) -> BTreeMap<u64, Option<&str>> {
    profiles
        .iter()
        .map(|sent| {
            (
                sent.total(),
                sent.frames[0].lines.first().map(|line| &line.function[..]),
            )
        })
        .collect()
}

#[test]
fn a_file_that_never_arrives_is_reported_and_named_by_the_agent() {
    let server = parca(Behaviour {
        timeouts: 3,
        ..Behaviour::default()
    });
    let client = Client::new("parca+grpc", &server);
    assert!(!client.pusher.needs_names(&in_file()));
    client.pusher.push(in_file(), opener);
    client.until(|counts| counts.uploads.failures == 1 && counts.waiting == 0);
    assert!(
        ["/opt/app", "i/o timeout", "--http-read-timeout"]
            .iter()
            .all(|words| client.said().contains(words))
    );

    let mut other = named_in_two_files();
    other.samples.remove(0);
    client.pusher.push(other, opener);
    client.until(|counts| counts.uploads.files == 1 && counts.waiting == 0);
    assert!(client.pusher.needs_names(&named_in_two_files()));
    client.pusher.push(named_in_two_files(), opener);
    client.drained();
    assert_eq!(
        names(&written(&server)[2..]),
        [(7, Some("first")), (3, None)].into()
    );
}

#[test]
fn a_file_that_has_gone_keeps_the_agents_names() {
    let server = parca(Behaviour::default());
    let client = Client::new("parca+grpc", &server);
    client.pusher.push(named_in_two_files(), |index| {
        if index == 0 { opener(index) } else { None }
    });
    client.drained();
    assert_eq!(
        names(&written(&server)),
        [(7, None), (3, Some("second"))].into()
    );
}

#[test]
fn a_slow_answer_about_a_file_is_waited_for_once() {
    let server = parca(Behaviour {
        lookup: Duration::from_secs(3),
        ..Behaviour::default()
    });
    let flags = Flags {
        timeout: Some(Duration::from_secs(2)),
        ..flags("parca+grpc", &server)
    };
    let client = Client::with(flags, None, 1 << 20);
    client.pusher.push(named_in_two_files(), opener);
    assert_eq!(
        client.until(|counts| counts.waiting_uploads == 0).uploads,
        uploaded(2)
    );
    let questions = calls(&server, "ShouldInitiateUpload");
    assert_eq!(
        questions
            .iter()
            .filter(|seen| seen.messages[0].all(5)[0].number() == GNU)
            .count(),
        1
    );
}

#[test]
fn a_file_is_still_offered_after_many_refusals_of_the_token() {
    each([7, 16], |code| {
        let refusals = Arc::new(Mutex::new(0..3));
        let server = Server::start(move |_, seen| match seen.method() {
            "ShouldInitiateUpload" if refusals.lock().unwrap().next().is_some() => {
                Reply::Grpc(code, "no", Vec::new())
            }
            _ => TAKEN,
        });
        let client = push_twice(&server);
        assert_eq!(
            client
                .until(|counts| counts.waiting_uploads == 0)
                .uploads
                .failures,
            0
        );
        assert_eq!(calls(&server, "ShouldInitiateUpload").len(), 4);
    });
}
