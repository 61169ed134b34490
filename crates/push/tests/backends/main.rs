//! Each exporter, against a backend on loopback that misbehaves in each way.

mod client;
mod formats;
mod measures;
mod parca;
mod profiles;
mod pyroscope;
mod pyroscope_mock;
mod requests;
mod server;
mod spool;
mod troubles;
mod wire;
