//! `unspool serve`, as curl, `go tool pprof` and Chromium see it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use unspool_profile::Profile;
use unspool_store::Writer;

use crate::browser::Browser;
use crate::harness::{Job, Scratch};
use crate::walkers::COPY_PROFILER;

const HOSTILE: &str = "</script><img src=x onerror=alert(1)>";
const TOKEN: &str = "0123456789abcdef+/=";

/// With a store of the last hundred seconds. `parse` has 10 samples in each of ten intervals, and
/// 30 in the last five.
fn stored() -> (Scratch, u64) {
    let scratch = Scratch::new("echo 'app;main;parse 7' >one.folded");
    let start = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
        / 10
        * 10
        - 100;
    let mut writer = Writer::open(&scratch.path("data")).unwrap();
    for step in 0..10 {
        let text = format!(
            "web;main;parse {}\ndb;main;scan 4\n",
            if step < 5 { 10 } else { 30 }
        );
        let profile = Profile {
            start: Some(UNIX_EPOCH + Duration::from_secs(start + 10 * step)),
            duration: Duration::from_secs(10),
            period: Duration::from_millis(100),
            thread_labels: ["/opt/web", HOSTILE]
                .map(|path| [("executable".into(), path.into())].into())
                .into(),
            ..Profile::read(text.as_bytes(), None).unwrap()
        };
        writer.add(&profile).unwrap();
    }
    (scratch, start)
}

fn serve(scratch: &Scratch, arguments: &str) -> (Job, String) {
    start_server(scratch, &format!("unspool serve --listen 0 {arguments}"))
}

fn start_server(scratch: &Scratch, command: &str) -> (Job, String) {
    let mut job = scratch.start(&format!("exec {command}"));
    job.await_text("until Ctrl-C");
    let url = format!(
        "http://{}",
        job.printed()[1]
            .split("http://")
            .nth(1)
            .unwrap()
            .split('/')
            .next()
            .unwrap()
    );
    (job, url)
}

/// The status and the body.
fn curl(scratch: &Scratch, arguments: &str) -> (u16, String) {
    curl_under(scratch, "", arguments)
}

/// The start of a command that runs the rest as another user.
fn as_user(uid: u32) -> String {
    format!("setpriv --reuid {uid} --regid {uid} --clear-groups")
}

fn curl_under(scratch: &Scratch, prefix: &str, arguments: &str) -> (u16, String) {
    let text = scratch
        .run(&format!(
            "{prefix} curl --noproxy '*' -sSg -w '%{{http_code}}' {arguments}"
        ))
        .stdout;
    let (body, status) = text.split_at(text.len() - 3);
    (status.parse().unwrap(), body.into())
}

#[test]
fn the_api_and_pprof_answer_by_time_and_label() {
    let (scratch, start) = stored();
    let (_server, url) = serve(&scratch, "--data data");
    let get = |path: &str| curl(&scratch, &format!("'{url}{path}'"));
    let api = |path: &str| serde_json::from_str::<Value>(&get(path).1).unwrap();
    assert_eq!(
        api("/api/span"),
        json!({ "start": start as f64, "end": start as f64 + 100.0 })
    );
    assert_eq!(
        api("/api/labels")["thread"],
        json!([{ "value": "web", "seconds": 20.0 }, { "value": "db", "seconds": 4.0 }])
    );
    assert_eq!(
        api("/api/series?by=thread&where=thread=web")["values"][0]["seconds"],
        json!([[1.0; 5], [3.0; 5]].concat())
    );
    let halves = format!("since=@{0}&base_until=@{0}", start + 50);
    assert_eq!(
        api(&format!("/api/functions?{halves}"))["functions"][0]["self"],
        150
    );
    assert_eq!(
        api(&format!("/api/diff?{halves}"))["functions"][0],
        json!({ "name": "parse", "kernel": false, "before": 50.0, "after": 150.0 })
    );
    assert_eq!(
        get("/profile.folded?where=executable=web"),
        (200, "web;main;parse 200\n".into())
    );
    assert!(
        get("/diff.folded?base_where=thread=db&where=thread=web")
            .1
            .contains("main;scan 40 0")
    );

    let top = scratch
        .run(&format!("PPROF_TMPDIR=. NO_PROXY=127.0.0.1 go tool pprof -top '{url}/pprof?since=1h&where=thread=web'"))
        .stdout;
    assert!(
        top.lines()
            .any(|line| line.contains("20s") && line.ends_with("parse")),
        "{top}"
    );
    for (path, status, words) in [
        ("/profile.html?since=soon", 400, "soon"),
        ("/api/series?by=absent", 400, "no label called absent"),
        ("/api/series?steps=99999999", 400, "steps"),
        ("/api/labels?wher=a", 400, "wher"),
        ("/../../etc/passwd", 404, "nothing here"),
    ] {
        assert!(
            matches!(get(path), (found, text) if found == status && text.contains(words)),
            "{path}"
        );
    }
}

#[test]
fn another_host_name_or_a_missing_token_is_refused() {
    let scratch = Scratch::new(&format!(
        "echo 'app;main;parse 7' >one.folded; echo {TOKEN} >token; echo short >weak"
    ));
    let (server, url) = serve(&scratch, "one.folded --token-file token");
    let status = |arguments: &str| curl(&scratch, arguments).0;
    let bearer = format!("-H 'Authorization: Bearer {TOKEN}'");
    assert_eq!(
        curl(&scratch, &format!("{bearer} {url}/profile.folded")),
        (200, "app;main;parse 7\n".into())
    );
    assert_eq!(
        status(&format!("{bearer} -H 'Host: localhost.example' {url}/")),
        403
    );
    assert_eq!(status(&format!("{bearer} -X POST {url}/")), 405);
    assert_eq!(
        [format!("{url}/"), format!("'{url}/pprof?token={TOKEN}x'")].map(|each| status(&each)),
        [401; 2]
    );
    assert!(
        curl(&scratch, &format!("-L -c jar '{url}/?token={TOKEN}'"))
            .1
            .contains("<canvas")
    );
    assert!(!server.printed().concat().contains(TOKEN));

    // In a network namespace of its own, nothing can reach it.
    let refused = |flags| {
        scratch
            .start(&format!(
                "unshare -n timeout 60 unspool serve one.folded {flags}"
            ))
            .finish()
            .expect_status(1)
    };
    refused("--listen 0.0.0.0:7171").assert_said(&["needs a token"]);
    refused("--token-file weak").assert_said(&["16"]);
}

#[test]
fn without_a_token_only_the_servers_user_root_and_whoever_ran_sudo_are_answered() {
    const OWNER: u32 = 61001;
    const INVOKER: u32 = 61002;
    const STRANGER: u32 = 61003;
    let (scratch, _) = stored();
    scratch.run(&format!(
        "{COPY_PROFILER}; chown -R {OWNER} data; echo {TOKEN} >token"
    ));
    for (prefix, arguments, answered) in [
        (as_user(OWNER), "--data data --listen 0", &[0, OWNER][..]),
        (as_user(OWNER), "one.folded --listen '[::1]:0'", &[0, OWNER]),
        (
            format!("env SUDO_UID={INVOKER}"),
            "--data data --listen '[::1]:0'",
            &[0, INVOKER],
        ),
        (
            format!("env SUDO_UID={INVOKER} {}", as_user(OWNER)),
            "one.folded --listen 0",
            &[0, OWNER, INVOKER],
        ),
    ] {
        let (_server, url) =
            start_server(&scratch, &format!("{prefix} ./unspool serve {arguments}"));
        for uid in [0, OWNER, INVOKER, STRANGER] {
            let (status, body) =
                curl_under(&scratch, &as_user(uid), &format!("{url}/profile.folded"));
            let expected = if answered.contains(&uid) {
                (200, "main;parse")
            } else {
                (403, "--token-file")
            };
            assert!(
                status == expected.0 && body.contains(expected.1),
                "{uid} of {prefix} {arguments}: {body}"
            );
        }
    }

    // Java's clients reach an IPv4 address through an IPv6 socket.
    let (_server, url) = serve(&scratch, "one.folded");
    let mapped = format!(
        "-H 'Host: localhost' {}/",
        url.replace("127.0.0.1", "[::ffff:127.0.0.1]")
    );
    assert_eq!(
        [0, STRANGER].map(|uid| curl_under(&scratch, &as_user(uid), &mapped).0),
        [200, 403]
    );

    let (_server, url) = serve(&scratch, "one.folded --token-file token");
    assert_eq!(
        curl_under(
            &scratch,
            &as_user(STRANGER),
            &format!("'{url}/pprof?token={TOKEN}'")
        )
        .0,
        200
    );
}

#[test]
fn a_connection_whose_user_cannot_be_told_is_refused_with_the_remedy() {
    // In a user namespace that maps nobody, the server and every client read as the same user.
    let scratch = Scratch::new(&format!(
        "{COPY_PROFILER}; echo 'app;main;parse 7' >one.folded"
    ));
    let (_server, url) = start_server(&scratch, "unshare -U ./unspool serve --listen 0 one.folded");
    let (status, body) = curl_under(&scratch, &as_user(61003), &format!("{url}/profile.folded"));
    assert!(
        status == 403 && body.contains("cannot tell whose") && body.contains("--token-file"),
        "{body}"
    );
}

#[test]
fn a_range_that_is_dragged_out_is_shown_and_can_be_compared_with_another() {
    let (scratch, start) = stored();
    let (_server, url) = serve(&scratch, "--data data");
    let mut page = Browser::open(b"");
    page.visit(&format!("{url}/?since=@{start}&until=@{}", start + 100));
    let await_view = |page: &mut Browser, text: &str| {
        let shows = format!(
            "document.getElementById('view').contentDocument.body?.innerText.includes('{text}')"
        );
        page.eval(&format!(
            "new Promise(done => setInterval(() => {shows} && done(), 20))"
        ));
    };
    let drag = |page: &mut Browser, ends: [f64; 2]| {
        let place = |end| {
            format!(
                "(box => [box.left + 44 + (box.width - 44) * {end}, box.top + 50])(document.getElementById('chart').getBoundingClientRect())"
            )
        };
        let [from, to] = ends.map(|end| serde_json::from_value(page.eval(&place(end))).unwrap());
        page.drag(from, to);
    };
    await_view(&mut page, "240");
    assert_eq!(page.text("legend"), format!("/opt/web 0.20 {HOSTILE} 0.04"));
    drag(&mut page, [0.05, 0.45]);
    await_view(&mut page, "70");
    page.eval(
        "document.getElementById('pin').click(); document.querySelector('#legend button').click()",
    );
    drag(&mut page, [0.55, 0.95]);
    await_view(&mut page, "150");
    assert!(
        page.text("filters")
            .starts_with("executable=/opt/web × Baseline")
    );
    assert_eq!(
        page.eval("[document.getElementById('view').contentWindow.location.pathname, document.images.length]"),
        json!(["/diff.html", 0])
    );
}
