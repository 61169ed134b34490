//! The HTTP client, for pushing and for debuginfod. It is hyper and rustls, with one policy for
//! proxies and for the authorities to trust. It follows no redirect, and sets no deadline.

mod client;
mod connector;
mod error;
mod proxies;
mod tls;
mod url;
mod verifier;

pub use client::{Body, Client, Config, whole};
pub use error::Error;
pub use proxies::Proxies;
pub use tls::{Identity, Trust};
pub use url::{Url, secret};
