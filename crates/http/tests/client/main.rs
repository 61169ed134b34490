//! The client, against proxies and TLS servers on loopback.

mod authorities;
mod harness;
mod mistakes;
mod proxies;
