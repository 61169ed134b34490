//! Which certificates are trusted, and which one is ours.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::verifier::Verifier;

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
    /// The same and the system's authorities too. This is for a host that the user did not have in
    /// mind when giving the file, such as a proxy.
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

/// Reads the certificates and the key that TLS connections are to use.
pub(crate) fn configure(
    trust: &Trust,
    identity: Option<&Identity>,
) -> Result<ClientConfig, String> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, as docs/network.md says"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut verifier = Verifier::new(provider.clone());
    if let Trust::System | Trust::SystemAnd(_) = trust {
        verifier.add_system();
    }
    if let Trust::Only(path) | Trust::SystemAnd(path) = trust {
        for certificate in read_certificates(path)? {
            verifier
                .add(certificate)
                .map_err(|error| format!("{}: {error}", path.display()))?;
        }
    }
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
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
