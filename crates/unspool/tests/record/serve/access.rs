//! Whom the server answers.

use super::server::{Server, as_user, curl, curl_as};
use super::store::write_last_hundred_seconds;
use crate::harness::Scratch;
use crate::harness::scripts::COPY_PROFILER;

const TOKEN: &str = "0123456789abcdef+/=";

const ROOT: u32 = 0;
/// The user that the server runs as.
const OWNER: u32 = 61001;
/// The user who ran sudo.
const INVOKER: u32 = 61002;
const STRANGER: u32 = 61003;

fn with_profile_and_token() -> Scratch {
    Scratch::new(&format!(
        "{COPY_PROFILER}; echo 'app;main;parse 7' >one.folded; echo {TOKEN} >token"
    ))
}

#[test]
fn another_host_name_or_a_missing_token_is_refused() {
    let scratch = with_profile_and_token();
    let server = Server::start(&scratch, "one.folded --token-file token");
    let url = &server.url;
    let bearer = format!("-H 'Authorization: Bearer {TOKEN}'");
    let answer = curl(&scratch, &format!("{bearer} {url}/profile.folded"));
    assert_eq!(answer.status, 200);
    assert_eq!(answer.body, "app;main;parse 7\n");

    for (arguments, status) in [
        (format!("{bearer} -H 'Host: localhost.example' {url}/"), 403),
        (format!("{bearer} -X POST {url}/"), 405),
        (format!("{url}/"), 401),
        (format!("'{url}/pprof?token={TOKEN}x'"), 401),
    ] {
        assert_eq!(curl(&scratch, &arguments).status, status, "{arguments}");
    }
    curl(&scratch, &format!("-L -c jar '{url}/?token={TOKEN}'")).assert_is(200, "<canvas");
    assert!(!server.job.printed().contains(TOKEN));
}

#[test]
fn a_public_address_needs_a_token_that_is_long_enough() {
    let scratch = with_profile_and_token();
    scratch.write("weak", "short\n");
    // In a network namespace of its own, nothing can reach it.
    let serve = "unshare -n unspool serve one.folded";
    let public = scratch.expect(1, &format!("{serve} --listen 0.0.0.0:7171"));
    public.assert_said(&["needs a token"]);
    let weak = scratch.expect(1, &format!("{serve} --token-file weak"));
    weak.assert_said(&["16"]);
}

/// Starts a server under `wrapper`, and checks that it answers these users and no others.
#[track_caller]
fn assert_answers(scratch: &Scratch, wrapper: &str, arguments: &str, answered: &[u32]) {
    let server = Server::start_command(scratch, &format!("{wrapper} ./unspool serve {arguments}"));
    for uid in [ROOT, OWNER, INVOKER, STRANGER] {
        let response = curl_as(scratch, uid, &format!("{}/profile.folded", server.url));
        if answered.contains(&uid) {
            response.assert_is(200, "main;parse");
        } else {
            response.assert_is(403, "--token-file");
        }
    }
}

#[test]
fn without_a_token_only_the_servers_user_root_and_whoever_ran_sudo_are_answered() {
    let scratch = with_profile_and_token();
    write_last_hundred_seconds(&scratch);
    scratch.run(&format!("chown -R {OWNER} data"));
    let owner = as_user(OWNER);
    let sudo = format!("env SUDO_UID={INVOKER}");
    let ipv6 = "--listen '[::1]:0'";

    assert_answers(&scratch, &owner, "--data data --listen 0", &[ROOT, OWNER]);
    assert_answers(
        &scratch,
        &owner,
        &format!("one.folded {ipv6}"),
        &[ROOT, OWNER],
    );
    assert_answers(
        &scratch,
        &sudo,
        &format!("--data data {ipv6}"),
        &[ROOT, INVOKER],
    );
    assert_answers(
        &scratch,
        &format!("{sudo} {owner}"),
        "one.folded --listen 0",
        &[ROOT, OWNER, INVOKER],
    );
}

/// Java's clients connect like that.
#[test]
fn a_user_is_known_through_an_ipv6_socket_to_an_ipv4_address() {
    let scratch = with_profile_and_token();
    let server = Server::start(&scratch, "one.folded");
    let mapped = server.url.replace("127.0.0.1", "[::ffff:127.0.0.1]");
    let request = format!("-H 'Host: localhost' {mapped}/");
    assert_eq!(curl_as(&scratch, ROOT, &request).status, 200);
    assert_eq!(curl_as(&scratch, STRANGER, &request).status, 403);
}

#[test]
fn with_the_token_any_user_is_answered() {
    let scratch = with_profile_and_token();
    let server = Server::start(&scratch, "one.folded --token-file token");
    let request = format!("'{}/pprof?token={TOKEN}'", server.url);
    assert_eq!(curl_as(&scratch, STRANGER, &request).status, 200);
}

#[test]
fn a_connection_whose_user_cannot_be_told_is_refused_with_the_remedy() {
    let scratch = with_profile_and_token();
    // In a user namespace that maps nobody, the server and every client read as the same user.
    let command = "unshare -U ./unspool serve --listen 0 one.folded";
    let server = Server::start_command(&scratch, command);
    let response = curl_as(
        &scratch,
        STRANGER,
        &format!("{}/profile.folded", server.url),
    );
    response.assert_is(403, "cannot tell whose");
    response.assert_is(403, "--token-file");
}
