//! Checks the certificate that a server presents.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::error::is_authority_used_as_server;

/// rustls's own checks, but a server may also present one of the trusted certificates itself.
/// `openssl req -x509` marks what it makes as an authority, which rustls refuses in a server and
/// curl and Go accept.
#[derive(Debug)]
pub(crate) struct Verifier {
    roots: RootCertStore,
    /// The whole certificates that `roots` came from.
    listed: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

impl Verifier {
    /// One that trusts nothing yet.
    pub(crate) fn new(provider: Arc<CryptoProvider>) -> Self {
        Self {
            roots: RootCertStore::empty(),
            listed: Vec::new(),
            provider,
        }
    }

    /// Trusts the system's authorities.
    pub(crate) fn add_system(&mut self) {
        let certificates = rustls_native_certs::load_native_certs().certs;
        self.roots
            .add_parsable_certificates(certificates.iter().cloned());
        self.listed.extend(certificates);
        // A container may have no authorities, and then Mozilla's are used. But a user who names
        // the authorities in a variable has not asked for others.
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if self.roots.is_empty() && !is_set("SSL_CERT_FILE") && !is_set("SSL_CERT_DIR") {
            self.roots
                .extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
    }

    /// Trusts one more certificate.
    pub(crate) fn add(&mut self, certificate: CertificateDer<'static>) -> Result<(), Error> {
        self.roots.add(certificate.clone())?;
        self.listed.push(certificate);
        Ok(())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.roots.is_empty() {
            return Err(Error::General(
                "SSL_CERT_FILE or SSL_CERT_DIR is set, but leads to no certificate".into(),
            ));
        }
        let parsed = ParsedCertificate::try_from(presented)?;
        let is_listed = self.listed.iter().any(|listed| listed == presented);
        let algorithms = self.provider.signature_verification_algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            algorithms,
        ) {
            Err(error) if is_listed && is_only_about_the_chain(&error) => {}
            result => result?,
        }
        match verify_server_name(&parsed, name) {
            Err(error)
                if is_listed && lists_no_name(&error) && has_common_name(presented, name) => {}
            result => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}

/// Whether nothing is wrong with a certificate but who signed it. webpki checks the dates before it
/// gives either of these errors, so an expired certificate does not pass.
fn is_only_about_the_chain(error: &Error) -> bool {
    matches!(
        error,
        Error::InvalidCertificate(CertificateError::UnknownIssuer)
    ) || is_authority_used_as_server(error)
}

/// Whether the certificate has no `subjectAltName`, as when it was made with `-subj /CN=host`
/// alone.
fn lists_no_name(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::NotValidForNameContext {
            presented, ..
        }) => presented.is_empty(),
        _ => false,
    }
}

/// Whether the certificate's subject has `name` as its common name.
fn has_common_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    /// The object identifier 2.5.4.3 in DER. A string's tag, length and text follow it.
    const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];
    let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else {
        return false;
    };
    let name = name.to_str();
    for bytes in parsed.subject().windows(COMMON_NAME.len() + 2 + name.len()) {
        if let Some([_tag, length, text @ ..]) = bytes.strip_prefix(&COMMON_NAME)
            && usize::from(*length) == name.len()
            && text.eq_ignore_ascii_case(name.as_bytes())
        {
            return true;
        }
    }
    false
}
