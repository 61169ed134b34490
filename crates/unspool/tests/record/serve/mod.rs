//! `unspool serve`, as curl, `go tool pprof` and Chromium see it.

mod access;
mod api;
mod page;
mod server;
mod store;
