//! The JSON and the profiles that the server answers with.

use serde_json::{Value, json};

use super::server::{Server, curl};
use super::store::write_last_hundred_seconds;
use crate::harness::Scratch;

#[test]
fn the_api_and_pprof_answer_by_time_and_label() {
    let scratch = Scratch::new("");
    let start = write_last_hundred_seconds(&scratch);
    let server = Server::start(&scratch, "--data data");
    let url = &server.url;
    let get = |path: &str| curl(&scratch, &format!("'{url}{path}'"));
    let api = |path: &str| serde_json::from_str::<Value>(&get(path).body).unwrap();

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

    let folded = get("/profile.folded?where=executable=web");
    assert_eq!(folded.status, 200);
    assert_eq!(folded.body, "web;main;parse 200\n");
    get("/diff.folded?base_where=thread=db&where=thread=web").assert_is(200, "main;scan 40 0");

    let top = scratch.output(&format!(
        "export PPROF_TMPDIR=. NO_PROXY=127.0.0.1
        go tool pprof -top '{url}/pprof?since=1h&where=thread=web'"
    ));
    let is_parse = |line: &str| line.contains("20s") && line.ends_with("parse");
    assert!(top.lines().any(is_parse), "{top}");

    get("/profile.html?since=soon").assert_is(400, "soon");
    get("/api/series?by=absent").assert_is(400, "no label called absent");
    get("/api/series?steps=99999999").assert_is(400, "steps");
    get("/api/labels?wher=a").assert_is(400, "wher");
    get("/../../etc/passwd").assert_is(404, "nothing here");
}
