//! Every format, judged by readers other than our own. These tests need `go` and `chromium` on the
//! `PATH`.

mod browser;
mod compare;
mod damaged;
mod firefox;
mod fixture;
mod folded;
mod folded_input;
mod format;
mod html;
mod noise;
mod own_code;
mod pprof;
mod round_trip;
mod shorten;
mod summary;
mod svg;
