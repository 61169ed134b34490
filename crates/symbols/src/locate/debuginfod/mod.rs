//! A debuginfod client. It shares its cache with elfutils' clients, and gives up on a slow server.

mod cache;
mod client;
mod download;
mod server;

pub(super) use client::Client;
