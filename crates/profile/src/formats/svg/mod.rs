//! A flame graph as an SVG image, drawn by `inferno`.

mod colors;
mod lines;
mod write;

pub(super) use write::write;
