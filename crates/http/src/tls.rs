//! Which certificates are trusted, and which one is ours.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// The authorities that a server's certificate may come from. A file holds them in PEM.
#[derive(Clone, Debug, Default)]
pub enum Trust {
    /// Those in `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else the distribution's, or else Mozilla's.
    #[default]
    System,
    /// Those in the file alone.
    Only(PathBuf),
    /// Those in the file, and the system's.
    SystemAnd(PathBuf),
}

impl Trust {
    /// For a host that the file was not given for, such as a proxy.
    pub fn with_system(&self) -> Self {
        match self {
            Self::System => Self::System,
            Self::Only(path) | Self::SystemAnd(path) => Self::SystemAnd(path.clone()),
        }
    }
}

/// The PEM files of a client's certificate.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate, and then its chain.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

pub(crate) fn configure(
    trust: &Trust,
    identity: Option<&Identity>,
) -> Result<ClientConfig, String> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, as docs/network.md says"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut verifier = Verifier {
        roots: RootCertStore::empty(),
        listed: Vec::new(),
        provider: provider.clone(),
    };
    if let Trust::System | Trust::SystemAnd(_) = trust {
        verifier.add_system();
    }
    if let Trust::Only(path) | Trust::SystemAnd(path) = trust {
        verifier.add_file(path)?;
    }
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(Identity { certificate, key }) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| format!("cannot read a private key in {}", key.display()))?;
    builder
        .with_client_auth_cert(read_certificates(certificate)?, secret)
        .map_err(|error| format!("{}: {error}", key.display()))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let cause = match CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
    {
        Ok(all) if !all.is_empty() => return Ok(all),
        Ok(_) => "it has none in PEM".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(format!(
        "cannot read the certificates in {}: {cause}",
        path.display()
    ))
}

/// rustls's own checks, but a server may also present one of the trusted certificates itself.
/// `openssl req -x509` marks what it makes as an authority, which rustls refuses in a server and
/// curl and Go accept.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The whole certificates that `roots` came from.
    listed: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

impl Verifier {
    fn add_system(&mut self) {
        let found = rustls_native_certs::load_native_certs().certs;
        self.roots.add_parsable_certificates(found.iter().cloned());
        self.listed.extend(found);
        // A container may have none. But whoever names the authorities has not asked for Mozilla's.
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if self.roots.is_empty() && !is_set("SSL_CERT_FILE") && !is_set("SSL_CERT_DIR") {
            self.roots
                .extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
    }

    fn add_file(&mut self, path: &Path) -> Result<(), String> {
        for certificate in read_certificates(path)? {
            self.roots
                .add(certificate.clone())
                .map_err(|error| format!("{}: {error}", path.display()))?;
            self.listed.push(certificate);
        }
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

/// webpki checks a certificate's dates before it gives either of these.
fn is_only_about_the_chain(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            matches!(
                other.0.downcast_ref(),
                Some(webpki::Error::CaUsedAsEndEntity)
            )
        }
        _ => false,
    }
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

fn has_common_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    /// The object identifier 2.5.4.3 in DER. A string's tag, length and text follow it.
    const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];
    let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else {
        return false;
    };
    let name = name.to_str();
    parsed
        .subject()
        .windows(COMMON_NAME.len() + 2 + name.len())
        .any(|bytes| match bytes.strip_prefix(&COMMON_NAME) {
            Some([_tag, length, text @ ..]) => {
                usize::from(*length) == name.len() && text.eq_ignore_ascii_case(name.as_bytes())
            }
            _ => false,
        })
}
