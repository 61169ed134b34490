//! A running `unspool serve`, and requests to it.

use crate::harness::{Job, Scratch};

pub(super) struct Server {
    pub(super) job: Job,
    /// With no `/` at its end.
    pub(super) url: String,
}

impl Server {
    /// Serves on a free port of loopback.
    #[track_caller]
    pub(super) fn start(scratch: &Scratch, arguments: &str) -> Self {
        Self::start_command(scratch, &format!("unspool serve --listen 0 {arguments}"))
    }

    #[track_caller]
    pub(super) fn start_command(scratch: &Scratch, command: &str) -> Self {
        let job = scratch.start_until("until Ctrl-C", &format!("exec {command}"));
        let url = format!("http://{}", job.announced_address());
        Self { job, url }
    }
}

#[derive(Debug)]
pub(super) struct Response {
    pub(super) status: u16,
    pub(super) body: String,
}

impl Response {
    #[track_caller]
    pub(super) fn assert_is(&self, status: u16, part: &str) {
        assert!(
            self.status == status && self.body.contains(part),
            "{status} and {part:?} are not in {self:?}"
        );
    }
}

/// The start of a command that runs the rest as another user.
pub(super) fn as_user(uid: u32) -> String {
    format!("setpriv --reuid {uid} --regid {uid} --clear-groups")
}

/// Makes a request as root.
#[track_caller]
pub(super) fn curl(scratch: &Scratch, arguments: &str) -> Response {
    curl_as(scratch, 0, arguments)
}

#[track_caller]
pub(super) fn curl_as(scratch: &Scratch, uid: u32, arguments: &str) -> Response {
    let user = as_user(uid);
    let command = format!("{user} curl --noproxy '*' -sSg -w '%{{http_code}}' {arguments}");
    let text = scratch.output(&command);
    let (body, status) = text.split_at(text.len() - 3);
    Response {
        status: status.parse().unwrap(),
        body: body.into(),
    }
}
