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
mod go_pprof;
mod html;
mod measures;
mod noise;
mod own_code;
mod pprof;
mod released;
mod round_trip;
mod shorten;
mod summary;
mod svg;
