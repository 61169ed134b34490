//! The HTTP client, for pushing and for debuginfod. It is hyper and rustls, with one policy for
//! proxies and for the authorities to trust. It follows no redirect, and sets no deadline.

mod client;
mod connector;
mod proxies;
mod tls;
mod url;

pub use client::{Body, Client, Config, Error, whole};
pub use proxies::Proxies;
pub use tls::{Identity, Trust};
pub use url::{Url, secret};
