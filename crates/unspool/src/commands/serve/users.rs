//! The users who are answered when there is no token. Loopback is open to everyone on the machine,
//! and profiles are not.

use hyper::StatusCode;

use super::socket_owner;
use crate::output::http::{self, Connection, Response};

const ROOT: u32 = 0;
const REMEDY: &str = "start unspool serve with --token-file or UNSPOOL_TOKEN, and send that token";

pub(super) struct Users(Vec<u32>);

impl Users {
    /// Our own user, root, and whoever ran us through sudo, as root or as anyone else.
    pub(super) fn trusted() -> Self {
        let mut uids = vec![nix::unistd::geteuid().as_raw(), ROOT];
        if let Some(invoker) = std::env::var("SUDO_UID")
            .ok()
            .and_then(|text| text.parse().ok())
        {
            uids.push(invoker);
        }
        Self(uids)
    }

    /// The refusal for a connection that is not known to be from one of these users.
    pub(super) fn intercept(&self, connection: Connection) -> Option<Response> {
        let cause = match socket_owner::of_client(connection) {
            Ok(uid) if self.0.contains(&uid) => return None,
            Ok(uid) => format!(
                "this server answers only root and the user who started it, and you are user {uid}"
            ),
            Err(error) => format!("cannot tell whose connection this is: {error}"),
        };
        Some(http::text(
            StatusCode::FORBIDDEN,
            format_args!("{cause}; {REMEDY}"),
        ))
    }
}
