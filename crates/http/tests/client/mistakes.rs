//! What a user is told who has given a URL with the wrong protocol.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener};

use hyper::Version;
use unspool_http::Config;

use crate::harness::get;

/// The type of a TLS client's first record.
const TLS_HANDSHAKE: &[u8] = &[22];
/// The type, flags and stream of the frame with a first request that has no body (RFC 9113, 6.2).
const HTTP_2_REQUEST: &[u8] = &[1, 5, 0, 0, 0, 1];

/// A server that speaks only plain HTTP/1, and finds its one request malformed. It answers once
/// it has read the bytes `awaited`.
fn plain_http_server(awaited: &'static [u8]) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut received = Vec::new();
        while !received.ends_with(awaited) {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            received.extend(byte);
        }
        stream
            .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            .unwrap();
        // Closing with bytes unread would reset the connection before the client reads the answer.
        _ = io::copy(&mut stream, &mut io::sink());
    });
    address
}

#[test]
fn a_server_without_tls_gets_a_hint() {
    let url = format!("https://{}/", plain_http_server(TLS_HANDSHAKE));
    let error = get(Config::default(), &url, Version::HTTP_11).unwrap_err();
    assert!(error.ends_with("(does it speak TLS?)"), "{error}");
}

#[test]
fn a_server_without_http_2_gets_a_hint() {
    let url = format!("http://{}/", plain_http_server(HTTP_2_REQUEST));
    let error = get(Config::default(), &url, Version::HTTP_2).unwrap_err();
    assert!(error.ends_with("(does it speak gRPC?)"), "{error}");
}
