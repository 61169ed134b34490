//! `unspool agent --push`, from sampling to a backend on loopback.

use std::net::{SocketAddr, TcpListener};

use super::query::LEAST_SAMPLES;
use crate::harness::programs::{CHAIN, CHAIN_FOLDED};
use crate::harness::{Agent, Backend, Outcome, Pushed, Scratch, folded};

const AGENT: &str = "unspool agent -F 199";

/// What `openssl req -x509` makes by default is marked as an authority.
const SELF_SIGNED: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 \
    -nodes -subj /CN=server -addext subjectAltName=IP:127.0.0.1,DNS:backend.invalid \
    -keyout server.key -out server.pem";

fn with_chain_and_token() -> Scratch {
    Scratch::new(&format!("{CHAIN}; echo top-secret >token"))
}

/// Checks that an agent which ran over `chain.c` has pushed all of its samples.
#[track_caller]
fn assert_all_delivered(agent: &Outcome) {
    let pushed = Pushed::of(agent);
    assert!(pushed.delivered >= LEAST_SAMPLES, "{agent:?}");
    assert_eq!(pushed.in_spool + pushed.dropped, 0, "{agent:?}");
}

#[test]
fn a_backend_that_hangs_stalls_nothing_and_gets_everything_after_a_restart() {
    let scratch = with_chain_and_token();
    let backend = Backend::start(&scratch);
    let target = scratch.start_endless();
    let options = format!(
        "--data data {} --push-token-file token -p {}",
        backend.push_options(),
        target.pid()
    );
    scratch.run("touch hang");
    let mut agent = Agent::start(&scratch, &format!("{options} --push-timeout 500ms"));
    agent.await_metric("unspool_push_failures_total", |failures| failures >= 2);
    agent.await_metric("unspool_spool_samples", |samples| samples >= 100);
    agent.job.await_text("no answer within");
    let told = agent.get("/metrics") + &agent.job.printed();
    let taken = agent.stop().taken;

    assert!(!told.contains("top-secret"), "{told}");
    // grep exits with 1 if it finds nothing.
    scratch.expect(1, "grep -r top-secret data");
    assert_eq!(scratch.output("find data -perm /077"), "");

    scratch.run("rm hang");
    let agent = Agent::start(&scratch, &format!("{options} --where pid=0"));
    agent.await_metric("unspool_push_samples_total", |samples| samples == taken);
    agent.stop();
    let requests = backend.requests();
    assert!(requests.contains("/v1development/profiles Bearer top-secret"));
    scratch.run("zcat request* | grep -aq middle");
    assert_eq!(scratch.output("ls data/spool"), "");
}

#[test]
fn a_certificate_from_an_unknown_authority_gets_nothing() {
    let scratch = with_chain_and_token();
    let backend = Backend::start(&scratch);
    let outcome = scratch.run(&format!(
        "{AGENT} --push pyroscope+https://{} --push-token-file token -- ./app",
        backend.address
    ));
    outcome.assert_said(&["cannot push", "certificate"]);
    let pushed = Pushed::of(&outcome);
    assert!(pushed.dropped >= LEAST_SAMPLES, "{outcome:?}");
    assert_eq!(pushed.delivered + pushed.in_spool, 0, "{outcome:?}");
    assert_eq!(backend.requests(), "");
}

#[test]
fn a_self_signed_backend_is_reached_through_a_proxy() {
    let scratch = Scratch::new(CHAIN);
    let backend = Backend::start_with(&scratch, SELF_SIGNED);
    let script = format!("exec /usr/bin/python3 $SRC/proxy.py {}", backend.address);
    let proxy = scratch.start_until("ready", &script);
    assert_all_delivered(&scratch.run(&format!(
        "export https_proxy=http://me:sesame@{} no_proxy=other.invalid
        export OTEL_EXPORTER_OTLP_TIMEOUT=0 OTEL_EXPORTER_OTLP_COMPRESSION=GZIP
        {AGENT} --push otlp+https://backend.invalid --push-ca server.pem -- ./app",
        proxy.announced_address()
    )));
    let tunnels = proxy.stdout();
    assert!(tunnels.contains("backend.invalid:443 Basic bWU6c2VzYW1l"));
    assert!(backend.requests().contains("/v1development/profiles"));
}

#[test]
fn push_and_debuginfod_trust_the_same_authorities() {
    let scratch = Scratch::new(CHAIN);
    let backend = Backend::start(&scratch);
    scratch.run(
        "strip app; mkdir empty trusted; cp ca.pem trusted
        unspool record --no-symbols -o p.pb.gz -- ./app",
    );
    let url = format!("https://{}", backend.address);
    let push_and_fetch = |variables: &str| {
        scratch.run(&format!(
            "export {variables}; {AGENT} --push otlp+{url} -- ./app
            export DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS={url}
            unspool symbolize p.pb.gz -o p.folded"
        ))
    };

    for variables in [
        "SSL_CERT_FILE=ca.pem SSL_CERT_DIR=",
        "SSL_CERT_FILE=absent SSL_CERT_DIR=empty:trusted",
    ] {
        let outcome = push_and_fetch(variables);
        assert_all_delivered(&outcome);
        // The backend has let the request in, and has no GET.
        outcome.assert_said(&["HTTP 501"]);
    }

    let outcome = push_and_fetch("SSL_CERT_FILE=absent SSL_CERT_DIR=empty");
    assert_eq!(Pushed::of(&outcome).delivered, 0);
    let complaints = outcome.stderr.matches("leads to no certificate");
    assert_eq!(complaints.count(), 2, "{outcome:?}");
}

#[test]
fn opentelemetrys_variables_are_used_only_when_pushing_is_asked_for() {
    let scratch = Scratch::new(CHAIN);
    let backend = Backend::start(&scratch);
    let variables = format!(
        "export OTEL_EXPORTER_OTLP_ENDPOINT=https://{}
        export OTEL_EXPORTER_OTLP_CERTIFICATE=ca.pem
        export OTEL_EXPORTER_OTLP_HEADERS=authorization=Key%20k",
        backend.address
    );
    scratch.run(&format!("{variables}; {AGENT} --data data -- ./app"));
    assert_eq!(backend.requests(), "");

    assert_all_delivered(&scratch.run(&format!("{variables}; {AGENT} --push otlp -- ./app")));
    assert!(backend.requests().contains("/v1development/profiles Key k"));
}

#[test]
fn a_disk_with_no_room_for_the_spool_stops_nothing() {
    let scratch = Scratch::new(CHAIN);
    let backend = Backend::start(&scratch);
    assert_all_delivered(&scratch.run(&format!(
        "mkdir full; unshare -m sh -ec 'mount -t tmpfs -o nr_inodes=1 none full
        if mkdir full/x; then exit 1; fi
        {AGENT} --spool full/spool {} -- ./app'",
        backend.push_options()
    )));
}

/// Two addresses on loopback that nothing listens on.
fn free_addresses() -> [SocketAddr; 2] {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap())
}

/// Pushes to the Collector's receiver by `scheme`, and compares what arrives with the store.
fn assert_collector_gets_everything(scratch: &Scratch, scheme: &str) {
    let [grpc, http] = free_addresses();
    let address = if scheme.starts_with("http") {
        http
    } else {
        grpc
    };
    let mut receiver = format!("exec ./receiver {grpc} {http}");
    let mut push = format!("--push otlp+{scheme}://{address}");
    if scheme.ends_with('s') {
        receiver += " .";
        push += " --push-ca ca.pem";
    }
    let receiver = scratch.start_until("ready", &receiver);
    let agent = scratch.run(&format!(
        "rm -rf data; {AGENT} --interval 500ms --data data {push} -- sh -c './app
        dd if=/dev/zero of=/dev/null bs=1M count=3000; /usr/bin/python3 $SRC/runtimes/bare.py'"
    ));
    let stored = scratch.output("unspool query --data data -o -");
    let arrived = receiver.stdout();

    assert_all_delivered(&agent);
    assert_eq!(Pushed::of(&agent).delivered, folded::total(&stored));
    assert_eq!(folded::total(&arrived), folded::total(&stored), "{scheme}");
    for (theirs, ours) in [
        (
            ";main/native/01234567;outer/native/01234567;middle/native/01234567;\
             inner/native/01234567 ",
            CHAIN_FOLDED,
        ),
        (";vfs_read/kernel/", ";vfs_read_[k]"),
        (";outer/cpython/;", ";outer (bare.py);"),
    ] {
        let expected = folded::count(&stored, ours);
        assert!(expected > 0, "no {ours} in {stored}");
        assert_eq!(
            folded::count(&arrived, theirs),
            expected,
            "{scheme} {theirs}"
        );
    }
    println!("{scheme}: {} samples arrived", folded::total(&arrived));
}

#[test]
#[ignore = "runs under make test-backends"]
fn the_collectors_own_receiver_gets_every_stack_and_count_over_each_transport() {
    let scratch = Scratch::new(&format!(
        "{CHAIN} -Wl,--build-id=0x0123456789; go build -C $SRC/otlp -buildvcs=false -o $PWD/receiver
        {}",
        Backend::CERTIFICATES
    ));
    for scheme in ["grpc", "http", "grpcs", "https"] {
        assert_collector_gets_everything(&scratch, scheme);
    }
}
