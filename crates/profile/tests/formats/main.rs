//! Every format, judged by readers other than our own. These tests need `go` and `chromium` on the `PATH`.

mod browser;
mod compare;
mod damaged;
mod firefox;
mod fixture;
mod folded;
mod folded_input;
mod format;
mod html;
mod pprof;
mod round_trip;
mod summary;
mod svg;
