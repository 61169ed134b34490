//! A running `unspool agent`, as its metrics and its last words show it.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal;

use super::job::{Job, Outcome};
use super::patience::{PATIENCE, comes_true};
use super::scratch::Scratch;

/// An agent that samples at 199 Hz, and closes five intervals a second.
pub(crate) struct Agent {
    pub(crate) job: Job,
    /// Where it serves its metrics.
    pub(crate) address: String,
}

/// The samples that an agent accounts for as it stops.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Totals {
    pub(crate) taken: u64,
    pub(crate) lost: u64,
    /// Those that were taken and not stored.
    pub(crate) dropped: u64,
}

impl Totals {
    #[track_caller]
    pub(crate) fn of(agent: &Outcome) -> Self {
        let [taken, lost, dropped] = agent.three_numbers_after("stopped after");
        Self {
            taken,
            lost,
            dropped,
        }
    }
}

impl Agent {
    /// Returns once it is sampling.
    #[track_caller]
    pub(crate) fn start(scratch: &Scratch, arguments: &str) -> Self {
        Self::start_under(scratch, "", arguments)
    }

    /// `wrapper` is a command that executes the rest of its arguments.
    #[track_caller]
    pub(crate) fn start_under(scratch: &Scratch, wrapper: &str, arguments: &str) -> Self {
        let script =
            format!("exec {wrapper} unspool agent -F 199 --interval 200ms --listen 0 {arguments}");
        let job = scratch.start_until("unspool: recording", &script);
        let address = job.announced_address();
        Self { job, address }
    }

    /// The whole response.
    pub(crate) fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    #[track_caller]
    pub(crate) fn metric(&self, name: &str) -> u64 {
        let page = self.get("/metrics");
        let prefix = format!("{name} ");
        let value = page.lines().find_map(|line| line.strip_prefix(&prefix));
        value.expect(&page).parse().expect(&page)
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, name: &str, holds: impl Fn(u64) -> bool) {
        let came_right = comes_true(PATIENCE, || holds(self.metric(name)));
        assert!(came_right, "{name} is wrong:\n{}", self.get("/metrics"));
    }

    /// Waits until the response of `/healthz` has `text`.
    #[track_caller]
    pub(crate) fn await_health(&self, text: &str) {
        let came_right = comes_true(PATIENCE, || self.get("/healthz").contains(text));
        assert!(came_right, "no {text} in:\n{}", self.get("/healthz"));
    }

    /// Waits for this many more intervals to close.
    #[track_caller]
    pub(crate) fn await_intervals(&self, count: u64) {
        let goal = self.metric("unspool_intervals_total") + count;
        self.await_metric("unspool_intervals_total", |now| now >= goal);
    }

    #[track_caller]
    pub(crate) fn stop(self) -> Totals {
        self.job.signal(Signal::SIGTERM);
        Totals::of(&self.job.finish().expect_status(0))
    }

    #[track_caller]
    pub(crate) fn kill(self) {
        self.job.signal(Signal::SIGKILL);
        let status = 128 + Signal::SIGKILL as i32;
        self.job.finish().expect_status(status);
    }
}
