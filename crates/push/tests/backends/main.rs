//! Each exporter, against a backend on loopback that misbehaves in each way.

mod formats;
mod parca;
mod pyroscope;
mod server;
mod troubles;
mod wire;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use unspool_profile::{Frame, Mapping, MappingId, Profile};
use unspool_push::{Counts, Flags, Pusher, Settings};

use server::Server;

const SCHEMES: [&str; 4] = ["otlp+http", "otlp+grpc", "pyroscope+http", "parca+grpc"];
/// When every profile begins, since the epoch.
const START: Duration = Duration::from_secs(1_800_000_000);

/// Runs the cases side by side, since each waits for a retry.
fn each<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    std::thread::scope(|threads| {
        for case in cases {
            threads.spawn(|| check(case));
        }
    });
}

/// From folded text. Each thread is a process, whose executable has its name.
fn profile(text: &str) -> Profile {
    let mut profile = Profile::read(text.as_bytes(), None).unwrap();
    profile.start = Some(UNIX_EPOCH + START);
    profile.duration = Duration::from_secs(10);
    profile.period = Duration::from_millis(50);
    for (pid, thread) in (1..).zip(&mut profile.threads) {
        (thread.pid, thread.tid) = (pid, pid + 100);
        profile
            .thread_labels
            .push([("executable".into(), format!("/opt/{}", thread.name))].into());
    }
    profile
}

/// With `count` distinct stacks of one sample each.
fn varied(count: u64) -> Profile {
    profile(&String::from_iter((0..count).map(|index| {
        format!(
            "app;main;f{:x} 1\n",
            index.wrapping_mul(0x9e37_79b9_7f4a_7c15)
        )
    })))
}

/// Its one frame is in a file with a build id, and has no name.
fn in_file() -> Profile {
    let mut profile = profile("app;main 7");
    let place = Mapping {
        start: 0x40_1000,
        end: 0x40_2000,
        file_offset: 0x1000,
        ..Mapping::default()
    };
    profile.mappings = vec![Mapping {
        path: "/opt/app".into(),
        build_id: Some("abcdef".into()),
        code_hash: Some(1),
        ..place
    }];
    profile.frames = vec![Frame::new(MappingId(0), 0x40_1234, Vec::new())];
    profile
}

struct Client {
    pusher: Pusher,
    said: Arc<Mutex<String>>,
}

impl Client {
    fn new(scheme: &str, server: &Server) -> Self {
        Self::with(
            Flags {
                url: format!("{scheme}://{}", server.address),
                ..Flags::default()
            },
            None,
            1 << 30,
        )
    }

    fn with(flags: Flags, spool: Option<&Path>, limit: u64) -> Self {
        let said = Arc::<Mutex<String>>::default();
        let (settings, log) = (Settings::new(&flags, |_| None).unwrap(), said.clone());
        Self {
            pusher: Pusher::start(settings, spool, limit, move |note| {
                *log.lock().unwrap() += &note
            })
            .unwrap(),
            said,
        }
    }

    fn push(&self, profile: Profile) -> &Self {
        self.pusher.push(profile, |_| None);
        self
    }

    #[track_caller]
    fn until(&self, holds: impl Fn(&Counts) -> bool) -> Counts {
        let mut tries = (0..12_000)
            .inspect(|_| std::thread::sleep(Duration::from_millis(10)))
            .map(|_| self.pusher.counts());
        tries
            .find(holds)
            .unwrap_or_else(|| panic!("{:?} {}", self.pusher.counts(), self.said()))
    }

    #[track_caller]
    fn drained(&self) -> Counts {
        self.until(|counts| counts.waiting == 0)
    }

    fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }

    /// As if its process had ended.
    fn end(self) -> Counts {
        self.pusher
            .finish(Instant::now() + Duration::from_secs(100))
    }
}

/// The samples in the requests that the server has taken.
fn received(server: &Server) -> u64 {
    let count = |seen: &server::Seen| -> u64 {
        let request = &seen.messages[0];
        let in_pprof = |path| {
            request
                .at(path)
                .iter()
                .map(|raw| Profile::read_pprof(&raw.0[..]).unwrap().total())
                .sum()
        };
        match seen.path.rsplit('/').next().unwrap() {
            "Push" => in_pprof(&[1, 2, 1]),
            "WriteRaw" => in_pprof(&[2, 2, 1]),
            "ShouldInitiateUpload" => 0,
            _ => request
                .at(&[1, 2, 2, 2, 4])
                .iter()
                .map(wire::Wire::number)
                .sum(),
        }
    };
    server
        .seen()
        .iter()
        .filter(|seen| seen.was_taken)
        .map(count)
        .sum()
}
