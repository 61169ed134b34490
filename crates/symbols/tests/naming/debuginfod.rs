//! The debuginfod client, against elfutils' server and against servers that misbehave.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use unspool_symbols::{Options, Origin};

use crate::elsewhere::recorded;
use crate::support::{LEDGER, SPLIT, Scratch, name, open, output};

const ISOLATED: &str = "UNSPOOL_TEST_HAS_OWN_NETWORK";

fn options(scratch: &Scratch, urls: &[&str]) -> Options {
    let debuginfod_urls = urls.iter().map(|&url| url.to_owned()).collect();
    Options { debuginfod_urls, debuginfod_cache: Some(scratch.path("cache")), ..Options::default() }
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
    // The server listens on every address, so this test runs itself again where there is only loopback.
    if std::env::var_os(ISOLATED).is_none() {
        let mut again = Command::new("unshare");
        again.args(["--map-root-user", "--net"]).arg(std::env::current_exe().unwrap()).env(ISOLATED, "1");
        assert!(output(again.args(["--exact", thread::current().name().unwrap()])).contains("1 passed"));
        return;
    }
    let scratch = Scratch::new(&format!(
        "PATH=$PATH:/usr/sbin ip link set lo up; mkdir served; {LEDGER}; {SPLIT}
         cp app.debug twin; dwz -m served/common -M /absent/common app.debug twin; cp app app.debug served"
    ));
    let (profile, truth) = recorded(&scratch);
    let mut server = Command::new("debuginfod");
    server.args(["-p", "8002", "-d", ":memory:", "-F"]).arg(scratch.path("served")).env_remove("DEBUGINFOD_URLS");
    let server = Daemon(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("debuginfod is needed"));
    let options = options(&scratch, &["http://127.0.0.1:8002/"]);

    scratch.run("rm app");
    // It answers before it has scanned its folder.
    let is_served = || name(&profile, &options, Origin::Search) == truth;
    let pause = || thread::sleep(Duration::from_millis(100));
    assert!((0..600).inspect(|_| pause()).any(|_| is_served()), "{:?}", name(&profile, &options, Origin::Search).notes);
    let id = profile.mappings[0].build_id.as_ref().unwrap();
    scratch.run(&format!("cmp cache/{id}/debuginfo app.debug; cmp cache/{id}/executable served/app"));

    drop(server);
    assert!(is_served());
}

/// A server on loopback that counts requests and gives each to `answer`.
fn serve(answer: impl Fn(&mut TcpStream) -> io::Result<()> + Send + Sync + 'static) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
    let count = requests.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            count.fetch_add(1, Ordering::SeqCst);
            _ = answer(&mut stream);
        }
    });
    (url, requests)
}

fn send(body: Vec<u8>) -> (String, Arc<AtomicUsize>) {
    serve(move |stream| stream.write_all(&[b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", &body[..]].concat()))
}

/// Sends `head`, then `piece` again and again until the client leaves.
fn drip(head: &'static str, piece: Vec<u8>) -> (String, Arc<AtomicUsize>) {
    serve(move |stream| {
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
    let (profile, _) = recorded(&scratch);
    let read = |name| std::fs::read(scratch.path(name)).unwrap();
    scratch.run("rm app");
    let hang = |head: &'static str| {
        serve(move |stream| stream.write_all(head.as_bytes()).and_then(|()| stream.read(&mut [0]).map(drop)))
    };
    // A short timeout only where it is meant to run out, so that a busy machine cannot change the outcome.
    let [short, long] = [Duration::from_millis(500), Duration::from_secs(60)];
    for ((url, requests), timeout, problem) in [
        (hang(""), short, "timed out"),
        (hang("HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\nELF"), short, "timed out"),
        (drip("HTTP/1.1 200 OK\r\nX: ", b"x".into()), short, "timed out"),
        (drip("HTTP/1.1 200 OK\r\n\r\n", b"x".into()), short, "timed out"),
        (hang("HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"), long, "503"),
        (send(read("app2")), long, "does not match"),
        (send(read("full")[..4096].into()), long, "does not match"),
    ] {
        let options = Options { debuginfod_timeout: timeout, ..options(&scratch, &[&url]) };
        let named = name(&profile, &options, Origin::Search);
        named.assert_noted(&[&url, problem]);
        assert!(named.is_unnamed() && requests.load(Ordering::SeqCst) <= 1);
        assert_eq!(scratch.run("mkdir -p cache; find cache -type f"), "");
    }
}

#[test]
fn a_server_that_never_finishes_meets_the_deadline_or_the_size_limit() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}"));
    let (profile, _) = recorded(&scratch);
    let (url, _) = drip("HTTP/1.1 200 OK\r\n\r\n", vec![0; 128 << 10]);
    let [short_of_time, short_of_room] = [
        Options { debuginfod_deadline: Duration::from_millis(300), ..options(&scratch, &[&url]) },
        Options { debuginfod_max_size: 200 << 10, ..options(&scratch, &[&url]) },
    ];
    name(&profile, &short_of_time, open(&scratch.path("app"))).assert_noted(&["timed out", "DEBUGINFOD_MAXTIME"]);
    name(&profile, &short_of_room, open(&scratch.path("app"))).assert_noted(&["exceeds", "DEBUGINFOD_MAXSIZE"]);
}

#[test]
fn servers_are_asked_in_turn_and_only_for_what_is_missing() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}; touch not-a-folder"));
    let (profile, truth) = recorded(&scratch);
    let (empty, _) = serve(|stream| stream.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n"));
    let (stocked, requests) = send(std::fs::read(scratch.path("app.debug")).unwrap());
    let options = options(&scratch, &[&empty, &stocked]);
    let uncached = Options { debuginfod_cache: Some(scratch.path("not-a-folder")), ..options.clone() };
    for (file, options, so_far) in
        [("full", &options, 0), ("app", &options, 1), ("app", &options, 1), ("app", &uncached, 2)]
    {
        assert_eq!(name(&profile, options, open(&scratch.path(file))), truth);
        assert_eq!(requests.load(Ordering::SeqCst), so_far);
    }
}

#[test]
fn a_server_that_does_not_speak_tls_is_noted_without_its_password() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}"));
    let (profile, _) = recorded(&scratch);
    let (url, _) = send(Vec::new());
    let with_password = url.replace("http://", "https://user:sesame@");
    let options = Options { debuginfod_timeout: Duration::from_millis(500), ..options(&scratch, &[&with_password]) };
    let named = name(&profile, &options, open(&scratch.path("app")));
    named.assert_noted(&[&url.replace("http", "https"), "not asked again"]);
    assert!(!named.notes.concat().contains("sesame"));
}
