//! Which certificates are accepted.

use hyper::Version;
use unspool_http::{Config, Trust};

use crate::harness::{TlsServer, get};

const SELF_SIGNED: &str = "$new -x509 -keyout server.key -out server.pem";
const OUR_ADDRESS: &str = "-addext subjectAltName=IP:127.0.0.1";

/// Asks a server with the certificate that `script` makes, trusting only the file `trusted`.
fn ask(script: &str, trusted: &str) -> Result<u16, String> {
    let server = TlsServer::start(script);
    let config = Config {
        trust: Trust::Only(server.path(trusted)),
        ..Config::default()
    };
    get(
        config,
        &format!("https://127.0.0.1:{}/", server.port),
        Version::HTTP_11,
    )
}

#[test]
fn a_self_signed_certificate_is_accepted_when_it_is_the_one_given() {
    for options in [
        &format!("-subj /CN=any {OUR_ADDRESS}"),
        &format!("-subj /CN=any {OUR_ADDRESS} -addext basicConstraints=CA:FALSE"),
        "-subj /O=shop/CN=127.0.0.1",
    ] {
        assert_eq!(
            ask(&format!("{SELF_SIGNED} {options}"), "server.pem"),
            Ok(200),
            "{options}"
        );
    }
}

#[test]
fn a_certificate_is_accepted_by_its_authority_or_by_itself() {
    let script = format!(
        "$new -x509 -subj /CN=authority -keyout ca.key -out ca.pem
         {SELF_SIGNED} -subj /CN=any {OUR_ADDRESS} -addext basicConstraints=CA:FALSE \
         -CA ca.pem -CAkey ca.key"
    );
    assert_eq!(ask(&script, "ca.pem"), Ok(200));
    assert_eq!(ask(&script, "server.pem"), Ok(200));
}

#[test]
fn the_given_certificate_must_still_be_in_date_and_for_that_host() {
    let expired = "$new -subj /CN=any -keyout server.key -out request
        printf 'subjectAltName=IP:127.0.0.1\nbasicConstraints=CA:TRUE\n' >extensions
        openssl x509 -req -in request -key server.key -extfile extensions -days -1 -out server.pem";
    for (script, words) in [
        (expired, "xpired"),
        (
            &format!("{SELF_SIGNED} -subj /CN=127.0.0.1 -addext subjectAltName=DNS:other.invalid"),
            "not valid for name",
        ),
        (
            &format!("{SELF_SIGNED} -subj /CN=127.0.0.10"),
            "not valid for name",
        ),
        (
            &format!("{SELF_SIGNED} -subj /O=127.0.0.1/CN=any"),
            "not valid for name",
        ),
    ] {
        let error = ask(script, "server.pem").unwrap_err();
        assert!(error.contains(words), "{script}: {error}");
    }
}

#[test]
fn another_certificate_with_the_same_names_is_refused() {
    let options = format!("-subj /CN=any {OUR_ADDRESS}");
    let script =
        format!("{SELF_SIGNED} {options}; $new -x509 {options} -keyout other.key -out other.pem");
    let error = ask(&script, "other.pem").unwrap_err();
    assert!(error.contains("self-signed"), "{error}");
}
