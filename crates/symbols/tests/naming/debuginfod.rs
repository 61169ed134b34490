//! The debuginfod client, against elfutils' server and against servers that misbehave.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use unspool_http::Proxies;
use unspool_symbols::{Options, Origin, Request};

use crate::support::{LEDGER, Named, SPLIT, Scratch, name, open, output, recorded};

const NOT_FOUND: &str = "HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n";
const ISOLATED: &str = "UNSPOOL_TEST_HAS_OWN_NETWORK";

fn options(scratch: &Scratch, urls: &[&str]) -> Options {
    let debuginfod_urls = urls.iter().map(|&url| url.to_owned()).collect();
    Options {
        debuginfod_urls,
        debuginfod_cache: Some(scratch.path("cache")),
        ..Options::default()
    }
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn the_real_server_supplies_binaries_debug_files_and_dwz_files() {
    // The server listens on every address, so this test runs itself again where there is only
    // loopback.
    if std::env::var_os(ISOLATED).is_none() {
        let mut again = Command::new("unshare");
        again
            .args(["--map-root-user", "--net"])
            .arg(std::env::current_exe().unwrap())
            .env(ISOLATED, "1");
        assert!(
            output(again.args(["--exact", thread::current().name().unwrap()])).contains("1 passed")
        );
        return;
    }
    let scratch = Scratch::new(&format!(
        "PATH=$PATH:/usr/sbin ip link set lo up; mkdir served; {LEDGER}; {SPLIT}
         cp app.debug twin; dwz -m served/common -M /absent/common app.debug twin
         cp app app.debug served"
    ));
    let (requests, truth) = recorded(&scratch);
    let mut server = Command::new("debuginfod");
    server
        .args(["-p", "8002", "-d", ":memory:", "-F"])
        .arg(scratch.path("served"))
        .env_remove("DEBUGINFOD_URLS");
    let server = Daemon(
        server
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("debuginfod is needed"),
    );
    let options = options(&scratch, &["http://127.0.0.1:8002/"]);

    scratch.run("rm app");
    // It answers before it has scanned its folder, so its first answers must be forgotten.
    scratch.run("mkdir cache; echo 0 >cache/cache_miss_s");
    let is_served = || name(&requests, &options, Origin::Search) == truth;
    let mut tries = 0;
    while !is_served() {
        tries += 1;
        assert!(
            tries < 600,
            "{:?}",
            name(&requests, &options, Origin::Search).notes
        );
        thread::sleep(Duration::from_millis(100));
    }
    let id = requests[0].segment.build_id.as_ref().unwrap();
    scratch.run(&format!(
        "cmp cache/{id}/debuginfo app.debug; cmp cache/{id}/executable served/app"
    ));

    // elfutils' own client has the same idea of a miss, in both directions.
    let find = "export DEBUGINFOD_URLS=127.0.0.1:8002 DEBUGINFOD_CACHE_PATH=$PWD/shared
                debuginfod-find executable";
    let (empty, _) = answer_with(NOT_FOUND);
    let shared = |url| Options {
        debuginfod_cache: Some(scratch.path("shared")),
        ..self::options(&scratch, &[url])
    };
    assert!(name(&requests, &shared(&empty), Origin::Search).is_unnamed());
    scratch.run(&format!(
        "if ({find} {id}); then exit 1; fi; rm -r shared; {find} {id}"
    ));
    scratch.run(&format!(
        "rm -r shared; ({} {id}) || test -e shared/{id}/executable",
        find.replace("127.0.0.1:8002", &empty)
    ));
    name(&requests, &shared("127.0.0.1:8002"), Origin::Search);
    scratch.run(&format!(
        "test ! -s shared/{id}/executable; test -s shared/{id}/debuginfo"
    ));

    drop(server);
    assert!(is_served());
}

/// The head of each request that a server has had.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// A server on loopback that gives each request's head to `answer`.
fn serve(
    answer: impl Fn(&str, &mut TcpStream) -> io::Result<()> + Send + 'static,
) -> (String, Log) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let log = Log::default();
    let servers_log = log.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let head: String = lines.map(|line| line + "\n").collect();
            servers_log.0.lock().unwrap().push(head.clone());
            _ = answer(&head, &mut stream);
        }
    });
    (url, log)
}

fn answer_with(answer: impl Into<Vec<u8>>) -> (String, Log) {
    let answer = answer.into();
    serve(move |_, stream| stream.write_all(&answer))
}

fn send(body: Vec<u8>) -> (String, Log) {
    answer_with([b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", &body[..]].concat())
}

fn redirect(place: &str) -> String {
    format!("HTTP/1.1 302 Found\r\nLocation: {place}\r\nConnection: close\r\n\r\n")
}

/// Sends `head`, then nothing until the client leaves.
fn hang(head: &'static str) -> (String, Log) {
    serve(move |_, stream| {
        stream.write_all(head.as_bytes())?;
        stream.read(&mut [0]).map(drop)
    })
}

/// Sends `head`, then `piece` again and again until the client leaves.
fn drip(head: &'static str, piece: Vec<u8>) -> (String, Log) {
    serve(move |_, stream| {
        stream.write_all(head.as_bytes())?;
        loop {
            thread::sleep(Duration::from_millis(20));
            stream.write_all(&piece)?;
        }
    })
}

#[test]
fn a_server_that_fails_is_noted_and_not_asked_again() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}; {LEDGER}2 -DSTEP=4"));
    let (requests, _) = recorded(&scratch);
    let read = |name| std::fs::read(scratch.path(name)).unwrap();
    scratch.run("rm app");
    // A short timeout only where it is meant to run out, so that a busy machine cannot change the
    // outcome.
    let short = Duration::from_millis(500);
    let long = Duration::from_secs(60);
    for ((url, log), timeout, problem) in [
        (hang(""), short, "timed out"),
        (
            hang("HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\nELF"),
            short,
            "timed out",
        ),
        (
            drip("HTTP/1.1 200 OK\r\nX: ", b"x".into()),
            short,
            "timed out",
        ),
        (
            drip("HTTP/1.1 200 OK\r\n\r\n", b"x".into()),
            short,
            "timed out",
        ),
        (
            hang("HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"),
            long,
            "503",
        ),
        (
            answer_with(redirect("file:///absent")),
            long,
            "other than an HTTP URL",
        ),
        (send(read("app2")), long, "does not match"),
        (send(read("full")[..4096].into()), long, "does not match"),
    ] {
        let options = Options {
            debuginfod_timeout: timeout,
            ..options(&scratch, &[&url])
        };
        let named = name(&requests, &options, Origin::Search);
        named.assert_noted(&[&url, problem]);
        assert!(named.is_unnamed() && log.all().len() <= 1);
        assert_eq!(
            scratch.run("mkdir -p cache; find cache -mindepth 2 -type f"),
            ""
        );
    }
}

#[test]
fn a_server_that_never_finishes_meets_the_deadline_or_the_size_limit() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}"));
    let (requests, _) = recorded(&scratch);
    let (url, _) = drip("HTTP/1.1 200 OK\r\n\r\n", vec![0; 128 << 10]);
    let short_of_time = Options {
        debuginfod_deadline: Duration::from_millis(300),
        ..options(&scratch, &[&url])
    };
    let short_of_room = Options {
        debuginfod_max_size: 200 << 10,
        ..options(&scratch, &[&url])
    };
    name(&requests, &short_of_time, open(&scratch.path("app")))
        .assert_noted(&["timed out", "DEBUGINFOD_MAXTIME"]);
    name(&requests, &short_of_room, open(&scratch.path("app")))
        .assert_noted(&["exceeds", "DEBUGINFOD_MAXSIZE"]);
}

#[test]
fn servers_are_asked_in_turn_and_only_for_what_is_missing() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}; touch not-a-folder"));
    let (requests, truth) = recorded(&scratch);
    let (empty, _) = answer_with(NOT_FOUND);
    let (stocked, log) = send(std::fs::read(scratch.path("app.debug")).unwrap());
    let options = options(&scratch, &[&empty, &stocked]);
    let uncached = Options {
        debuginfod_cache: Some(scratch.path("not-a-folder")),
        ..options.clone()
    };
    for (file, options, so_far) in [
        ("full", &options, 0),
        ("app", &options, 1),
        ("app", &options, 1),
        ("app", &uncached, 2),
    ] {
        assert_eq!(name(&requests, options, open(&scratch.path(file))), truth);
        assert_eq!(log.all().len(), so_far);
    }
}

#[test]
fn a_server_that_does_not_speak_tls_is_noted_without_its_password() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}"));
    let (requests, _) = recorded(&scratch);
    let (url, _) = send(Vec::new());
    let with_password = url.replace("http://", "https://user:sesame@");
    let options = Options {
        debuginfod_timeout: Duration::from_millis(500),
        ..options(&scratch, &[&with_password])
    };
    let named = name(&requests, &options, open(&scratch.path("app")));
    named.assert_noted(&[&url.replace("http", "https"), "not asked again"]);
    assert!(!named.notes.concat().contains("sesame"));
}

/// A stripped program, whose names are only in `app.debug`.
struct Stripped {
    scratch: Scratch,
    requests: Vec<Request>,
    truth: Named,
    id: String,
}

impl Stripped {
    fn new() -> Self {
        let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}"));
        let (requests, truth) = recorded(&scratch);
        let id = requests[0].segment.build_id.clone().unwrap();
        Self {
            scratch,
            requests,
            truth,
            id,
        }
    }

    fn serve(&self) -> (String, Log) {
        send(std::fs::read(self.scratch.path("app.debug")).unwrap())
    }

    fn name(&self, options: &Options) -> Named {
        name(&self.requests, options, open(&self.scratch.path("app")))
    }

    fn name_from(&self, urls: &[&str]) -> Named {
        self.name(&options(&self.scratch, urls))
    }
}

#[test]
fn a_url_may_be_a_folder_or_have_no_scheme() {
    let app = Stripped::new();
    app.scratch.run(&format!(
        "mkdir -p empty 'a b/buildid/{0}'; cp app.debug 'a b/buildid/{0}/debuginfo'",
        app.id
    ));
    let folder = |name| format!("file://{}", app.scratch.path(name).display());
    assert_eq!(
        app.name_from(&[&folder("empty"), &folder("a%20b/")]),
        app.truth
    );
    app.name_from(&[&folder("absent")])
        .assert_noted(&[&folder("absent"), "No such file"]);
    app.name_from(&["ftp://me:sesame@127.0.0.1"])
        .assert_noted(&["server ftp://127.0.0.1:", "must start with"]);
    assert_eq!(
        app.name_from(&[app.serve().0.trim_start_matches("http://")]),
        app.truth
    );
}

#[test]
fn headers_and_passwords_follow_a_redirect_only_within_their_server() {
    let app = Stripped::new();
    app.scratch
        .run(r"printf 'X-Token: sesame\r\n \nsesame alone\nX-Other:2' >headers");
    let (bucket, at_bucket) = app.serve();
    let (front, at_front) = serve(move |head, stream| {
        let place = if head.starts_with("GET /buildid/moved ") {
            &bucket
        } else {
            "../moved"
        };
        stream.write_all(redirect(place).as_bytes())
    });
    let front = front.replace("://", "://me:sesame@");
    let options = Options {
        debuginfod_headers_file: Some(app.scratch.path("headers")),
        ..options(&app.scratch, &[&front])
    };
    let named = app.name(&options);
    assert_eq!(named.lines, app.truth.lines);
    named.assert_noted(&["DEBUGINFOD_HEADERS_FILE", "line 3"]);
    assert!(
        named.notes.len() == 1 && !named.notes[0].contains("sesame"),
        "{:?}",
        named.notes
    );

    assert_eq!([at_front.all().len(), at_bucket.all().len()], [2, 1]);
    for header in [
        "x-token: sesame\n",
        "x-other: 2\n",
        "authorization: Basic bWU6c2VzYW1l\n",
    ] {
        assert!(
            at_front.all().iter().all(|head| head.contains(header)),
            "{:?}",
            at_front.all()
        );
        assert!(!at_bucket.all()[0].contains(header));
    }
}

#[test]
fn a_circle_of_redirects_ends() {
    let (url, _) = answer_with(redirect("/again"));
    Stripped::new()
        .name_from(&[&url])
        .assert_noted(&["redirects more than"]);
}

#[test]
fn a_proxy_is_asked_for_the_whole_url() {
    let app = Stripped::new();
    let (proxy, log) = app.serve();
    let proxies = Box::new(Proxies::from_variables(|name| {
        (name == "http_proxy").then(|| proxy.clone())
    }));
    assert_eq!(
        app.name(&Options {
            proxies,
            ..options(&app.scratch, &["http://debug.invalid:8002"])
        }),
        app.truth
    );
    assert!(log.all()[0].starts_with(&format!(
        "GET http://debug.invalid:8002/buildid/{}/debuginfo ",
        app.id
    )));
}

#[test]
fn a_miss_is_remembered_for_cache_miss_s_and_a_failure_is_not() {
    let app = Stripped::new();
    let (empty, log) = answer_with(NOT_FOUND);
    let (busy, _) = answer_with("HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n");
    app.name_from(&[&empty, &busy]);
    let aged = |minutes| {
        format!(
            "touch -d '{minutes} minutes ago' cache/{}/debuginfo",
            app.id
        )
    };
    for (change, so_far) in [
        (":", 2),
        (&aged(9), 2),
        (&aged(11), 3),
        (":", 3),
        ("echo 0 >cache/cache_miss_s", 4),
        ("rm cache/*_s", 4),
    ] {
        app.scratch.run(change);
        app.name_from(&[&empty]);
        assert_eq!(log.all().len(), so_far, "{change}");
    }
    let no_cache = Options {
        debuginfod_cache: None,
        ..options(&app.scratch, &[&empty])
    };
    app.name(&no_cache);
    app.name(&no_cache);
    assert_eq!(log.all().len(), 5);

    app.scratch.run(&aged(11));
    assert_eq!(app.name_from(&[&app.serve().0]), app.truth);
}

#[test]
fn cleaning_removes_the_unused_downloads_and_nothing_else() {
    let app = Stripped::new();
    let (url, log) = app.serve();
    app.name_from(&[&url]);
    app.scratch.run(
        "mkdir outside; touch outside/debuginfo; cd cache; ln -s ../outside dddddddd
         mkdir aaaaaaaa bbbbbbbb cccccccc cafe notes
         (cd aaaaaaaa; touch debuginfo executable.Xy12Zq hdr-debuginfo section-.gdb_index)
         touch 'aaaaaaaa/source##a##b.c'
         touch bbbbbbbb/executable bbbbbbbb/sources.txt cafe/debuginfo notes/debuginfo debuginfo
         ln -s ../../outside/debuginfo bbbbbbbb/debuginfo
         find . ../outside -exec touch -h -d '8 days ago' {} +
         touch -d '6 days ago' cccccccc/debuginfo; touch -d '23 hours ago' cache_clean_interval_s",
    );
    let list = || app.scratch.run("find cache outside | sort");
    let before = list();
    app.name_from(&[&url]);
    assert_eq!(list(), before);

    app.scratch.run(&format!(
        "touch -d '8 days ago' cache/{}/*; touch -d '25 hours ago' cache/*_s",
        app.id
    ));
    assert_eq!(app.name_from(&[&url]), app.truth);
    let is_kept =
        |path: &&str| !path.starts_with("cache/aaaaaaaa") && *path != "cache/bbbbbbbb/executable";
    assert_eq!(
        Vec::from_iter(list().lines()),
        Vec::from_iter(before.lines().filter(is_kept))
    );
    assert_eq!(log.all().len(), 1);
    assert_eq!(
        app.scratch
            .run("find cache/cache_clean_interval_s -mmin +60"),
        ""
    );
}
