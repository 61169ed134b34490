//! Why a request has no answer, in words that a user can act on.

use std::error::Error as StdError;
use std::io;

use rustls::{CertificateError, InvalidMessage};

/// Why a request has no answer. Its text quotes no secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing of the request was sent.
    #[error("{0}")]
    Unreachable(String),
    /// The server may have received some or all of the request.
    #[error("{0}")]
    Broken(String),
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        Self::Broken(describe(&error))
    }
}

/// The text of an error and of its sources, with a hint where that alone would tell a user nothing.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut texts = Vec::new();
    let mut hint = None;
    for cause in std::iter::successors(Some(error), |&error| error.source()) {
        texts.push(cause.to_string());
        hint = hint.or(hint_for(cause));
    }
    let text = texts.join(": ");
    match hint {
        Some(hint) => format!("{text} ({hint})"),
        None => text,
    }
}

fn hint_for(error: &(dyn StdError + 'static)) -> Option<&'static str> {
    // An `io::Error` shows the error that it wraps, but does not give it as its source.
    if let Some(wrapper) = error.downcast_ref::<io::Error>() {
        return hint_for(wrapper.get_ref()?);
    }
    // Read as HTTP/2, the first bytes of an answer in HTTP/1 give the length of a huge frame.
    if let Some(error) = error.downcast_ref::<h2::Error>()
        && error.reason() == Some(h2::Reason::FRAME_SIZE_ERROR)
    {
        return Some("does it speak gRPC?");
    }
    match error.downcast_ref()? {
        rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            Some("does it speak TLS?")
        }
        error if is_authority_used_as_server(error) => {
            Some("it is self-signed, and not among those that are trusted")
        }
        _ => None,
    }
}

/// Whether a server's certificate was refused because it is marked as an authority's.
pub(crate) fn is_authority_used_as_server(error: &rustls::Error) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = error else {
        return false;
    };
    matches!(
        other.0.downcast_ref(),
        Some(webpki::Error::CaUsedAsEndEntity)
    )
}
