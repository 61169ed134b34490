//! `backend.py`, which takes an agent's pushes over TLS on loopback.

use super::job::{Job, Outcome};
use super::scratch::Scratch;

pub(crate) struct Backend {
    job: Job,
    pub(crate) address: String,
}

impl Backend {
    /// Makes an authority, `ca.pem`, and a certificate for loopback that it has signed.
    pub(crate) const CERTIFICATES: &str = "
        key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
        openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
        openssl req -x509 $key -subj /CN=server -keyout server.key -out server.pem \
            -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

    #[track_caller]
    pub(crate) fn start(scratch: &Scratch) -> Self {
        Self::start_with(scratch, Self::CERTIFICATES)
    }

    /// The script `certificates` makes `server.pem` and `server.key`.
    #[track_caller]
    pub(crate) fn start_with(scratch: &Scratch, certificates: &str) -> Self {
        scratch.run(certificates);
        let job = scratch.start_until("ready", "exec /usr/bin/python3 $SRC/backend.py");
        let address = job.announced_address();
        Self { job, address }
    }

    /// The options with which an agent pushes to it.
    pub(crate) fn push_options(&self) -> String {
        format!("--push otlp+https://{} --push-ca ca.pem", self.address)
    }

    /// A line for each request that it has taken, with the path and the `Authorization` header.
    pub(crate) fn requests(&self) -> String {
        self.job.stdout()
    }
}

/// What an agent says, as it stops, of the samples that it had to push.
#[derive(Debug, PartialEq)]
pub(crate) struct Pushed {
    pub(crate) delivered: u64,
    pub(crate) in_spool: u64,
    pub(crate) dropped: u64,
}

impl Pushed {
    #[track_caller]
    pub(crate) fn of(agent: &Outcome) -> Self {
        let [delivered, in_spool, dropped] = agent.three_numbers_after("unspool: pushed");
        Self {
            delivered,
            in_spool,
            dropped,
        }
    }
}
