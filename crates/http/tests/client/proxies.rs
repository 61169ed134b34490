//! What a proxy is sent. The hosts end in `.invalid`, and only the proxy is ever told of them.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use hyper::Version;
use unspool_http::{Config, Proxies, Trust};

use crate::harness::{TlsServer, get};

/// `me:open sesame`, from `base64`.
const CREDENTIALS: &str = "bWU6b3BlbiBzZXNhbWU=";
const NO_CONTENT: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";
const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

/// A proxy that gives one connection to `serve`, and a configuration whose `variable` names it.
fn proxy<T: Send + 'static>(
    variable: &str,
    scheme: &str,
    serve: impl FnOnce(TcpStream) -> T + Send + 'static,
) -> (Config, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "{scheme}me:open%20sesame@{}",
        listener.local_addr().unwrap()
    );
    let proxies = Proxies::from_variables(|name| (name == variable).then(|| url.clone()));
    let config = Config {
        proxies,
        ..Config::default()
    };
    let server = thread::spawn(move || serve(listener.accept().unwrap().0));
    (config, server)
}

fn read_bytes(stream: &mut TcpStream, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

/// Reads up to an empty line, and answers.
fn exchange(stream: &mut TcpStream, answer: &[u8]) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.extend(read_bytes(stream, 1));
    }
    stream.write_all(answer).unwrap();
    String::from_utf8(head).unwrap()
}

#[test]
fn plain_http_is_sent_to_the_proxy_with_its_whole_url() {
    for scheme in ["http://", ""] {
        let (config, seen) = proxy("http_proxy", scheme, |mut stream| {
            exchange(&mut stream, NO_CONTENT)
        });
        assert_eq!(
            get(config, "http://host.invalid:8002/a", Version::HTTP_11),
            Ok(204)
        );
        let head = seen.join().unwrap();
        assert!(
            head.starts_with("GET http://host.invalid:8002/a HTTP/1.1\r\n"),
            "{head}"
        );
        assert!(
            head.contains(&format!("proxy-authorization: Basic {CREDENTIALS}\r\n")),
            "{head}"
        );
    }
}

#[test]
fn https_goes_through_a_tunnel_and_is_checked_for_the_hosts_name() {
    let server = TlsServer::start(
        "$new -x509 -subj /CN=any -addext subjectAltName=DNS:host.invalid \
         -keyout server.key -out server.pem",
    );
    let port = server.port;
    let (config, seen) = proxy("HTTPS_PROXY", "http://", move |mut stream| {
        let head = exchange(&mut stream, ESTABLISHED);
        let host = TcpStream::connect(("127.0.0.1", port)).unwrap();
        for (from, to) in [(&stream, &host), (&host, &stream)] {
            let mut from = from.try_clone().unwrap();
            let mut to = to.try_clone().unwrap();
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
        head
    });
    let config = Config {
        trust: Trust::Only(server.path("server.pem")),
        ..config
    };
    assert_eq!(
        get(config, "https://host.invalid/", Version::HTTP_11),
        Ok(200)
    );
    let head = seen.join().unwrap();
    assert!(
        head.starts_with("CONNECT host.invalid:443 HTTP/1.1\r\n") && head.contains(CREDENTIALS),
        "{head}"
    );
}

#[test]
fn a_proxy_may_itself_be_reached_over_tls() {
    let server =
        TlsServer::start("$new -x509 -subj /CN=127.0.0.1 -keyout server.key -out server.pem");
    let url = format!("https://127.0.0.1:{}", server.port);
    let proxies = Proxies::from_variables(|name| (name == "http_proxy").then(|| url.clone()));
    let config = Config {
        proxies,
        trust: Trust::Only(server.path("server.pem")),
        identity: None,
    };
    assert_eq!(
        get(config, "http://host.invalid/", Version::HTTP_11),
        Ok(200)
    );
}

#[test]
fn plain_http_2_goes_through_a_tunnel() {
    let (config, seen) = proxy("http_proxy", "http://", |mut stream| {
        [
            exchange(&mut stream, ESTABLISHED),
            exchange(&mut stream, b""),
        ]
    });
    _ = get(config, "http://host.invalid:4317/", Version::HTTP_2);
    let [head, inside] = seen.join().unwrap();
    assert!(
        head.starts_with("CONNECT host.invalid:4317 HTTP/1.1\r\n") && head.contains(CREDENTIALS),
        "{head}"
    );
    assert_eq!(inside, "PRI * HTTP/2.0\r\n\r\n");
}

/// The bytes are those of RFC 1928 and RFC 1929.
#[test]
fn a_socks_proxy_gets_the_password_and_the_host_does_not() {
    let (config, seen) = proxy("all_proxy", "socks5h://", |mut stream| {
        for (expected, answer) in [
            (&b"\x05\x01\x02"[..], &b"\x05\x02"[..]),
            (b"\x01\x02me\x0bopen sesame", b"\x01\x00"),
            (
                b"\x05\x01\x00\x03\x0chost.invalid\x00\x50",
                b"\x05\x00\x00\x01\0\0\0\0\0\0",
            ),
        ] {
            assert_eq!(read_bytes(&mut stream, expected.len()), expected);
            stream.write_all(answer).unwrap();
        }
        exchange(&mut stream, NO_CONTENT)
    });
    assert_eq!(
        get(config, "http://host.invalid/a", Version::HTTP_11),
        Ok(204)
    );
    let head = seen.join().unwrap();
    assert!(
        head.starts_with("GET /a HTTP/1.1\r\n") && !head.contains("authorization"),
        "{head}"
    );
}

#[test]
fn a_proxys_refusal_names_the_proxy_and_not_its_password() {
    let (config, _) = proxy("https_proxy", "http://", |mut stream| {
        exchange(&mut stream, b"HTTP/1.1 407 No\r\n\r\n")
    });
    let error = get(config, "https://host.invalid/", Version::HTTP_11).unwrap_err();
    assert!(
        error.contains("through the proxy 127.0.0.1:") && error.contains("authorization required"),
        "{error}"
    );
    assert!(!error.contains("sesame"));
}
