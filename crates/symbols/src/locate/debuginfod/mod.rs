//! A debuginfod client that shares its cache with elfutils' and cannot be kept waiting.

mod cache;
mod client;
mod download;
mod server;

pub(super) use client::{Artifact, Client};
