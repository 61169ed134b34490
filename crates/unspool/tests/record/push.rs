//! `unspool agent --push`, from sampling to a backend on loopback.

use crate::agent::{Agent, Group};
use crate::harness::{CHAIN, Job, Scratch};

const CERTIFICATES: &str = "key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
    openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
    openssl req -x509 $key -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

/// What `openssl req -x509` makes by default is marked as an authority.
const SELF_SIGNED: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=server \
    -addext subjectAltName=IP:127.0.0.1,DNS:backend.invalid -keyout server.key -out server.pem";

pub(crate) fn backend() -> (Scratch, Job, String) {
    backend_with(CERTIFICATES)
}

fn backend_with(certificates: &str) -> (Scratch, Job, String) {
    let scratch = Scratch::new(&format!("{CHAIN}; {certificates}; echo top-secret >token"));
    let mut job = scratch.start("exec /usr/bin/python3 $SRC/backend.py");
    job.await_text("ready");
    let address = format!("127.0.0.1:{}", job.printed()[0].split(' ').next().unwrap());
    (scratch, job, address)
}

/// The samples that it pushed, left in the spool and dropped.
fn pushed(said: &str) -> [u64; 3] {
    let words = said
        .split("unspool: pushed")
        .nth(1)
        .expect(said)
        .replace(',', "");
    Vec::from_iter(
        words
            .split_whitespace()
            .filter_map(|word| word.parse().ok())
            .take(3),
    )
    .try_into()
    .unwrap()
}

#[test]
fn a_backend_that_hangs_stalls_nothing_and_gets_everything_after_a_restart() {
    let (scratch, backend, address) = backend();
    let (target, flags) = (
        scratch.start("BURN_SECONDS=999 exec ./app"),
        format!(
            "--data data --push otlp+https://{address} --push-ca ca.pem --push-token-file token"
        ),
    );
    scratch.run("touch hang");
    let agent = Agent::start(
        &scratch,
        &format!("{flags} --push-timeout 500ms -p {}", target.pid()),
    );
    agent.await_metric("unspool_push_failures_total", |failures| failures >= 2.0);
    agent.await_metric("unspool_spool_samples", |samples| samples >= 100.0);
    let told = agent.get("/metrics") + &agent.job.printed().concat();
    let [taken, ..] = agent.stop();
    assert!(
        told.contains("no answer within") && !told.contains("top-secret"),
        "{told}"
    );
    scratch.run("rm hang; ! grep -r top-secret data; [ -z \"$(find data -perm /077)\" ]");

    let agent = Agent::start(
        &scratch,
        &format!("{flags} --where pid=0 -p {}", target.pid()),
    );
    agent.await_metric("unspool_push_samples_total", |samples| {
        samples == taken as f64
    });
    agent.stop();
    assert!(backend.printed()[0].contains("/v1development/profiles Bearer top-secret"));
    scratch.run("zcat request* | grep -aq middle; [ -z \"$(ls data/spool)\" ]");
}

#[test]
fn a_certificate_from_an_unknown_authority_gets_nothing() {
    let (scratch, backend, address) = backend();
    let outcome = scratch.run(&format!(
        "unspool agent -F 199 --push pyroscope+https://{address} --push-token-file token -- ./app"
    ));
    outcome.assert_said(&["cannot push", "certificate"]);
    assert!(
        matches!(pushed(&outcome.stderr), [0, 0, (50..)])
            && !backend.printed()[0].contains("Bearer")
    );
}

#[test]
fn a_self_signed_backend_is_reached_through_a_proxy() {
    let (scratch, backend, address) = backend_with(SELF_SIGNED);
    let mut proxy = scratch.start(&format!("exec /usr/bin/python3 $SRC/proxy.py {address}"));
    proxy.await_text("ready");
    let port = proxy.printed()[0].split(' ').next().unwrap().to_owned();
    let outcome = scratch.run(&format!(
        "export https_proxy=http://me:sesame@127.0.0.1:{port} no_proxy=other.invalid
         export OTEL_EXPORTER_OTLP_TIMEOUT=0 OTEL_EXPORTER_OTLP_COMPRESSION=GZIP
         unspool agent -F 199 --push otlp+https://backend.invalid --push-ca server.pem -- ./app"
    ));
    assert!(
        matches!(pushed(&outcome.stderr), [(50..), 0, 0]),
        "{}",
        outcome.stderr
    );
    assert!(proxy.printed()[0].contains("backend.invalid:443 Basic bWU6c2VzYW1l"));
    assert!(backend.printed()[0].contains("/v1development/profiles"));
}

#[test]
fn push_and_debuginfod_trust_the_same_authorities() {
    let (scratch, _backend, address) = backend();
    scratch.run("strip app; mkdir empty trusted; cp ca.pem trusted; unspool record --no-symbols -o p.pb.gz -- ./app");
    for (variables, problem) in [
        ("SSL_CERT_FILE=ca.pem SSL_CERT_DIR=", None),
        ("SSL_CERT_FILE=absent SSL_CERT_DIR=empty:trusted", None),
        (
            "SSL_CERT_FILE=absent SSL_CERT_DIR=empty",
            Some("leads to no certificate"),
        ),
    ] {
        let said = scratch
            .run(&format!(
                "export {variables}; unspool agent -F 199 --push otlp+https://{address} -- ./app
                 DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS=https://{address} unspool symbolize p.pb.gz -o p.folded"
            ))
            .stderr;
        match problem {
            // The backend has let the request in, and has no GET.
            None => assert!(pushed(&said)[0] > 0 && said.contains("HTTP 501"), "{said}"),
            Some(problem) => assert!(
                pushed(&said)[0] == 0 && said.matches(problem).count() == 2,
                "{said}"
            ),
        }
    }
}

#[test]
fn opentelemetrys_variables_are_used_only_when_pushing_is_asked_for() {
    let (scratch, backend, address) = backend();
    let variables = format!(
        "export OTEL_EXPORTER_OTLP_ENDPOINT=https://{address} OTEL_EXPORTER_OTLP_CERTIFICATE=ca.pem OTEL_EXPORTER_OTLP_HEADERS=authorization=Key%20k"
    );
    scratch.run(&format!(
        "{variables}; unspool agent -F 199 --data data -- ./app; ! ls request*"
    ));
    assert!(matches!(
        pushed(
            &scratch
                .run(&format!(
                    "{variables}; unspool agent -F 199 --push otlp -- ./app"
                ))
                .stderr
        ),
        [(50..), 0, 0]
    ));
    assert!(backend.printed()[0].contains("/v1development/profiles Key k"));
}

#[test]
fn a_disk_with_no_room_for_the_spool_stops_nothing() {
    let (scratch, _backend, address) = backend();
    let outcome = scratch.run(&format!(
        "mkdir full; unshare -m sh -ec 'mount -t tmpfs -o nr_inodes=1 none full; if mkdir full/x; then exit 1; fi
         unspool agent -F 199 --spool full/spool --push otlp+https://{address} --push-ca ca.pem -- ./app'"
    ));
    assert!(
        matches!(pushed(&outcome.stderr), [(50..), 0, 0]),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_pods_names_come_from_the_kubelets_links() {
    let (scratch, id) = (Scratch::new(CHAIN), "5f".repeat(32));
    let _group = Group::new(&scratch);
    scratch.run(&format!(
        r#"mkdir group/{id}; unshare -m sh -ec 'mount -t tmpfs none /var/log; mkdir /var/log/containers
        ln -s gone /var/log/containers/web-7d9_shop_front-end-{id}.log
        unspool agent -F 199 --data more --where namespace=shop --cgroup group 2>said & agent=$!
        until grep -q recording said; do sleep 0.05; done
        sh -c "echo \$\$ >group/{id}/cgroup.procs; exec ./app"; kill $agent; wait $agent'"#
    ));
    let labels = scratch.run("unspool query --data more --labels").stdout;
    assert!(
        ["pod=web-7d9\n", "namespace=shop\n", "container=front-end\n"]
            .iter()
            .all(|label| labels.contains(label)),
        "{labels}"
    );
}

#[test]
#[ignore = "runs under make test-backends"]
fn the_collectors_own_receiver_gets_every_stack_and_count_over_each_transport() {
    let scratch = Scratch::new(&format!(
        "$CC -Wl,--build-id=0x0123456789 $SRC/chain.c -o app; {CERTIFICATES}; go build -C $SRC/otlp -buildvcs=false -o $PWD/receiver"
    ));
    let work = "sh -c './app; dd if=/dev/zero of=/dev/null bs=1M count=3000; /usr/bin/python3 $SRC/runtimes/bare.py'";
    for (scheme, has_tls) in [
        ("grpc", false),
        ("http", false),
        ("grpc", true),
        ("http", true),
    ] {
        let free = [(); 2]
            .map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|each| each.local_addr().unwrap());
        let (folder, s, authority) = if has_tls {
            (".", "s", "--push-ca ca.pem")
        } else {
            ("", "", "")
        };
        let mut receiver =
            scratch.start(&format!("exec ./receiver {} {} {folder}", free[0], free[1]));
        receiver.await_text("ready");
        let url = format!("otlp+{scheme}{s}://{}", free[usize::from(scheme == "http")]);
        let said = scratch
            .run(&format!(
                "rm -rf data; unspool agent -F 199 --interval 500ms --data data --push {url} {authority} -- {work}"
            ))
            .stderr;
        scratch.run("unspool query --data data -o stored.folded");

        let [arrived, stored] = [receiver.printed()[0].clone(), scratch.read("stored.folded")];
        let count = |text: &str, part: &str| {
            text.lines()
                .filter(|line| line.contains(part))
                .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
                .sum::<u64>()
        };
        assert_eq!(
            (pushed(&said), count(&arrived, "")),
            ([count(&stored, ""), 0, 0], count(&stored, "")),
            "{url}: {said}"
        );
        for (theirs, ours) in [
            (
                ";main/native/01234567;outer/native/01234567;middle/native/01234567;inner/native/01234567 ",
                ";main;outer;middle;inner ",
            ),
            (";vfs_read/kernel/", ";vfs_read_[k]"),
            (";outer/cpython/;", ";outer (bare.py);"),
        ] {
            assert_eq!(
                count(&arrived, theirs),
                count(&stored, ours).max(1),
                "{url} {theirs}"
            );
        }
        println!("{url}: {} samples arrived", count(&arrived, ""));
    }
}
